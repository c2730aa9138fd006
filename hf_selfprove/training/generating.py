"""Lets each process of a training run decode with the whole model, independently of the others."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from unittest.mock import patch

import torch
from torch.distributed.fsdp import FSDPModule
from transformers import PreTrainedModel, Trainer
from trl.models import unwrap_model_for_generation


@contextmanager
def generating(trainer: Trainer) -> Iterator[PreTrainedModel]:
    """Yields the trainer's model unwrapped, unsharded and in eval mode. Every process has to enter this."""
    args, was_training = trainer.args, trainer.model.training
    reshards = trainer.is_fsdp_enabled and bool(trainer.accelerator.state.fsdp_plugin.reshard_after_forward)
    trainer.model.eval()
    with (
        _without_checkpointing(trainer.model),
        unwrap_model_for_generation(trainer.model_wrapped, trainer.accelerator) as model,
        _unsharded(model, reshards),
        # Decoding meets new shapes all the time, and each would be compiled.
        torch.compiler.set_stance("force_eager") if args.torch_compile else nullcontext(),
    ):
        yield model
    trainer.model.train(was_training)


@contextmanager
def _without_checkpointing(model: torch.nn.Module) -> Iterator[None]:
    """TRL would turn it off too, but then back on for every layer, and without the user's options."""
    with ExitStack() as turned_off:
        for module in model.modules():
            if getattr(module, "gradient_checkpointing", False):
                turned_off.enter_context(patch.object(module, "gradient_checkpointing", False))
        yield


@contextmanager
def _unsharded(model: torch.nn.Module, reshard_after_forward: bool) -> Iterator[None]:
    """Gathers FSDP's weights once. Gathering at each pass would hang, as processes make different numbers of them."""
    shards = [module for module in model.modules() if isinstance(module, FSDPModule)]
    for module in shards:
        module.set_reshard_after_forward(False, recurse=False)
        module.unshard()
    yield
    for module in shards:
        module.set_reshard_after_forward(reshard_after_forward, recurse=False)
        module.reshard()
