"""Decoding a local model, with a random stream and an optional grammar for each row of the batch.

`decode` has two paths, which write the same tokens:

- Continuous batching, where `architectures.py` allows it. Finished rows leave the batch, waiting rows take their
  places, and a row may keep its key-value cache for the next turn of a dialogue. The forward pass is in
  `stock_step.py`, or for a small Qwen3 in `qwen3_step.py`.
- The model's own `generate`, on rows of equal length, for everything else.

There is no beam search, top-k, top-p or repetition penalty, whatever the model's generation config says.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, PreTrainedModel, StoppingCriteriaList

from hf_selfprove.launch import stopping
from hf_selfprove.models.hardware import WIDE, has_fast_bf16
from hf_selfprove.progress import LateBar
from hf_selfprove.proving.architectures import context_length, has_dynamic_rope, shortcut_length, takes_batches
from hf_selfprove.proving.grammar import Constraint
from hf_selfprove.proving.qwen3_step import Qwen3Batch
from hf_selfprove.proving.stock_step import StockBatch

SMALL_MODEL = 20_000_000  # parameters
_BATCH_TOKENS = 1 << 16  # the most prompt tokens in a batch; the cache, and the attention over it, grow with this
_KEPT_BYTES = 1 << 30  # the most memory in caches that are kept for later turns; other rows are prefilled again
_SHRINK = 0.9  # some kernels are built anew for each shape, so wait until a tenth of the rows have finished
_REFILL = 0.75  # prefilling new rows costs a pass of its own, so wait until a quarter of the batch is free
_MIN_PREFIX = 8  # a shorter common prefix is not worth a pass of its own

T = TypeVar("T")


class Batch(Protocol):
    """Rows that are decoded together, with their key-value cache. Arguments may be on the CPU."""

    reach: int
    """The receptive field: no token further back than this has an effect on the next."""
    can_join: bool
    """Whether `select`, `join` and `nbytes` work, which they do not on the state of a recurrent layer."""
    takes_gaps: bool
    """Whether padding may stand in the middle of a row, and not only at its start."""
    refills: bool
    """Whether adding rows midway is faster than finishing the batch first."""

    @property
    def nbytes(self) -> int: ...

    def feed(self, tokens: Tensor, pads: Tensor | None = None) -> Tensor:
        """Run the model on `tokens`, and return each row's next logits. A row's first `pads` tokens are padding."""

    def select(self, rows: Tensor) -> Self:
        """A new batch of these rows, which may repeat."""

    def shrink(self, count: int, targets: Tensor, sources: Tensor) -> None:
        """Move the rows at `sources` to `targets` in place, and keep the first `count` rows."""

    def join(self, others: Sequence[Self]) -> Self:
        """A batch of these rows and those of `others`, in order. The old batches must not be used again."""


class SavedCache(NamedTuple):
    """A saved key-value cache: row `place` of `batch` holds the first `length` tokens of a context."""

    batch: Batch
    place: int
    length: int


@dataclass(eq=False)
class Continuation:
    """One context to continue, which is one row of a batch. Decoding appends to `written`."""

    context: list[int]
    seed: int = 0
    constraint: Constraint | None = None
    saved_cache: SavedCache | None = None
    """The cache from an earlier turn. Decoding uses it up, and may leave a new one if `may_continue` is set."""
    may_continue: bool = False
    """Whether another turn may follow."""
    written: list[int] = field(default_factory=list)


def seed_of(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=16).digest(), "big")


def is_lossy_faster(model: PreTrainedModel) -> bool:
    """Whether decoding in bf16 would be faster than in fp32.

    Autocast repays its casts only in a wide model, and would cast a frozen weight anew at each step.
    """
    if model.dtype != torch.float32 or not has_fast_bf16(model.device):
        return False
    is_wide = model.config.get_text_config().hidden_size >= WIDE
    return _uses_qwen3_step(model) or (is_wide and all(weight.requires_grad for weight in model.parameters()))


def _uses_qwen3_step(model: PreTrainedModel) -> bool:
    return Qwen3Batch.suits(model) and model.num_parameters() < SMALL_MODEL


@torch.no_grad()
def decode(
    model: PreTrainedModel,
    rows: Sequence[Continuation],
    *,
    ends: Sequence[int],
    max_tokens: int,
    temperature: float,
    size: int | None = None,
    lossy: bool = False,
) -> None:
    """Continue each context, up to and including one of `ends`, or for `max_tokens`, or until the context is full.

    Temperature 0 is greedy. A batch has `size` rows, or as many as suit the model. `lossy` computes in bf16.
    """
    # 1. Sort the rows that have room to write, since similar lengths need less padding.
    positions = context_length(model.config)
    max_new_tokens = {row: min(max_tokens, positions - len(row.context)) for row in rows}
    rows = sorted((row for row in rows if max_new_tokens[row] > 0), key=lambda row: len(row.context))
    if not rows:
        return

    # 2. Size the batch. A small model's step is mostly overhead, which rows share; a large model's cache fills memory.
    most = 1024 if model.num_parameters() < SMALL_MODEL else 64
    size = size or max(1, min(most, _BATCH_TOKENS // len(rows[-1].context)))
    if not takes_batches(model):
        size = 1

    # 3. Use continuous batching for the rows on which it is known to be exact, and `generate` for the others.
    limit = shortcut_length(model)
    fast = [row for row in rows if len(row.context) + max_new_tokens[row] <= limit]
    stock = [row for row in rows if len(row.context) + max_new_tokens[row] > limit]
    with _eval_mode(model), LateBar(desc="Writing", total=len(rows), miniters=0, smoothing=0) as bar:
        sampler = _Sampler(set(ends), max_new_tokens, temperature, bar)
        if fast:
            with _batch_maker(model, lossy) as new_batch:
                _decode_continuously(new_batch, fast, sampler, size)
        # Padding changes the output of some architectures, even in `generate`, so a batch has rows of one length.
        for group in _grouped(stock, lambda row: len(row.context)).values():
            for start in range(0, len(group), size):
                if not stopping.is_set():
                    _generate(model, group[start : start + size], sampler, lossy)


class _Sampler:
    """Turns logits into each row's next token, for both paths."""

    def __init__(
        self, ends: set[int], max_new_tokens: dict[Continuation, int], temperature: float, bar: LateBar
    ) -> None:
        self.ends, self.max_new_tokens = ends, max_new_tokens
        self._temperature, self._bar = temperature, bar
        self._streams = {row: np.random.default_rng(row.seed) for row in max_new_tokens} if temperature else {}

    def write(self, live: dict[int, Continuation], logits: Tensor) -> tuple[list[int], dict[int, Continuation]]:
        """Append a token to each row of `live`, which has the unfinished rows by their places in the batch.

        Returns a token for every place, and the rows that have now finished. Those are removed from `live`.
        """
        constraints = {place: row.constraint for place, row in live.items() if row.constraint}
        for place, constraint in constraints.items():
            logits[place] = constraint.restrict(logits[place])
        if self._temperature:
            draws = [self._streams[live[place]].random() if place in live else 0.5 for place in range(len(logits))]
            tokens = _sample(logits, self._temperature, torch.tensor(draws, device=logits.device)).tolist()
        else:
            tokens = logits.float().max(dim=-1).indices.tolist()
        for place, constraint in constraints.items():
            tokens[place] = constraint.accept(tokens[place])

        finished = {}
        for place, row in list(live.items()):
            row.written.append(tokens[place])
            if tokens[place] in self.ends or len(row.written) == self.max_new_tokens[row]:
                finished[place] = live.pop(place)
        self._bar.update(len(finished))
        return tokens, finished


