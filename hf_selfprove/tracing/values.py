"""The values of a traced program, and the events that record its input, its work and its claim."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from math import inf
from typing import Any, NamedTuple, Self, TypeAlias, get_args
from urllib.parse import quote

from hf_selfprove.proofs.messages import Message
from hf_selfprove.tracing.classes import declared_fields, is_tuple_like

INPUT_STEP, CHALLENGE_STEP, CLAIM_STEP = "in", "ask", "out"
"""The `step` of a message's events. For a reply to a challenge, the number of its `yield` follows `CLAIM_STEP`."""
INPUT, CHALLENGE = "x", "challenge"  # begin the names of the fields of those messages
GLOBAL = "@"  # begins the name of a global or of a parameter of the system
LENGTH = "#"  # ends the name of a list's length
SOUGHT = "~"  # follows a dict's name in that of the key that is being looked up
LETTERS, KEYS, VALUES = "<letters>", "<keys>", "<values>"  # the lists that a message's text or dict is written as

Line = tuple[str, int]  # a file and a line number


class Scalar:
    """An integer, an infinity, a boolean, None, a fixed text, an `Array` or an `Instance`.

    It has the name of the variable that holds it. A constant has none.
    """

    __slots__ = ("name", "value")

    def __init__(self, value: Any, name: str | None = None) -> None:
        self.value, self.name = value, name


class Word(str):
    """A text in a message that is one token, as long as the solver does not read its letters."""

    field: str


class NeedsLetters(Exception):
    """The solver reads the letters of a `Word`, whose field is the argument. Tracing has to start again."""


@dataclass(eq=False)
class Array:
    """A list. It is named after the step that made it, and `address` tells apart the lists that one step has made."""

    name: str
    address: tuple[int, ...]
    items: list["Value"] = field(default_factory=list)
    kind: type = list
    """The Python type that it stands for: also a tuple of any length, or a text as its letters."""
    holders: int = 0
    """How often it has been assigned. A text with a single holder can grow in place."""

    def __len__(self) -> int:
        return len(self.items)

    @property
    def length(self) -> Scalar:
        return Scalar(len(self.items), None if self.name.startswith(GLOBAL) else self.name + LENGTH)


@dataclass(eq=False, kw_only=True)
class Table(Array):
    """A dict or a set, as the list of its keys in the order of their insertion, and the list of their values."""

    values: Array
    default: Any = None
    """The factory of a `defaultdict`."""
    twin: set[Any] = field(default_factory=set)
    """For a set: a real one that has had the same operations, and so gives its items in Python's order."""


@dataclass(eq=False)
class Instance:
    """An object of one of the solver's own classes. It is named as a list is, and its attributes are its cells."""

    name: str
    address: tuple[int, ...]
    kind: type
    attributes: dict[str, "Value"] = field(default_factory=dict)


class Named(tuple["Value", ...]):
    """A named tuple or a frozen dataclass of the solver's, as the tuple of its fields."""

    kind: type

    def __new__(cls, kind: type, values: Iterable["Value"]) -> Self:
        made = super().__new__(cls, values)
        made.kind = kind
        return made

    @property
    def fields(self) -> dict[str, "Value"]:
        return dict(zip(declared_fields(self.kind), self, strict=True))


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
    line: Line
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
    if isinstance(value, Array | Instance):
        return f"&{value.name}{list(value.address)}".replace(" ", "")
    if isinstance(value, Enum):
        return symbol(value.value)
    return f"'{quote(value, safe='')}" if isinstance(value, str) else str(value)


def is_message_step(step: str) -> bool:
    return step.rstrip("0123456789") in (INPUT_STEP, CHALLENGE_STEP, CLAIM_STEP)


def kind_of(value: Any) -> type | None:
    """The Python type of a traced container or text, and None for any other value."""
    if not isinstance(value, Scalar):
        return tuple if isinstance(value, tuple) else None
    if isinstance(value.value, Array):
        return value.value.kind
    return str if isinstance(value.value, str) else None


def holds_array(value: Any) -> bool:
    return isinstance(value, Scalar) and isinstance(value.value, Array)


def holds_table(value: Any) -> bool:
    return isinstance(value, Scalar) and isinstance(value.value, Table)


