"""Helpers that rely on private parts of TRL and transformers, or on the differences between their releases.

The private methods that RL overrides are in training/policy.py and training/ppo.py. tests/test_compat.py checks all
three files. Nothing here leaves a global of those libraries changed. It imports no TRL, so that decoding can use it.
"""

import copy
import operator
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
import transformers
from packaging.version import Version
from torch import Tensor

_TRANSFORMERS = Version(transformers.__version__)
CACHE = "cache" if Version("5.27") <= _TRANSFORMERS else "past_key_values"
"""The name under which a model's `forward` takes its cache. The earlier name works until 5.40, with a warning."""
_MEANS_OVER_TOKENS = ("entropy", "mean_token_accuracy", "kl", "value_loss")
_MOST_LOGITS = 1 << 27  # a batch with more goes to TRL's fused head, which never holds them all at once
_LARGE_VOCABULARY = 4096


def use_one_gpu(args: Any) -> None:
    """Keeps `Trainer` from wrapping the model in `DataParallel` on a machine with several GPUs."""
    args._n_gpu = 1


def name_checkpointing(args: Any) -> None:
    """Accepts `gradient_checkpointing` and `activation_checkpointing`, its name since transformers 5.23."""
    is_on = bool(
        args.gradient_checkpointing if args.activation_checkpointing is None else args.activation_checkpointing
    )
    options = args.activation_checkpointing_kwargs or args.gradient_checkpointing_kwargs
    args.activation_checkpointing, args.activation_checkpointing_kwargs = is_on, options
    earlier = (is_on, options) if Version("5.23") > _TRANSFORMERS else (None, None)
    args.gradient_checkpointing, args.gradient_checkpointing_kwargs = earlier


def own_revision(name: str, revision: str | None, **access: Any) -> str | None:
    """Resolves `revision` again. Newer releases of `pipeline` pass an adapter the commit of its base model."""
    resolve = getattr(transformers.utils, "resolve_revision", None)
    return resolve(name, revision, **access) if resolve else revision


@contextmanager
def outside_zero() -> Iterator[None]:
    """Models built in this context keep their parameters, which under ZeRO-3 transformers would shard at once."""
    from transformers.integrations import deepspeed

    with patch.object(deepspeed, "_hf_deepspeed_config_weak_ref", None):
        yield


def is_zero3() -> bool:
    """Whether weights are sharded as they are loaded. ZeRO-3 then needs an adapter in the dtype of its base."""
    return bool(transformers.integrations.is_deepspeed_zero3_enabled())


def size_of(model: Any) -> int:
    """The number of parameters, also under ZeRO-3, where `numel` gives 0."""
    return sum(getattr(weight, "ds_numel", weight.numel()) for weight in model.parameters())


def shard_of(weight: Any) -> Tensor:
    """This process's part of a weight under ZeRO-3 or FSDP, and otherwise the whole weight."""
    return weight.to_local() if hasattr(weight, "to_local") else getattr(weight, "ds_tensor", weight)


def gathered(weight: Any) -> AbstractContextManager[Any]:
    """A context in which a weight that ZeRO-3 has sharded is whole. Every process has to enter it."""
    if not hasattr(weight, "ds_id"):
        return nullcontext()
    from deepspeed.zero import GatheredParameters

    return GatheredParameters(weight)


def save_gathered(trainer: Any, folder: Path) -> bool:
    """Saves the whole model where FSDP or ZeRO-3 would have `save_model` write shards. Returns whether it did."""
    engine = getattr(trainer, "deepspeed", None)
    if trainer.is_fsdp_enabled and trainer.accelerator.state.fsdp_plugin.state_dict_type.name != "FULL_STATE_DICT":
        weights = trainer.accelerator.get_state_dict(trainer.model)
    elif engine and engine.zero_optimization_stage() == 3 and not engine.zero_gather_16bit_weights_on_model_save():
        weights = engine._zero3_consolidated_16bit_state_dict()
    else:
        return False
    if trainer.args.should_save:
        trainer._save(str(folder), weights)
    return True


def count_tokens(trainer: Any, mask: Tensor) -> None:
    """Records how many tokens of a micro-batch are trained on, for `weigh_metrics`."""
    trainer._metrics["train"]["tokens"].append(trainer.accelerator.reduce(mask.sum()))


def weigh_metrics(trainer: Any) -> None:
    """Makes TRL log means over tokens. Its mean of the micro-batches' means would depend on their size."""
    metrics = trainer._metrics["train"]
    if counts := [int(count) for count in metrics.pop("tokens", ())]:  # only now is the device waited for
        for name in metrics.keys() & _MEANS_OVER_TOKENS:
            metrics[name] = [sum(map(operator.mul, metrics[name], counts)) / max(1, sum(counts))]


