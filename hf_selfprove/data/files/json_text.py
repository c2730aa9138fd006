"""JSON lines, and JSON documents cut into their rows. Numbers stay exact."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import accumulate
from typing import Any

from hf_selfprove.data.files.row import MAX_LINE, FileRow, Line, folded, too_long
from hf_selfprove.proofs.messages import Reject

MAX_DEPTH = 32
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?')
_TOKEN = re.compile(r'\\.?|["\[\]{},]|[^\\"\[\]{},]+', re.DOTALL)
_DEPTH = {"[": 1, "{": 1, "]": -1, "}": -1}


def _record(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise Reject("a key is given twice")
    return record


_SHORT = 4000  # `int` refuses a number of more than 4,300 digits
_decode_short = json.JSONDecoder(parse_float=Decimal, object_pairs_hook=_record).decode
_decode_long = json.JSONDecoder(parse_float=Decimal, parse_int=Decimal, object_pairs_hook=_record).decode


def line_rows(lines: Iterable[Line], columns: Sequence[str]) -> Iterator[FileRow]:
    return (_row(number, text, columns) for number, text in lines if text and not text.isspace())


def document_rows(pieces: Iterable[Line], columns: Sequence[str]) -> Iterator[FileRow]:
    """The items of an array, or records that follow one another. Each is decoded alone, so none spoils another."""
    depth = level = first = size = 0  # `level` is the depth at which rows begin: 1 inside an array
    quoted = escaped = False
    held: list[str] = []
    for number, piece in pieces:
        for token in _TOKEN.findall("\\" + piece if escaped else piece):
            if not quoted and not size and depth <= level:
                if token == "[" and not depth:
                    depth = level = 1
                    continue
                if token == "]" and depth:
                    depth = level = 0
                    continue
                if token == "," or token.isspace():
                    continue
                first = number
            escaped = token == "\\"  # the piece ended inside an escape
            if escaped:
                continue
            quoted ^= token == '"'
            step = 0 if quoted else _DEPTH.get(token, 0)
            bare = not quoted and depth == level and token in ",]"  # the end of a row that has no brackets
            if not bare:
                held += [token] * (size <= MAX_LINE)
                size += len(token)
            depth = max(0, depth + step)
            if bare or (step < 0 and depth <= level):
                yield _row(first, "".join(held), columns)
                held, size, level = [], 0, min(level, depth)
    if size or depth:
        yield FileRow(first or 1, Reject("the JSON is cut short: a bracket or a quote is never closed"))


def _row(number: int, text: str, columns: Sequence[str]) -> FileRow:
    if len(text) > MAX_LINE:
        return too_long(number)
    cells: dict[str, Any] = {}
    try:
        if text.count("[") + text.count("{") > MAX_DEPTH and _depth(text) > MAX_DEPTH:
            raise Reject(f"the row is nested too deeply: more than {MAX_DEPTH} levels")
        value = _decode_short(text) if len(text) < _SHORT else _decode_long(text)
        if type(value) is list and len(value) == len(columns):
            value = dict(zip(columns, value, strict=True))
        if type(value) is not dict:
            raise Reject(f"the row is not a JSON record, nor a list of {', '.join(columns)}")
        cells = value
        data = folded(cells)
        if "input" not in data and _holds_a_table(data, columns):
            raise Reject('the record holds a whole table; save it as a list of records (in pandas, orient="records")')
        return FileRow(number, data, cells)
    except json.JSONDecodeError as error:
        return FileRow(number, Reject(f"the row is not valid JSON: {error.msg}"))
    except ArithmeticError:
        return FileRow(number, Reject("the row holds a number out of all range"))
    except Reject as rejection:
        return FileRow(number, rejection, cells)


def _depth(text: str) -> int:
    return max(accumulate((_DEPTH.get(mark, 0) for mark in _STRING.sub("", text)), initial=0))


def _holds_a_table(record: dict[str, Any], columns: Sequence[str]) -> bool:
    """Columns that map row numbers to cells, or a list of rows under some other name."""
    if columns[0] in record:
        return type(record[columns[0]]) is dict and "0" in record[columns[0]]
    return any(type(value) is list and value and type(value[0]) in (dict, list) for value in record.values())
