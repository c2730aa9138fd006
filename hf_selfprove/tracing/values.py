"""What a traced program computes with, and the events that it leaves. Inputs and claims are events too."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple, TypeAlias, get_args
from urllib.parse import quote

from hf_selfprove.proofs.messages import Message

GIVEN, CLAIMED = "in", "out"
"""The steps of the input's events, and of the claim's."""
INPUT, OUTSIDE, LENGTH = "x", "@", "#"
"""The first two begin the names of the input's fields and of globals, and the last ends that of a list's length."""


class Scalar:
    """An integer, a boolean, None, a text or a list, with the variable that holds it. A constant has no name."""

    __slots__ = ("name", "value")

    def __init__(self, value: Any, name: str | None = None) -> None:
        self.value, self.name = value, name


@dataclass(eq=False)
class Array:
    """A list. It is named after the place that made it, and `address` tells it from others that were made there."""

    name: str
    address: tuple[int, ...]
    items: list["Value"] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.items)

    @property
    def length(self) -> Scalar:
        return Scalar(len(self.items), None if self.name.startswith(OUTSIDE) else self.name + LENGTH)


@dataclass
class Record:
    """A `Message` of the input, or one that the solver builds."""

    fields: dict[str, "Value"]
    kind: type[Message]


Names: TypeAlias = "str | tuple[Names, ...] | None"
"""The variables that a value is about to be assigned to. Computing it straight into them saves a copy."""


@dataclass
class Lazy:
    """A range, a generator expression or the like. It is called with a step, and the names that take its items."""

    items: Callable[[str, Names], Iterator[Any]]
    numbers: range | None = None


Value: TypeAlias = "Scalar | Record | Lazy | tuple[Value, ...]"


class Event(NamedTuple):
    """One write to a variable or to a list's cell."""

    step: str
    """The place in the program. A helper function has other steps for each place that calls it."""
    line: tuple[str, int]
    operation: str
    name: str
    """With a [] for each of `indices`. An intermediate result is named $ and its step."""
    indices: tuple[int, ...]
    value: Any
    operands: tuple[Scalar, ...] = ()


class Unsupported(Exception):
    """What the tracer cannot follow, and how to rewrite it. Whoever knows the line adds it."""


def symbol(value: Any) -> int | str:
    """An integer as it is, and any other value as the text that stands in a token."""
    if type(value) is int:
        return value
    if isinstance(value, Array):
        return f"&{value.name}{list(value.address)}".replace(" ", "")
    if isinstance(value, Enum):
        return symbol(value.value)
    return f"'{quote(value, safe='')}" if isinstance(value, str) else str(value)


def lifted(data: Any, name: str, address: tuple[int, ...] = (), annotation: Any = None) -> Value:
    """A Python value as the tracer holds it."""
    inner = get_args(annotation)
    if isinstance(data, list) or (isinstance(data, tuple) and ... in inner):
        kind = inner[0] if inner else None
        items = [lifted(item, f"{name}[]", (*address, i), kind) for i, item in enumerate(data)]
        return Scalar(Array(name, address, items), name)
    if isinstance(data, tuple):
        return tuple(lifted(item, f"{name}.{i}", address) for i, item in enumerate(data))
    if isinstance(data, Message):
        fields = {
            key: lifted(getattr(data, key), f"{name}.{key}", address, declared.annotation)
            for key, declared in type(data).model_fields.items()
        }
        return Record(fields, type(data))
    if data is None or isinstance(data, int | str | Enum):
        return Scalar(data, None if name.startswith(OUTSIDE) else name)
    raise Unsupported(
        f"{name.lstrip(OUTSIDE)} (a {type(data).__name__})", "Use integers, booleans, lists, tuples and Messages"
    )


def lowered(value: Value) -> Any:
    """As plain data."""
    if isinstance(value, Record):
        return {key: lowered(item) for key, item in value.fields.items()}
    if isinstance(value, Lazy):
        raise Unsupported("a claim that holds a range or a generator", "Put list(...) around it")
    if isinstance(value, tuple):
        return list(map(lowered, value))
    return list(map(lowered, value.value.items)) if isinstance(value.value, Array) else value.value


def spelled(
    value: Value, step: str, line: tuple[str, int] = ("", 0), name: str = "", index: tuple[int, ...] = ()
) -> Iterator[Event]:
    """A whole message, each list after its length."""
    if value == ():
        yield Event(step, line, "copy", name + LENGTH, index, 0)
    elif not isinstance(value, Scalar):
        for key, part in parts(value):
            yield from spelled(part, step, line, f"{name}.{key}".lstrip("."), index)
    elif isinstance(value.value, Array):
        yield Event(step, line, "copy", name + LENGTH, index, len(value.value), (value.value.length,))
        for place, item in enumerate(value.value.items):
            yield from spelled(item, step, line, f"{name}[]", (*index, place))
    else:
        yield Event(step, line, "copy", name, index, value.value, (value,))


def given(x: Message) -> Iterator[Event]:
    return spelled(lifted(x, INPUT), GIVEN, name=INPUT)


def parts(value: Value) -> list[tuple[Any, Value]]:
    """Of a record or a tuple, with their keys."""
    if isinstance(value, Record):
        return list(value.fields.items())
    if isinstance(value, Scalar | Lazy):
        raise Unsupported("a range or a generator that is kept in a list", "Put list(...) around it")
    return list(enumerate(value))