def _sample(logits: Tensor, temperature: float, draws: Tensor) -> Tensor:
    """Sample by inverse CDF from one uniform draw a row, so that a row's tokens do not depend on its neighbours."""
    logits = logits.float()
    cumulative = ((logits - logits.amax(dim=-1, keepdim=True)) / max(temperature, 1e-6)).exp().cumsum(dim=-1)
    # A draw must not be 0, or it could select a token of probability 0.
    chosen = torch.searchsorted(cumulative, draws[:, None].clamp(min=1e-12) * cumulative[:, -1:]).squeeze(1)
    return chosen.clamp(max=logits.shape[-1] - 1)


def _generate(model: PreTrainedModel, rows: list[Continuation], sampler: _Sampler, lossy: bool) -> None:
    """Decode contexts of one length with the model's own `generate`. It keeps no cache for a later turn."""
    live = dict(enumerate(rows))
    contexts = torch.tensor([row.context for row in rows], device=model.device)  # (rows, length)
    for row in rows:
        row.saved_cache = None

    def force_token(_: Tensor, logits: Tensor) -> Tensor:
        """Mask every token but the one that `sampler` chooses. `generate` is greedy here, so it takes that one."""
        tokens, _finished = sampler.write(live, logits)
        return torch.full_like(logits, -torch.inf).scatter_(1, contexts.new_tensor(tokens)[:, None], 0.0)

    def is_done(*_: Any, **__: Any) -> Tensor:
        return torch.full((len(rows),), not live or stopping.is_set(), device=contexts.device)

    # Dynamic RoPE keeps the frequencies of the longest text so far. A forward pass on a short text resets them.
    if has_dynamic_rope(model.config):
        model(input_ids=contexts[:1, :1], use_cache=False)
    with _default_generation_config(model), _autocast(model, lossy):
        model.generate(
            input_ids=contexts,
            attention_mask=torch.ones_like(contexts),
            max_new_tokens=sampler.max_new_tokens[rows[0]],
            logits_processor=LogitsProcessorList([force_token]),
            stopping_criteria=StoppingCriteriaList([is_done]),
            synced_gpus=False,  # each process decodes its own rows, on whole weights
        )


