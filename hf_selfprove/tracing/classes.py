"""What the tracer needs to know about a solver's own classes: their fields, their methods and their kind."""

import dataclasses
import inspect
import sys
from functools import cache
from types import FunctionType
from typing import Any


def is_users(meant: Any) -> bool:
    return meant.__module__.partition(".")[0] not in sys.stdlib_module_names


@cache
def own_methods(kind: type) -> dict[str, FunctionType]:
    """The functions of its methods and properties, without those that `dataclass` or `NamedTuple` has generated."""
    members = {name: inspect.getattr_static(kind, name) for name in dir(kind)}
    functions = {name: getattr(each, "fget", getattr(each, "__func__", each)) for name, each in members.items()}
    return {
        name: each
        for name, each in functions.items()
        if isinstance(each, FunctionType)
        and is_users(each)
        and not each.__code__.co_filename.startswith("<string")
        and name not in ("__repr__", "__str__")
    }


@cache
def declared_fields(kind: Any) -> dict[str, dataclasses.Field[Any]]:
    """The fields of a dataclass or of a named tuple. Any other class has none."""
    if dataclasses.is_dataclass(kind):
        return {field.name: field for field in dataclasses.fields(kind)}
    defaults = getattr(kind, "_field_defaults", {})
    return {
        name: dataclasses.field(default=defaults.get(name, dataclasses.MISSING))
        for name in getattr(kind, "_fields", ())
    }


@cache
def is_tuple_like(kind: Any) -> bool:
    """Whether its objects are nothing but their fields, so that they can be traced as tuples, with no address.

    A node of a tree is not: copying it would copy the whole tree.
    """
    if not (options := getattr(kind, "__dataclass_params__", None)):
        return issubclass(kind, tuple) and bool(declared_fields(kind))
    fields = declared_fields(kind).values()
    is_plain = all(each.init and each.compare and kind.__name__ not in str(each.type) for each in fields)
    return options.frozen and options.eq and is_plain and not {"__init__", "__post_init__"} & own_methods(kind).keys()
