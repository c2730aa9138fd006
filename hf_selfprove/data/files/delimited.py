"""Tables of delimited text, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from hf_selfprove.data.files.row import FORMULA, MAX_LINE, FileRow, Line, distinct, too_long
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.messages import Reject

LOOKAHEAD = 50  # lines in which a header, or the end of a quoted cell in a table of numbers, is looked for
_DELIMITERS = ",;\t| "
_NUMBER_LIKE = re.compile(
    "[-+\N{MINUS SIGN}]?[0-9][0-9.,'\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]*(?<!,)([eE][-+]?[0-9]+)?"
)
_VALUE_LIKE = re.compile(rf"[\[(]|(?:{_NUMBER_LIKE.pattern})$")
_DISARMED = re.compile(f"'({FORMULA.pattern})")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")


def rows(
    head: list[Line], rest: Iterator[Line], columns: Sequence[str], texts: set[str], optional: set[str], name: str
) -> Iterator[FileRow]:
    """In the columns `texts`, spaces are part of a cell, unless the header too is padded with them."""
    delimiter, header, skip = _layout(head, columns, optional, name)
    names, lower = distinct(header), [cell.lower() for cell in header]
    places = {column: lower.index(column) for column in columns if column in lower}
    padded = delimiter == " " or f"{delimiter} " in head[max(0, skip - 1)][1]
    verbatim = {column: place for column, place in places.items() if column in texts}
    is_ours = "soundness_error" in lower
    for number, text in _joined(chain(head[skip:], rest), delimiter, MAX_LINE if texts else LOOKAHEAD):
        if len(text) > MAX_LINE:
            yield too_long(number)
            continue
        if verbatim and _opens(text, delimiter):
            yield FileRow(number, Reject(f"a quote is not closed within {MAX_LINE} characters"))
            continue
        written = _split(text, delimiter, padded or not verbatim)
        if len(written) > len(header):
            written = _lists_rejoined(written, delimiter)
        cells = list(map(str.strip, written))
        if not any(cells) or (cells[0].lower() == lower[0] and [cell.lower() for cell in cells] == lower):
            continue
        if any(cells[len(header) :]):
            cause = f"the row has {len(cells)} cells for {len(header)} columns; quote a number that holds a separator"
            more = distinct(header + [""] * (len(cells) - len(header)))
            yield FileRow(number, Reject(cause), dict(zip(more, written, strict=True)))
            continue
        exact = cells if padded else written
        if delimiter == "," and '"' in text:
            # Where commas part the cells, the decimal mark is a point, so a quoted "1,200" is thousands.
            cells = [cell.replace(",", "") if _THOUSANDS.fullmatch(cell) else cell for cell in cells]
        data = {column: cells[place] for column, place in places.items() if place < len(cells)}
        if verbatim:
            data |= {column: exact[place] for column, place in verbatim.items() if place < len(exact)}
        if is_ours and "'" in text:
            data = {column: cell[1:] if _DISARMED.match(cell) else cell for column, cell in data.items()}
        yield FileRow(number, data, dict(zip(names, written, strict=False)))


def _opens(text: str, delimiter: str) -> bool:
    """Whether `text` ends inside a quoted cell."""
    return bool(text.count('"') % 2 and re.search(rf'(?:^|{re.escape(delimiter)}) *"(?:[^"]|"")*$', text))


def _joined(lines: Iterable[Line], delimiter: str, most_lines: int = LOOKAHEAD) -> Iterator[Line]:
    """Rejoin the lines of a quoted cell. A quote that is never closed spoils its own line only."""
    closes = re.compile(rf'(?:[^"]|"")*+" *(?:{re.escape(delimiter)}|$)')
    held: list[Line] = []
    size = 0
    for line in lines:
        if not held and not _opens(line[1], delimiter):
            yield line
            continue
        size = len(line[1]) + (size if held else 0)
        held.append(line)
        ends = len(held) > 1 and line[1].count('"') % 2
        if ends and closes.match(line[1]):
            yield held[0][0], "\n".join(text for _, text in held)
            held = []
        elif ends or len(held) > most_lines or size > MAX_LINE:
            yield from held
            held = []
    yield from held


def _split(text: str, delimiter: str, padded: bool = True) -> list[str]:
    if delimiter != " " and '"' not in text:
        return text.split(delimiter)
    text = text.strip() if delimiter == " " else text
    try:
        return next(csv.reader([text], delimiter=delimiter, skipinitialspace=padded), [])
    except csv.Error:  # stray quotes have joined lines that are not one row
        return [text]


def _lists_rejoined(cells: list[str], delimiter: str) -> list[str]:
    """A list that was typed without quotes has been cut at its own commas."""
    groups: list[list[str]] = []
    depth = 0
    for cell in cells:
        if depth <= 0:
            groups.append([])
            depth = 0
        groups[-1].append(cell)
        if groups[-1][0].lstrip().startswith(("[", "(")):
            depth += sum(map(cell.count, "[(")) - sum(map(cell.count, "])"))
    return cells if depth else [delimiter.join(group) for group in groups]


def _cells(text: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in _split(text, delimiter)]


def _layout(head: list[Line], columns: Sequence[str], optional: set[str], name: str) -> tuple[str, list[str], int]:
    """The delimiter, the names of the columns, and how many lines precede the data."""
    # Spaces come last, since a title such as "values of a and b" would pass for a header.
    for delimiter in _DELIMITERS:
        for number, text in _joined(head, delimiter):
            header = [cell.lower() for cell in _cells(text, delimiter)]
            if set(columns) - optional <= set(header):
                if twice := [column for column in columns if header.count(column) > 1]:
                    raise SelfProveError(f"{name}, line {number}: two columns are named {twice[0]!r}. Rename one.")
                skip = number - head[0][0] + text.count("\n") + 1
                if delimiter != " " or _fits(head[skip:], len(header)):
                    _refuse_rows_above(head[: number - head[0][0]], header, columns, delimiter, name)
                    return delimiter, _cells(text, delimiter), skip
    for delimiter in _DELIMITERS:
        for skip, (_, text) in enumerate(head):
            cells = _cells(text.rstrip(_DELIMITERS), delimiter)
            if len(cells) == len(columns) and all(map(_NUMBER_LIKE.fullmatch, cells)):
                return delimiter, list(columns), skip
            # Only a title is passed over. Several cells could be a header with other names, and a digit a bad row.
            if len(cells) > 1 or _NUMBER_LIKE.match(text.strip()):
                break
    raise SelfProveError(
        f"{name} has no header that names the columns {', '.join(columns)}, and its first row is not "
        f"{len(columns)} numbers. Add the header line: {','.join(columns)}"
    )


def _refuse_rows_above(lines: list[Line], header: list[str], columns: Sequence[str], delimiter: str, name: str) -> None:
    """They would be passed over as titles, and never get a verdict."""
    places = [header.index(column) for column in columns if column in header]
    for number, text in lines:
        cells = _cells(text, delimiter)
        if len(cells) > max(places) and all(_VALUE_LIKE.match(cells[place]) for place in places):
            raise SelfProveError(f"{name}, line {number}: a row of values stands above the header. Move it below.")


def _fits(lines: list[Line], width: int) -> bool:
    return next((len(_cells(text, " ")) == width for _, text in lines if text.strip()), True)
