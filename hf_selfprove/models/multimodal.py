"""Checkpoints that also read images or sound. Only their language model is ever run or trained."""

from typing import Any

from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedConfig,
    PreTrainedModel,
)


def auto_class(config: PreTrainedConfig) -> Any:
    """Some, such as Mistral 3, are not among the causal language models of transformers."""
    kind = type(config)
    is_only_multimodal = kind in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and kind not in MODEL_FOR_CAUSAL_LM_MAPPING
    return AutoModelForImageTextToText if is_only_multimodal else AutoModelForCausalLM


def other_towers(model: PreTrainedModel) -> list[str]:
    """The names of the modules beside the language model, such as a vision encoder and its projector."""
    if model.config.get_text_config() is model.config:
        return []
    used = {*model.get_decoder().parameters(), *model.get_output_embeddings().parameters()}
    towers: list[str] = []
    for name, module in model.named_modules():
        is_within = name.startswith(tuple(f"{tower}." for tower in towers))
        if not is_within and (weights := set(module.parameters())) and weights.isdisjoint(used):
            towers.append(name)
    return towers
