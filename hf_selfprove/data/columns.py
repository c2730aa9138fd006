"""Rows as an Arrow table, with column types that follow from the system's messages and not from the rows."""

import json
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import pyarrow as pa
from pydantic import BaseModel

from hf_selfprove.data.rows import Row
from hf_selfprove.proofs.fields import is_text_union
from hf_selfprove.proofs.reward import DatasetRow
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proofs.values import Cell, as_cell

_CHAT = pa.list_(pa.struct({"role": pa.string(), "content": pa.string()}))
_CELL = pa.struct({Cell.KEY: pa.string()})  # in a column of bare strings, 5 and "5" would be the same


def row_table(system: ProofSystem, rows: list[Row], as_text: bool) -> pa.Table:
    """`rows` as a table. With `as_text`, the integers in messages are stored as strings.

    Without it, an integer past Arrow's 64 bits raises `OverflowError`.
    """
    integer, tokens = pa.string() if as_text else pa.int64(), pa.list_(pa.int32())
    types = {
        "input": _arrow_type(system.input_type, integer),
        "input_ids": tokens,
        "labels": tokens,
        "turns": pa.list_(pa.string()),
        "mistakes": pa.list_(pa.string()),
    }
    types |= {name: _CHAT for name in ("prompt", "completion") if isinstance(rows[0].get(name), list)}
    claim = {field.name: field.type for field in _arrow_type(system.claim_type, integer)}
    types |= {"answer": claim.pop("answer")}
    types |= {"proof": pa.struct(claim)} if system.claim_type.fields_beside_answer() else claim
    if system.input_type is DatasetRow:
        rows = [row | {"input": DatasetRow.parse(row["input"]).model_dump_json()} for row in rows]
    columns = {}
    for name in rows[0]:
        column_type, cells = types.get(name, pa.string()), [row[name] for row in rows]
        if "string" in str(column_type):
            cells = [_with_json_strings(cell, column_type) for cell in cells]
        columns[name] = pa.array(cells, column_type)
    return pa.table(columns)


def _arrow_type(annotation: Any, integer: pa.DataType, within: tuple[type, ...] = ()) -> pa.DataType:
    """The Arrow type of a Python type. `within` holds the enclosing messages, to detect recursion."""
    if annotation is DatasetRow:  # its columns may be of any types
        return pa.string()
    if is_text_union(annotation):
        return _CELL
    origin, parts = get_origin(annotation), [part for part in get_args(annotation) if part not in (NoneType, ...)]
    if origin is Annotated or (origin in (Union, UnionType) and len(parts) == 1):
        return _arrow_type(parts[0], integer, within)
    if origin is Literal and len(set(map(type, parts))) == 1:
        return _arrow_type(type(parts[0]), integer)
    if origin in (list, tuple) and parts and parts.count(parts[0]) == len(parts):
        return pa.list_(_arrow_type(parts[0], integer, within))
    if isinstance(annotation, type) and issubclass(annotation, BaseModel) and annotation not in within:
        fields = annotation.model_fields.items()
        within = (*within, annotation)
        return pa.struct({name: _arrow_type(field.annotation, integer, within) for name, field in fields})
    # Everything else is a string: a fraction, a decimal, a dict (`datasets` has no type for a map), another union,
    # and a recursive message.
    return {int: integer, bool: pa.bool_(), float: pa.float64()}.get(annotation, pa.string())


def _with_json_strings(data: Any, column_type: pa.DataType) -> Any:
    """`data` with every value that `column_type` stores as a string written as JSON."""
    if data is not None and column_type == _CELL:
        return {Cell.KEY: as_cell(data)}
    if data is None or isinstance(data, str):
        return data
    if pa.types.is_struct(column_type):
        return {field.name: _with_json_strings(data[field.name], field.type) for field in column_type}
    if pa.types.is_list(column_type):
        return [_with_json_strings(item, column_type.value_type) for item in data]
    return json.dumps(data, ensure_ascii=False) if pa.types.is_string(column_type) else data
