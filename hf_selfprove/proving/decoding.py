"""Batched decoding in which finished rows leave the batch, and each row has its own random stream."""

import hashlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby, takewhile
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedModel

from hf_selfprove import compat
from hf_selfprove.launch import stopping
from hf_selfprove.progress import LateBar
from hf_selfprove.proving.grammar import Constraint
from hf_selfprove.proving.inplace_cache import is_full_attention, new_cache
from hf_selfprove.proving.qwen3_step import NarrowBatch

SMALL_MODEL = 20_000_000  # parameters
_BATCH_TOKENS = 1 << 16  # of context; the cache, and the attention over it, grow with this
_SHRINK = 0.9  # copying the cache costs about a step, so wait until a tenth of the rows have finished
_PIECE = 64  # a long context is read in pieces, or its attention would take memory by the square
_SHARED = 16  # tokens that all rows must begin with, for reading them once to be worth a pass of its own


@contextmanager
def _decoding(model: PreTrainedModel) -> Iterator[None]:
    """Without dropout, and on a CPU with the attention that is faster for one query a row.

    Plain attention is twice as fast as the fused one, unless heads share their keys, which it would copy at each step.
    """
    config = model.config.get_text_config()
    is_grouped = getattr(config, "num_key_value_heads", None) not in (None, getattr(config, "num_attention_heads", 0))
    swaps = model.device.type == "cpu" and compat.attention_of(model) == "sdpa" and not is_grouped
    training = [module for module in model.modules() if module.training]
    model.eval()
    if swaps:
        model.set_attn_implementation("eager")
    try:
        yield
    finally:
        if swaps:
            model.set_attn_implementation("sdpa")
        for module in training:
            module.training = True


def context_length(model: PreTrainedModel) -> int:
    return getattr(model.config, "max_position_embeddings", 10**9)


class StockBatch:
    """Rows that are decoded together by the model's own `forward`.

    The tokens that all rows begin with are read once. Each row's padding follows them, and then the rest of it.
    """

    def __init__(self, model: PreTrainedModel, pads: torch.Tensor, shared: Sequence[int] = ()) -> None:
        self._model, self._shared, self._length = model, len(shared), 0
        self._cache = new_cache(model.config, int(pads.max()))
        self._last = context_length(model) - 1  # a row that has run out of room may stay in the batch for a while
        self._pads, self._is_padded = pads, False
        if shared:
            self.feed(torch.tensor([shared], device=pads.device))
            self._cache.reorder_cache(torch.zeros_like(pads))
        self._is_padded = bool(pads.any())

    def feed(self, tokens: torch.Tensor) -> torch.Tensor:
        """The logits that follow each row's last token."""
        for piece in tokens.split(_PIECE, dim=1):
            self._length += piece.shape[1]
            padding = {}
            if self._is_padded:
                slots = torch.arange(self._length, device=piece.device)
                places = slots - self._pads[:, None]
                padding["attention_mask"] = (slots < self._shared) | (places >= self._shared)
                padding["position_ids"] = places[:, -piece.shape[1] :].clamp(0, self._last)
            output = self._model(input_ids=piece, cache=self._cache, use_cache=True, logits_to_keep=1, **padding)
        return output.logits[:, -1]

    def keep(self, rows: torch.Tensor) -> None:
        self._pads = self._pads[rows]
        self._cache.reorder_cache(rows)


def seed_of(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=16).digest(), "big")