def to_traced(
    data: Any, name: str, spelled: Collection[str] = (), address: tuple[int, ...] = (), annotation: Any = None
) -> Value:
    """Wrap a Python value for the tracer. The texts in the fields that are `spelled` become lists of letters.

    A tuple whose type `annotation` has a variable length becomes a list too.
    """
    inner = get_args(annotation)

    def listed(items: Any, name: str, kind: type = list, annotation: Any = None) -> Array:
        cells = [to_traced(item, f"{name}[]", spelled, (*address, i), annotation) for i, item in enumerate(items)]
        return Array(name, address, cells, kind, holders=1)

    if isinstance(data, list) or (isinstance(data, tuple) and ... in inner):
        return Scalar(listed(data, name, type(data), inner[0] if inner else None), name)
    if is_tuple_like(data.__class__):
        items = (getattr(data, key) for key in declared_fields(data.__class__))
        return Named(type(data), (to_traced(item, f"{name}.{i}", spelled, address) for i, item in enumerate(items)))
    if isinstance(data, tuple):
        return tuple(to_traced(item, f"{name}.{i}", spelled, address) for i, item in enumerate(data))
    if isinstance(data, dict):
        keys = listed(data, f"{name}.{KEYS}")
        values = listed(data.values(), f"{name}.{VALUES}", annotation=inner[-1] if inner else None)
        return Scalar(Table(keys.name, address, keys.items, dict, values=values), name)
    if isinstance(data, set | frozenset):
        keys = listed(sorted(data), name)
        return Scalar(Table(name, address, keys.items, set, values=Array("", ()), twin=set(data)), name)
    if isinstance(data, Message):
        fields = {
            key: to_traced(getattr(data, key), f"{name}.{key}", spelled, address, declared.annotation)
            for key, declared in data.public_type().model_fields.items()
        }
        return Record(fields, type(data))
    if not (data is None or isinstance(data, int | str | Enum) or is_infinite(data)):
        advice = "Use integers, such as a count of hundredths, or texts, containers and Messages of them"
        raise Unsupported(f"{name.lstrip(GLOBAL)} (a {type(data).__name__})", advice)
    if name.startswith(GLOBAL):
        return Scalar(data)
    if type(data) is str and name in spelled:
        letters = f"{name}.{LETTERS}"
        return Scalar(Array(letters, address, [Scalar(each, f"{letters}[]") for each in data], str, holders=1), name)
    if type(data) is str:
        data = Word(data)
        data.field = name
    return Scalar(data, name)


def is_infinite(data: Any) -> bool:
    return isinstance(data, float) and abs(data) == inf


def to_python(value: Value) -> Any:
    """Unwrap a traced value. A record becomes a dict."""
    if isinstance(value, Record):
        return {key: to_python(item) for key, item in value.fields.items()}
    if isinstance(value, Lazy):
        raise Unsupported("a claim that holds a range or a generator", "Put list(...) around it")
    if isinstance(value, tuple):
        return tuple(map(to_python, value))
    if not isinstance(array := value.value, Array):
        return str(array) if isinstance(array, Word) else array
    items = map(to_python, array.items)
    if not isinstance(array, Table):
        return "".join(items) if array.kind is str else array.kind(items)
    return array.twin if array.kind is set else dict(zip(items, map(to_python, array.values.items), strict=True))


def message_events(
    value: Value, step: str, line: Line = ("", 0), name: str = "", index: tuple[int, ...] = ()
) -> Iterator[Event]:
    """The events that write out a whole message, field by field. A list's length comes before its items."""
    if value == ():
        yield Event(step, line, "copy", name + LENGTH, index, 0)
    elif not isinstance(value, Scalar):
        for key, part in parts(value):
            yield from message_events(part, step, line, f"{name}.{key}".lstrip("."), index)
    elif isinstance(array := value.value, Array):
        columns = {f"{name}.{LETTERS}" if array.kind is str else name: array}
        if isinstance(array, Table) and array.kind is not set:
            columns = {f"{name}.{KEYS}": array, f"{name}.{VALUES}": array.values}
        yield Event(step, line, "copy", next(iter(columns)) + LENGTH, index, len(array), (array.length,))
        for place in range(len(array)):
            for column, cells in columns.items():
                yield from message_events(cells.items[place], step, line, f"{column}[]", (*index, place))
    else:
        yield Event(step, line, "copy", name, index, value.value, (value,))


def input_events(x: Message, spelled: Collection[str]) -> Iterator[Event]:
    return message_events(to_traced(x, INPUT, spelled), INPUT_STEP, name=INPUT)


def challenge_events(challenge: Message, spelled: Collection[str]) -> Iterator[Event]:
    return message_events(to_traced(challenge, CHALLENGE, spelled), CHALLENGE_STEP, name=CHALLENGE)


def scalars(value: Any) -> Iterator[Scalar]:
    """The value itself, or the parts of a tuple or a record. An iterator or a function has none."""
    if isinstance(value, Scalar):
        yield value
    elif isinstance(value, tuple | Record):
        for _, part in parts(value):
            yield from scalars(part)


def parts(value: Value) -> list[tuple[Any, Value]]:
    """The fields of a record or the items of a tuple, each with its name or index."""
    if isinstance(value, Record):
        return list(value.fields.items())
    if not isinstance(value, tuple):
        advice = "Keep a list, and the place of its next item if it is used up in steps. Choose a function with if"
        raise Unsupported("a range, an iterator or a function that is kept in a container", advice)
    return list(enumerate(value))
