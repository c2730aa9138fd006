"""Continuous batching: finished rows leave the batch, waiting rows take their places, and a row may keep its cache.

Each row has its own random stream, so its tokens do not depend on its neighbours. The steps themselves are in
`stock_step.py` and `qwen3_step.py`.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from hf_selfprove import compat
from hf_selfprove.launch import stopping
from hf_selfprove.models.hardware import WIDE, has_fast_bf16
from hf_selfprove.progress import LateBar
from hf_selfprove.proving.grammar import Constraint
from hf_selfprove.proving.qwen3_step import Qwen3Batch
from hf_selfprove.proving.stock_step import StockBatch, context_length

SMALL_MODEL = 20_000_000  # parameters
_BATCH_TOKENS = 1 << 16  # of context; the cache, and the attention over it, grow with this
_KEPT_BYTES = 1 << 30  # of caches for later turns; rows past this are read again
_SHRINK = 0.9  # some kernels are built anew for each shape, so wait until a tenth of the rows have finished
_REFILL = 0.75  # reading new rows costs a pass of its own
_SHARED = 8  # tokens that all rows must begin with, for reading them once to be worth a pass of its own

T = TypeVar("T")


class Batch(Protocol):
    """Rows that are decoded together, with their key-value cache."""

    reach: int
    """No token further back than this has an effect on the next."""
    takes_padding: bool
    takes_gaps: bool
    """Whether padding may also follow text."""
    can_join: bool
    refills: bool
    """Whether it is faster to add rows than to let the batch run empty."""

    @property
    def nbytes(self) -> int: ...

    def feed(self, tokens: Tensor, pads: Tensor | None = None) -> Tensor:
        """The logits that follow each row's last token. A row's first `pads` tokens are padding."""

    def select(self, rows: Tensor) -> Self:
        """A new batch of these rows, which may repeat."""

    def shrink(self, count: int, targets: Tensor, sources: Tensor) -> None:
        """Move the rows at `sources` to `targets`, and keep the first `count`. The others are not copied."""

    def join(self, others: Sequence[Self]) -> Self:
        """A batch of all the rows, in order. The parts are not used again."""


class Memory(NamedTuple):
    """The cache of the first `length` tokens of a context, as one row of a batch that is no longer fed."""

    batch: Batch
    place: int
    length: int


@dataclass(eq=False)
class Row:
    context: list[int]
    seed: int = 0
    constraint: Constraint | None = None
    memory: Memory | None = None
    """From an earlier turn. Decoding takes it, and with `goes_on` may leave one for the next turn."""
    goes_on: bool = False
    written: list[int] = field(default_factory=list)


def seed_of(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=16).digest(), "big")


def is_lossy_faster(model: PreTrainedModel) -> bool:
    """Autocast repays its casts only in a wide model, and would cast a frozen weight anew at each step."""
    if model.dtype != torch.float32 or not has_fast_bf16(model.device):
        return False
    is_wide = model.config.get_text_config().hidden_size >= WIDE
    return _has_own_step(model) or (is_wide and all(weight.requires_grad for weight in model.parameters()))


def _has_own_step(model: PreTrainedModel) -> bool:
    return Qwen3Batch.suits(model) and model.num_parameters() < SMALL_MODEL


@torch.no_grad()
def decode(
    model: PreTrainedModel,
    rows: Sequence[Row],
    *,
    ends: Sequence[int],
    max_tokens: int,
    temperature: float,
    size: int | None = None,
    lossy: bool = False,
) -> None:
    """Write after each context, up to and including one of `ends`, or for `max_tokens`, or until the context is full.

    Temperature 0 is greedy. A batch has `size` rows, or as many as suit the model. `lossy` computes in bf16.
    """
    rooms = {row: min(max_tokens, context_length(model) - len(row.context)) for row in rows}
    # Like lengths need less padding.
    waiting = sorted((row for row in rows if rooms[row] > 0), key=lambda row: len(row.context))
    if not waiting:
        return
    # A small model's step is mostly overhead, which a large batch shares; a large model's cache fills memory.
    most = 1024 if model.num_parameters() < SMALL_MODEL else 64
    size = size or max(1, min(most, _BATCH_TOKENS // len(waiting[-1].context)))
    with _batches(model, lossy) as empty, LateBar(desc="Writing", total=len(waiting), miniters=0, smoothing=0) as bar:
        run = _Run(empty, model.device, ends, rooms, temperature)
        while (waiting or run.count) and not stopping.is_set():
            if waiting and run.count <= (_REFILL * size if run.batch.refills else 0):
                new = waiting[: size - run.count]
                run.add(new := [r for r in new if run.batch.takes_padding or len(r.context) == len(new[0].context)])
                del waiting[: len(new)]
            bar.update(run.step())


@contextmanager
def _batches(model: PreTrainedModel, lossy: bool) -> Iterator[Callable[[int], Batch]]:
    """Gives what makes an empty batch of so many rows. Meanwhile the model has no dropout.

    On a CPU, plain attention is twice as fast as the fused one for one query a row, unless heads share their keys,
    which it would copy at each step.
    """
    if _has_own_step(model):
        one = Qwen3Batch(model, 1, torch.bfloat16 if lossy else torch.float32)
        yield lambda count: one.select(torch.zeros(count, dtype=torch.long))
        return
    config = model.config.get_text_config()
    is_grouped = getattr(config, "num_key_value_heads", None) not in (None, getattr(config, "num_attention_heads", 0))
    swaps = model.device.type == "cpu" and compat.attention_of(model) == "sdpa" and not is_grouped
    training = [module for module in model.modules() if module.training]
    model.eval()
    if swaps:
        model.set_attn_implementation("eager")
    try:
        with torch.autocast(model.device.type, torch.bfloat16) if lossy else nullcontext():
            yield partial(StockBatch, model)
    finally:
        if swaps:
            model.set_attn_implementation("sdpa")
        for module in training:
            module.training = True


class _Run:
    """The batch of one call of `decode`, and the logits of each row's next token."""

    def __init__(
        self,
        empty: Callable[[int], Batch],
        device: torch.device,
        ends: Sequence[int],
        rooms: dict[Row, int],
        temperature: float,
    ) -> None:
        self._empty, self._tensor = empty, partial(torch.tensor, device=device)
        self._ends, self._rooms, self._temperature = set(ends), rooms, temperature
        self._streams = {row: np.random.default_rng(row.seed) for row in rooms} if temperature else {}
        self._live: dict[int, Row] = {}
        """By their places in the batch. A finished row stays in it until the batch shrinks."""
        self._logits, self._kept_bytes = torch.empty(0), 0
        self.batch = empty(1)

    @property
    def count(self) -> int:
        return len(self._live)

    def add(self, rows: Sequence[Row]) -> None:
        parts = []
        if self._live:
            places = self._tensor(list(self._live))
            parts.append((list(self._live.values()), self.batch.select(places), self._logits[places]))
        # Padding cannot follow a kept cache, so those rows are read by the number of their new tokens.
        for unread, group in _grouped(rows, lambda row: row.memory and len(row.context) - row.memory.length).items():
            parts.append(self._resumed(group, unread) if unread else self._read(group))
        members, batches, logits = zip(*parts, strict=True)
        self._live = dict(enumerate(row for group in members for row in group))
        self.batch, self._logits = _joined(batches), torch.cat(logits)

    def step(self) -> int:
        """Write one token of each row. Returns how many rows that has finished."""
        tokens, finished = self._choose(), {}
        for place, row in self._live.items():
            row.written.append(token := tokens[place])
            if token in self._ends or len(row.written) == self._rooms[row]:
                finished[place] = row
        self._remember({place: row for place, row in finished.items() if row.goes_on and tokens[place] in self._ends})
        for place in finished:
            del self._live[place]
        if self._live:
            if len(self._live) <= _SHRINK * len(tokens):
                tokens = self._shrink(tokens)
            self._logits = self.batch.feed(self._tensor(tokens)[:, None])
        return len(finished)

    def _shrink(self, tokens: list[int]) -> list[int]:
        """The last rows take the places of the finished ones."""
        count = self.count
        moves = list(zip(set(range(count)) - self._live.keys(), self._live.keys() - range(count), strict=True))
        for target, source in moves:
            self._live[target], tokens[target] = self._live.pop(source), tokens[source]
        self.batch.shrink(count, *self._tensor(moves, dtype=torch.long).view(-1, 2).T)
        return tokens[:count]

    def _choose(self) -> list[int]:
        logits, held = self._logits, {place: row.constraint for place, row in self._live.items() if row.constraint}
        for place, constraint in held.items():
            logits[place] = constraint.restrict(logits[place])
        if self._temperature:
            draws = [self._streams[self._live[at]].random() if at in self._live else 0.5 for at in range(len(logits))]
            tokens = _sample(logits, self._temperature, self._tensor(draws)).tolist()
        else:
            tokens = logits.float().max(dim=-1).indices.tolist()
        for place, constraint in held.items():
            tokens[place] = constraint.accept(tokens[place])
        return tokens

    def _read(self, rows: list[Row]) -> tuple[list[Row], Batch, Tensor]:
        """The tokens that all rows begin with are read once. Each row's padding follows them, and then its rest."""
        contexts = [row.context[-self.batch.reach :] for row in rows]
        longest = max(map(len, contexts))
        pads = [longest - len(context) for context in contexts]
        shared = _shared_start(contexts) if self.batch.takes_gaps or (self.batch.can_join and not any(pads)) else []
        batch = self._empty(1 if shared else len(rows))
        if shared:
            batch.feed(self._tensor([shared]))
            batch = batch.select(self._tensor([0] * len(rows)))
        tokens = [[min(self._ends)] * pad + each[len(shared) :] for pad, each in zip(pads, contexts, strict=True)]
        return rows, batch, batch.feed(self._tensor(tokens), self._tensor(pads))

    def _resumed(self, rows: list[Row], unread: int) -> tuple[list[Row], Batch, Tensor]:
        memories = {row: row.memory for row in rows if row.memory}
        sources = _grouped(rows, lambda row: memories[row].batch)
        batch = _joined([each.select(self._tensor([memories[r].place for r in of])) for each, of in sources.items()])
        rows = [row for group in sources.values() for row in group]
        for row in rows:
            row.memory = None
        return rows, batch, batch.feed(self._tensor([row.context[-unread:] for row in rows]))

    def _remember(self, rows: dict[int, Row]) -> None:
        if rows and self.batch.can_join and self._kept_bytes < _KEPT_BYTES:
            batch = self.batch.select(self._tensor(list(rows)))
            self._kept_bytes += batch.nbytes
            for place, row in enumerate(rows.values()):
                row.memory = Memory(batch, place, len(row.context) + len(row.written) - 1)


def _grouped(items: Iterable[T], key: Callable[[T], Any]) -> dict[Any, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _joined(batches: Sequence[Batch]) -> Batch:
    return batches[0].join(batches[1:]) if len(batches) > 1 else batches[0]


def _shared_start(contexts: Sequence[list[int]]) -> list[int]:
    """Short of any row's last token, whose logits are needed."""
    columns = zip(min(contexts), max(contexts), strict=False)
    shared = [first for first, _ in takewhile(lambda pair: pair[0] == pair[1], columns)][: min(map(len, contexts)) - 1]
    return shared if len(contexts) > 1 and len(shared) >= _SHARED else []


def _sample(logits: Tensor, temperature: float, draws: Tensor) -> Tensor:
    """Invert the cumulative distribution, so that a row's tokens do not depend on its neighbours."""
    logits = logits.float()
    cumulative = ((logits - logits.amax(dim=-1, keepdim=True)) / max(temperature, 1e-6)).exp().cumsum(dim=-1)
    # Never 0, or a token of no probability could be drawn.
    chosen = torch.searchsorted(cumulative, draws[:, None].clamp(min=1e-12) * cumulative[:, -1:]).squeeze(1)
    return chosen.clamp(max=logits.shape[-1] - 1)
