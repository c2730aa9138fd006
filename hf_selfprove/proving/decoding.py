"""Decoding a local model, with a random stream and an optional grammar for each row of the batch.

`decode` has two paths, which write the same tokens:

- Continuous batching, where `architectures.py` allows it. Finished rows leave the batch, waiting rows take their
  places, and a row may keep its key-value cache for the next turn of a dialogue. The forward pass is in
  `stock_step.py`, or for a small Qwen3 in `onnx_step.py`, which needs no torch.
- The model's own `generate`, on rows of equal length, for everything else.

There is no beam search, top-k, top-p or repetition penalty, whatever the model's generation config says.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from hf_selfprove.launch import stopping
from hf_selfprove.progress import LateBar
from hf_selfprove.proving.architectures import context_length, shortcut_length, takes_batches
from hf_selfprove.proving.onnx_step import SMALL_MODEL, OnnxBatch, OnnxModel

if TYPE_CHECKING:
    from transformers import PreTrainedModel

    from hf_selfprove.proving.grammar import Constraint

_BATCH_TOKENS = 1 << 16  # the most prompt tokens in a batch; the cache, and the attention over it, grow with this
_KEPT_BYTES = 1 << 30  # the most memory in caches that are kept for later turns; other rows are prefilled again
_SHRINK = 0.9  # some kernels are built anew for each shape, so wait until a tenth of the rows have finished
_REFILL = 0.75  # prefilling new rows costs a pass of its own, so wait until a quarter of the batch is free
_MIN_PREFIX = 8  # a shorter common prefix is not worth a pass of its own

T = TypeVar("T")
Logits = Any  # (rows, vocabulary): an array, or a tensor on the model's device


class Batch(Protocol):
    """Rows that are decoded together, with their key-value cache."""

    reach: int
    """The receptive field: no token further back than this has an effect on the next."""
    can_join: bool
    """Whether `select`, `join` and `nbytes` work, which they do not on the state of a recurrent layer."""
    takes_gaps: bool
    """Whether padding may stand in the middle of a row, and not only at its start."""
    refills: bool
    """Whether adding rows midway is faster than finishing the batch first."""
    concatenate: Callable[[list[Logits]], Logits]

    @property
    def nbytes(self) -> int: ...

    @staticmethod
    def choose(logits: Logits, temperature: float, draws: list[float]) -> list[int]:
        """Each row's token. Sampling is by inverse CDF from one uniform draw a row, so rows never affect each other."""

    def feed(self, tokens: np.ndarray, pads: np.ndarray | None = None) -> Logits:
        """Run the model on `tokens`, and return each row's next logits, which the next call may overwrite.

        A row's first `pads` tokens are padding.
        """

    def select(self, rows: np.ndarray) -> Self:
        """A new batch of these rows, which may repeat."""

    def shrink(self, count: int, targets: np.ndarray, sources: np.ndarray) -> None:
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
    constraint: "Constraint | None" = None
    saved_cache: SavedCache | None = None
    """The cache from an earlier turn. Decoding uses it up, and may leave a new one if `may_continue` is set."""
    may_continue: bool = False
    """Whether another turn may follow."""
    written: list[int] = field(default_factory=list)

    @property
    def text(self) -> list[int]:
        return self.context + self.written


def seed_of(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=16).digest(), "big")


