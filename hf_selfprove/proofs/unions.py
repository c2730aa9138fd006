"""Choosing within a union by a value's shape. Trying each choice in turn would take exponential time on a tree."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from hf_selfprove.proofs.lists import parse_record

# Blank, since pydantic puts them into the path of an error.
SCALAR, LIST = " ", "  "


def record_tag(index: int) -> str:
    return " " * (3 + index)


def tag_of(records: Sequence[type[BaseModel]], tags: Sequence[str], value: Any) -> str:
    """Of several records, the first that fits and uses the most keys."""
    value = parse_record(value)
    if type(value) in records:
        return record_tag(records.index(type(value)))
    if records and isinstance(value, Mapping):
        return record_tag(max(range(len(records)), key=lambda index: _fit(records[index], value)))
    is_list = isinstance(value, list | tuple) or (isinstance(value, str) and value.lstrip().startswith(("[", "(")))
    return LIST if is_list and LIST in tags else tags[0]


def _fit(record: type[BaseModel], data: Mapping[str, Any]) -> tuple[bool, bool, int]:
    fields = record.model_fields
    named = all(
        str(data[name]).strip().lower() in [str(option).lower() for option in get_args(field.annotation)]
        for name, field in fields.items()
        if get_origin(field.annotation) is Literal and isinstance(data.get(name), str | int)
    )
    whole = all(name in data for name, field in fields.items() if field.is_required())
    return named, whole, sum(name in data for name in fields)
