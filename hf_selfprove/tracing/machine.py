"""The primitive operations of a traced program. Each computes its result and records it as events."""

import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count, takewhile
from math import isnan
from typing import Any

from hf_selfprove.tracing.values import (
    GLOBAL,
    LENGTH,
    SOUGHT,
    VALUES,
    Array,
    Event,
    Instance,
    Lazy,
    Named,
    NeedsLetters,
    Record,
    Scalar,
    Table,
    Targets,
    Unsupported,
    Value,
    Word,
    is_infinite,
    parts,
    to_python,
)

MAX_STEPS = 20_000
NONE, ZERO, ONE = Scalar(None), Scalar(0), Scalar(1)
_ARITHMETIC = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}


class Machine:
    """In each method, `step` identifies the syntax node, and `into` names the variables that will take the result."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.line = "", 0
        self.latest: dict[str, Any] = {}
        """The value that was last written under each name, which is what a model would look up."""
        self.loops: dict[str, Sequence[Value]] = {}
        """By step, what each unfinished loop needs in order to go on. A recursive call has to save that."""
        self._lists_made: Counter[str] = Counter()

    def write(
        self, step: str, operation: str, into: Targets, value: Any, *operands: Scalar, index: tuple[int, ...] = ()
    ) -> Scalar:
        """Record one event, and return its value under the name of the variable that now holds it."""
        if len(self.events) >= MAX_STEPS:
            raise Unsupported(f"a run of over {MAX_STEPS:,} steps", "Use smaller inputs")
        name = into if isinstance(into, str) else f"${step}"
        self.events.append(Event(step, self.line, operation, name, index, value, operands))
        self.latest[name] = value
        return Scalar(value, name)

    def copy(self, step: str, value: Value, into: Targets, index: tuple[int, ...] = ()) -> Value:
        """Assign a value, part by part if it is a tuple or a record. With `index`, it loads or stores a cell."""
        if isinstance(value, Scalar):
            if value.name == into and into and not index:
                return value
            if isinstance(value.value, Array):
                value.value.holders += 1
            return self.write(step, "copy", into, value.value, value, index=index)
        if not (index or isinstance(value, tuple | Record)):  # an iterator or a function, which has no tokens
            return value
        keys, items = [key for key, _ in parts(value)], [item for _, item in parts(value)]
        if isinstance(into, tuple) and isinstance(value, tuple) and len(into) == len(value):
            names = list(into)
        else:
            names = [f"{into}.{key}" if isinstance(into, str) else None for key in keys]
        if not index:
            items = self.save_overwritten(step, items, names)
        named = zip(keys, items, names, strict=True)
        copies = {key: self.copy(f"{step}.{key}", item, name, index) for key, item, name in named}
        if isinstance(value, Record):
            return Record(copies, value.kind)
        return Named(value.kind, copies.values()) if isinstance(value, Named) else tuple(copies.values())

    def save_overwritten(self, step: str, items: Sequence[Value], names: Sequence[Targets]) -> list[Value]:
        """Copy to temporaries those `items` that assigning to `names` in order would overwrite, as in a swap."""
        return [
            self.copy(f"{step}t{place}", item, None) if (getattr(item, "name", None) or "") in names[:place] else item
            for place, item in enumerate(items)
        ]

    def arithmetic(self, step: str, operation: str, a: Value, b: Value, into: Targets = None) -> Scalar:
        a, b = number(a), number(b)
        result = _ARITHMETIC[operation](a.value, b.value)
        if isinstance(result, float) and isnan(result):
            raise Unsupported("arithmetic on infinity that gives nan", "Test for infinity first")
        if not (a.name or b.name):
            return Scalar(result)
        # A product takes several passes over its operands, so it must not overwrite either.
        is_in_place = operation == "multiply" and into in (a.name, b.name)
        return self.write(step, operation, None if is_in_place else into, result, a, b)

    def divide(self, step: str, a: Value, b: Value, into: Targets = None) -> tuple[Scalar, Scalar]:
        """The quotient and the remainder, for `a >= 0` and `b > 0`. `library.divmod_` handles the other signs."""
        a, b = integer(a), integer(b)
        wanted = into if isinstance(into, tuple) and len(into) == 2 else (None, None)
        names = [None if name in (a.name, b.name) else name for name in wanted]
        remainder = self.write(f"{step}r", "remainder", names[1], a.value % b.value, a, b)
        return self.write(step, "divide", names[0], a.value // b.value, a, b, remainder), remainder

    def is_true(self, step: str, value: Value) -> bool:
        if not isinstance(value, Scalar):
            return bool(value)
        if isinstance(value.value, Array):
            value = value.value.length
        if type(value.value) is int and value.name:
            return bool(self.write(f"{step}?", "compare", None, value.value != 0, value, ZERO).value)
        # If the value is the latest token, the model can already see which branch follows.
        if value.name and not (self.events and self.events[-1].name == value.name):
            self.write(f"{step}?", "copy", None, bool(value.value))
        return bool(value.value)

    def load(self, step: str, array: Array, place: int, into: Targets = None) -> Value:
        return self.copy(step, array.items[place], into, (*array.address, range(len(array))[place]))

    def seek(self, step: str, array: Array, place: int) -> None:
        """Restate a cell's indices before it is loaded, so that attention finds it in one hop.

        The layout keeps this token only at steps where the list varies as well as the place, as in `a[v][u]`.
        """
        if array.address and not array.name.startswith(GLOBAL):
            index = *array.address, range(len(array))[place]
            self.events.append(Event(step + SOUGHT, self.line, "seek", f"${step}{SOUGHT}", index, None))

    def restate(self, step: str, a: Scalar, b: Scalar) -> None:
        """Before a test for equality of two variables that both lie further back.

        Finding one of them says nothing about the result, so a model would never learn to find either.
        """
        if a.name and b.name and self.events and self.events[-1].name not in (a.name, b.name):
            for at, operand in (f"{step}a{SOUGHT}", a), (f"{step}b{SOUGHT}", b):
                self.events.append(Event(at, self.line, "seek", f"${at}", (), operand.value))

    def store(self, step: str, array: Array, place: int, value: Value) -> None:
        place = range(len(array))[place]
        array.items[place] = self.copy(step, value, f"{array.name}[]", (*array.address, place))

    def append(self, step: str, array: Array, value: Value) -> None:
        array.items.append(value)
        self.store(step, array, -1, value)

    def insert(self, step: str, array: Array, place: int, value: Value) -> None:
        """Move the items from `place` on up by one, and store `value` in the gap."""
        array.items.append(value)
        for later in range(len(array) - 1, place, -1):
            self.store(f"{step}m", array, later, self.load(f"{step}l", array, later - 1))
        self.store(step, array, place, value)

    def remove(self, step: str, array: Array, place: int) -> None:
        """Move the items after `place` down by one."""
        for later in range(len(array))[place:][1:]:
            self.store(f"{step}m", array, later - 1, self.load(f"{step}l", array, later))
        array.items.pop()

    def write_length(self, step: str, array: Array) -> None:
        self.write(f"{step}n", "copy", array.name + LENGTH, len(array), index=array.address)

    def new_list(self, step: str, values: Iterable[Value], into: Targets = None, kind: type = list) -> Scalar:
        result = Scalar(array := self._new_array(step, into, kind), f"${step}")
        with self.loop(f"{step}s") as state:
            state[:] = result, Scalar(0, f"${step}s{LENGTH}")
            for value in values:
                self.append(f"{step}s", array, value)
                state[1] = Scalar(len(array), f"${step}s{LENGTH}")
        self.write_length(step, array)
        return result

    def new_table(self, step: str, kind: type, into: Targets = None) -> Scalar:
        keys = self._new_array(step, into, kind)
        table = Table(keys.name, keys.address, [], kind, values=Array(f"{keys.name}.{VALUES}", keys.address))
        self.write_length(step, table)
        return Scalar(table, f"${step}")

    def new_object(self, step: str, kind: type, into: Targets = None) -> Scalar:
        place = self._new_array(step, into, kind)
        return Scalar(Instance(place.name, place.address, kind), f"${step}")

    def _new_array(self, step: str, into: Targets, kind: type) -> Array:
        label = into.rpartition("/")[2] if isinstance(into, str) else "list" if kind is tuple else kind.__name__
        self._lists_made[step] += 1
        return Array(f"{label}@{step.replace('/', '-')}[]", (self._lists_made[step] - 1,), [], kind)

    def find(self, step: str, table: Table, key: Value, into: Targets) -> Scalar:
        """The place of a key, or None. The key is restated first, so that attention finds its cell in one hop."""
        self.copy(f"{step}k", key, table.name + SOUGHT, table.address)
        keys, wanted = list(map(to_python, table.items)), to_python(key)
        return self.write(step, "copy", into, keys.index(wanted) if wanted in keys else None)

    def choose(self, step: str, array: Array, item: object, into: Targets = None) -> Scalar:
        """The place of the item that Python takes from a set next. A model may choose another, and still be right."""
        return self.write(step, "copy", into, list(map(to_python, array.items)).index(item))

    @contextmanager
    def loop(self, step: str) -> Iterator[list[Value]]:
        """Gives the loop's entry in `loops`, for it to keep up to date."""
        loops, state = self.loops, list[Value]()
        loops[step] = state
        try:
            yield state
        finally:
            if loops.get(step) is state:
                del loops[step]

    def loop_items(self, step: str, source: Value, into: Targets = None) -> Iterator[Value]:
        """Yields a loop's items, and records each as it is reached. After the last it records the end of the loop."""
        line = self.line
        for item in self.iterate(step, source, into):
            yield item
            self.line = line
        self.write(f"{step}e", "loop_end", None, None)

    def iterate(self, step: str, source: Value, into: Targets = None) -> Iterator[Value]:
        """Like `loop_items`, but records no end."""
        if isinstance(source, Lazy):
            return source.items(step, into)
        array = self.array(source)
        array.holders += 1
        if isinstance(array, Table) and array.kind is set:
            return self._set_items(step, source, array, into)
        return self.cells(step, source, takewhile(lambda place: place < len(array), count()), into)

    def cells(self, step: str, source: Value, places: Iterable[int], into: Targets = None) -> Iterator[Value]:
        array = self.array(source)
        with self.loop(step) as state:
            for place in places:
                state[:] = source, Scalar(place, f"${step}{LENGTH}")
                yield self.load(step, array, place, into)

    def _set_items(self, step: str, source: Value, table: Table, into: Targets) -> Iterator[Value]:
        """No model can learn the order of hashes. So each item is taken out of a copy: any order visits them all."""
        rest = self.new_list(f"{step}o", self.cells(f"{step}ol", source, range(len(table))))
        with self.loop(step) as state:
            state.append(rest)
            for wanted in list(table.twin):
                place = self.choose(f"{step}p", rest.value, wanted).value
                item = self.load(step, rest.value, place, into)
                self.remove(f"{step}r", rest.value, place)
                self.write_length(f"{step}r", rest.value)
                yield item

    def array(self, value: Value) -> Array:
        """The list that `value` holds. A tuple is treated as a list, and a fixed text as its memorised letters."""
        if isinstance(value, tuple):
            return Array("tuple", (), list(value), tuple)
        if isinstance(value, Scalar) and isinstance(value.value, Word):
            raise NeedsLetters(value.value.field)
        if isinstance(value, Scalar) and isinstance(value.value, str):
            return Array(f"{GLOBAL}text", (), list(map(Scalar, value.value)), str)
        if not (isinstance(value, Scalar) and isinstance(value.value, Array)):
            raise Unsupported("the items of a range or a generator by their places", "Put list(...) around it")
        return value.value


def integer(value: Value) -> Scalar:
    if not (isinstance(value, Scalar) and isinstance(value.value, int)):
        raise Unsupported("this operation on something other than integers", "Give each such value a number")
    return value


def number(value: Value) -> Scalar:
    """An integer or an infinity."""
    return value if isinstance(value, Scalar) and is_infinite(value.value) else integer(value)
