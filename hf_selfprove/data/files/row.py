"""A row of a user's file, and the columns that it should have, whatever the format."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import NoneType
from typing import Any, NamedTuple, Self

from pydantic.fields import FieldInfo

from hf_selfprove.data.files.replies import COMPLETION, is_own_dataset, is_own_record, is_reply_name
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.fields import member_types
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proofs.system import ProofSystem

MAX_LINE = 100_000
MAX_COLUMNS = 10_000
FORMULA = re.compile(r"'*(?:\s*[=+@-]|[\t\r])")
"""Text that a spreadsheet would run as a formula, after any apostrophes. Our CSV output escapes it with one more."""
Line = tuple[int, str]
"""A line's number and its text."""


class FileRow(NamedTuple):
    number: int | None
    data: dict[str, Any] | Reject
    """The row as the verifier is to read it, with names in lower case, or the reason why it cannot be read."""
    cells: Mapping[str, Any] = {}
    """The row as the user wrote it."""
    unit: str = "line"
    """What `number` counts: lines, or the rows of a Parquet file."""

    def locate(self, reason: object) -> str:
        return f"{self.unit} {self.number}: {reason}" if self.number else str(reason)


@dataclass(frozen=True)
class Columns:
    """The columns to be read from a file, and what the system's message types say about each."""

    names: Sequence[str]
    required: frozenset[str]
    """Those with no default."""
    texts: frozenset[str]
    """Those that can hold a string."""
    nullable: frozenset[str] = frozenset()
    nested: frozenset[str] = frozenset()
    """Those that can hold a list, a dict or a record."""
    known: frozenset[str] = frozenset()
    """All the system's fields, whether or not they are to be read."""
    inputs: Sequence[str] = ()
    """When claims are read, the input's columns, which are all that a table of replies needs. Otherwise empty."""
    is_dataset: bool = False
    """Whether the rows are for a reward function, which gets all their columns."""

    @classmethod
    def of(cls, names: Sequence[str], system: ProofSystem | None) -> Self:
        if system is None:
            return cls(names, frozenset(names), frozenset(names))
        fields = column_fields(system)
        kinds = {name: list(member_types(fields[name].annotation)) for name in names if name in fields}
        return cls(
            names,
            required=frozenset(name for name in names if name not in fields or fields[name].is_required()),
            texts=frozenset(name for name in kinds if str in kinds[name]),
            nullable=frozenset(name for name in kinds if NoneType in kinds[name]),
            nested=frozenset(name for name in kinds if any(map(_is_nested, kinds[name]))),
            known=frozenset(fields),
            inputs=list(system.input_type.model_fields) if "answer" in names else (),
        )

    def for_header(self, header: Sequence[str]) -> Self:
        """The columns to read under `header`. A table of claims may have a model's replies in place of the claims."""
        lower = [cell.lower() for cell in header]
        replies = [name for name in lower if is_reply_name(name) and name not in self.known]
        if not (self.inputs and replies) or is_own_record(lower):
            return self
        if replies == [COMPLETION] and is_own_dataset(lower):
            return self
        names = [*(self.inputs if COMPLETION in replies else self.names), *replies]
        return replace(self, names=names, required=self.required & {*self.inputs}, texts=self.texts | {*replies})

    def are_named_in(self, cells: Iterable[str]) -> bool:
        found = set(cells).intersection(self.names)
        return bool(found) and self.required <= found


def column_fields(system: ProofSystem) -> dict[str, FieldInfo]:
    """The fields of the input, the claim and the proof, each of which may be a column."""
    return system.input_type.model_fields | system.claim_type.model_fields | system.claim_type.fields_of_proof()


def _is_nested(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, list | tuple | Mapping | Message)


class UnknownFormat(Exception):
    """Why a text file could not be read. The message is put after the file's name."""


def require_few_columns(names: Sequence[str], file: str) -> None:
    """Refuse a file with too many columns. Blank names are not counted, since a spreadsheet may save thousands."""
    if (count := sum(map(bool, names))) > MAX_COLUMNS:
        raise SelfProveError(f"{file} has {count:,} columns, and the limit is {MAX_COLUMNS:,}. Keep those you need.")


def too_long(number: int) -> FileRow:
    return FileRow(number, Reject(f"the row is longer than {MAX_LINE} characters"))


def folded(record: dict[str, Any]) -> dict[str, Any]:
    """`record` with its keys in lower case, also under `input`. Keys under `proof` stay, since they may be data."""
    names = "".join(record)
    if not names.islower() or " " in names:
        size, record = len(record), {name.strip().lower(): value for name, value in record.items()}
        if len(record) < size:
            raise Reject("a key is given twice")
    if type(inner := record.get("input")) is dict and (lower := folded(inner)) is not inner:
        return record | {"input": lower}
    return record


def distinct(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Make column names unique. A blank name becomes `column_N`, and one that is already taken gets a number."""
    seen, chosen, counts = set(taken), [], Counter[str]()
    for place, name in enumerate(names, start=1):
        stem = name = name or f"column_{place}"
        while name.lower() in seen:
            counts[stem.lower()] += 1
            name = f"{stem}_{counts[stem.lower()] + 1}"
        seen.add(name.lower())
        chosen.append(name)
    return chosen
