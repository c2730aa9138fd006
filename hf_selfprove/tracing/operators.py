"""Python's operators on traced values: arithmetic, comparison, membership, and the cells of containers."""

import ast
import operator
from collections import Counter
from functools import reduce
from itertools import chain
from typing import Any

from hf_selfprove.tracing.calls import Calls
from hf_selfprove.tracing.library import containers, functions
from hf_selfprove.tracing.machine import ONE, integer, number
from hf_selfprove.tracing.natives import items_of, memorised
from hf_selfprove.tracing.values import (
    Record,
    Scalar,
    Targets,
    Unsupported,
    Value,
    holds_array,
    holds_table,
    kind_of,
)

_ARITHMETIC = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply"}
_BITS_BY_ONES = {ast.BitAnd: (0, 0, 1), ast.BitOr: (0, 1, 1), ast.BitXor: (0, 1, 0)}
_SET_METHODS = {
    ast.BitOr: "union",
    ast.BitAnd: "intersection",
    ast.Sub: "difference",
    ast.BitXor: "symmetric_difference",
}
_EQUALITIES, _IDENTITIES = (operator.eq, operator.ne), (operator.is_, operator.is_not)


class Operators(Calls):
    def binary(self, step: str, sign: ast.operator, a: Any, b: Any, into: Targets) -> Any:
        if kind_of(a) is set:
            return self.method(step, a, _SET_METHODS[type(sign)], [b], into=into)
        if holds_table(a) or holds_table(b):
            raise Unsupported("this operator on a dict", "Write a loop over its items, or put set(...) around its keys")
        if kind_of(a) or kind_of(b):
            return self._on_sequences(step, sign, a, b, into)
        if type(sign) in _ARITHMETIC:
            return self.arithmetic(step, _ARITHMETIC[type(sign)], a, b, into)
        if isinstance(sign, ast.Pow):
            if integer(b).name or not 0 <= b.value <= (3 if integer(a).name else 64):
                return self.call(step, functions.power, [a, b], into=into)
            return reduce(lambda power, i: self.arithmetic(f"{step}p{i}", "multiply", power, a), range(b.value), ONE)
        if isinstance(sign, ast.Mod | ast.FloorDiv):
            return self._division(step, isinstance(sign, ast.Mod), integer(a), integer(b), into)
        return self._on_bits(step, sign, integer(a), integer(b), into)

    def _division(self, step: str, is_remainder: bool, a: Scalar, b: Scalar, into: Targets) -> Any:
        if not (a.name or b.name):
            return Scalar(a.value % b.value if is_remainder else a.value // b.value)
        targets = (None, into) if is_remainder else (into, None)
        quotient, remainder = self.call(step, functions.divmod_, [a, b], into=targets)
        return remainder if is_remainder else quotient

    def _on_bits(self, step: str, sign: ast.operator, a: Scalar, b: Scalar, into: Targets) -> Any:
        if isinstance(sign, ast.LShift | ast.RShift):
            unit = self.binary(f"{step}u", ast.Pow(), Scalar(2), b, None)
            return self.binary(step, ast.Mult() if isinstance(sign, ast.LShift) else ast.FloorDiv(), a, unit, into)
        if isinstance(sign, ast.BitAnd) and not b.name and b.value > 0 and not b.value & (b.value + 1):  # `n & 1`
            return self._division(step, True, a, Scalar(b.value + 1), into)
        table = tuple(map(Scalar, _BITS_BY_ONES[type(sign)]))
        if type(a.value) is type(b.value) is bool:
            return self.write(step, "copy", into, bool(table[a.value + b.value].value))
        return self.call(step, functions.bitwise, [a, b, table], into=into)

    def _on_sequences(self, step: str, sign: ast.operator, a: Any, b: Any, into: Targets) -> Any:
        if isinstance(sign, ast.Mult):
            items, times = (a, b) if kind_of(a) else (b, a)
            array = self.array(items)
            return self.new_list(step, array.items * integer(times).value, into, array.kind)
        if not isinstance(sign, ast.Add):
            raise Unsupported(
                "a text that is formatted with %", "Join the parts with +, and put str(...) around numbers"
            )
        if isinstance(a, tuple) and isinstance(b, tuple):
            return a + b
        joined = chain(items_of(self, f"{step}a", a), items_of(self, f"{step}b", b))
        return self.new_list(step, joined, into, self.array(a).kind)

    def in_place(self, step: str, sign: ast.operator, target: Any, operand: Any, is_variable: bool) -> bool:
        """Do `target += operand` or its like to the container itself, if that is what it means. Says whether it was."""
        kind = kind_of(target)
        if kind is list and isinstance(sign, ast.Add):
            self.method(step, target, "extend", [operand])
        elif kind is list:
            raise Unsupported("a list that is repeated in place", "Write items = items * n")
        elif kind is set:
            name = "update" if isinstance(sign, ast.BitOr) else f"{_SET_METHODS[type(sign)]}_update"
            self.method(step, target, name, [operand])
        elif kind is str and is_variable and isinstance(sign, ast.Add) and getattr(target.value, "holders", 0) == 1:
            # Nothing else refers to this text, so it need not be copied for each letter that is added.
            for letter in (
                items_of(self, f"{step}b", operand) if operand.value is not target.value else target.value.items[:]
            ):
                self.append(f"{step}e", target.value, letter)
            self.write_length(f"{step}e", target.value)
        else:
            return False
        return True

    def compare(self, step: str, test: Any, a: Any, b: Any, into: Targets = None) -> Any:
        are_scalars = isinstance(a, Scalar) and isinstance(b, Scalar)
        if test in _IDENTITIES and not are_scalars:  # as in `pair is None`
            return self.write(step, "copy", into, test(a, b))
        if test in _IDENTITIES or (are_scalars and not (holds_array(a) or holds_array(b))):
            if test not in (*_EQUALITIES, *_IDENTITIES):
                for each in a, b:
                    self.array(each) if kind_of(each) is str else number(each)  # texts are ordered by their letters
            if test in _EQUALITIES:
                self.restate(step, a, b)
            return self.write(step, "compare", into, test(a.value, b.value), a, b)
        if test in _EQUALITIES:
            return self.write(step, "copy", into, self._are_equal(step, a, b) == (test is operator.eq))
        return self.write(step, "copy", into, self._are_in_order(step, test, a, b))

    def _are_equal(self, step: str, a: Any, b: Any) -> bool:
        if isinstance(a, Record) and isinstance(b, Record):
            a, b = tuple(a.fields.values()), tuple(b.fields.values())
        if isinstance(a, tuple) and isinstance(b, tuple):
            pairs = enumerate(zip(a, b, strict=False))
            return len(a) == len(b) and all(self.compare(f"{step}.{i}", operator.eq, *two).value for i, two in pairs)
        kinds = {kind_of(a), kind_of(b)}
        if kinds == {set}:
            same_size = self.compare(f"{step}n", operator.eq, a.value.length, b.value.length).value
            return bool(same_size and self.method(step, a, "issubset", [b]).value)
        if holds_table(a) and holds_table(b) and set not in kinds:
            same = containers.same_counts if kinds == {Counter} else containers.same_entries
            return bool(self.call(step, same, [a, b]).value)
        return len(kinds) == 1 and None not in kinds and bool(self.call(step, functions.same_items, [a, b]).value)

    def _are_in_order(self, step: str, test: Any, a: Any, b: Any) -> bool:
        if isinstance(a, tuple) and isinstance(b, tuple):
            for place, pair in enumerate(zip(a, b, strict=False)):
                is_last = place == len(a) - 1 == len(b) - 1
                if is_last or not self.compare(f"{step}.{place}", operator.eq, *pair).value:
                    return bool(self.compare(f"{step}.{place}o", test, *pair).value)
            return bool(test(len(a), len(b)))
        low, high = (a, b) if test in (operator.lt, operator.le) else (b, a)
        is_strict = test in (operator.lt, operator.gt)
        if kind_of(a) is set:
            is_subset = self.method(step, low, "issubset", [high]).value
            return bool(is_subset and not (is_strict and len(low.value) == len(high.value)))
        if holds_table(a):
            raise Unsupported("an order between dicts", "Compare their values in a loop")
        if is_strict:
            return bool(self.call(step, functions.precedes, [low, high]).value)
        return not self.call(step, functions.precedes, [high, low]).value

    def contains(self, step: str, items: Any, wanted: Any) -> Any:
        if holds_table(items):
            return self.method(step, items, "__contains__", [wanted])
        if kind_of(items) is str and not (holds_array(items) or holds_array(wanted)):
            return self.call(step, memorised(operator.contains), [items, wanted])
        if kind_of(items) is str and (holds_array(wanted) or len(self.array(wanted)) != 1):
            return self.compare(step, operator.ne, self.method(step, items, "find", [wanted]), Scalar(-1))
        return self.call(step, functions.contains, [items, wanted])

    def get_item(self, step: str, owner: Any, key: Any, into: Targets = None) -> Any:
        if holds_table(owner):
            return self.method(step, owner, "__getitem__", [key], into=into)
        if isinstance(key, slice):
            array, places = self.array(owner), slice(key.start.value, key.stop.value, key.step.value)
            items = (self.load(f"{step}l", array, place) for place in range(len(array))[places])
            return tuple(items) if isinstance(owner, tuple) else self.new_list(step, items, into, array.kind)
        if isinstance(owner, tuple) and not integer(key).name:
            return owner[key.value]
        array = self.array(owner)
        if integer(key).name:
            self.seek(step, array, key.value)
        return self.load(step, array, key.value, into)

    def set_item(self, step: str, owner: Any, key: Any, value: Value) -> None:
        if holds_table(owner):
            self.method(step, owner, "__setitem__", [key, value])
        elif isinstance(key, slice):
            self.call(step, containers.replace_slice, [owner, key.start, key.stop, value])
        else:
            self.store(step, self.array(owner), integer(key).value, value)
