"""Rows as an Arrow table, with column types that follow from the system's messages and not from the rows."""

import json
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import pyarrow as pa
from pydantic import BaseModel

from hf_selfprove.data.rows import Row
from hf_selfprove.proofs.system import ProofSystem

_CHAT = pa.list_(pa.struct({"role": pa.string(), "content": pa.string()}))


def row_table(system: ProofSystem, rows: list[Row], as_text: bool) -> pa.Table:
    """Arrow's integers have 64 bits. Raises `OverflowError` past that, unless messages are to hold them `as_text`."""
    integer, tokens = pa.string() if as_text else pa.int64(), pa.list_(pa.int32())
    types = {
        "input": _type(system.input_type, integer),
        "input_ids": tokens,
        "labels": tokens,
        "turns": pa.list_(pa.string()),
        "mistakes": pa.list_(pa.string()),
    }
    types |= {name: _CHAT for name in ("prompt", "completion") if isinstance(rows[0].get(name), list)}
    types |= {field.name: field.type for field in _type(system.claim_type, integer)}
    columns = {}
    for name in rows[0]:
        kind, cells = types.get(name, pa.string()), [row[name] for row in rows]
        columns[name] = pa.array([_spelled(cell, kind) for cell in cells] if "string" in str(kind) else cells, kind)
    return pa.table(columns)


def fitting_tables(system: ProofSystem, groups: list[list[Row]]) -> tuple[list[pa.Table], bool]:
    """A table for each group, all of the same types, and whether their integers had to be text."""
    try:
        return [row_table(system, rows, as_text=False) for rows in groups], False
    except OverflowError:
        return [row_table(system, rows, as_text=True) for rows in groups], True


def _type(annotation: Any, integer: pa.DataType, within: tuple[type, ...] = ()) -> pa.DataType:
    origin, parts = get_origin(annotation), [part for part in get_args(annotation) if part not in (NoneType, ...)]
    if origin is Annotated or (origin in (Union, UnionType) and len(parts) == 1):
        return _type(parts[0], integer, within)
    if origin is Literal and len(set(map(type, parts))) == 1:
        return _type(type(parts[0]), integer)
    if origin in (list, tuple) and parts and parts.count(parts[0]) == len(parts):
        return pa.list_(_type(parts[0], integer, within))
    if isinstance(annotation, type) and issubclass(annotation, BaseModel) and annotation not in within:
        fields = annotation.model_fields.items()
        return pa.struct({name: _type(field.annotation, integer, (*within, annotation)) for name, field in fields})
    # Text also holds a fraction, a decimal, a dict (`datasets` has no type for a map), a field of several types,
    # and a message within one of its own type.
    return {int: integer, bool: pa.bool_()}.get(annotation, pa.string())


def _spelled(data: Any, kind: pa.DataType) -> Any:
    if data is None or isinstance(data, str):
        return data
    if pa.types.is_struct(kind):
        return {field.name: _spelled(data[field.name], field.type) for field in kind}
    if pa.types.is_list(kind):
        return [_spelled(item, kind.value_type) for item in data]
    return json.dumps(data, ensure_ascii=False) if pa.types.is_string(kind) else data