def decode(
    model: "PreTrainedModel | OnnxModel",
    rows: Sequence[Continuation],
    *,
    ends: Sequence[int],
    max_tokens: int,
    temperature: float,
    size: int | None = None,
    lossy: bool = False,
) -> None:
    """Continue each context, up to and including one of `ends`, or for `max_tokens`, or until the context is full.

    Temperature 0 is greedy. A batch has `size` rows, or as many as suit the model and the free memory, and is
    halved if memory runs out. `lossy` has torch compute in bf16.
    """
    # 1. Sort the rows that have room to write, since similar lengths need less padding.
    positions = context_length(model.config)
    max_new_tokens = {row: min(max_tokens, positions - len(row.context)) for row in rows}
    rows = sorted((row for row in rows if max_new_tokens[row] > 0), key=lambda row: len(row.context))
    if not rows:
        return

    # 2. Size the batch. A small model's step is mostly overhead, which rows share; a large model's cache fills memory.
    small = model if isinstance(model, OnnxModel) else None if lossy else OnnxModel.of(model, len(rows))
    most = 1024 if isinstance(model, OnnxModel) or model.num_parameters() < SMALL_MODEL else 64
    most = max(1, min(most, _BATCH_TOKENS // len(rows[-1].context)))

    # 3. Give the rows to the fastest path that is exact for them. On a GPU, an earlier turn may have taken another.
    for row in rows:
        if row.saved_cache and isinstance(row.saved_cache.batch, OnnxBatch) != bool(small):
            row.saved_cache = None
    with LateBar(desc="Writing", total=len(rows), miniters=0, smoothing=0) as bar:
        sampler = _Sampler(set(ends), max_new_tokens, temperature, bar)
        if small:
            _decode_continuously(partial(OnnxBatch, small), rows, sampler, size or most)
        else:
            _decode_within_memory(model, rows, sampler, size, most, lossy)


def _decode_within_memory(
    model: "PreTrainedModel", rows: list[Continuation], sampler: "_Sampler", size: int | None, most: int, lossy: bool
) -> None:
    """If memory runs out, the unfinished rows go on from the tokens that they have written, in half the batch."""
    from hf_selfprove.models.memory import is_out_of_memory, naming_memory, rows_that_fit

    longest = max(len(row.context) + sampler.max_new_tokens[row] for row in rows)
    size = (size or min(most, rows_that_fit(model, longest))) if takes_batches(model) else 1
    with naming_memory("writing a single reply", "Lower `max_tokens=`, or load the model with `load_in_4bit=`."):
        while unfinished := [row for row in rows if not sampler.is_finished(row)]:
            try:
                return _decode_with_torch(model, unfinished, sampler, size, lossy)
            except (MemoryError, RuntimeError) as error:
                if size == 1 or not is_out_of_memory(error):
                    raise
            size = max(1, min(size, len(unfinished)) // 2)
            for row in rows:
                row.saved_cache = None


def _decode_with_torch(
    model: "PreTrainedModel", rows: list[Continuation], sampler: "_Sampler", size: int, lossy: bool
) -> None:
    """Use continuous batching for the rows on which it is known to be exact, and `generate` for the others."""
    from hf_selfprove.proving.stock_step import StockBatch, generate, inference

    limit = shortcut_length(model)
    fast = [row for row in rows if len(row.context) + sampler.max_new_tokens[row] <= limit]
    stock = [row for row in rows if len(row.context) + sampler.max_new_tokens[row] > limit]

    def write(live: dict[int, Continuation], logits: Logits) -> tuple[list[int], bool]:
        return sampler.write(live, logits, StockBatch)[0], not live or stopping.is_set()

    with inference(model, lossy):
        if fast:
            _decode_continuously(partial(StockBatch, model), fast, sampler, size)
        for row in stock:
            row.saved_cache = None
        # Padding changes the output of some architectures, even in `generate`, so a batch has rows of one length.
        for group in _grouped(stock, lambda row: len(row.text)).values():
            for start in range(0, len(group), size):
                if not stopping.is_set():
                    live = dict(enumerate(group[start : start + size]))
                    most = max(sampler.max_new_tokens[row] - len(row.written) for row in live.values())
                    generate(model, [row.text for row in live.values()], most, partial(write, live))


class _Sampler:
    """Turns logits into each row's next token, for both paths."""

    def __init__(
        self, ends: set[int], max_new_tokens: dict[Continuation, int], temperature: float, bar: LateBar
    ) -> None:
        self.ends, self.max_new_tokens = ends, max_new_tokens
        self._temperature, self._bar = temperature, bar
        self._streams = {row: np.random.default_rng(row.seed) for row in max_new_tokens} if temperature else {}
        self._draws = {row: stream.random() for row, stream in self._streams.items()}  # for each row's next token

    def is_finished(self, row: Continuation) -> bool:
        return bool(row.written) and (row.written[-1] in self.ends or len(row.written) == self.max_new_tokens[row])

    def write(
        self, live: dict[int, Continuation], logits: Logits, kind: type[Batch]
    ) -> tuple[list[int], dict[int, Continuation]]:
        """Append a token to each row of `live`, which has the unfinished rows by their places in the batch.

        Returns a token for every place, and the rows that have now finished. Those are removed from `live`.
        """
        constraints = {place: row.constraint for place, row in live.items() if row.constraint}
        for place, constraint in constraints.items():
            logits[place] = constraint.restrict(logits[place])
        draws = []
        if self._temperature:
            draws = [self._draws[live[place]] if place in live else 0.5 for place in range(len(logits))]
        tokens = kind.choose(logits, self._temperature, draws)
        for place, constraint in constraints.items():
            tokens[place] = constraint.accept(tokens[place])

        finished = {}
        for place, row in list(live.items()):
            row.written.append(tokens[place])
            if self._temperature:
                self._draws[row] = self._streams[row].random()
            if self.is_finished(row):
                finished[place] = live.pop(place)
        self._bar.update(len(finished))
        return tokens, finished


class _Prefilled(NamedTuple):
    """Rows whose text so far is in the cache of `batch`, with the logits of their next tokens."""

    rows: list[Continuation]
    batch: Batch
    logits: Logits


def _decode_continuously(
    new_batch: Callable[[int], Batch], waiting: list[Continuation], sampler: _Sampler, size: int
) -> None:
    live: dict[int, Continuation] = {}  # by place in the batch; a finished row holds its place until the batch shrinks
    batch, logits, kept_bytes = new_batch(1), np.empty(0), 0
    while (waiting or live) and not stopping.is_set():
        # 1. Give the free places to waiting rows.
        if waiting and len(live) <= (_REFILL * size if batch.refills else 0):
            free = size - len(live)
            parts = _prefill(new_batch, waiting[:free], padding=min(sampler.ends))
            if live:
                places = np.array(list(live))
                parts.insert(0, _Prefilled(list(live.values()), batch.select(places), logits[places]))
            live = dict(enumerate(row for part in parts for row in part.rows))
            batch = _joined([part.batch for part in parts])
            logits = batch.concatenate([part.logits for part in parts])
            del waiting[:free], parts

        # 2. Write one token of each row.
        tokens, finished = sampler.write(live, logits, type(batch))

        # 3. Keep the cache of each row that has ended its turn and may get another.
        if finished and batch.can_join and kept_bytes < _KEPT_BYTES:
            ended = {place: row for place, row in finished.items() if tokens[place] in sampler.ends}
            kept_bytes += _keep_caches(batch, {place: row for place, row in ended.items() if row.may_continue})

        # 4. Drop the finished rows, once there are enough of them.
        if 0 < len(live) <= _SHRINK * len(tokens):
            tokens = _shrink(batch, live, tokens)

        # 5. Run the model on the new tokens.
        if live:
            logits = batch.feed(np.array(tokens)[:, None])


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
    contexts = [row.text[-batch.reach :] for row in rows]
    longest = max(map(len, contexts))
    pads = [longest - len(context) for context in contexts]
    can_share = batch.takes_gaps if any(pads) else batch.can_join
    prefix = _common_prefix(contexts) if can_share else []
    if prefix:
        batch = new_batch(1)
        batch.feed(np.array([prefix]))
        batch = batch.select(np.array([0] * len(rows)))
    tokens = [[padding] * pad + context[len(prefix) :] for pad, context in zip(pads, contexts, strict=True)]
    return _Prefilled(rows, batch, batch.feed(np.array(tokens), np.array(pads)))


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
    batch = _joined([kept.select(np.array([saved[row].place for row in group])) for kept, group in by_batch.items()])
    rows = [row for group in by_batch.values() for row in group]
    for row in rows:
        row.saved_cache = None
    return _Prefilled(rows, batch, batch.feed(np.array([row.context[-unread:] for row in rows])))


def _keep_caches(batch: Batch, rows: dict[int, Continuation]) -> int:
    """Save the caches of the rows at these places, each without its last token. Returns the bytes used."""
    if not rows:
        return 0
    kept = batch.select(np.array(list(rows)))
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
    batch.shrink(count, np.array(targets, np.int64), np.array(sources, np.int64))
    return tokens[:count]


def _joined(batches: Sequence[Batch]) -> Batch:
    return batches[0].join(batches[1:]) if len(batches) > 1 else batches[0]


def _grouped(items: Iterable[T], key: Callable[[T], Any]) -> dict[Any, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
