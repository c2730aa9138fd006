"""Batched decoding in which finished rows leave the batch, and each row has its own random stream."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from transformers import PreTrainedModel

from hf_selfprove.proving.cache import new_cache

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


@torch.no_grad()
def decode(
    model: PreTrainedModel,
    contexts: Sequence[list[int]],
    seeds: Sequence[int],
    *,
    end: int,
    max_tokens: int,
    temperature: float,
) -> list[list[int]]:
    """Continue each context up to and including `end`, or for `max_tokens`. Temperature 0 is greedy."""
    device, longest = model.device, max(map(len, contexts))
    max_tokens = min(max_tokens, getattr(model.config, "max_position_embeddings", 10**9) - longest)
    if max_tokens <= 0:
        return [[] for _ in contexts]
    pads = torch.tensor([longest - len(context) for context in contexts], device=device)
    tokens = torch.tensor([[end] * (longest - len(context)) + context for context in contexts], device=device)
    padding = int(pads.max())
    rows = torch.arange(len(contexts), device=device)
    running = torch.ones_like(rows, dtype=torch.bool)
    output = torch.full((len(contexts), max_tokens), end, device=device)
    if temperature:
        draws = torch.tensor(np.stack([np.random.default_rng(seed).random(max_tokens) for seed in seeds]))
        draws = draws.float().to(device)
    cache = new_cache(model.config, padding)

    def feed(tokens: torch.Tensor, total: int) -> torch.Tensor:
        places = torch.arange(total, device=device) - pads[:, None] if padding else None
        return model(
            input_ids=tokens,
            attention_mask=None if places is None else places >= 0,
            position_ids=None if places is None else places[:, -tokens.shape[1] :].clamp(min=0),
            cache=cache,
            use_cache=True,
            logits_to_keep=1,
        ).logits[:, -1]

    *pieces, tokens = tokens.split(_PIECE, dim=1)
    for number, piece in enumerate(pieces, start=1):
        feed(piece, number * _PIECE)
    for step in range(max_tokens):
        logits = feed(tokens, longest + step)
        chosen = _sample(logits, temperature, draws[rows, step]) if temperature else logits.argmax(dim=-1)
        output[rows, step] = chosen
        running &= chosen != end
        remaining = int(running.sum())
        if not remaining:
            break
        if remaining <= _SHRINK * len(rows):
            kept = running.nonzero().squeeze(1)
            cache.reorder_cache(kept)
            rows, pads, chosen, running = rows[kept], pads[kept], chosen[kept], running[kept]
        tokens = chosen[:, None]
    return [ids[: ids.index(end) + 1] if end in ids else ids for ids in output.tolist()]


def _sample(logits: torch.Tensor, temperature: float, draws: torch.Tensor) -> torch.Tensor:
    """Invert the cumulative distribution, so that a row's tokens do not depend on its neighbours."""
    logits = logits.float()
    cumulative = ((logits - logits.amax(dim=-1, keepdim=True)) / max(temperature, 1e-6)).exp().cumsum(dim=-1)
    chosen = torch.searchsorted(cumulative, draws[:, None] * cumulative[:, -1:]).squeeze(1)
    return chosen.clamp(max=logits.shape[-1] - 1)
