"""A stock architecture with random weights, sized for an annotation."""

from copy import deepcopy
from typing import Any

import torch
from huggingface_hub.errors import StrictDataclassError
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel, PreTrainedTokenizerBase

from hf_selfprove import compat
from hf_selfprove.config.recipe import ModelSection
from hf_selfprove.errors import SelfProveError, unknown
from hf_selfprove.models.factors import Factors
from hf_selfprove.proofs.annotation import Annotation

# The architectures' own defaults are billions of parameters.
SMALL = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}


@compat.outside_zero()
def build_model(
    section: ModelSection, tokenizer: PreTrainedTokenizerBase, annotation: Annotation | None = None
) -> PreTrainedModel:
    window = annotation.window if annotation else None
    stock = AutoConfig.for_model(section.architecture)
    known = {*stock.to_dict(), *stock.attribute_map}
    for key in section.config.keys() - known:
        raise unknown("key", f"model.config.{key}", [f"model.config.{name}" for name in known])
    canonical = {alias: name for name, alias in stock.attribute_map.items()}
    # A copy, since transformers fills in nested settings, and the run would then be of another recipe.
    chosen = {canonical.get(key, key): value for key, value in deepcopy(section.config).items()}
    try:
        defaults = {key: value for key, value in _defaults(SMALL | chosen, window).items() if key in known}
        config = AutoConfig.for_model(
            section.architecture,
            **defaults | chosen | {"vocab_size": len(tokenizer), "bos_token_id": None}
            | {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id},
        )  # fmt: skip
        model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
        model(torch.tensor([[tokenizer.eos_token_id]]))  # some mismatched sizes only show in a forward pass
    except (ValueError, TypeError, ArithmeticError, RuntimeError, StrictDataclassError) as error:
        raise SelfProveError(f"`model_config=` does not describe a {section.architecture} model: {error}") from None
    _initialise(model, section)
    if factors := Factors.of(annotation, tokenizer, section.factored):
        factors.initialise(model, section.embedding_std)
    return model


def _defaults(sizes: dict[str, Any], window: int | None) -> dict[str, Any]:
    defaults = SMALL | {
        "num_key_value_heads": sizes["num_attention_heads"],
        "head_dim": sizes["hidden_size"] // sizes["num_attention_heads"],
    }
    if window:
        defaults |= {"use_sliding_window": True, "sliding_window": window, "max_window_layers": 0}
    return defaults


@torch.no_grad()
def _initialise(model: PreTrainedModel, section: ModelSection) -> None:
    """Large embeddings and sharp attention both shorten the plateau before a model finds its fixed offsets."""
    if section.embedding_std:
        model.get_input_embeddings().weight.normal_(std=section.embedding_std)
    if section.attention_gain:
        gains = [weight for name, weight in model.named_parameters() if name.endswith("q_norm.weight")]
        if not gains:
            raise SelfProveError(f"`attention_gain=` needs qwen3, not {section.architecture}. Leave it out.")
        for weight in gains:
            weight.fill_(section.attention_gain)
