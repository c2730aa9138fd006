"""A stock architecture with random weights, sized for an annotation."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from huggingface_hub.errors import StrictDataclassError
from transformers import AutoConfig, AutoModelForCausalLM, PretrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from hf_selfprove import compat
from hf_selfprove.config.settings import NewModelSettings
from hf_selfprove.errors import SelfProveError, unknown
from hf_selfprove.models.factors import Factors
from hf_selfprove.proofs.annotation import Annotation

# The architectures' own defaults are billions of parameters.
SMALL = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}


def new_config(
    settings: NewModelSettings, tokenizer: PreTrainedTokenizerBase, annotation: Annotation | None = None
) -> PretrainedConfig:
    stock = AutoConfig.for_model(settings.architecture)
    known = {*stock.to_dict(), *stock.attribute_map}
    given: Any = deepcopy(settings.model_config or {})  # transformers fills in nested settings in place
    for key in given.keys() - known:
        raise unknown("key", f"model.config.{key}", [f"model.config.{name}" for name in known])
    canonical = {alias: name for name, alias in stock.attribute_map.items()}
    chosen = {canonical.get(key, key): value for key, value in given.items()}
    tokens = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id, "bos_token_id": None}
    with _blaming_the_config(settings):
        defaults = _defaults(SMALL | chosen, annotation.window if annotation else None)
        values = {key: value for key, value in defaults.items() if key in known} | chosen | tokens
        return AutoConfig.for_model(settings.architecture, **values | {"vocab_size": len(tokenizer)})


@compat.outside_zero()
def build_model(
    settings: NewModelSettings, tokenizer: PreTrainedTokenizerBase, annotation: Annotation | None = None
) -> PreTrainedModel:
    config = new_config(settings, tokenizer, annotation)
    with _blaming_the_config(settings):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
        model(torch.tensor([[tokenizer.eos_token_id]]))  # some mismatched sizes only show in a forward pass
    _initialise(model, settings)
    if factors := Factors.of(annotation, tokenizer, settings.factored):
        factors.initialise(model, settings.embedding_std)
    return model


@contextmanager
def _blaming_the_config(settings: NewModelSettings) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, ArithmeticError, RuntimeError, StrictDataclassError) as error:
        raise SelfProveError(f"`model_config=` does not describe a {settings.architecture} model: {error}") from None


def _defaults(sizes: dict[str, Any], window: int | None) -> dict[str, Any]:
    defaults = SMALL | {
        "num_key_value_heads": sizes["num_attention_heads"],
        "head_dim": sizes["hidden_size"] // sizes["num_attention_heads"],
    }
    if window:
        defaults |= {"use_sliding_window": True, "sliding_window": window, "max_window_layers": 0}
    return defaults


@torch.no_grad()
def _initialise(model: PreTrainedModel, settings: NewModelSettings) -> None:
    """Large embeddings and sharp attention both shorten the plateau before a model finds its fixed offsets."""
    if settings.embedding_std:
        model.get_input_embeddings().weight.normal_(std=settings.embedding_std)
    if settings.attention_gain:
        gains = [weight for name, weight in model.named_parameters() if name.endswith("q_norm.weight")]
        if not gains:
            raise SelfProveError(f"`attention_gain=` needs qwen3, not {settings.architecture}. Leave it out.")
        for weight in gains:
            weight.fill_(settings.attention_gain)
