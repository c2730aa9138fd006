"""CSV, TSV and similar tables, split by `csv`, which also finds the separator. docs/reference/files.md has more."""

import csv
import json
import logging
import re
import reprlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

from hf_selfprove.data.files.replies import is_own_record, is_reply_name, replies_in, unpacked
from hf_selfprove.data.files.row import (
    FORMULA,
    MAX_LINE,
    Columns,
    FileRow,
    Line,
    UnknownFormat,
    distinct,
    require_few_columns,
    too_long,
)
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.fields import misspelling
from hf_selfprove.proofs.messages import Reject
from hf_selfprove.proofs.reward import PROMPT_COLUMNS
from hf_selfprove.proofs.values import Cell

logger = logging.getLogger(__name__)

_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,999})(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?")
LOOKAHEAD = 50  # lines in which a header is looked for
_SEPARATORS = "\t;|, "  # of two in one line the first wins, since a comma or a space may be part of a cell
_NUMBER_LIKE = re.compile(
    "[-+\N{MINUS SIGN}]?[0-9][0-9.,'\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]*(?<!,)([eE][-+]?[0-9]+)?"
)
_VALUE_LIKE = re.compile(rf"[\[({{]|(?:{_NUMBER_LIKE.pattern})(/[0-9]+)?$")
_ESCAPED_FORMULA = re.compile(f"'(?:{FORMULA.pattern})")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")


@dataclass
class _Table:
    """A table's separator and header, and where the wanted columns are."""

    columns: Columns
    separator: str
    is_padded: bool
    """Whether a space follows each separator in the header. If not, spaces are part of a text."""
    header: list[str]

    def __post_init__(self) -> None:
        self.lower = [cell.lower() for cell in self.header]
        self.places = {column: self.lower.index(column) for column in self.columns.names if column in self.lower}
        self.texts = self.places.keys() & self.columns.texts
        self.numbers = self.places.keys() - self.texts - self.columns.nested
        self.is_own_output = is_own_record(self.lower)

    def reader(self, texts: Iterable[str]) -> Iterator[list[str]]:
        """A strict reader, since a lenient one would read "12"3 as 123."""
        texts = (text.strip(" ") for text in texts) if self.separator == " " else texts
        return csv.reader(
            texts, delimiter=self.separator, skipinitialspace=self.is_padded or not self.texts, strict=True
        )

    def cells_of_line(self, text: str) -> list[str] | None:
        """The cells of a single line, or None if it has a stray quote."""
        with suppress(csv.Error):
            return next(self.reader([text]))
        return None

    def values(self, cells: list[str], text: str) -> dict[str, Any]:
        """The wanted cells of the row that is written as `text`."""
        data: dict[str, Any] = {}
        for column, place in self.places.items():
            if place >= len(cells):
                continue
            cell = cells[place]
            # A text keeps its spaces, unless the table is padded and the text has no quotes around it.
            if column not in self.texts or (self.is_padded and _quoted(cell) not in text):
                cell = cell.strip()
            # Where commas separate the cells, the decimal mark is a point, so a quoted "1,200" is thousands.
            if "," in cell and self.separator == "," and column in self.numbers and _THOUSANDS.fullmatch(cell):
                cell = cell.replace(",", "")
            if self.is_own_output and _ESCAPED_FORMULA.match(cell):
                cell = cell[1:]
            if column in self.texts:
                data[column] = None if not cell and column in self.columns.nullable else Cell(cell)
            else:
                data[column] = cell
        return data

    def looks_like_row(self, text: str) -> bool:
        """Whether a line, split without regard to quotes, has numbers or lists in most columns that need them."""
        pieces = text.split(None if self.separator == " " else self.separator)
        cells, width = [cell.strip() for cell in _lists_rejoined(pieces, self.separator)], len(self.header)
        if len(cells) == width > 1 and '"' in cells:  # a ditto mark
            return True
        if len(cells) <= max(self.places.values()) or any(cells[width:]):
            return False
        values = [cells[place].strip('"') for column, place in self.places.items() if column not in self.texts]
        return 2 * sum(bool(_VALUE_LIKE.match(value)) for value in values) > len(values)


def rows(head: list[Line], rest: Iterator[Line], columns: Columns, name: str) -> Iterator[FileRow]:
    """The rows of a table. `head` is its first lines, among which the header has to be."""
    table, start = _with_header(head, columns, name) or _without_header(head, columns)
    names, width = distinct(table.header), len(table.header)
    prompt = next((column for column in names if column.strip().lower() == "prompt"), None)
    # In a single column of text, any line is a row, even "" or the header's own word.
    is_single_text_column = width == len(table.texts) == 1
    for number, text, cells in _split_rows(chain(head[start:], rest), table, name):
        if len(text) > MAX_LINE:
            yield too_long(number)
            continue
        if cells is None:
            yield FileRow(number, Reject("a quote is not closed, or text follows it; within quotes, write it twice"))
            continue
        if not "".join(cells).strip() and not (is_single_text_column and cells):
            continue
        if not is_single_text_column and cells[0].strip().lower() in table.lower:
            lower = [cell.strip().lower() for cell in cells]
            if lower == table.lower:  # a repeated header, as in concatenated files
                continue
            if width > 1 and table.places.keys() <= set(lower):
                raise SelfProveError(f"{name}, line {number}: a second header has other columns. Split the file there.")
        if len(cells) > width:
            joined = _lists_rejoined(cells, table.separator)
            # `csv` may have stripped spaces and quotes from the pieces. A list of strings must not have lost any.
            if all(cell in text or not re.search("['\"]", cell) for cell in set(joined) - set(cells)):
                cells = joined
        if "".join(cells[width:]).strip():
            cause = f"the row has {len(cells)} cells for {width} columns; quote a cell that holds a separator"
            more = distinct(table.header + [""] * (len(cells) - width))
            yield FileRow(number, Reject(cause), dict(zip(more, cells, strict=True)))
        else:
            written, data = dict(zip(names, cells, strict=False)), table.values(cells, text)
            if prompt in written and ("prompt" not in columns.known or columns.is_dataset):
                data["prompt"] = written[prompt] = unpacked(written[prompt])
            if columns.inputs and "[" in text and not table.is_own_output:  # a chat is a reply in any column
                chats = [column for column in replies_in(written, columns.known) if not is_reply_name(column)]
                data |= {column: written[column] for column in chats}
            yield FileRow(number, data, written)


def with_number_columns(rows: Iterable[FileRow]) -> Iterator[FileRow]:
    """As in pandas and `datasets`, a column that holds only numbers gives numbers. So the table is read whole."""
    rows = list(rows)
    usable = [row for row in rows if not isinstance(row.data, Reject)]
    texts = set()
    for name in dict.fromkeys(name for row in usable for name in row.cells):
        filled = [row for row in usable if row.cells.get(name)]
        others = [row for row in filled if not _JSON_NUMBER.fullmatch(str(row.cells[name]))]
        if is_reply_name(name) or name.lower() in PROMPT_COLUMNS:
            texts.add(name)
        elif others:
            texts.add(name)
            if len(others) < len(filled) or others[0].cells[name].startswith(("[", "{")):
                cause = others[0].locate(reprlib.repr(others[0].cells[name]))
                logger.warning("The column %r reaches the reward function as text (%s). JSON keeps types.", name, cause)
    for row in rows:
        if not isinstance(row.data, Reject):
            numbers = {name: json.loads(cell or "null") for name, cell in row.cells.items() if name not in texts}
            row = row._replace(cells={**row.cells, **numbers})
        yield row


def _split_rows(lines: Iterable[Line], table: _Table, name: str) -> Iterator[tuple[int, str, list[str] | None]]:
    """The line number, the text and the cells of each row. For a row with a stray quote, the cells are None."""
    row_lines: list[Line] = []

    def texts() -> Iterator[str]:
        for number, text in lines:
            row_lines.append((number, text))
            yield "" if len(text) > MAX_LINE else text  # a longer line was truncated, perhaps within quotes

    reader = table.reader(texts())
    while True:
        row_lines.clear()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:  # a stray quote may have swallowed further lines, so each is read on its own
            yield from ((number, text, table.cells_of_line(text)) for number, text in row_lines)
            continue
        first, last = row_lines[0][0], row_lines[-1][0]
        if len(row_lines) == 1:
            yield first, row_lines[0][1], cells
            continue
        # Between two stray quotes, whole rows would vanish into a cell.
        is_list = all(cell[0] + cell[-1] in ("[]", "()", "{}") for cell in cells if "\n" in cell or "\r" in cell)
        if not is_list and sum(table.looks_like_row(text) for _, text in row_lines) > 1:
            raise SelfProveError(
                f"{name}, line {first}: a quoted cell runs on to line {last}, and holds what reads as rows "
                'of the table. Remove the stray quotes (") or ditto marks. If it is one cell, save the table as JSON.'
            )
        yield first, "".join(text for _, text in row_lines), cells


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def _lists_rejoined(cells: list[str], separator: str) -> list[str]:
    """Rejoin the pieces of any list or dict that was typed without quotes, and so was split at its own commas."""
    groups: list[list[str]] = []
    depth = 0
    for cell in cells:
        if depth <= 0:
            groups.append([])
            depth = 0
        groups[-1].append(cell)
        if groups[-1][0].lstrip().startswith(("[", "(", "{")):
            depth += sum(map(cell.count, "[({")) - sum(map(cell.count, "])}"))
    return cells if depth else [separator.join(group) for group in groups]


def _sniff_header(lines: list[Line], columns: Columns) -> tuple[_Table, int]:
    """Read the first of `lines` as a header. Returns the table, and the number of lines that the header spans."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    # The sniffer would take a separator from within quotes, or an apostrophe for a quote.
    unquoted = re.sub('"[^"]*("|$)|\'', "x", lines[0][1].strip())
    try:
        dialect = sniffer.sniff(unquoted, _SEPARATORS)
        separator, is_padded = dialect.delimiter, dialect.skipinitialspace or dialect.delimiter == " "
    except csv.Error:  # there is one column
        separator, is_padded = ",", False
    texts = (text.strip(" ") for _, text in lines)
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True)
    try:
        header = [cell.strip() for cell in next(reader)]
    except csv.Error:  # a quote in a title is never closed
        header = []
    return _Table(columns.for_header(header), separator, is_padded, header), reader.line_num


def _with_header(head: list[Line], columns: Columns, name: str) -> tuple[_Table, int] | None:
    """The table under the first line that names the columns, and the place in `head` at which its rows start."""
    for start, (number, text) in enumerate(head):
        table, length = _sniff_header(head[start:], columns)
        if not table.columns.are_named_in(table.lower):
            continue
        below = next((line for line in head[start + length :] if line[1].strip()), None)
        if table.separator == " " and below and len(_sniff_header([below], columns)[0].header) < len(text.split()):
            continue  # a title, such as "Values of a and b"
        place = f"{name}, line {number}"
        if len(text) > MAX_LINE:
            raise SelfProveError(f"{place}: the header is longer than {MAX_LINE} characters. Keep fewer columns.")
        require_few_columns(table.header, name)
        if twice := [column for column in table.columns.names if table.lower.count(column) > 1]:
            raise SelfProveError(f"{place}: two columns are named {twice[0]!r}. Rename one.")
        has_replies = table.columns is not columns  # then the claim's columns may be absent
        if fault := misspelling(columns.inputs if has_replies else columns.names, table.lower, table.columns.known):
            raise SelfProveError(f"{place}: the column {fault}.")
        for skipped, line in head[:start] + head[start + 1 : start + length]:  # a row here would get no verdict
            if table.looks_like_row(line):
                raise SelfProveError(f"{name}, line {skipped}: a row of values stands above the header. Move it below.")
        return table, start + length
    return None


def _without_header(head: list[Line], columns: Columns) -> tuple[_Table, int]:
    """A table of plain numbers, whose columns are taken to be in the system's order."""
    names = list(columns.names)
    texts = (text.rstrip(_SEPARATORS + "\r\n") for _, text in head)
    first, _ = _sniff_header([(0, next(filter(None, texts), ""))], columns)
    if not columns.nested and len(first.header) == len(names) and all(map(_NUMBER_LIKE.fullmatch, first.header)):
        return _Table(columns, first.separator, first.is_padded, names), 0
    numbers = "" if columns.nested else f", and its first row is not {len(names)} numbers"
    raise UnknownFormat(
        f"has no header that names the columns {', '.join(names)} with one kind of separator{numbers}. It begins "
        f"with {head[0][1].strip()[:60]!r}. If it is a table, give it the header line: {','.join(names)}"
    )