def decode_all(
    model: PreTrainedModel,
    contexts: Sequence[list[int]],
    seeds: Sequence[int],
    size: int | None = None,
    constraints: Sequence[Constraint | None] = (),
    **options: Any,
) -> list[list[int]]:
    """`decode` in batches of `size` rows, or of as many as suit the model."""
    order = sorted(range(len(contexts)), key=lambda row: len(contexts[row]))  # like lengths need less padding
    # A small model's step is mostly overhead, which a large batch shares; a large model's cache fills memory.
    most = 1024 if model.num_parameters() < SMALL_MODEL else 64
    size = size or max(1, min(most, _BATCH_TOKENS // max(map(len, contexts), default=1)))
    # An architecture that takes no position ids could count padding as text.
    language_model = model.get_base_model() if hasattr(model, "get_base_model") else model
    pads = "position_ids" in inspect.signature(type(language_model).forward).parameters
    groups = [order] if pads else [list(rows) for _, rows in groupby(order, lambda row: len(contexts[row]))]
    turns: dict[int, list[int]] = {}
    with _decoding(model), LateBar(desc="Writing", total=len(order), miniters=0, smoothing=0) as bar:
        for rows in (group[start : start + size] for group in groups for start in range(0, len(group), size)):
            if stopping.is_set():
                break
            asked, their_seeds = [contexts[row] for row in rows], [seeds[row] for row in rows]
            held = {place: each for place, row in enumerate(rows) if constraints and (each := constraints[row])}
            written = decode(model, asked, their_seeds, constraints=held, on_step=bar.update, **options)
            turns |= zip(rows, written, strict=True)
    return [turns.get(row, []) for row in range(len(contexts))]


@torch.no_grad()
def decode(
    model: PreTrainedModel,
    contexts: Sequence[list[int]],
    seeds: Sequence[int],
    *,
    ends: Sequence[int],
    max_tokens: int,
    temperature: float,
    constraints: dict[int, Constraint] | None = None,
    on_step: Callable[[int], object] = lambda finished: None,
) -> list[list[int]]:
    """Continue each context up to and including one of `ends`, or for `max_tokens`, or until it is full.

    Temperature 0 is greedy. `constraints` go by row, and `on_step` is told how many rows each step has finished.
    """
    if is_narrow := NarrowBatch.suits(model):
        # Nothing further back can reach the next token, so a long history is not read.
        contexts = [context[-model.config.sliding_window * model.config.num_hidden_layers :] for context in contexts]
    limits = [max(0, min(max_tokens, context_length(model) - len(context))) for context in contexts]
    # A row with no room is not read, so that it costs the others nothing.
    contexts = [context if limit else [ends[0]] for context, limit in zip(contexts, limits, strict=True)]
    shared = _shared_start(model, contexts)
    device, longest, max_tokens = model.device, max(map(len, contexts)), max(1, *limits)
    room, stops = torch.tensor(limits, device=device), torch.tensor(list(ends), device=device)
    pads = torch.tensor([longest - len(context) for context in contexts], device=device)
    tokens = torch.tensor([[ends[0]] * (longest - len(each)) + each[len(shared) :] for each in contexts], device=device)
    batch = NarrowBatch(model, pads) if is_narrow else StockBatch(model, pads, shared)
    rows = torch.arange(len(contexts), device=device)
    running = room > 0
    output, lengths = torch.zeros((len(contexts), max_tokens), dtype=torch.long, device=device), torch.zeros_like(rows)
    if temperature:
        draws = torch.tensor(np.stack([np.random.default_rng(seed).random(max_tokens) for seed in seeds]))
        draws = draws.float().to(device)
    remaining = len(contexts)
    for step in range(max_tokens):
        logits = batch.feed(tokens)
        live = zip(rows.tolist(), running.tolist(), strict=True) if constraints else ()
        held = {at: constraints[row] for at, (row, on) in enumerate(live) if on and constraints and row in constraints}
        for place, constraint in held.items():
            logits[place] = constraint.restrict(logits[place])
        chosen = _sample(logits, temperature, draws[rows, step]) if temperature else logits.max(dim=-1).indices
        for place, constraint in held.items():
            chosen[place] = constraint.accept(int(chosen[place]))
        output[rows, step] = chosen
        lengths[rows] += running
        running &= (chosen[:, None] != stops).all(dim=1) & (room > step + 1)
        before, remaining = remaining, int(running.sum())
        on_step(before - remaining)
        if not remaining or stopping.is_set():
            break
        if remaining <= _SHRINK * len(rows):
            kept = running.nonzero().squeeze(1)
            batch.keep(kept)
            rows, chosen, running, room = rows[kept], chosen[kept], running[kept], room[kept]
        tokens = chosen[:, None]
    return [ids[:length] for ids, length in zip(output[:, : step + 1].tolist(), lengths.tolist(), strict=True)]


def _shared_start(model: PreTrainedModel, contexts: Sequence[list[int]]) -> list[int]:
    """Short of any row's last token, whose logits are needed."""
    columns = zip(min(contexts), max(contexts), strict=False)
    shared = [first for first, _ in takewhile(lambda pair: pair[0] == pair[1], columns)][: min(map(len, contexts)) - 1]
    return shared if len(contexts) > 1 and len(shared) >= _SHARED and is_full_attention(model.config) else []


def _sample(logits: torch.Tensor, temperature: float, draws: torch.Tensor) -> torch.Tensor:
    """Invert the cumulative distribution, so that a row's tokens do not depend on its neighbours."""
    logits = logits.float()
    cumulative = ((logits - logits.amax(dim=-1, keepdim=True)) / max(temperature, 1e-6)).exp().cumsum(dim=-1)
    # Never 0, or a token of no probability could be drawn.
    chosen = torch.searchsorted(cumulative, draws[:, None].clamp(min=1e-12) * cumulative[:, -1:]).squeeze(1)
    return chosen.clamp(max=logits.shape[-1] - 1)
