"""Tables of delimited text, as people and spreadsheets save them.

`csv` cuts the cells. Its `Sniffer` knows nothing of the columns that are wanted, and is misled by a title or a list.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from hf_selfprove.data.files.row import (
    FORMULA,
    MAX_LINE,
    Columns,
    FileRow,
    Line,
    UnknownFormat,
    distinct,
    is_reply,
    require_few_columns,
    too_long,
)
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.fields import misspelling
from hf_selfprove.proofs.messages import Reject

LOOKAHEAD = 50  # lines in which a header is looked for
_DELIMITERS = ",;\t| "  # spaces come last, since a title such as "values of a and b" would pass for a header
_NUMBER_LIKE = re.compile(
    "[-+\N{MINUS SIGN}]?[0-9][0-9.,'\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]*(?<!,)([eE][-+]?[0-9]+)?"
)
_VALUE_LIKE = re.compile(rf"[\[({{]|(?:{_NUMBER_LIKE.pattern})(/[0-9]+)?$")
_DISARMED = re.compile(f"'(?:{FORMULA.pattern})")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_ENDS = "\r\n"


@dataclass
class _Table:
    columns: Columns
    delimiter: str
    header: list[str]
    is_padded: bool = False
    """Whether a space follows a delimiter in the header. If not, spaces are part of a text."""

    def __post_init__(self) -> None:
        self.lower = [cell.lower() for cell in self.header]
        self.places = {column: self.lower.index(column) for column in self.columns.names if column in self.lower}
        self.texts = {column: place for column, place in self.places.items() if column in self.columns.texts}

    def reads_as_row(self, text: str) -> bool:
        """Whether most of the cells that should hold numbers or lists do. A quote counts as any other character."""
        cells = _lists_rejoined(_plain_cells(text, self.delimiter), self.delimiter)
        cells, width = [cell.strip() for cell in cells], len(self.header)
        if len(cells) == width > 1 and '"' in cells:  # a ditto mark
            return True
        places = [place for column, place in self.places.items() if column not in self.texts]
        found = sum(bool(_VALUE_LIKE.match(cells[place].strip('"'))) for place in places if place < len(cells))
        return 2 * found > len(places) and len(cells) > max(self.places.values()) and not any(cells[width:])


def rows(head: list[Line], rest: Iterator[Line], columns: Columns, name: str) -> Iterator[FileRow]:
    table, skip = _layout(head, columns, name)
    delimiter, lower, places, texts = table.delimiter, table.lower, table.places, table.texts
    names, width, titles = distinct(table.header), len(lower), set(lower)
    numbers = [column for column in places if column not in columns.texts | columns.nested]
    is_ours, is_one_text = "soundness_error" in lower, width == len(texts) == 1
    for lines, written in _records(chain(head[skip:], rest), delimiter, table.is_padded or not texts):
        number, text = lines[0] if len(lines) == 1 else _joined(lines, written or [], table, name)
        if len(text) > MAX_LINE:
            yield too_long(number)
            continue
        if written is None and texts:
            yield FileRow(number, Reject("a quote is not closed, or text follows it; within quotes, write it twice"))
            continue
        if written is None:  # a stray quote in a note does no harm, and one in a number is rejected there
            written = [re.sub(r'^ *"([^"]*)" *$', r"\1", cell) for cell in _plain_cells(text, delimiter)]
        # Spaces and quotes have been taken off the cells, and would be missing from a list's strings.
        if len(written) > width and (joined := _lists_rejoined(written, delimiter)):
            is_intact = all(cell in text or not re.search("['\"]", cell) for cell in set(joined) - set(written))
            written = joined if is_intact else written
        cells = list(map(str.strip, written))
        if not any(cells) and not (is_one_text and text.strip(_ENDS)):
            continue
        if cells[0].lower() in titles and not is_one_text and set(map(str.lower, cells)) >= places.keys():
            if [cell.lower() for cell in cells] == lower:  # files have been joined
                continue
            if width > 1:
                raise SelfProveError(f"{name}, line {number}: a second header has other columns. Split the file there.")
        if any(cells[width:]):
            cause = f"the row has {len(cells)} cells for {width} columns; quote a cell that holds a separator"
            more = distinct(table.header + [""] * (len(cells) - width))
            yield FileRow(number, Reject(cause), dict(zip(more, written, strict=True)))
            continue
        data: dict = {column: cells[place] for column, place in places.items() if place < len(cells)}
        if delimiter == "," and '"' in text:
            # Where commas part the cells, the decimal mark is a point, so a quoted "1,200" is thousands.
            for key in numbers if text.count(",") >= len(cells) else ():
                if _THOUSANDS.fullmatch(data.get(key, "")):
                    data[key] = data[key].replace(",", "")
        if is_ours and "'" in text:
            data = {column: _armed(cell) for column, cell in data.items()}
        for column, place in texts.items():
            if place < len(written):
                is_quoted = '"{}"'.format(written[place].replace('"', '""')) in text
                cell = cells[place] if table.is_padded and not is_quoted else written[place]
                data[column] = None if not cell and column in columns.nullable else _armed(cell) if is_ours else cell
        yield FileRow(number, data, dict(zip(names, written, strict=False)))


def _armed(cell: str) -> str:
    """Without the apostrophe that our own output puts before a formula."""
    return cell[1:] if _DISARMED.match(cell) else cell


def _records(lines: Iterable[Line], delimiter: str, padded: bool) -> Iterator[tuple[list[Line], list[str] | None]]:
    """The lines of each row, and its cells. A quote that is out of place spoils its own line only, which has None."""
    lines = iter(lines)
    for line in lines:
        if delimiter != " " and '"' not in line[1]:  # most lines, and quickest so
            yield [line], line[1].rstrip(_ENDS).split(delimiter)
        elif (cells := _cells(held := [line], delimiter, padded, lines)) is None:
            yield from (([each], _cells([each], delimiter, padded)) for each in held)
        else:
            yield held, cells


def _cells(held: list[Line], delimiter: str, padded: bool = True, more: Iterable[Line] = ()) -> list[str] | None:
    """Of the row that begins with the one line in `held`. A quoted cell moves lines from `more` to `held`."""
    if '"' not in (text := held[0][1]):
        return _plain_cells(text, delimiter)

    def texts() -> Iterator[str]:
        # A strict reader refuses "12"3, which would be 123. It would also refuse spaces after a closing quote.
        size = len(text)
        yield _trimmed(text, delimiter)
        for line in more if size <= MAX_LINE else ():
            held.append(line)
            yield _trimmed(line[1], delimiter)
            if (size := size + len(line[1])) > MAX_LINE:
                return

    try:
        cells = next(csv.reader(texts(), delimiter=delimiter, skipinitialspace=padded, strict=True))
        if len(held) > 1 or '" ' in text or delimiter == " ":  # once more, as it was written
            whole = "".join(text for _, text in held)
            whole = whole.strip() if delimiter == " " else whole
            cells = next(csv.reader([whole], delimiter=delimiter, skipinitialspace=padded))
    except csv.Error:
        return None
    return cells


def _trimmed(text: str, delimiter: str) -> str:
    return re.sub(rf'" +(?=[{delimiter}\r\n]|$)', '"', text) if '" ' in text else text


def _joined(lines: list[Line], cells: list[str], table: _Table, name: str) -> Line:
    """A row of several lines. Between two stray quotes, such as ditto marks, whole rows would vanish into a cell."""
    is_list = all(cell[0] + cell[-1] in ("[]", "()", "{}") for cell in cells if "\n" in cell or "\r" in cell)
    if not is_list and sum(table.reads_as_row(text) for _, text in lines) > 1:
        raise SelfProveError(
            f"{name}, line {lines[0][0]}: a quoted cell runs on to line {lines[-1][0]}, and holds what reads as rows "
            'of the table. Remove the stray quotes (") or ditto marks. If it is one cell, save the table as JSON.'
        )
    return lines[0][0], "".join(text for _, text in lines)


def _plain_cells(text: str, delimiter: str) -> list[str]:
    return re.split(" +", text.strip()) if delimiter == " " else text.rstrip(_ENDS).split(delimiter)


def _lists_rejoined(cells: list[str], delimiter: str) -> list[str]:
    """A list or a dict that was typed without quotes has been cut at its own commas."""
    groups: list[list[str]] = []
    depth = 0
    for cell in cells:
        if depth <= 0:
            groups.append([])
            depth = 0
        groups[-1].append(cell)
        if groups[-1][0].lstrip().startswith(("[", "(", "{")):
            depth += sum(map(cell.count, "[({")) - sum(map(cell.count, "])}"))
    return cells if depth else [delimiter.join(group) for group in groups]


def _layout(head: list[Line], columns: Columns, name: str) -> tuple[_Table, int]:
    """The table, and how many lines precede its data."""
    start, names = head[0][0], columns.names
    for delimiter in _DELIMITERS:
        for lines, cells in _records(head, delimiter, padded=True):
            header, (number, text), skip = [cell.strip() for cell in cells or ()], lines[0], lines[-1][0] + 1 - start
            lower = [cell.lower() for cell in header]
            wanted = columns.of_replies if columns.of_replies and is_reply(lower) else columns
            if not wanted.are_named_in(lower):
                continue
            below = next((cells for _, cells in _records(head[skip:], " ", padded=True) if cells != [""]), header)
            if delimiter != " " or len(below or ()) == len(header):
                is_padded = delimiter == " " or f"{delimiter} " in re.sub('"[^"]*"', '""', text)
                table = _Table(wanted, delimiter, header, is_padded)
                _check_header(table, lines, head[: number - start], name)
                return table, skip
    for delimiter in () if columns.nested else _DELIMITERS:
        for skip, (_, text) in enumerate(head):
            cells = [cell.strip() for cell in _cells([(0, text.rstrip(_DELIMITERS + _ENDS))], delimiter) or ()]
            if len(cells) == len(names) and all(map(_NUMBER_LIKE.fullmatch, cells)):
                return _Table(columns, delimiter, list(names), f"{delimiter} " in text), skip
            # Only a title is passed over. Several cells could be a header with other names, and a digit a bad row.
            if len(cells) > 1 or _NUMBER_LIKE.match(text.strip()):
                break
    numbers = "" if columns.nested else f", and its first row is not {len(names)} numbers"
    raise UnknownFormat(
        f"has no header that names the columns {', '.join(names)}{numbers}. Add the header line: {','.join(names)}"
    )


def _check_header(table: _Table, lines: list[Line], above: list[Line], name: str) -> None:
    place, columns = f"{name}, line {lines[0][0]}", table.columns
    if len(lines[-1][1]) > MAX_LINE:
        raise SelfProveError(f"{place}: the header is longer than {MAX_LINE} characters. Keep fewer columns.")
    require_few_columns(table.header, name)
    if twice := [column for column in columns.names if table.lower.count(column) > 1]:
        raise SelfProveError(f"{place}: two columns are named {twice[0]!r}. Rename one.")
    if fault := misspelling(columns.names, table.lower, columns.known):
        raise SelfProveError(f"{place}: the column {fault}.")
    for number, text in above + lines[1:]:  # they would be passed over, and never get a verdict
        if table.reads_as_row(text):
            raise SelfProveError(f"{name}, line {number}: a row of values stands above the header. Move it below.")