def copy_of(model: Any, shares_frozen: bool = False) -> Any:
    """A copy without the `forward` that a trainer binds to its model, which would still run the original.

    With `shares_frozen`, the weights that are not trained are the original's, so an adapter's copy takes little memory.
    """
    shared = {id(weight): weight for weight in model.parameters() if shares_frozen and not weight.requires_grad}
    twin = copy.deepcopy(model, memo=shared)
    for module in twin.modules():
        vars(module).pop("forward", None)
    return twin


def load_weights(trainer: Any, checkpoint: Path) -> None:
    trainer._load_from_checkpoint(str(checkpoint))


def finish_checkpoints_together(trainer: Any) -> None:
    """Delays trainer_state.json, which marks a checkpoint as complete, until all processes have saved their RNG."""
    save = trainer._save_rng_state

    def save_and_wait(folder: str) -> None:
        save(folder)
        trainer.accelerator.wait_for_everyone()

    trainer._save_rng_state = save_and_wait


def trainer_of(reward_arguments: Mapping[str, Any]) -> Any:
    """The trainer that has called a reward function, or None if it was called by hand.

    `verifier_reward` needs its tokenizer, its `chat_template_kwargs` and its model, to read replies as they were
    prompted and to refuse a mismatch. TRL passes a reward function none of these, and the reward is made before the
    trainer exists. The only link between them is that `log_metric` is a bound method of the trainer.
    """
    return getattr(reward_arguments.get("log_metric"), "__self__", None)


@torch.no_grad()
def padding_moves_positions(model: Any) -> bool:
    """Whether padding on the left moves a token's position, when no position ids are passed."""
    mask, was_training = torch.tensor([[1, 1], [0, 1]], device=model.device), model.training
    embedded = model.eval()(input_ids=mask * 0, attention_mask=mask, output_hidden_states=True).hidden_states[0]
    model.train(was_training)
    return not torch.equal(embedded[0, 0], embedded[1, 1])


def plain_head(wrapped: Any, model: Any, temperature: float = 1.0) -> Any:
    """A function that TRL can call in place of `wrapped`, which is `model` as Accelerate has prepared it.

    It computes the output of TRL's fused head from plain logits, where that is faster: on a CPU, or with a small
    vocabulary. `temperature` divides the logits.
    """
    vocabulary = model.config.get_text_config().vocab_size
    # The fused head reads the layer's weight and bias, and PEFT's wrapper for `trainable_token_indices` has no bias.
    can_fuse = hasattr(model.get_output_embeddings(), "bias")

    def forward(input_ids: Tensor, labels: Tensor, fused_lm_head: bool = True, **inputs: Any) -> Any:
        fused = partial(wrapped, input_ids=input_ids, labels=labels, fused_lm_head=True, **inputs)
        is_fused_faster = input_ids.device.type != "cpu" and vocabulary > _LARGE_VOCABULARY
        prefers_fused = is_fused_faster or "output_router_logits" in inputs
        if (can_fuse and prefers_fused) or inputs.keys() & {"support_ids", "shift_labels"}:
            return fused()
        wanted = labels[:, 1:] != -100
        # With a large vocabulary it pays to compute no logits at the positions where no row has a label.
        columns = wanted.any(dim=0).nonzero().squeeze(1) if vocabulary > _LARGE_VOCABULARY else None
        logits = len(labels) * vocabulary * (wanted.shape[1] if columns is None else len(columns))
        if can_fuse and logits > _MOST_LOGITS:
            return fused()

        kept = {} if columns is None else {"logits_to_keep": columns}
        output = wrapped(input_ids=input_ids, **inputs | kept | {"use_cache": False})
        rows, places = wanted.nonzero(as_tuple=True)
        if columns is not None and output.logits.shape[1] != labels.shape[1]:  # some models ignore `logits_to_keep`
            places = torch.searchsorted(columns, places.contiguous())
        log_probs = (output.logits[rows, places].float() / temperature).log_softmax(dim=1)  # (labels, vocabulary)
        targets = labels[:, 1:][wanted]
        chosen = log_probs.gather(1, targets[:, None]).squeeze(1)

        def by_position(values: Tensor) -> Tensor:
            return values.new_zeros(wanted.shape).masked_scatter(wanted, values)

        return SimpleNamespace(
            log_probs=by_position(chosen),
            entropy=by_position(-(log_probs.exp() * log_probs).sum(dim=1)),
            is_top1=by_position(log_probs.argmax(dim=1) == targets),
            label_mask=wanted,
            aux_loss=getattr(output, "aux_loss", None),
        )

    return forward


class TokenizedRows:
    """A mixin for `RewardTrainer`, which has no setting for a dataset that is tokenized already."""

    def _prepare_dataset(self, dataset: Any, *_: Any) -> Any:
        return dataset
