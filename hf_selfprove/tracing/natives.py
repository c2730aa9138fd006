"""The built-in functions that cannot be written in traceable Python: lengths, conversions and iterators."""

from collections.abc import Iterator
from typing import Any

from hf_selfprove.tracing.machine import Machine, integer
from hf_selfprove.tracing.values import INPUT, Lazy, Scalar, Targets, Value


def call_native(machine: Machine, step: str, function: Any, arguments: list[Any], into: Targets) -> Value:
    first: Any = arguments[0] if arguments else ()
    numbers = first.numbers if isinstance(first, Lazy) else None
    if function is len and numbers is not None:
        return machine.write(step, "copy", into, len(numbers))
    if function is len:
        return Scalar(len(first)) if isinstance(first, tuple) else machine.array(first).length
    if function is list:
        return machine.new_list(step, machine.iterate(f"{step}l", first), into)
    if function is bool:
        return machine.write(step, "copy", into, machine.is_true(step, first))
    if function is int:
        return machine.write(step, "copy", into, int(integer(first).value), first)
    if function is range:
        bounds = list(map(integer, arguments))
        stop = bounds[0] if len(bounds) == 1 else bounds[1]
        if stop.name and not stop.name.startswith(("$", f"{INPUT}.")):
            machine.copy(step, stop, None)  # the loop may change the variable that held its bound
        return _range(machine, range(*(each.value for each in bounds)))
    if function is reversed and numbers is not None:
        return _range(machine, numbers[::-1])
    if function is reversed:
        array = machine.array(first)
        return Lazy(lambda at, names: (machine.load(at, array, i, names) for i in reversed(range(len(array)))))
    if function is zip:
        return Lazy(lambda at, names: _zipped(machine, at, arguments, names))
    return _enumerated(machine, first, integer(arguments[1]).value if arguments[1:] else 0)


def _range(machine: Machine, numbers: range, has_end: bool = True) -> Lazy:
    def items(step: str, into: Targets) -> Iterator[Scalar]:
        number, stride = numbers.start, Scalar(numbers.step)
        operands: tuple[Scalar, ...] = ()  # after the first pass: the previous counter and the stride
        while True:
            if has_end:
                machine.write(f"{step}a", "range_test", None, number, Scalar(numbers.stop), stride, *operands[:1])
            if number not in numbers:
                return
            counter = machine.write(step, "add" if operands else "copy", into, number, *operands)
            yield counter
            number, operands = number + numbers.step, (counter, stride)

    return Lazy(items, numbers)


def _enumerated(machine: Machine, source: Value, start: int) -> Lazy:
    counts = _range(machine, range(start, start + 10**9), has_end=False)

    def items(step: str, into: Targets) -> Iterator[Value]:
        # The item comes first, or the count would be written once too often.
        names = into[::-1] if isinstance(into, tuple) else None
        return (pair[::-1] for pair in _zipped(machine, step, [source, counts], names))

    return Lazy(items)


def _zipped(machine: Machine, step: str, sources: list[Value], into: Targets) -> Iterator[tuple[Value, ...]]:
    names = into if isinstance(into, tuple) and len(into) == len(sources) else [None] * len(sources)
    return zip(*(machine.iterate(f"{step}z{i}", each, names[i]) for i, each in enumerate(sources)), strict=False)