class _Prefilled(NamedTuple):
    """Rows whose text so far is in the cache of `batch`, with the logits of their next tokens."""

    rows: list[Continuation]
    batch: Batch
    logits: Tensor  # (rows, vocabulary)


def _decode_continuously(
    new_batch: Callable[[int], Batch], waiting: list[Continuation], sampler: _Sampler, size: int
) -> None:
    live: dict[int, Continuation] = {}  # by place in the batch; a finished row holds its place until the batch shrinks
    batch, logits, kept_bytes = new_batch(1), torch.empty(0), 0
    while (waiting or live) and not stopping.is_set():
        # 1. Give the free places to waiting rows.
        if waiting and len(live) <= (_REFILL * size if batch.refills else 0):
            free = size - len(live)
            parts = _prefill(new_batch, waiting[:free], padding=min(sampler.ends))
            if live:
                places = torch.tensor(list(live))
                parts.insert(0, _Prefilled(list(live.values()), batch.select(places), logits[places]))
            live = dict(enumerate(row for part in parts for row in part.rows))
            batch, logits = _joined([part.batch for part in parts]), torch.cat([part.logits for part in parts])
            del waiting[:free], parts

        # 2. Write one token of each row.
        tokens, finished = sampler.write(live, logits)

        # 3. Keep the cache of each row that has ended its turn and may get another.
        continuing = {
            place: row for place, row in finished.items() if row.may_continue and tokens[place] in sampler.ends
        }
        if continuing and batch.can_join and kept_bytes < _KEPT_BYTES:
            kept_bytes += _keep_caches(batch, continuing)

        # 4. Drop the finished rows, once there are enough of them.
        if 0 < len(live) <= _SHRINK * len(tokens):
            tokens = _shrink(batch, live, tokens)

        # 5. Run the model on the new tokens.
        if live:
            logits = batch.feed(torch.tensor(tokens)[:, None])


def _prefill(new_batch: Callable[[int], Batch], rows: list[Continuation], padding: int) -> list[_Prefilled]:
    """Run the model on the contexts of `rows`, reusing any kept caches.

    Padding cannot follow a kept cache, so rows that have one are grouped by the number of their new tokens.
    """
    groups = _grouped(rows, lambda row: len(row.context) - row.saved_cache.length if row.saved_cache else 0)
    return [
        _prefill_on_cache(group, unread) if unread else _prefill_whole(new_batch, group, padding)
        for unread, group in groups.items()
    ]


