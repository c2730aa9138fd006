"""The order of traced transcripts: batches of like length, which need little padding."""

from dataclasses import dataclass, field
from random import Random

from hf_selfprove.data.rows import Row, Rows

_BATCHES = 32  # that are sorted together


@dataclass
class Drills:
    rows: Rows
    batch_size: int
    length: int
    seed: int
    _latest: tuple[int, list[Row]] = field(default=(-1, []), init=False)

    def __getitem__(self, index: int) -> Row:
        size = _BATCHES * self.batch_size
        window, offset = divmod(index, size)
        if self._latest[0] != window:
            rows = [self.rows[each] for each in range(window * size, min(self.length, (window + 1) * size))]
            rows.sort(key=lambda row: len(row["input_ids"]))
            batches = [rows[start : start + self.batch_size] for start in range(0, len(rows), self.batch_size)]
            Random(f"{self.seed}/{window}").shuffle(batches)
            self._latest = window, [row for batch in batches for row in batch]
        return self._latest[1][offset]
