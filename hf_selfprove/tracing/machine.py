"""The primitive operations of a traced program. Each computes its result and records it as events."""

import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from hf_selfprove.tracing.values import (
    LENGTH,
    Array,
    Event,
    Lazy,
    Record,
    Scalar,
    Targets,
    Unsupported,
    Value,
    parts,
)

MAX_STEPS = 20_000
ZERO = Scalar(0)
_ARITHMETIC = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}


class Machine:
    """In each method, `step` identifies the syntax node, and `into` names the variables that will take the result."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.line = "", 0
        self._lists_made: Counter[str] = Counter()

    def write(
        self, step: str, operation: str, into: Targets, value: Any, *operands: Scalar, index: tuple[int, ...] = ()
    ) -> Scalar:
        """Record one event, and return its value under the name of the variable that now holds it."""
        if len(self.events) == MAX_STEPS:
            raise Unsupported(f"a run of over {MAX_STEPS:,} steps", "Use smaller inputs")
        name = into if isinstance(into, str) else f"${step}"
        self.events.append(Event(step, self.line, operation, name, index, value, operands))
        return Scalar(value, name)

    def copy(self, step: str, value: Value, into: Targets, index: tuple[int, ...] = ()) -> Value:
        """Assign a value, part by part if it is a tuple or a record. With `index`, it loads or stores a cell."""
        if isinstance(value, Scalar):
            if value.name == into and into and not index:
                return value
            return self.write(step, "copy", into, value.value, value, index=index)
        if isinstance(value, Lazy) and not index:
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
        return Record(copies, value.kind) if isinstance(value, Record) else tuple(copies.values())

    def save_overwritten(self, step: str, items: Sequence[Value], names: Sequence[Targets]) -> list[Value]:
        """Copy to temporaries those `items` that assigning to `names` in order would overwrite, as in a swap."""
        return [
            self.copy(f"{step}t{place}", item, None) if (getattr(item, "name", None) or "") in names[:place] else item
            for place, item in enumerate(items)
        ]

    def arithmetic(self, step: str, operation: str, a: Value, b: Value, into: Targets = None) -> Scalar:
        a, b = integer(a), integer(b)
        result = _ARITHMETIC[operation](a.value, b.value)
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

    def compare(self, step: str, test: Any, a: Value, b: Value, into: Targets = None) -> Scalar:
        is_order = test in (operator.lt, operator.le, operator.gt, operator.ge)
        if type(a) is type(b) is tuple and test in (operator.eq, operator.ne):
            pairs = enumerate(zip(a, b, strict=False))
            same = len(a) == len(b) and all(self.compare(f"{step}.{i}", operator.eq, *two).value for i, two in pairs)
            return self.write(step, "copy", into, same == (test is operator.eq))
        is_by_identity = test in (operator.is_, operator.is_not)
        if is_by_identity and not (isinstance(a, Scalar) and isinstance(b, Scalar)):  # `pair is None`
            return self.write(step, "copy", into, test(a, b))
        if not (isinstance(a, Scalar) and isinstance(b, Scalar)) or (
            not is_by_identity and Array in (type(a.value), type(b.value))
        ):
            raise Unsupported("a comparison of whole lists, tuples or records", "Compare their items")
        if is_order:
            a, b = integer(a), integer(b)
        return self.write(step, "compare", into, test(a.value, b.value), a, b)

    def is_true(self, step: str, value: Value) -> bool:
        if not isinstance(value, Scalar):
            return bool(value)
        if isinstance(value.value, Array):
            value = value.value.length
        if type(value.value) is int and value.name:
            return bool(self.compare(f"{step}?", operator.ne, value, ZERO).value)
        # If the value is the latest token, the model can already see which branch follows.
        if value.name and not (self.events and self.events[-1].name == value.name):
            self.write(f"{step}?", "copy", None, bool(value.value))
        return bool(value.value)

    def load(self, step: str, array: Array, place: int, into: Targets = None) -> Value:
        return self.copy(step, array.items[place], into, (*array.address, range(len(array))[place]))

    def store(self, step: str, array: Array, place: int, value: Value) -> None:
        place = range(len(array))[place]
        array.items[place] = self.copy(step, value, f"{array.name}[]", (*array.address, place))

    def append(self, step: str, array: Array, value: Value) -> None:
        array.items.append(value)
        self.store(step, array, -1, value)

    def write_length(self, step: str, array: Array) -> None:
        self.write(f"{step}n", "copy", array.name + LENGTH, len(array), index=array.address)

    def new_list(self, step: str, values: Iterable[Value], into: Targets = None) -> Scalar:
        label = into.rpartition("/")[2] if isinstance(into, str) else "list"
        array = Array(f"{label}@{step.replace('/', '-')}[]", (self._lists_made[step],))
        self._lists_made[step] += 1
        for value in values:
            self.append(f"{step}s", array, value)
        self.write_length(step, array)
        return Scalar(array, f"${step}")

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
        return (self.load(step, array, place, into) for place, _ in enumerate(array.items))

    def array(self, value: Value) -> Array:
        """The list that `value` holds. A tuple is treated as a list."""
        if isinstance(value, tuple):
            return Array("tuple", (), list(value))
        if not (isinstance(value, Scalar) and isinstance(value.value, Array)):
            raise Unsupported(
                "the items of a text, a range or a generator", "Keep them in a list, with text as integers"
            )
        return value.value


def integer(value: Value) -> Scalar:
    if not (isinstance(value, Scalar) and isinstance(value.value, int)):
        raise Unsupported("arithmetic on something other than integers", "Give each such value a number")
    return value