def _prefill_whole(new_batch: Callable[[int], Batch], rows: list[Continuation], padding: int) -> _Prefilled:
    """Prefill whole contexts. A shared prefix is computed once, and each row's padding then comes after it."""
    batch = new_batch(len(rows))
    contexts = [row.context[-batch.reach :] for row in rows]
    longest = max(map(len, contexts))
    pads = [longest - len(context) for context in contexts]
    can_share = batch.takes_gaps if any(pads) else batch.can_join
    prefix = _common_prefix(contexts) if can_share else []
    if prefix:
        batch = new_batch(1)
        batch.feed(torch.tensor([prefix]))
        batch = batch.select(torch.tensor([0] * len(rows)))
    tokens = [[padding] * pad + context[len(prefix) :] for pad, context in zip(pads, contexts, strict=True)]
    return _Prefilled(rows, batch, batch.feed(torch.tensor(tokens), torch.tensor(pads)))


def _common_prefix(contexts: Sequence[list[int]]) -> list[int]:
    """The tokens with which all contexts begin, if they are worth a pass of their own.

    A row's last token is never among them, since its logits are needed.
    """
    # What the first and the last in sorted order share, all share.
    pairs = zip(min(contexts), max(contexts), strict=False)
    shared = [first for first, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
    prefix = shared[: min(map(len, contexts)) - 1]
    return prefix if len(contexts) > 1 and len(prefix) >= _MIN_PREFIX else []


def _prefill_on_cache(rows: list[Continuation], unread: int) -> _Prefilled:
    """Prefill the last `unread` tokens of each context, on top of the cache that was kept for it."""
    saved = {row: row.saved_cache for row in rows if row.saved_cache}
    by_batch = _grouped(rows, lambda row: saved[row].batch)
    batch = _joined(
        [kept.select(torch.tensor([saved[row].place for row in group])) for kept, group in by_batch.items()]
    )
    rows = [row for group in by_batch.values() for row in group]
    for row in rows:
        row.saved_cache = None
    return _Prefilled(rows, batch, batch.feed(torch.tensor([row.context[-unread:] for row in rows])))


def _keep_caches(batch: Batch, rows: dict[int, Continuation]) -> int:
    """Save the caches of the rows at these places, each without its last token. Returns the bytes used."""
    kept = batch.select(torch.tensor(list(rows)))
    for place, row in enumerate(rows.values()):
        row.saved_cache = SavedCache(kept, place, len(row.context) + len(row.written) - 1)
    return kept.nbytes


def _shrink(batch: Batch, live: dict[int, Continuation], tokens: list[int]) -> list[int]:
    """Move the last rows to the places of finished ones, in `batch` and in `live`. Returns the tokens by new place."""
    count = len(live)
    targets = [place for place in range(count) if place not in live]
    sources = [place for place in live if place >= count]
    for target, source in zip(targets, sources, strict=True):
        live[target], tokens[target] = live.pop(source), tokens[source]
    batch.shrink(count, torch.tensor(targets, dtype=torch.long), torch.tensor(sources, dtype=torch.long))
    return tokens[:count]


def _joined(batches: Sequence[Batch]) -> Batch:
    return batches[0].join(batches[1:]) if len(batches) > 1 else batches[0]


def _grouped(items: Iterable[T], key: Callable[[T], Any]) -> dict[Any, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


@contextmanager
def _batch_maker(model: PreTrainedModel, lossy: bool) -> Iterator[Callable[[int], Batch]]:
    """Yields a function that makes an empty batch of a given number of rows."""
    if _uses_qwen3_step(model):
        template = Qwen3Batch(model, 1, torch.bfloat16 if lossy else torch.float32)  # prepares the weights once
        yield lambda count: template.select(torch.zeros(count, dtype=torch.long))
        return
    with _autocast(model, lossy):
        yield partial(StockBatch, model)


def _autocast(model: PreTrainedModel, lossy: bool) -> AbstractContextManager[Any]:
    return torch.autocast(model.device.type, torch.bfloat16) if lossy else nullcontext()


@contextmanager
def _eval_mode(model: PreTrainedModel) -> Iterator[None]:
    training = [module for module in model.modules() if module.training]
    model.eval()
    try:
        yield
    finally:
        for module in training:
            module.training = True


@contextmanager
def _default_generation_config(model: PreTrainedModel) -> Iterator[None]:
    """`generate` takes every setting that it is not given from the model's config, penalties and beams included.

    The config is cleared in place, since a wrapper such as PEFT's may hold the same object.
    """
    settings = vars(model.generation_config)
    saved = settings.copy()
    settings.update(vars(GenerationConfig()))
    try:
        yield
    finally:
        settings.clear()
        settings.update(saved)
