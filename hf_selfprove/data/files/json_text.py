"""JSON lines, and JSON documents cut into their rows. Numbers stay exact."""

import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

from jiter import from_json

from hf_selfprove.data.files.row import MAX_LINE, FileRow, Line, folded, too_long
from hf_selfprove.proofs.integers import MAX_DIGITS
from hf_selfprove.proofs.messages import Reject

_TOKEN = re.compile(r'\\.?|["\[\]{},]|[^\\"\[\]{},]+', re.DOTALL)
_LONG_FLOAT = re.compile(r"\.[0-9]{15,}[eE]")
_DEPTH = {"[": 1, "{": 1, "]": -1, "}": -1}
_CAUSES = {
    "duplicate key": "a key is given twice",
    "recursion limit": "the row is nested too deeply: more than 200 levels",
    "number out of range": f"a number has more than {MAX_DIGITS} digits",
    "InvalidOperation": "a number is out of all range",
}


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
    try:
        value = from_json(text.encode(), catch_duplicate_keys=True, float_mode="decimal")
    except ValueError as error:
        fault = str(error).partition(" at line ")[0]
        known = (cause for part, cause in _CAUSES.items() if part in fault)
        return FileRow(number, Reject(next(known, f"the row is not valid JSON: {fault}")))
    if _LONG_FLOAT.search(text):
        value = _with_exponents(value)
    cells: dict[str, Any] = {}
    try:
        if type(value) is list and len(value) == len(columns):
            value = dict(zip(columns, value, strict=True))
        if type(value) is not dict:
            raise Reject(f"the row is not a JSON record, nor a list of {', '.join(columns)}")
        cells = value
        plain = text.islower() and '" ' not in text and ' ":' not in text  # as machines write it, and quick to see
        data = cells if plain else folded(cells)
        if "input" not in data and _holds_a_table(data, columns):
            raise Reject('the record holds a whole table; save it as a list of records (in pandas, orient="records")')
        return FileRow(number, data, cells)
    except Reject as rejection:
        return FileRow(number, rejection, cells)


def _with_exponents(value: Any) -> Any:
    """A `Decimal` forgets that 1.2345678901234568e+16 had an exponent, which shows that it may have lost digits."""
    if isinstance(value, dict):
        return {key: _with_exponents(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_exponents, value))
    return f"{value:E}" if isinstance(value, Decimal) and value.as_tuple().exponent == 0 else value


def _holds_a_table(record: dict[str, Any], columns: Sequence[str]) -> bool:
    """Columns that map row numbers to cells, or a list of rows under some other name."""
    if columns[0] in record:
        return type(record[columns[0]]) is dict and "0" in record[columns[0]]
    others = (value for name, value in record.items() if name not in columns)
    return any(type(value) is list and value and type(value[0]) in (dict, list) for value in others)
