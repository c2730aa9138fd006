"""The user's own rows as a source of inputs, in place of the system's samplers."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from random import Random
from typing import Self

from hf_selfprove.data.splits import SPLITS, InputSource, is_in_split
from hf_selfprove.errors import SelfProveError, unknown
from hf_selfprove.proofs.messages import Message
from hf_selfprove.proofs.system import ProofSystem


@dataclass(frozen=True)
class FileInputs:
    """The rows of a file that a hash puts in one split. It stands in for an `InputSource`."""

    system: ProofSystem
    name: str
    rows: list[Message]
    split: str
    seed: int = 0

    def __post_init__(self) -> None:
        if self.split not in SPLITS:
            raise unknown("split", self.split, SPLITS)

    @classmethod
    def among(cls, system: ProofSystem, name: str, rows: list[Message], split: str, seed: int) -> Self:
        return cls(system, name, [x for x in rows if is_in_split(system, x, split)], split, seed)

    def stream(self, start: int = 0) -> Iterator[Message]:
        """Every row once and then again, without end, in a new order each time. `start` rows are skipped."""
        self._require_rows()
        epoch, offset = divmod(start, len(self.rows))
        while True:
            order = _shuffled(len(self.rows), f"{self.seed}/{self.split}/{epoch}")
            yield from (self.rows[order[place]] for place in range(offset, len(order)))
            epoch, offset = epoch + 1, 0

    def draws(self, start: int = 0) -> Iterator[tuple[Message, bool]]:
        return ((x, False) for x in self.stream(start))

    def description(self) -> dict[str, object]:
        return {"split": self.split, "distribution": f"rows of {Path(self.name).name}", "bound": None}

    def take(self, count: int) -> list[Message]:
        """No row twice, so there may be fewer."""
        self._require_rows()
        return Random(f"{self.seed}/{self.split}").sample(self.rows, min(count, len(self.rows)))

    def _require_rows(self) -> None:
        if self.rows:
            return
        share, advice = "90%" if self.split == "train" else "5%", "Give it more rows."
        if self.name == "train_dataset" and self.split != "train":
            advice += " A trainer can also take `eval_dataset=`, or do without by `eval_strategy=`."
        raise SelfProveError(
            f"No row of {self.name} falls in the {self.split} split, which a hash gives {share} of all inputs. {advice}"
        )


@lru_cache(maxsize=2)  # every chunk of an epoch asks for the same order
def _shuffled(count: int, seed: str) -> list[int]:
    return Random(seed).sample(range(count), count)


Inputs = InputSource | FileInputs
