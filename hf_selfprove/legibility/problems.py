"""Where problems come from: the built-in sums, or a table of questions and answers."""

import hashlib
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from random import Random
from typing import Literal, Protocol

from hf_selfprove.data.files import read_rows
from hf_selfprove.data.files.row import FileRow
from hf_selfprove.data.sources import find_files, kept_rows
from hf_selfprove.data.splits import split_by
from hf_selfprove.errors import SelfProveError
from hf_selfprove.legibility.answers import Problem, parts_of
from hf_selfprove.legibility.recipe import DataSection
from hf_selfprove.legibility.sums import sum_of
from hf_selfprove.proofs.messages import Reject
from hf_selfprove.proofs.values import MAX_DIGITS

Part = Literal["train", "prover's half", "verifier's half", "validation", "test"]
_PATIENCE = 2000


class Problems(Protocol):
    name: str

    def draw(self, part: Part, key: str) -> Problem:
        """The same for the same key."""

    def take(self, part: Part, count: int) -> list[Problem]:
        """No question twice, and no held-out one in two forms. So there may be fewer."""


def load_problems(data: DataSection, fits: Callable[[Problem], bool]) -> Problems:
    return Table(data, fits) if data.name_or_path else Sums(data, fits)


def parts_with(canonical: str) -> list[str]:
    """Its split, and for the train split one of the halves too."""
    if (split := split_by(canonical)) != "train":
        return [split]
    is_odd = hashlib.blake2b(canonical.encode(), digest_size=1, person=b"half").digest()[0] % 2
    return [split, "verifier's half" if is_odd else "prover's half"]


class Sums:
    def __init__(self, data: DataSection, fits: Callable[[Problem], bool]) -> None:
        self._terms, self._largest = data.terms, data.largest
        self.name = f"sums of {data.terms} integers from 1 to {data.largest:,}"
        if not fits(sum_of([data.largest] * data.terms)):
            raise SelfProveError(
                f"The {self.name} do not fit a model's context, with their solutions. Lower data.terms or "
                "trainer.max_completion_length."
            )

    def draw(self, part: Part, key: str) -> Problem:
        rng = Random(f"{part}/{key}")
        for _ in range(_PATIENCE):
            problem = sum_of([rng.randint(1, self._largest) for _ in range(self._terms)])
            if part in parts_with(self.canonical(problem.question)):
                return problem
        raise SelfProveError(f"None of the {self.name} falls in the {part} split. Raise data.terms or data.largest.")

    def take(self, part: Part, count: int) -> list[Problem]:
        found: dict[str, Problem] = {}
        for index in range(3 * count):
            if len(found) < count:
                problem = self.draw(part, f"take/{index}")
                is_held_out = part in ("validation", "test")
                found.setdefault(self.canonical(problem.question) if is_held_out else problem.question, problem)
        return list(found.values())

    def canonical(self, question: str) -> str:
        return str(sorted(map(int, question.split("+"))))


class Table:
    def __init__(self, data: DataSection, fits: Callable[[Problem], bool]) -> None:
        assert data.name_or_path
        columns = [data.question_column.strip().lower(), data.answer_column.strip().lower()]
        seen: set[str] = set()

        def keep(row: FileRow) -> list[tuple[str, Problem]]:
            question, cell = (_text(row, column) for column in columns)
            (working, answer), canonical = parts_of(cell) if data.worked else ("", cell), self.canonical(question)
            if not answer:
                raise Reject("nothing follows the #### in the answer")
            if canonical in seen:
                raise Reject("the question has come before")
            if not fits(problem := Problem(question, answer, working)):
                raise Reject("it does not fit a model's context, with its solution")
            seen.add(canonical)
            return [(part, problem) for part in parts_with(canonical)]

        files = find_files(None, data.name_or_path, data.revision, train_only=True)
        rows = ((path.name, row) for path in files for row in read_rows(str(path), columns, None))
        self.name = f"rows of {Path(data.name_or_path).name}"
        self._parts: dict[str, list[Problem]] = {}
        for part, problem in kept_rows(data.name_or_path, rows, keep):
            self._parts.setdefault(part, []).append(problem)

    def draw(self, part: Part, key: str) -> Problem:
        return Random(f"{part}/{key}").choice(self._rows(part))

    def take(self, part: Part, count: int) -> list[Problem]:
        rows = self._rows(part)
        return Random(part).sample(rows, min(count, len(rows)))

    def canonical(self, question: str) -> str:
        return " ".join(question.casefold().split())

    def _rows(self, part: Part) -> list[Problem]:
        if part not in self._parts:
            raise SelfProveError(
                f"None of the {self.name} falls in the {part} split. A hash of the question holds out 5% each for "
                "validation and test, so give it 100 rows or more."
            )
        return self._parts[part]


def _text(row: FileRow, column: str) -> str:
    if isinstance(row.data, Reject):
        raise row.data
    if column not in row.data:
        raise Reject(f"the column {column!r} is missing: it has {', '.join(map(repr, row.data))[:200]}")
    cell = row.data[column]
    if not isinstance(cell, str | int | Decimal | None):
        raise Reject(f"the {column} is neither text nor a number")
    if cell is None or not str(cell).strip():
        raise Reject(f"the {column} is blank")
    if isinstance(cell, Decimal) and abs(cell.adjusted()) < MAX_DIGITS:
        return str(int(cell)) if cell == int(cell) else format(cell, "f")  # one blank cell makes floats of a column
    return str(cell).replace("\r\n", "\n").strip()
