"""Where problems come from: the built-in sums, or a dataset of questions and answers."""

import hashlib
import math
import os
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from random import Random
from typing import Any, Literal

from hf_selfprove.config.legibility import ProblemSettings
from hf_selfprove.data.files import read_rows
from hf_selfprove.data.files.row import FileRow
from hf_selfprove.data.sources import find_files, kept_rows
from hf_selfprove.data.splits import split_by
from hf_selfprove.errors import SelfProveError
from hf_selfprove.legibility.answers import Problem, parts_of
from hf_selfprove.legibility.sums import sum_of
from hf_selfprove.proofs.messages import Reject
from hf_selfprove.proofs.values import MAX_DIGITS

Part = Literal["train", "prover's half", "verifier's half", "validation", "test"]
Fits = Callable[[Problem], bool]
"""Whether a problem fits the context of every model."""
_MAX_DRAWS = 2000


def parts_with(canonical: str) -> list[str]:
    """The split that a question's hash puts it in, and for the train split one of its halves too."""
    if (split := split_by(canonical)) != "train":
        return [split]
    is_odd = hashlib.blake2b(canonical.encode(), digest_size=1, person=b"half").digest()[0] % 2
    return [split, "verifier's half" if is_odd else "prover's half"]


class Sums:
    """Random sums. Those that differ only in the order of their terms are in the same split."""

    def __init__(self, settings: ProblemSettings, fits: Fits) -> None:
        self._terms, self._largest = settings.terms, settings.largest
        self.name = f"sums of {self._terms} integers from 1 to {self._largest:,}"
        if not fits(sum_of([self._largest] * self._terms)):
            raise SelfProveError(
                f"The {self.name} do not fit a model's context, with their solutions. Lower `terms=` or "
                "`max_completion_length=`."
            )

    def draw(self, part: Part, key: str) -> Problem:
        """A random problem, which is the same for the same key."""
        rng = Random(f"{part}/{key}")
        for _ in range(_MAX_DRAWS):
            problem = sum_of([rng.randint(1, self._largest) for _ in range(self._terms)])
            if part in parts_with(_sorted_terms(problem)):
                return problem
        raise SelfProveError(f"None of the {self.name} falls in the {part} split. Raise `terms=` or `largest=`.")

    def take(self, part: Part, count: int) -> list[Problem]:
        """Up to `count` distinct problems. Of the orders of one held-out sum, only the first is taken."""
        found: dict[str, Problem] = {}
        for index in range(3 * count):
            if len(found) < count:
                problem = self.draw(part, f"take/{index}")
                found.setdefault(
                    _sorted_terms(problem) if part in ("validation", "test") else problem.question, problem
                )
        return list(found.values())


class DatasetProblems:
    """The usable rows of `train_dataset`, with the methods of `Sums`. Questions in `held_out` are left out."""

    def __init__(self, source: Any, settings: ProblemSettings, fits: Fits, held_out: list[Problem]) -> None:
        seen: set[str] = set()
        excluded = set(map(_normalized, held_out))

        def keep(row: FileRow) -> list[tuple[str, Problem]]:
            problem = _problem(row, settings, fits)
            if (question := _normalized(problem)) in excluded:
                raise Reject("the question is in eval_dataset")
            if question in seen:
                raise Reject("the question has come before")
            seen.add(question)
            return [(part, problem) for part in parts_with(question)]

        name = os.fspath(source) if isinstance(source, str | os.PathLike) else "train_dataset"
        self.name = f"rows of {Path(name).name}"
        self._parts: dict[str, list[Problem]] = {}
        for part, problem in kept_rows(name, _rows(source, "train_dataset", settings), keep):
            self._parts.setdefault(part, []).append(problem)

    def draw(self, part: Part, key: str) -> Problem:
        return Random(f"{part}/{key}").choice(self._part(part))

    def take(self, part: Part, count: int) -> list[Problem]:
        problems = self._part(part)
        return Random(part).sample(problems, min(count, len(problems)))

    def _part(self, part: Part) -> list[Problem]:
        if part not in self._parts:
            other_fix = ", or give a trainer an eval_dataset" if part == "validation" else ""
            raise SelfProveError(
                f"None of the {self.name} falls in the {part} split. A hash of the question holds out 5% each for "
                f"validation and test, so give it 100 rows or more{other_fix}."
            )
        return self._parts[part]


Problems = Sums | DatasetProblems


def validation_problems(source: Any, settings: ProblemSettings, fits: Fits) -> list[Problem]:
    """The distinct rows of `eval_dataset`. A bad one is an error: without it a rate would be of the easier ones."""
    problems = {}
    for _, row in _rows(source, "eval_dataset", settings):
        try:
            problem = _problem(row, settings, fits)
        except Reject as rejection:
            raise SelfProveError(f"`eval_dataset=`, {row.locate(rejection)}. Mend that row, or leave it out.") from None
        problems[_normalized(problem)] = problem
    if not problems:
        raise SelfProveError("`eval_dataset=` is empty. Give it rows, or leave it out.")
    return list(problems.values())


def _rows(source: Any, argument: str, settings: ProblemSettings) -> Iterator[tuple[str, FileRow]]:
    """Each row of a name, a file, a `Dataset` or a list, after the name of where it is."""
    if isinstance(source, str | os.PathLike):
        revision = settings.dataset_revision if argument == "train_dataset" else None
        for path in find_files(None, os.fspath(source), revision, train_only=argument == "train_dataset"):
            yield from ((path.name, row) for row in read_rows(str(path), settings.columns, None))
    elif isinstance(source, Mapping) or not hasattr(source, "__len__"):
        raise SelfProveError(f"`{argument}=` has to be a name, a list of rows, or one split of a Dataset.")
    else:
        for number, cells in enumerate(source, start=1):
            named = cells.items() if isinstance(cells, Mapping) else ()
            yield argument, FileRow(number, {str(name).strip().lower(): cell for name, cell in named}, unit="row")


def _problem(row: FileRow, settings: ProblemSettings, fits: Fits) -> Problem:
    question, cell = (_text(row, column) for column in settings.columns)
    working, answer = parts_of(cell) if settings.worked else ("", cell)
    if not answer:
        raise Reject("nothing follows the #### in the answer")
    if not fits(problem := Problem(question, answer, working)):
        raise Reject("it does not fit a model's context, with its solution")
    return problem


def _text(row: FileRow, column: str) -> str:
    if isinstance(row.data, Reject):
        raise row.data
    if column not in row.data:
        raise Reject(f"the column {column!r} is missing: it has {', '.join(map(repr, row.data))[:200] or 'none'}")
    cell = row.data[column]
    if isinstance(cell, float):
        cell = Decimal(str(cell)) if math.isfinite(cell) else None
    if not isinstance(cell, str | int | Decimal | None):
        raise Reject(f"the {column} is neither text nor a number")
    if cell is None or not str(cell).strip():
        raise Reject(f"the {column} is blank")
    if isinstance(cell, Decimal) and abs(cell.adjusted()) < MAX_DIGITS:
        return str(int(cell)) if cell == int(cell) else format(cell, "f")  # one blank cell makes floats of a column
    return str(cell).replace("\r\n", "\n").strip()


def _sorted_terms(problem: Problem) -> str:
    return str(sorted(map(int, problem.question.split("+"))))


def _normalized(problem: Problem) -> str:
    return " ".join(problem.question.casefold().split())
