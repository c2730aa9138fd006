"""Chooses and orders the rows of a small model: more of those that it fails, in batches of like length."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random

import torch
from torch import Tensor

from hf_selfprove.data.rows import IndexedRows, Row, Rows
from hf_selfprove.data.splits import InputSource
from hf_selfprove.proofs.distributions import VARIED
from hf_selfprove.proofs.workers import reusing_workers

_BATCHES = 32  # that are chosen and sorted together
_MEMORY = 0.99  # a step
_NEIGHBOURS = 3  # of each failure
_FOR_FAILURES = 0.25  # the largest share of the rows


@dataclass
class Drills:
    rows: Rows
    batch_size: int
    length: int
    seed: int
    spare: IndexedRows | None = None
    """Further draws. With them, the rows depend on what `observe` has been told."""
    has_steps: bool = False
    """Whether a token names its step in a program, so that its recent loss shows how hard another row will be."""
    _tally: Tensor | None = field(default=None, init=False)
    _failures: list[Row] = field(default_factory=list, init=False)
    _latest: tuple[int, list[Row]] = field(default=(-1, []), init=False)

    def observe(self, tally: Tensor, failed: Sequence[list[int]] = ()) -> None:
        """Takes a step's losses and counts, each summed by token, and the padded rows with a token that was missed."""
        self._tally = tally if self._tally is None else _MEMORY * self._tally + tally
        for ids in failed:
            self._failures += [row for row in self._latest[1] if _is_padded(row["input_ids"], ids)][:1]

    def __getitem__(self, index: int) -> Row:
        size = _BATCHES * self.batch_size
        window, offset = divmod(index, size)
        if self._latest[0] != window:
            indices, rng = range(window * size, min(self.length, (window + 1) * size)), Random(f"{self.seed}/{window}")
            rows = sorted(self._chosen(indices, rng), key=lambda row: len(row["input_ids"]))  # so little is padding
            batches = [rows[start : start + self.batch_size] for start in range(0, len(rows), self.batch_size)]
            rng.shuffle(batches)
            self._latest = window, [row for batch in batches for row in batch]
        return self._latest[1][offset]

    def _chosen(self, indices: range, rng: Random) -> list[Row]:
        rows = [self.rows[index] for index in indices]
        if self.spare is None or self._tally is None:
            return rows
        half, others = len(rows) // 2, self._near_failures(self.spare, int(_FOR_FAILURES * len(rows)), rng)
        candidates = rows[half:]
        if self.has_steps:
            losses, counts = self._tally
            difficulty = losses / (counts + 0.5)
            candidates += [self.spare[index] for index in indices]
            candidates.sort(key=lambda row: -float(difficulty[torch.tensor(row["input_ids"])].mean()))
        return (rows[:half] + others + candidates)[: len(rows)]

    @reusing_workers()
    def _near_failures(self, spare: IndexedRows, count: int, rng: Random) -> list[Row]:
        """Rows that were failed since the last call, and those of inputs that are one edit away from them."""
        failures, self._failures, rows = rng.sample(self._failures, len(self._failures)), [], list[Row]()
        source = spare.source
        if not (isinstance(source, InputSource) and VARIED in source.distribution):  # the caller has chosen the inputs
            return []
        for failure in failures[: count // (1 + _NEIGHBOURS)]:
            rows.append(failure)
            for x in filter(source.takes, [source.variations.near(rng, failure["input"]) for _ in range(_NEIGHBOURS)]):
                if made := spare.of_variation(x, str(rng.random())):  # several, if they are crops
                    rows.append(max(made, key=lambda row: len(set(row["input_ids"]) & set(failure["input_ids"]))))
        return rows


def _is_padded(ids: list[int], padded: list[int]) -> bool:
    return ids in (padded[: len(ids)], padded[-len(ids) :])
