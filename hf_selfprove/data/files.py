"""Users' files of inputs or claims, as a stream of flat rows. A bad row becomes a `Reject` and the rest go on."""

import csv
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import chain, islice
from typing import Any, NamedTuple, TextIO

from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.messages import Reject

MAX_LINE = 100_000
_LOOKAHEAD = 50  # lines in which a header is looked for
_DELIMITERS = ",;\t| "
_NUMBER_LIKE = re.compile("[-+\N{MINUS SIGN}]?[0-9][0-9.,'\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]*(?<!,)")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")

Line = tuple[int, str]


class FileRow(NamedTuple):
    line: int | None
    data: dict[str, Any] | Reject

    def locate(self, reason: object) -> str:
        return f"line {self.line}: {reason}" if self.line else str(reason)


def read_rows(path: str, columns: Sequence[str]) -> Iterator[FileRow]:
    """The rows of a table with these `columns`, or of JSON lines. `-` is standard input."""
    name = "Standard input" if path == "-" else path
    try:
        with open(sys.stdin.fileno() if path == "-" else path, encoding="utf-8-sig", closefd=path != "-") as file:
            lines = _lines(file, name)
            head = list(islice(lines, _LOOKAHEAD))
            if not head:
                raise SelfProveError(f"{name} is empty. It needs rows of {', '.join(columns)}.")
            if any(re.match(r"\s*\[?\s*\{", text) for _, text in head[:2]):
                yield from _json_rows(head, lines, name)
            else:
                yield from _table_rows(head, lines, columns, name)
    except UnicodeDecodeError:
        raise _not_text(name) from None
    except OSError as error:
        raise SelfProveError(f"Cannot read {name}: {error.strerror}. Check the path.") from None


def _not_text(name: str) -> SelfProveError:
    return SelfProveError(f"{name} is not UTF-8 text. Save it as CSV or JSON lines, in UTF-8.")


def _lines(file: TextIO, name: str) -> Iterator[Line]:
    """Lines that are not blank. One past the limit keeps only enough to show that it is."""
    for number, text in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), start=1):
        rest = text
        while rest and not rest.endswith("\n"):
            rest = file.readline(MAX_LINE)
        if "\0" in text:
            raise _not_text(name)
        if text.strip():
            yield number, text.removesuffix("\n")


def _too_long() -> Reject:
    return Reject(f"the line is longer than {MAX_LINE} characters")


def _json_rows(head: list[Line], rest: Iterator[Line], name: str) -> Iterator[FileRow]:
    if head[0][1].strip() == "{" or head[0][1].lstrip().startswith("["):
        raise SelfProveError(f"{name} is one JSON document. Save it as JSON lines, with one record a line.")
    # Numbers stay exact, and `int` never meets one that it would refuse as too long.
    decoder = json.JSONDecoder(parse_float=Decimal, parse_int=Decimal, object_pairs_hook=_record)
    for number, text in chain(head, rest):
        try:
            data = _too_long() if len(text) > MAX_LINE else decoder.decode(text)
        except json.JSONDecodeError as error:
            data = Reject(f"the line is not valid JSON: {error.msg}")
        except (RecursionError, ArithmeticError):
            data = Reject("the line is nested too deeply, or holds a number out of all range")
        except Reject as rejection:
            data = rejection
        yield FileRow(number, data if isinstance(data, dict | Reject) else Reject("the line is not a JSON record"))


def _record(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = {key.strip().lower(): value for key, value in pairs}
    if len(record) < len(pairs):
        raise Reject("a key is given twice")
    return record


def _table_rows(head: list[Line], rest: Iterator[Line], columns: Sequence[str], name: str) -> Iterator[FileRow]:
    delimiter, header, skip = _layout(head, columns, name)
    for number, text in _joined(chain(head[skip:], rest), delimiter):
        if len(text) > MAX_LINE:
            yield FileRow(number, _too_long())
            continue
        cells = _cells(text, delimiter)
        if not any(cells) or [cell.lower() for cell in cells] == header:
            continue
        if any(cells[len(header) :]):
            cause = f"the row has {len(cells)} cells for {len(header)} columns; quote a number that holds a separator"
            yield FileRow(number, Reject(cause))
            continue
        if delimiter == ",":
            # Where commas part the cells, the decimal mark is a point, so a quoted "1,200" is thousands.
            cells = [cell.replace(",", "") if _THOUSANDS.fullmatch(cell) else cell for cell in cells]
        yield FileRow(number, {key: cell for key, cell in zip(header, cells, strict=False) if key in columns})


def _joined(lines: Iterable[Line], delimiter: str) -> Iterator[Line]:
    """Rejoin the lines of a quoted cell. A quote that is never closed spoils its own line only."""
    opens = re.compile(rf'(?:^|{re.escape(delimiter)}) *"(?:[^"]|"")*$')
    held: list[Line] = []
    for line in lines:
        if not held and not (line[1].count('"') % 2 and opens.search(line[1])):
            yield line
            continue
        held.append(line)
        if len(held) > 1 and line[1].count('"') % 2:
            yield held[0][0], " ".join(text for _, text in held)
            held = []
        elif len(held) > _LOOKAHEAD:
            yield from held
            held = []
    yield from held


def _cells(text: str, delimiter: str) -> list[str]:
    text = text.strip() if delimiter == " " else text
    return [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])]


def _layout(head: list[Line], columns: Sequence[str], name: str) -> tuple[str, list[str], int]:
    """The delimiter, the names of the columns, and how many lines precede the data."""
    # Spaces come last, since a title such as "values of a and b" would pass for a header.
    for delimiters in (_DELIMITERS[:-1], " "):
        for index, (number, text) in enumerate(head):
            for delimiter in delimiters:
                header = [cell.lower() for cell in _cells(text, delimiter)]
                if set(columns) <= set(header):
                    if twice := [column for column in columns if header.count(column) > 1]:
                        raise SelfProveError(f"{name}, line {number}: two columns are named {twice[0]!r}. Rename one.")
                    if delimiter != " " or _fits(head[index + 1 : index + 2], len(header)):
                        return delimiter, header, index + 1
    first = next((text for _, text in head if text.strip(_DELIMITERS)), "")
    for delimiter in _DELIMITERS:
        cells = _cells(first.rstrip(_DELIMITERS), delimiter)
        if len(cells) == len(columns) and all(map(_NUMBER_LIKE.fullmatch, cells)):
            return delimiter, list(columns), 0
    raise SelfProveError(
        f"{name} has no header that names the columns {', '.join(columns)}, and its first row is not "
        f"{len(columns)} numbers. Add the header line: {','.join(columns)}"
    )


def _fits(lines: list[Line], width: int) -> bool:
    return all(len(_cells(text, " ")) == width for _, text in lines)
