"""Validation of settings, with errors that name the key and the fix."""

from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from hf_selfprove.errors import SelfProveError, unknown

ModelT = TypeVar("ModelT", bound=BaseModel)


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
            model = nested_model(model, name) or model
    return model


def nested_model(model: type[BaseModel], field: str) -> type[BaseModel] | None:
    """The model that `field` holds, alone or as an option or a list's item."""
    kind = model.model_fields[field].annotation
    return next((k for k in (kind, *get_args(kind)) if isinstance(k, type) and issubclass(k, BaseModel)), None)
