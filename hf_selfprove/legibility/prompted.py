"""A model together with its prompts: it writes through the provers' backend, and scores texts in batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import torch
from transformers import PreTrainedModel
from trl.trainer.utils import pad

from hf_selfprove.legibility.prompts import Prompts
from hf_selfprove.proofs.conversation import Conversation
from hf_selfprove.proving.decoding import SMALL_MODEL
from hf_selfprove.proving.prover import Request
from hf_selfprove.proving.stock_step import context_length
from hf_selfprove.proving.torch_backend import TorchBackend, stop_tokens

T = TypeVar("T")


@dataclass(frozen=True)
class PromptedModel:
    model: PreTrainedModel
    prompts: Prompts

    def write(self, asks: Sequence[tuple[str, str, str]], max_tokens: int, temperature: float) -> list[Conversation]:
        """An ask is a role, the text that is shown in it, and a key that seeds the sampling."""
        encoding = self.prompts.encoding
        limits = max_tokens, temperature, stop_tokens(self.model, encoding)
        requests = [Request(Conversation((self.prompts.worded(role, text),)), key, *limits) for role, text, key in asks]
        # None is rejected, since any text can be encoded.
        return cast(list[Conversation], TorchBackend(self.model, encoding).complete(requests))

    def clipped(self, ids: list[int]) -> list[int]:
        """Another model's text, or broken UTF-8, can take more tokens here than were allowed for."""
        return ids[-context_length(self.model) :]

    def padded(self, rows: Sequence[list[int]]) -> dict[str, torch.Tensor]:
        """On the right, so that positions are those of each row alone."""
        tensors = [torch.tensor(row, device=self.model.device) for row in rows]
        masks = [torch.ones_like(row) for row in tensors]
        return {"input_ids": pad(tensors, self.prompts.end), "attention_mask": pad(masks, 0)}

    @torch.no_grad()
    def in_batches(self, measure: Callable[[Sequence[T]], torch.Tensor], items: Sequence[T]) -> list[Any]:
        size = 128 if self.model.num_parameters() < SMALL_MODEL else 4  # an LLM's logits fill memory
        return [value for at in range(0, len(items), size) for value in measure(items[at : at + size]).tolist()]
