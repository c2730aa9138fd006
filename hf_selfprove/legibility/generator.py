"""A model together with its prompts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import gather_object
from transformers import PreTrainedModel
from trl.trainer.utils import pad

from hf_selfprove.legibility.prompts import Prompts
from hf_selfprove.proving.decoding import SMALL_MODEL, context_length, decode_all, seed_of

T = TypeVar("T")


class Request(NamedTuple):
    role: str
    text: str
    key: str
    """Seeds the sampling."""


class Reply(NamedTuple):
    prompt: list[int]
    ids: list[int]
    text: str
    is_whole: bool


@dataclass(frozen=True)
class Generator:
    model: PreTrainedModel
    prompts: Prompts

    @property
    def _is_small(self) -> bool:
        return bool(self.model.num_parameters() < SMALL_MODEL)

    def write(self, requests: Sequence[Request], max_tokens: int, temperature: float) -> list[Reply]:
        asked, end = [self.prompts.ask(role, text) for role, text, _ in requests], self.prompts.end
        seeds = [seed_of(request.key) for request in requests]
        turns = decode_all(self.model, asked, seeds, ends=[end], max_tokens=max_tokens, temperature=temperature)
        return [Reply(p, ids, self.prompts.text(ids), ids[-1:] == [end]) for p, ids in zip(asked, turns, strict=True)]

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
        size = 128 if self._is_small else 4  # an LLM's logits fill memory
        return [value for at in range(0, len(items), size) for value in measure(items[at : at + size]).tolist()]


def shared(work: Callable[[Sequence[T]], list[Any]], items: Sequence[T]) -> list[Any]:
    """Each process works on its share of `items`, and all get the whole result."""
    state = PartialState()
    size = -(-len(items) // state.num_processes)
    return list(gather_object(work(items[state.process_index * size :][:size])))
