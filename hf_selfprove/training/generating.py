"""A trainer's model, made fit for decoding on each process by itself."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch.distributed.fsdp import FSDPModule
from transformers import PreTrainedModel, Trainer
from trl.models import unwrap_model_for_generation


@contextmanager
def generating(trainer: Trainer) -> Iterator[PreTrainedModel]:
    args, was_training = trainer.args, trainer.model.training
    reshards = trainer.is_fsdp_enabled and bool(trainer.accelerator.state.fsdp_plugin.reshard_after_forward)
    trainer.model.eval()
    with (
        # It turns checkpointing off, and back on with these options.
        unwrap_model_for_generation(
            trainer.model_wrapped, trainer.accelerator, gradient_checkpointing_kwargs=args.gradient_checkpointing_kwargs
        ) as model,
        _unsharded(model, reshards),
        # Decoding meets new shapes all the time, and each would be compiled.
        torch.compiler.set_stance("force_eager") if args.torch_compile else nullcontext(),
    ):
        yield model
    trainer.model.train(was_training)


@contextmanager
def _unsharded(model: torch.nn.Module, reshard_after_forward: bool) -> Iterator[None]:
    """Hold FSDP's weights whole. Processes decode different numbers of tokens, so they cannot gather in step."""
    shards = [module for module in model.modules() if isinstance(module, FSDPModule)]
    for module in shards:
        module.set_reshard_after_forward(False, recurse=False)
        module.unshard()
    yield
    for module in shards:
        module.set_reshard_after_forward(reshard_after_forward, recurse=False)
        module.reshard()
