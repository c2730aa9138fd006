"""The functions that cannot be written in traceable Python: lengths, conversions, iterators and the cells of tables.

Each is called with the machine, its step and the variables for its result, and then with the solver's arguments.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

from hf_selfprove.tracing.machine import NONE, ZERO, Machine, integer
from hf_selfprove.tracing.values import (
    INPUT,
    Array,
    Lazy,
    Scalar,
    Targets,
    Unsupported,
    Value,
    holds_array,
    holds_table,
    is_infinite,
    kind_of,
    scalars,
)


@dataclass(frozen=True)
class Native:
    function: Callable[..., Any]


def native(function: Callable[..., Any]) -> Any:
    """Its type is `Any` because `library` calls it with the solver's arguments alone."""
    return Native(function)


@native
def unchanged(machine: Machine, step: str, into: Targets, value: Value) -> Value:
    return value


@native
def long_division(machine: Machine, step: str, into: Targets, a: Value, b: Value) -> Value:
    return machine.divide(step, a, b, into)


@native
def length(machine: Machine, step: str, into: Targets, items: Value) -> Value:
    if isinstance(items, Lazy) and items.numbers is not None:
        return machine.write(step, "copy", into, len(items.numbers))
    if isinstance(items, tuple):
        return Scalar(len(items))
    array = machine.array(items)
    is_fixed_text = isinstance(items, Scalar) and items.name and not holds_array(items)
    return machine.write(step, "copy", into, len(array)) if is_fixed_text else array.length


@native
def new_list(machine: Machine, step: str, into: Targets, items: Value = ()) -> Value:
    return machine.new_list(step, machine.iterate(f"{step}l", items), into)


@native
def new_tuple(machine: Machine, step: str, into: Targets, items: Value = ()) -> Value:
    return items if kind_of(items) is tuple else machine.new_list(step, machine.iterate(f"{step}l", items), into, tuple)


@native
def truth(machine: Machine, step: str, into: Targets, value: Value = ZERO) -> Value:
    return machine.write(step, "copy", into, machine.is_true(step, value))


@native
def to_integer(machine: Machine, step: str, into: Targets, value: Any = ZERO) -> Value:
    if kind_of(value) is str and len(machine.array(value)) == 1:
        return machine.write(step, "copy", into, int(value.value))
    return machine.write(step, "copy", into, int(integer(value).value), value)


@native
def to_text(machine: Machine, step: str, into: Targets, value: Any = None) -> Value:
    if value is not None and kind_of(value) is not str:
        raise Unsupported("str of something other than an integer or a text", "Join texts with +")
    return value or Scalar("")


@native
def infinity(machine: Machine, step: str, into: Targets, text: Scalar) -> Value:
    if not is_infinite(value := float(text.value)):
        raise Unsupported("a float other than infinity", "Use integers, such as a count of hundredths")
    return Scalar(value)


def memorised(function: Callable[..., Any]) -> Any:
    """A function of letters or of small numbers, which a model learns as a table."""

    @native
    def look_up(machine: Machine, step: str, into: Targets, *arguments: Any) -> Value:
        for text in (each for each in arguments if kind_of(each) is str):
            machine.array(text)  # a text of the input has to be spelled
        given = [each.value.items[0] if holds_array(each) else each for each in arguments]  # a text of one letter
        result = function(*(each.value for each in given))
        return machine.write(step, "copy", into, result) if any(each.name for each in given) else Scalar(result)

    return look_up


def items_of(machine: Machine, step: str, source: Value) -> Iterator[Value]:
    """Like `Machine.iterate`, but a single letter is its own item, and costs no token."""
    is_letter = isinstance(source, Scalar) and type(source.value) is str and len(source.value) == 1
    return iter([source]) if is_letter else machine.iterate(step, source)


@native
def join(machine: Machine, step: str, into: Targets, separator: Value, pieces: Value) -> Value:
    def joined() -> Iterator[Value]:
        for place, piece in enumerate(machine.loop_items(f"{step}i", pieces)):
            yield from items_of(machine, f"{step}a", separator) if place else ()
            yield from items_of(machine, f"{step}b", piece)

    return machine.new_list(step, joined(), into, str)


@native
def append(machine: Machine, step: str, into: Targets, items: Scalar, item: Value) -> Value:
    machine.append(step, items.value, item)
    machine.write_length(step, items.value)
    return NONE


@native
def insert(machine: Machine, step: str, into: Targets, items: Scalar, place: Value, item: Value) -> Value:
    machine.insert(step, items.value, len(items.value.items[: integer(place).value]), item)
    machine.write_length(step, items.value)
    return NONE


@native
def pop(machine: Machine, step: str, into: Targets, items: Scalar, place: Any = None) -> Value:
    index = -1 if place is None else integer(place).value
    item = machine.load(step, items.value, index, into)
    machine.remove(step, items.value, index)
    machine.write_length(step, items.value)
    return item


@native
def numbers(machine: Machine, step: str, into: Targets, *arguments: Value) -> Value:
    bounds = list(map(integer, arguments))
    stop: Any = bounds[0] if len(bounds) == 1 else bounds[1]
    if stop.name and not stop.name.startswith(("$", f"{INPUT}.")):
        stop = machine.copy(step, stop, None)  # the loop may change the variable that held its bound
    return _range(machine, range(*(each.value for each in bounds)), stop)


