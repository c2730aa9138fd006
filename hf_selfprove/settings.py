"""Reading and validating settings, with errors that name the key and the fix."""

import json
from pathlib import Path
from types import NoneType
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from hf_selfprove.errors import SelfProveError, first_line, unknown

ModelT = TypeVar("ModelT", bound=BaseModel)
_MAX_BYTES = 16 << 20


def read_settings(path: Path) -> dict[str, Any]:
    """One of the JSON files in a model's folder, which a stranger may have written."""
    if path.stat().st_size > _MAX_BYTES:
        raise SelfProveError(f"{path} has an absurd size, over {_MAX_BYTES >> 20} MB. Use another model.")
    try:
        settings = json.loads(path.read_bytes())
        if not isinstance(settings, dict):
            raise ValueError("it is not a JSON object")
    except (ValueError, RecursionError) as error:
        raise SelfProveError(f"Cannot load {path}: {first_line(error)}. Fetch or train the model again.") from None
    return settings


def validated(model: type[ModelT], data: Any, section: str = "") -> ModelT:
    """`data` as a `model`. `section` is the dotted key under which the user wrote it."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        faults = error.errors()
    # A misspelt key also shows up as a missing one, and the spelling is the better hint.
    fault = min(faults, key=lambda fault: fault["type"] != "extra_forbidden")
    path = [str(part) for part in fault["loc"]]
    key = ".".join(filter(None, [section, *path]))
    if fault["type"] == "extra_forbidden":
        prefix = key.removesuffix(path[-1])
        raise unknown("key", key, [prefix + name for name in _owner(model, path[:-1]).model_fields])
    cause = fault["msg"].removeprefix("Value error, ").rstrip(".")
    raise SelfProveError(f"Bad value for {key!r}: {cause}." if key else f"{cause}.")


def _owner(model: type[BaseModel], path: list[str]) -> type[BaseModel]:
    for name in path:
        if name in model.model_fields:
            model = next(filter(_is_model, _kinds(model, name)), model)
    return model


def record_type(model: type[BaseModel], field: str) -> type[BaseModel] | None:
    """The one model that `field` holds, if it holds nothing else but None."""
    kind, *parts = _kinds(model, field)
    kinds = [part for part in parts if part is not NoneType] if NoneType in parts else [kind]
    return kinds[0] if len(kinds) == 1 and _is_model(kinds[0]) else None


def _kinds(model: type[BaseModel], field: str) -> list[Any]:
    kind = model.model_fields[field].annotation
    return [kind, *get_args(kind)]


def _is_model(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseModel)
