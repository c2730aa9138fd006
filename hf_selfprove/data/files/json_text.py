"""Reading JSON lines and JSON documents row by row. Numbers stay exact."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from hf_selfprove.data.files.row import MAX_LINE, Columns, FileRow, Line, folded, too_long
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.messages import Reject
from hf_selfprove.proofs.values import MAX_DIGITS, parse_json

MAX_DOCUMENT = 200_000_000  # characters
_START = re.compile(r"[^\s,]")
_LINE_END = re.compile(r"\r\n?|\n")
_SKIPPER = json.JSONDecoder(parse_int=len, parse_float=len, strict=False)  # only finds where a value ends
_CAUSES = {  # our wording for the parser's errors
    "duplicate key": "a key is given twice",
    "recursion limit": "the row is nested too deeply: more than 200 levels",
    "number out of range": f"a number has more than {MAX_DIGITS} digits",
    "InvalidOperation": "a number is out of all range",
}


def line_rows(lines: Iterable[Line], columns: Columns) -> Iterator[FileRow]:
    return (_row(number, text, columns) for number, text in lines if not text.isspace() or len(text) > MAX_LINE)


def document_rows(pieces: Iterable[Line], columns: Columns, name: str) -> Iterator[FileRow]:
    """The items of an array, or records that follow one another."""
    text = _whole_text(pieces, name)
    number, counted = 1, 0
    for begin, end in _row_spans(text, name):
        number, counted = number + len(_LINE_END.findall(text, counted, begin)), begin
        yield _row(number, text[begin:end], columns)


def _whole_text(pieces: Iterable[Line], name: str) -> str:
    parts: list[str] = []
    size = 0
    for number, piece in pieces:
        parts.append(piece if parts else "\n" * (number - 1) + piece)  # put back any blank lines at the start
        if (size := size + len(piece)) > MAX_DOCUMENT:
            raise SelfProveError(f"{name} is a JSON document of over {MAX_DOCUMENT:,} characters. Use JSON lines.")
    return "".join(parts)


def _row_spans(text: str, name: str) -> list[tuple[int, int]]:
    """Where each row begins and ends. A syntax error hides that, so it refuses the whole file."""
    spans, end, in_array = [], 0, False
    try:
        while start := _START.search(text, end):
            if start[0] == ("]" if in_array else "["):
                in_array, end = not in_array, start.end()
            else:
                _, end = _SKIPPER.raw_decode(text, start.start())
                spans.append((start.start(), end))
        if in_array:
            raise json.JSONDecodeError("it is cut short", text, end)
    except json.JSONDecodeError as error:
        fault = error.msg.removesuffix(" at").removesuffix(" starting")
        raise SelfProveError(f"{name}, line {error.lineno}: the JSON is not valid ({fault}). Mend it there.") from None
    except RecursionError:
        raise SelfProveError(f"{name} is nested too deeply: more than 200 levels. Flatten its rows.") from None
    return spans


def _row(number: int, text: str, columns: Columns) -> FileRow:
    if len(text) > MAX_LINE:
        return too_long(number)
    try:
        value = parse_json(text)
    except ValueError as error:
        fault = str(error).partition(" at line ")[0]
        known = (cause for part, cause in _CAUSES.items() if part in fault)
        return FileRow(number, Reject(next(known, f"the row is not valid JSON: {fault}")))
    if type(value) is list and len(value) == len(columns.names):
        value = dict(zip(columns.names, value, strict=True))
    if type(value) is not dict:
        return FileRow(number, Reject(f"the row is not a JSON record, nor a list of {', '.join(columns.names)}"))
    try:
        data = folded(value)
        if "input" not in data and _holds_a_table(data, columns):
            raise Reject('the record holds a whole table; save it as a list of records (in pandas, orient="records")')
        return FileRow(number, data, value)
    except Reject as rejection:
        return FileRow(number, rejection, value)


def _holds_a_table(record: dict[str, Any], columns: Columns) -> bool:
    """Whether one record holds many rows: as columns that map row numbers to cells, or as a list under some key."""
    if (first := columns.names[0]) in record:
        return type(record[first]) is dict and "0" in record[first] and first not in columns.nested
    is_table = (type(value) is list and value and type(value[0]) in (dict, list) for value in record.values())
    return record.keys().isdisjoint(columns.names) and any(is_table)
