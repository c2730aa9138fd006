"""Chooses and orders traced transcripts: more of those whose steps the model fails, in batches of like length."""

from dataclasses import dataclass, field
from random import Random

import torch
from torch import Tensor

from hf_selfprove.data.rows import Row, Rows

_BATCHES = 32  # that are chosen and sorted together
_MEMORY = 0.99  # a step


@dataclass
class Drills:
    rows: Rows
    batch_size: int
    length: int
    seed: int
    spare: Rows | None = None
    """Further draws. Once `observe` has been called, the hardest of them take the place of half of `rows`."""
    _tally: Tensor | None = field(default=None, init=False)
    _latest: tuple[int, list[Row]] = field(default=(-1, []), init=False)

    def observe(self, tally: Tensor) -> None:
        """Takes a step's losses and counts, each summed by token. A token names its step, so it shows what is hard."""
        self._tally = tally if self._tally is None else _MEMORY * self._tally + tally

    def __getitem__(self, index: int) -> Row:
        size = _BATCHES * self.batch_size
        window, offset = divmod(index, size)
        if self._latest[0] != window:
            indices = range(window * size, min(self.length, (window + 1) * size))
            rows = sorted(self._chosen(indices), key=lambda row: len(row["input_ids"]))  # so that little is padding
            batches = [rows[start : start + self.batch_size] for start in range(0, len(rows), self.batch_size)]
            Random(f"{self.seed}/{window}").shuffle(batches)
            self._latest = window, [row for batch in batches for row in batch]
        return self._latest[1][offset]

    def _chosen(self, indices: range) -> list[Row]:
        rows = [self.rows[index] for index in indices]
        if self.spare is None or self._tally is None:
            return rows
        losses, counts = self._tally
        difficulty, half = losses / (counts + 0.5), len(rows) // 2
        candidates = rows[half:] + [self.spare[index] for index in indices]
        candidates.sort(key=lambda row: -float(difficulty[torch.tensor(row["input_ids"])].mean()))
        return rows[:half] + candidates[: len(rows) - half]
