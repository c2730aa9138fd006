"""Every private hook of TRL and transformers that the package relies on.

tests/test_compat.py holds them to their contracts. Nothing here leaves a global of those libraries changed.
It imports no TRL, so that decoding can use it too.
"""

import copy
import operator
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import transformers
from packaging.version import Version
from torch import Tensor

_TRANSFORMERS = Version(transformers.__version__)
CACHE = "cache" if Version("5.27") <= _TRANSFORMERS else "past_key_values"
"""The argument of a model's `forward`. The earlier name works until 5.40, with a warning."""
_BY_TOKEN = ("entropy", "mean_token_accuracy", "kl", "value_loss")
_MOST_LOGITS = 1 << 27  # that are held at once, in place of TRL's chunks
_LARGE_VOCABULARY = 4096


def attention_of(model: Any) -> str:
    return model.config._attn_implementation


def use_one_gpu(args: Any) -> None:
    args._n_gpu = 1


def use_bf16(args: Any) -> None:
    args.bf16, args.mixed_precision = True, "bf16"


def name_checkpointing(args: Any) -> None:
    """Takes either name, of which transformers reads `gradient_` before 5.23 and `activation_` from then on."""
    is_on = bool(
        args.gradient_checkpointing if args.activation_checkpointing is None else args.activation_checkpointing
    )
    options = args.activation_checkpointing_kwargs or args.gradient_checkpointing_kwargs
    args.activation_checkpointing, args.activation_checkpointing_kwargs = is_on, options
    earlier = (is_on, options) if Version("5.23") > _TRANSFORMERS else (None, None)
    args.gradient_checkpointing, args.gradient_checkpointing_kwargs = earlier


def own_revision(name: str, revision: str | None, **access: Any) -> str | None:
    """Newer releases of `pipeline` pass on an adapter's revision as the commit of its base."""
    resolve = getattr(transformers.utils, "resolve_revision", None)
    return resolve(name, revision, **access) if resolve else revision


@contextmanager
def outside_zero() -> Iterator[None]:
    """Under ZeRO-3, transformers leaves the parameters of every new model empty. Models made here are whole."""
    from transformers.integrations import deepspeed

    config, deepspeed._hf_deepspeed_config_weak_ref = deepspeed._hf_deepspeed_config_weak_ref, None
    try:
        yield
    finally:
        deepspeed._hf_deepspeed_config_weak_ref = config


def size_of(model: Any) -> int:
    """In parameters, of which ZeRO-3 shows none."""
    return sum(getattr(weight, "ds_numel", weight.numel()) for weight in model.parameters())


def shard_of(weight: Any) -> Tensor:
    """This process's part, under ZeRO-3 or FSDP."""
    return weight.to_local() if hasattr(weight, "to_local") else getattr(weight, "ds_tensor", weight)


def gathered(weight: Any) -> AbstractContextManager[Any]:
    """Every process has to enter this."""
    if not hasattr(weight, "ds_id"):
        return nullcontext()
    from deepspeed.zero import GatheredParameters

    return GatheredParameters(weight)


def save_gathered(trainer: Any, folder: Path) -> bool:
    """Under some settings of FSDP and ZeRO-3, `save_model` would write only shards. False under any others."""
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
    """Of a micro-batch, for `weigh_metrics`."""
    trainer._metrics["train"]["tokens"].append(trainer.accelerator.reduce(mask.sum()).item())


def weigh_metrics(trainer: Any) -> None:
    """TRL logs the mean of its micro-batches' means, which depends on their size. Make it the mean over tokens."""
    metrics = trainer._metrics["train"]
    if counts := metrics.pop("tokens", None):
        for name in metrics.keys() & _BY_TOKEN:
            metrics[name] = [sum(map(operator.mul, metrics[name], counts)) / max(1, sum(counts))]


def frozen_copy(model: Any) -> Any:
    """A trainer binds a new `forward` to its model, and a plain copy of that would run the original's weights."""
    twin = copy.deepcopy(model)
    for module in twin.modules():
        vars(module).pop("forward", None)
    return twin.requires_grad_(False)


