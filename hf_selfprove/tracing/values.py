"""The values of a traced program, and the events that record its input, its work and its claim."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple, TypeAlias, get_args
from urllib.parse import quote

from hf_selfprove.proofs.messages import Message

INPUT_STEP, CLAIM_STEP = "in", "out"  # the `step` of the input's events, and of the claim's
INPUT = "x"  # begins the name of each field of the input
GLOBAL = "@"  # begins the name of a global or of a parameter of the system
LENGTH = "#"  # ends the name of a list's length


class Scalar:
    """An integer, a boolean, None, a text or a list, with the variable that holds it. A constant has no name."""

    __slots__ = ("name", "value")

    def __init__(self, value: Any, name: str | None = None) -> None:
        self.value, self.name = value, name


@dataclass(eq=False)
class Array:
    """A list. It is named after the step that made it, and `address` tells apart the lists that one step has made."""

    name: str
    address: tuple[int, ...]
    items: list["Value"] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.items)

    @property
    def length(self) -> Scalar:
        return Scalar(len(self.items), None if self.name.startswith(GLOBAL) else self.name + LENGTH)


@dataclass
class Record:
    """A `Message` of the input without its private fields, or one that the solver builds."""

    fields: dict[str, "Value"]
    kind: type[Message]


Targets: TypeAlias = "str | tuple[Targets, ...] | None"
"""The variables that a value is about to be assigned to. Computing it straight into them saves a copy."""


@dataclass
class Lazy:
    """A range, a generator expression or another iterator. `items` takes the loop's step and its target variables."""

    items: Callable[[str, Targets], Iterator[Any]]
    numbers: range | None = None
    """Set if it is a range, for `len` and `reversed`."""


Value: TypeAlias = "Scalar | Record | Lazy | tuple[Value, ...]"


class Event(NamedTuple):
    """One write to a variable or to a list's cell."""

    step: str
    """Identifies the syntax node that wrote it. A helper function has separate steps for each of its call sites."""
    line: tuple[str, int]
    operation: str
    name: str
    """The variable, with a [] for each of `indices`. An intermediate result is named "$" followed by its step."""
    indices: tuple[int, ...]
    value: Any
    operands: tuple[Scalar, ...] = ()


class Unsupported(Exception):
    """Has two arguments: what the tracer cannot follow, and how to rewrite it. The interpreter adds the line."""


def symbol(value: Any) -> int | str:
    """An integer as it is, and any other value as the text that stands in a token."""
    if type(value) is int:
        return value
    if isinstance(value, Array):
        return f"&{value.name}{list(value.address)}".replace(" ", "")
    if isinstance(value, Enum):
        return symbol(value.value)
    return f"'{quote(value, safe='')}" if isinstance(value, str) else str(value)


def to_traced(data: Any, name: str, address: tuple[int, ...] = (), annotation: Any = None) -> Value:
    """Wrap a Python value for the tracer. A tuple whose type `annotation` has a variable length becomes a list."""
    inner = get_args(annotation)
    if isinstance(data, list) or (isinstance(data, tuple) and ... in inner):
        kind = inner[0] if inner else None
        items = [to_traced(item, f"{name}[]", (*address, i), kind) for i, item in enumerate(data)]
        return Scalar(Array(name, address, items), name)
    if isinstance(data, tuple):
        return tuple(to_traced(item, f"{name}.{i}", address) for i, item in enumerate(data))
    if isinstance(data, Message):
        fields = {
            key: to_traced(getattr(data, key), f"{name}.{key}", address, declared.annotation)
            for key, declared in data.public_type().model_fields.items()
        }
        return Record(fields, type(data))
    if data is None or isinstance(data, int | str | Enum):
        return Scalar(data, None if name.startswith(GLOBAL) else name)
    raise Unsupported(
        f"{name.lstrip(GLOBAL)} (a {type(data).__name__})", "Use integers, booleans, lists, tuples and Messages"
    )


def to_plain(value: Value) -> Any:
    """Unwrap a traced value into dicts, lists and scalars."""
    if isinstance(value, Record):
        return {key: to_plain(item) for key, item in value.fields.items()}
    if isinstance(value, Lazy):
        raise Unsupported("a claim that holds a range or a generator", "Put list(...) around it")
    if isinstance(value, tuple):
        return list(map(to_plain, value))
    return list(map(to_plain, value.value.items)) if isinstance(value.value, Array) else value.value


def message_events(
    value: Value, step: str, line: tuple[str, int] = ("", 0), name: str = "", index: tuple[int, ...] = ()
) -> Iterator[Event]:
    """The events that write out a whole message, field by field. A list's length comes before its items."""
    if value == ():
        yield Event(step, line, "copy", name + LENGTH, index, 0)
    elif not isinstance(value, Scalar):
        for key, part in parts(value):
            yield from message_events(part, step, line, f"{name}.{key}".lstrip("."), index)
    elif isinstance(value.value, Array):
        yield Event(step, line, "copy", name + LENGTH, index, len(value.value), (value.value.length,))
        for place, item in enumerate(value.value.items):
            yield from message_events(item, step, line, f"{name}[]", (*index, place))
    else:
        yield Event(step, line, "copy", name, index, value.value, (value,))


def input_events(x: Message) -> Iterator[Event]:
    return message_events(to_traced(x, INPUT), INPUT_STEP, name=INPUT)


def parts(value: Value) -> list[tuple[Any, Value]]:
    """The fields of a record or the items of a tuple, each with its name or index."""
    if isinstance(value, Record):
        return list(value.fields.items())
    if isinstance(value, Scalar | Lazy):
        raise Unsupported("a range or a generator that is kept in a list", "Put list(...) around it")
    return list(enumerate(value))
