"""Merging a LoRA adapter into its base."""

import gc
from pathlib import Path

import torch
from transformers import PreTrainedModel

from hf_selfprove.errors import SelfProveError, first_line
from hf_selfprove.models.loading import load_model, placement

_TOLERANCE = 1e-3  # of the logits' norm; rounding in fp32 stays far below it


@torch.no_grad()
def save_merged(adapter: Path, target: Path) -> None:
    """Write a full model that computes what the adapter does on its base, or refuse."""
    # bf16 would round much of a small update away. A base that was in 4 bits keeps that rounding.
    model = load_model(adapter, dequantize=True, **placement(adapter, torch.device("cpu"), torch.float32))
    expected = _sample_logits(model)
    try:
        _merged(model).save_pretrained(target)
    except (NotImplementedError, RuntimeError, ValueError) as error:
        raise _refusal(adapter, first_line(error)) from None
    del model
    gc.collect()  # so that memory never holds two copies

    # PEFT has many variants, and does not always say when one of them merges wrongly.
    difference = _sample_logits(load_model(target, torch.float32)) - expected
    if not difference.norm() <= _TOLERANCE * expected.norm():
        raise _refusal(adapter, "the merged model gives other logits")


def _refusal(adapter: Path, cause: str) -> SelfProveError:
    return SelfProveError(
        f"The adapter in {adapter} cannot be merged: {cause}. Leave out `merge=` to keep it as it is."
    )


def _merged(model: PreTrainedModel) -> PreTrainedModel:
    """The merged model. Its head stays tied to the embeddings only if the adapter leaves the two equal."""
    was_tied = getattr(model.config, "tie_word_embeddings", False)
    # PEFT merges in place, so an update to one of two tied layers would change both.
    _set_tied(model, False)
    for module in model.get_output_embeddings().modules():
        if type(module) is torch.nn.Linear:
            module.weight = torch.nn.Parameter(module.weight.clone())
    merged = model.merge_and_unload()

    embeddings, head = merged.get_input_embeddings(), merged.get_output_embeddings()
    if was_tied and torch.allclose(head.weight, embeddings.weight, rtol=0, atol=1e-6):
        head.weight = embeddings.weight
        _set_tied(merged, True)
    return merged


def _set_tied(model: PreTrainedModel, is_tied: bool) -> None:
    model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = is_tied


def _sample_logits(model: PreTrainedModel) -> torch.Tensor:
    """The logits for a short text of tokens from all over the vocabulary."""
    tokens = torch.linspace(0, model.config.get_text_config().vocab_size - 1, 16, device=model.device).long()
    logits: torch.Tensor = model(input_ids=tokens[None], use_cache=False).logits
    return logits