def _range(machine: Machine, numbers: range, stop: Scalar | None) -> Lazy:
    """Without `stop`, it is a count that something else will end."""

    def items(step: str, into: Targets) -> Iterator[Scalar]:
        number, stride = numbers.start, Scalar(numbers.step)
        operands: tuple[Scalar, ...] = ()  # after the first pass: the previous counter and the stride
        with machine.loop(step) as state:
            while True:
                if stop:
                    machine.write(f"{step}a", "range_test", None, number, Scalar(numbers.stop), stride, *operands[:1])
                if number not in numbers:
                    return
                counter = machine.write(step, "add" if operands else "copy", into, number, *operands)
                state[:] = counter, stop or NONE
                yield counter
                number, operands = number + numbers.step, (counter, stride)

    return Lazy(items, numbers)


@native
def backwards(machine: Machine, step: str, into: Targets, items: Value) -> Value:
    if isinstance(items, Lazy) and items.numbers is not None:
        return _range(machine, items.numbers[::-1], ZERO)
    array = machine.array(items)
    return Lazy(lambda at, names: machine.cells(at, items, reversed(range(len(array))), names))


@native
def enumerated(machine: Machine, step: str, into: Targets, source: Value, start: Value = ZERO) -> Value:
    counts = _range(machine, range(integer(start).value, integer(start).value + 10**9), None)

    def items(step: str, into: Targets) -> Iterator[Value]:
        # The item comes first, or the count would be written once too often.
        names = into[::-1] if isinstance(into, tuple) else None
        return (pair[::-1] for pair in _zip(machine, step, (source, counts), names))

    return Lazy(items)


@native
def zipped(machine: Machine, step: str, into: Targets, *sources: Value, strict: Value = NONE) -> Value:
    return Lazy(lambda at, names: _zip(machine, at, sources, names))


def _zip(machine: Machine, step: str, sources: tuple[Value, ...], into: Targets) -> Iterator[tuple[Value, ...]]:
    names = into if isinstance(into, tuple) and len(into) == len(sources) else [None] * len(sources)
    return zip(*(machine.iterate(f"{step}z{i}", each, names[i]) for i, each in enumerate(sources)), strict=False)


@native
def iterator(machine: Machine, step: str, into: Targets, source: Value) -> Value:
    """Unlike any other `Lazy`, it goes on from where an earlier loop has left it."""
    started = cache(lambda: machine.iterate(step, source))
    return Lazy(lambda at, names: started())


def arranged(function: Callable[..., Any]) -> Any:
    """`product`, `combinations` or `permutations`. The order of their places is memorised, and the items are loaded."""

    @native
    def arrange(machine: Machine, step: str, into: Targets, *arguments: Any, repeat: Scalar | None = None) -> Value:
        sources, counts = (arguments, ()) if function is product else (arguments[:1], arguments[1:])
        arrays = [
            machine.array(
                each if kind_of(each) in (list, str) else new_list.function(machine, f"{step}.{i}", None, each)
            )
            for i, each in enumerate(sources)
        ] * (repeat.value if repeat else 1)

        def items(at: str, names: Targets) -> Iterator[Value]:
            for places in function(*(range(len(array)) for array in arrays), *(count.value for count in counts)):
                yield tuple(machine.load(f"{at}z{i}", arrays[i % len(arrays)], each) for i, each in enumerate(places))

        return Lazy(items)

    return arrange


@native
def find(machine: Machine, step: str, into: Targets, table: Scalar, key: Value) -> Value:
    return machine.find(step, table.value, key, into)


@native
def needs_search(machine: Machine, step: str, into: Targets, table: Scalar, key: Value) -> Value:
    return Scalar(any(map(holds_array, scalars((key, *table.value.items)))))


@native
def is_missing(machine: Machine, step: str, into: Targets, place: Scalar) -> Value:
    """This test costs no token, since the place is the latest that was written."""
    return Scalar(place.value is None)


@native
def is_table(machine: Machine, step: str, into: Targets, value: Value) -> Value:
    """Whether it is a dict, which has `items`."""
    return Scalar(holds_table(value) and kind_of(value) is not set)


@native
def keys_of(machine: Machine, step: str, into: Targets, items: Any) -> Any:
    """A table's keys as a list, in the order of their insertion. Anything else is returned as it is."""
    if not holds_table(items):
        return items
    return Scalar(Array(items.value.name, items.value.address, items.value.items), items.name)


@native
def values_of(machine: Machine, step: str, into: Targets, table: Scalar) -> Value:
    return Scalar(table.value.values, table.name)


@native
def default_of(machine: Any, step: str, into: Targets, table: Scalar) -> Any:
    """Calls the factory of a `defaultdict`, which takes the interpreter."""
    return machine.apply(step, table.value.default, [], into=into)


@native
def new_like(machine: Machine, step: str, into: Targets, table: Scalar) -> Value:
    result = machine.new_table(step, table.value.kind, into)
    result.value.default = table.value.default
    return result


@native
def add_entry(machine: Machine, step: str, into: Targets, table: Scalar, key: Value, value: Value = NONE) -> Value:
    machine.append(step, table.value, key)
    if table.value.kind is not set:
        machine.append(f"{step}v", table.value.values, value)
    machine.write_length(step, table.value)
    return NONE


@native
def remove_entry(machine: Machine, step: str, into: Targets, table: Scalar, place: Scalar) -> Value:
    # A look-up attends to the latest token that has its key. So the key is written again, by a step that means "gone".
    machine.store(f"{step}gone", table.value, place.value, machine.load(step, table.value, place.value))
    machine.remove(step, table.value, place.value)
    if table.value.kind is not set:
        machine.remove(f"{step}v", table.value.values, place.value)
    machine.write_length(step, table.value)
    return NONE


@native
def popped_place(machine: Machine, step: str, into: Targets, table: Scalar) -> Value:
    return machine.choose(step, table.value, table.value.twin.pop(), into)