def load_weights(trainer: Any, checkpoint: Path) -> None:
    trainer._load_from_checkpoint(str(checkpoint))


def finish_checkpoints_together(trainer: Any) -> None:
    """The trainer's state marks a checkpoint as whole, so it has to wait for each process's random state."""
    save = trainer._save_rng_state

    def save_and_wait(folder: str) -> None:
        save(folder)
        trainer.accelerator.wait_for_everyone()

    trainer._save_rng_state = save_and_wait


def trainer_of(reward_arguments: Mapping[str, Any]) -> Any:
    """The trainer that has called a reward function, or None if it was called by hand."""
    return getattr(reward_arguments.get("log_metric"), "__self__", None)


@torch.no_grad()
def padding_moves_positions(model: Any) -> bool:
    """Whether padding on the left moves a token's position, when no position ids are passed."""
    mask, was_training = torch.tensor([[1, 1], [0, 1]], device=model.device), model.training
    embedded = model.eval()(input_ids=mask * 0, attention_mask=mask, output_hidden_states=True).hidden_states[0]
    model.train(was_training)
    return not torch.equal(embedded[0, 0], embedded[1, 1])


def plain_head(model: Any, vocabulary: int, temperature: float = 1.0, steps: Mapping[Any, Any] | None = None) -> Any:
    """Stands for `model` where TRL calls its fused head, which on a CPU takes twice as long as plain logits.

    `steps` has, by the tokens of a row, the places at which a grammar had a say in the sampling.
    """

    def forward(input_ids: Tensor, labels: Tensor, fused_lm_head: bool = True, **inputs: Any) -> Any:
        wanted = labels[:, 1:] != -100
        # A large head is worth sparing the columns that no row learns from.
        columns = wanted.any(dim=0).nonzero().squeeze(1) if vocabulary > _LARGE_VOCABULARY else None
        size = len(labels) * vocabulary * (wanted.shape[1] if columns is None else len(columns))
        is_fused = inputs.keys() & {"output_router_logits", "support_ids", "shift_labels"}
        if not steps and (is_fused or input_ids.device.type != "cpu" or size > _MOST_LOGITS):
            return model(input_ids=input_ids, labels=labels, fused_lm_head=True, **inputs)
        kept = {} if columns is None else {"logits_to_keep": columns}
        output = model(input_ids=input_ids, **inputs | kept | {"use_cache": False})
        logits, (rows, places) = output.logits, wanted.nonzero(as_tuple=True)
        is_whole = columns is None or logits.shape[1] == labels.shape[1]  # some architectures keep every column
        logits = logits[rows, places if is_whole else torch.searchsorted(columns, places.contiguous())].float()
        log_probs, targets = (logits / temperature).log_softmax(dim=1), labels[:, 1:][wanted]
        chosen = log_probs.gather(1, targets[:, None]).squeeze(1)
        if steps and len(chosen):
            lengths = inputs["attention_mask"].sum(dim=1).tolist()
            of_row = [steps.get(tuple(ids[:end]), {}) for ids, end in zip(input_ids.tolist(), lengths, strict=True)]
            of_token = [of_row[row].get(place + 1) for row, place in wanted.nonzero().tolist()]
            each = zip(of_token, log_probs.unbind(), targets.tolist(), strict=True)
            chosen = torch.stack(
                [step.log_probability(row, token) if step else row[token] for step, row, token in each]
            )
        figures = {
            "log_probs": chosen,
            "entropy": -(log_probs.exp() * log_probs).sum(dim=1),
            "is_top1": log_probs.argmax(dim=1) == targets,
        }
        spread = {
            name: values.new_zeros(wanted.shape).masked_scatter(wanted, values) for name, values in figures.items()
        }
        return SimpleNamespace(label_mask=wanted, aux_loss=getattr(output, "aux_loss", None), **spread)

    return forward


class TokenizedRows:
    """Goes before `RewardTrainer`, which has no setting that skips the preparation of its rows."""

    def _prepare_dataset(self, dataset: Any, *_: Any) -> Any:
        return dataset
