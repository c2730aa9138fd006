"""The tokens of a saved dataset in flat arrays, from which a whole batch is cut at once."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow.parquet as pq

from hf_selfprove.data.rows import NO_LOSS, Row


def digest_of(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


@dataclass(frozen=True)
class TokenTable:
    """Rows with `input_ids` and `labels`. With a small vocabulary, a token takes two bytes."""

    ids: np.ndarray
    is_label: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray

    @classmethod
    def read(cls, file: Path, vocabulary: int) -> Self:
        parts = []
        for batch in pq.ParquetFile(file).iter_batches(columns=["input_ids", "labels"]):
            ids, labels = (column.flatten().to_numpy() for column in batch.columns)
            parts.append((ids.astype(np.min_scalar_type(vocabulary)), labels != NO_LOSS, np.diff(batch[0].offsets)))
        ids, is_label, lengths = map(np.concatenate, zip(*parts, strict=True))
        return cls(ids, is_label, np.cumsum(lengths, dtype=np.int64) - lengths, lengths)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int) -> Row:
        tokens = slice(self.starts[index], self.starts[index] + self.lengths[index])
        ids = self.ids[tokens].astype(np.int64)
        return {"input_ids": ids.tolist(), "labels": np.where(self.is_label[tokens], ids, NO_LOSS).tolist()}

    def __iter__(self) -> Iterator[Row]:
        return map(self.__getitem__, range(len(self)))

    def select(self, rows: Sequence[int] | np.ndarray | slice) -> Self:
        """No tokens are copied."""
        return type(self)(self.ids, self.is_label, self.starts[rows], self.lengths[rows])

    def padded(self, pad_id: int, multiple: int | None = None) -> dict[str, Any]:
        """All rows as one batch, padded on the right."""
        longest = int(self.lengths.max())
        columns = np.arange(longest + -longest % (multiple or 1))
        places, is_text = self.starts[:, None] + columns, columns < self.lengths[:, None]
        ids = self.ids.take(places, mode="clip").astype(np.int64)
        return {
            "input_ids": np.where(is_text, ids, pad_id),
            "labels": np.where(is_text & self.is_label.take(places, mode="clip"), ids, NO_LOSS),
            "attention_mask": is_text.astype(np.int64),
        }
