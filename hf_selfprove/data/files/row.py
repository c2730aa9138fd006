"""A row of a user's file, whatever the format."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from hf_selfprove.proofs.messages import Reject

MAX_LINE = 100_000
FORMULA = re.compile(r"\s*[=+@-]|[\t\r]")
"""What a spreadsheet would run. Our own CSV files put an apostrophe before it."""
Line = tuple[int, str]


class FileRow(NamedTuple):
    number: int | None
    data: dict[str, Any] | Reject
    """The row as the verifier is to read it, with names in lower case."""
    cells: Mapping[str, Any] = {}
    """The row as the user wrote it."""
    unit: str = "line"

    def locate(self, reason: object) -> str:
        return f"{self.unit} {self.number}: {reason}" if self.number else str(reason)


def too_long(number: int) -> FileRow:
    return FileRow(number, Reject(f"the row is longer than {MAX_LINE} characters"))


def folded(record: dict[str, Any]) -> dict[str, Any]:
    """With the names in lower case, in `input` and `proof` too."""
    names = "".join(record)
    if not names.islower() or " " in names:
        size, record = len(record), {name.strip().lower(): value for name, value in record.items()}
        if len(record) < size:
            raise Reject("a key is given twice")
    for name in ("input", "proof"):
        if type(inner := record.get(name)) is dict and (lower := folded(inner)) is not inner:
            record = record | {name: lower}
    return record


def distinct(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Names for columns. A blank one is named by its place, and one that is taken gets a number."""
    seen, chosen = set(taken), []
    for place, name in enumerate(names, start=1):
        stem = name = name or f"column_{place}"
        count = 1
        while name.lower() in seen:
            count += 1
            name = f"{stem}_{count}"
        seen.add(name.lower())
        chosen.append(name)
    return chosen
