"""Batched decoding in which finished rows leave the batch, and each row has its own random stream."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedModel

from hf_selfprove.launch import stopping
from hf_selfprove.progress import LateBar
from hf_selfprove.proving.cache import new_cache
from hf_selfprove.proving.narrow import NarrowBatch

SMALL_MODEL = 20_000_000  # parameters
_BATCH_TOKENS = 1 << 16  # of context; the cache, and the attention over it, grow with this
_SHRINK = 0.9  # copying the cache costs about a step, so wait until a tenth of the rows have finished
_PIECE = 64  # a long context is read in pieces, or its attention would take memory by the square


@contextmanager
def quick_attention(model: PreTrainedModel) -> Iterator[None]:
    """For one query a row, a CPU's fused attention takes twice as long as two plain products."""
    swaps = model.device.type == "cpu" and model.config._attn_implementation == "sdpa"
    if swaps:
        model.set_attn_implementation("eager")
    try:
        yield
    finally:
        if swaps:
            model.set_attn_implementation("sdpa")


def context_length(model: PreTrainedModel) -> int:
    return getattr(model.config, "max_position_embeddings", 10**9)


class StockBatch:
    """Rows that are decoded together by the model's own `forward`."""

    def __init__(self, model: PreTrainedModel, pads: torch.Tensor) -> None:
        self._model, self._pads, self._padding, self._length = model, pads, int(pads.max()), 0
        self._cache = new_cache(model.config, self._padding)
        self._last = context_length(model) - 1  # a row that has run out of room may stay in the batch for a while

    def feed(self, tokens: torch.Tensor) -> torch.Tensor:
        """The logits that follow each row's last token."""
        for piece in tokens.split(_PIECE, dim=1):
            self._length += piece.shape[1]
            places = torch.arange(self._length, device=piece.device) - self._pads[:, None] if self._padding else None
            logits: torch.Tensor = self._model(
                input_ids=piece,
                attention_mask=None if places is None else places >= 0,
                position_ids=None if places is None else places[:, -piece.shape[1] :].clamp(0, self._last),
                cache=self._cache,
                use_cache=True,
                logits_to_keep=1,
            ).logits
        return logits[:, -1]

    def keep(self, rows: torch.Tensor) -> None:
        self._pads = self._pads[rows]
        self._cache.reorder_cache(rows)


def seed_of(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=16).digest(), "big")


def decode_all(
    model: PreTrainedModel, contexts: Sequence[list[int]], seeds: Sequence[int], size: int | None = None, **options: Any
) -> list[list[int]]:
    """`decode` in batches of `size` rows, or of as many as suit the model."""
    order = sorted(range(len(contexts)), key=lambda row: len(contexts[row]))  # like lengths need less padding
    # A small model's step is mostly overhead, which a large batch shares; a large model's cache fills memory.
    most = 1024 if model.num_parameters() < SMALL_MODEL else 32
    size = size or max(1, min(most, _BATCH_TOKENS // max(map(len, contexts), default=1)))
    turns: dict[int, list[int]] = {}
    with quick_attention(model), LateBar(desc="Writing", total=len(order), miniters=0, smoothing=0) as bar:
        for rows in (order[start : start + size] for start in range(0, len(order), size)):
            if stopping.is_set():
                break
            asked, their_seeds = [contexts[row] for row in rows], [seeds[row] for row in rows]
            turns |= zip(rows, decode(model, asked, their_seeds, on_step=bar.update, **options), strict=True)
    return [turns.get(row, []) for row in range(len(contexts))]


@torch.no_grad()
def decode(
    model: PreTrainedModel,
    contexts: Sequence[list[int]],
    seeds: Sequence[int],
    *,
    end: int,
    max_tokens: int,
    temperature: float,
    on_step: Callable[[int], object] = lambda finished: None,
) -> list[list[int]]:
    """Continue each context up to and including `end`, or for `max_tokens`, or until it is full.

    Temperature 0 is greedy. `on_step` is told how many rows each step has finished.
    """
    if is_narrow := NarrowBatch.suits(model):
        # Nothing further back can reach the next token, so a long history is not read.
        contexts = [context[-model.config.sliding_window * model.config.num_hidden_layers :] for context in contexts]
    limits = [max(0, min(max_tokens, context_length(model) - len(context))) for context in contexts]
    # A row with no room is not read, so that it costs the others nothing.
    contexts = [context if limit else [end] for context, limit in zip(contexts, limits, strict=True)]
    device, longest, max_tokens = model.device, max(map(len, contexts)), max(1, *limits)
    room = torch.tensor(limits, device=device)
    pads = torch.tensor([longest - len(context) for context in contexts], device=device)
    tokens = torch.tensor([[end] * (longest - len(context)) + context for context in contexts], device=device)
    batch = (NarrowBatch if is_narrow else StockBatch)(model, pads)
    rows = torch.arange(len(contexts), device=device)
    running = torch.ones_like(rows, dtype=torch.bool)
    output = torch.full((len(contexts), max_tokens), end, device=device)
    if temperature:
        draws = torch.tensor(np.stack([np.random.default_rng(seed).random(max_tokens) for seed in seeds]))
        draws = draws.float().to(device)
    remaining = len(contexts)
    for step in range(max_tokens):
        logits = batch.feed(tokens)
        chosen = _sample(logits, temperature, draws[rows, step]) if temperature else logits.max(dim=-1).indices
        output[rows, step] = chosen
        running &= (chosen != end) & (room > step + 1)
        before, remaining = remaining, int(running.sum())
        on_step(before - remaining)
        if not remaining or stopping.is_set():
            break
        if remaining <= _SHRINK * len(rows):
            kept = running.nonzero().squeeze(1)
            batch.keep(kept)
            rows, chosen, running, room = rows[kept], chosen[kept], running[kept], room[kept]
        tokens = chosen[:, None]
    turns = (ids[:limit] for ids, limit in zip(output[:, : step + 1].tolist(), limits, strict=True))
    return [ids[: ids.index(end) + 1] if end in ids else ids for ids in turns]


def _sample(logits: torch.Tensor, temperature: float, draws: torch.Tensor) -> torch.Tensor:
    """Invert the cumulative distribution, so that a row's tokens do not depend on its neighbours."""
    logits = logits.float()
    cumulative = ((logits - logits.amax(dim=-1, keepdim=True)) / max(temperature, 1e-6)).exp().cumsum(dim=-1)
    chosen = torch.searchsorted(cumulative, draws[:, None] * cumulative[:, -1:]).squeeze(1)
    return chosen.clamp(max=logits.shape[-1] - 1)
