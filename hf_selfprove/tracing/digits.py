"""Spells events as tokens, so that each token follows from a few earlier ones.

A number has a fixed width, and its least significant digit first. The top digit holds the sign and all that remains
above the other digits, so at width 2 the number -3 is 7 and -1, and 215 is 5 and 21. A small number is thus one token.

A comparison goes from the top digit down, until two differ. A product is a pass over one operand for the first digit of
the other, and three for each further digit: shift, multiply, add. A quotient is one pass for a divisor of one token
(from 0 to 23, or from -11 to 12), and otherwise long division by repeated subtraction. A cell's tokens hold its index.

Most tokens are rare, but their parts are not. So a token's embedding is a sum of vectors for its step, variable, place,
index, digit and carry, and training with Muon keeps it so. The sums are stored as the model's ordinary matrices.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from hf_selfprove.tracing.values import Event, Scalar, symbol

TOP_DIGIT_VALUES = 24
"""The most values that a top digit may take. Their sums and products are learned as a table."""
TIED = "="  # what a comparison writes for a place at which both digits are equal


class Token(NamedTuple):
    step: str
    name: str
    """The variable that is written."""
    place: int
    """Which of its digits: 0 for the units."""
    indices: tuple[int, ...]
    digit: int | str
    """Text for a value that is not an integer, and for the outcome of a comparison."""
    carry: int | None = None


def width_of(low: int, high: int) -> int:
    """How many tokens a number from `low` to `high` takes."""
    width = 1
    while high - low >= TOP_DIGIT_VALUES:
        low, high, width = low // 10, high // 10, width + 1
    return width


def digit(number: int, place: int, width: int) -> int:
    above: int = number // 10**place
    return int(above if place == width - 1 else above % 10)


@dataclass(frozen=True)
class Speller:
    """Turns an event into the tokens of its result and of the working that leads to it."""

    widths: Mapping[str, int]
    """The number of tokens of each variable that takes more than one."""
    by_right: frozenset[str] = frozenset()
    """The steps of the products that loop over the digits of their right operand, since it is usually shorter."""

    def width(self, operand: Scalar | Event) -> int:
        if operand.name is None and type(operand.value) is int:
            return width_of(min(0, operand.value), max(0, operand.value))
        return self.widths.get(operand.name or "", 1)

    def tokens(self, event: Event) -> Iterator[Token]:
        step, _, operation, name, index, value, operands = event
        width = self.widths.get(name, 1)
        if operation == "compare" and type(operands[0].value) is type(operands[1].value) is int:
            a, b = operands
            yield from _comparison_tokens(step, name, a.value, b.value, max(self.width(a), self.width(b)), 0, value)
        elif isinstance(value := symbol(value), str):
            yield Token(step, name, 0, index, value)
        elif operation == "range_test" and width > 1:
            # A range's next number is compared with its end. A one-token counter needs no such working.
            end, stride = operands[0].value, operands[1].value
            if len(operands) > 2:  # the third operand is the previous counter, so this is not the first pass
                yield from _sum_tokens(step, name, width, value - stride, 1, stride)
            else:
                yield from _number_tokens(step, name, width, value)
            yield from _comparison_tokens(f"{step}c", "", value, end, width, 0, (end - value) * stride > 0)
        elif operation in ("add", "subtract"):
            sign = 1 if operation == "add" else -1
            yield from _sum_tokens(step, name, width, operands[0].value, sign, operands[1].value)
        elif operation == "multiply":
            yield from self._product(event, *(operands[::-1] if step in self.by_right else operands))
        elif operation == "divide":
            divide = self._long_division if self.width(operands[1]) > 1 else self._short_division
            yield from divide(event, *operands)
        elif operation == "copy":
            yield from _number_tokens(step, name, width, value, index)

    def _product(self, event: Event, multiplier: Scalar, other: Scalar) -> Iterator[Token]:
        """By Horner's rule: for each digit of the multiplier, ten times the product so far, plus a multiple.

        Shifting, multiplying and adding each get a pass. One pass for all three is shorter, but is learned badly.
        """
        step, name, size = event.step, event.name, self.width(event)
        width, so_far = self.width(multiplier), 0
        first = max(place for place in range(width) if multiplier.value // 10**place or not place)
        for place in range(first, -1, -1):
            factor = digit(multiplier.value, place, width)
            if place < first:
                yield from _number_tokens(f"{step}s", f"${step}s", size, 10 * so_far)
            if width > 1:
                yield Token(f"{step}d", "", place, (), factor, int(place < first))
            yield from _sum_tokens(step, name, size, 0, factor, other.value)
            if place < first:
                yield from _sum_tokens(f"{step}a", name, size, 10 * so_far, 1, factor * other.value)
            so_far = 10 * so_far + factor * other.value

    def _short_division(self, event: Event, a: Scalar, b: Scalar, remainder: Scalar) -> Iterator[Token]:
        """The quotient from its top digit down, each digit with the remainder so far, and then the remainder."""
        width = self.width(event)
        for place in reversed(range(width)):
            left = a.value // 10**place % b.value if width > 1 else None
            yield Token(event.step, event.name, place, (), digit(event.value, place, width), left)
        yield from _number_tokens(f"{event.step}r", remainder.name or "", self.width(remainder), remainder.value)

    def _long_division(self, event: Event, a: Scalar, b: Scalar, remainder: Scalar) -> Iterator[Token]:
        """Each digit of the quotient counts subtractions, so that nothing has to be estimated."""
        step, name, rest = event.step, remainder.name or "", a.value
        width = self.width(remainder)
        yield from _number_tokens(f"{step}r", name, width, rest)
        for shift in reversed(range(self.width(event))):
            part, count = b.value * 10**shift, 0
            while True:
                yield Token(step, event.name, shift, (), count)
                places = max(width, self.width(b) + shift)
                yield from _comparison_tokens(f"{step}c{shift}", "", rest, part, places, shift, rest >= part)
                if rest < part:
                    break
                yield from list(_sum_tokens(f"{step}s{shift}", name, width, rest, -1, part))[shift:]
                rest, count = rest - part, count + 1


def _number_tokens(step: str, name: str, width: int, value: int, index: tuple[int, ...] = ()) -> Iterator[Token]:
    return (Token(step, name, place, index, digit(value, place, width)) for place in range(width))


def _sum_tokens(step: str, name: str, width: int, a: int, factor: int, b: int) -> Iterator[Token]:
    """a + factor * b. Each digit but the top one is written together with its carry."""
    for place in range(width):
        unit = 10 ** (place + 1)
        carry = (a % unit + factor * (b % unit)) // unit if place < width - 1 else None
        yield Token(step, name, place, (), digit(a + factor * b, place, width), carry)


def _comparison_tokens(step: str, name: str, a: int, b: int, width: int, last: int, outcome: bool) -> Iterator[Token]:
    """From the top digit down, until two digits differ or the place `last` is reached."""
    for place in range(width - 1, last - 1, -1):
        if place == last or a // 10**place != b // 10**place:
            yield Token(step, name, place, (), symbol(outcome))
            return
        yield Token(step, name, place, (), TIED)
