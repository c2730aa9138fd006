"""Euclid's algorithm as long division, written so that each word is a small function of a few nearby words.

The state is two rows of non-negative numbers (s, t, r). In row x, r = s*a - t*b; in row y, r = t*b - s*a.
A step takes one digit's multiple of one row from the other, which lowers r and raises s and t. For a
quotient of several digits, the divisor's row is scaled up by the base and back down, one place a step.
docs/annotations.md walks through an example.
"""

from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import Any

from pydantic import Field

from hf_selfprove.proofs.annotation import Words
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.systems.gcd.digits import NO_CLAIM, DigitAnnotation, claim_data
from hf_selfprove.systems.gcd.system import GcdClaim, Pair

Row = list[int]
_HEADER = 4  # words before the columns of a step
_SUBTRACTIONS = ("x-{}y", "y-{}x")
_SCALES = {1: "<", 0: "", -1: ">"}
_MODES = ("x", "y", "x*", "y*")  # the row to reduce, starred while the other is scaled


class Steps(DigitAnnotation):
    # A small base makes for a small multiplication table, which is learned much sooner.
    base: int = Field(4, ge=3, le=10)

    def vocabulary(self) -> Words:
        digits = self.digit_words()
        pairs = ["".join(pair) for pair in product(digits, repeat=2)]
        columns = list(product(range(self.base), repeat=3))
        return [
            *("gcd", "done", "+", "-", *_MODES, *digits),
            *(mark + pair for mark in "^_" for pair in pairs),
            *(form.format(q) + scale for form in _SUBTRACTIONS for q in digits for scale in _SCALES.values()),
            *(_column(x, y, "c", carry, "") for x, y, carry in columns),
            *(_column(x, y, "b", borrow, order) for x, y, borrow in columns for order in ("<=>" if x == y else "=")),
        ]

    @property
    def window(self) -> int:
        # Scaling up reads the column one step and one place back.
        return _HEADER + 3 * self.width + 2

    @property
    def max_tokens(self) -> int:
        return (2 * self.largest.bit_length() + 2) * (_HEADER + 3 * self.width)

    def prompt(self, x: Pair) -> Words:
        a, b = self.magnitudes(x)
        return ["gcd", *self._columns([[1, 0, a], [0, 1, b]], 0, 0)]

    def write(self, x: Pair, messages: Sequence[GcdClaim]) -> list[Words]:
        base, rows = self.base, [[1, 0, abs(x.a)], [0, 1, abs(x.b)]]
        turn = scaled = 0
        blocks: list[Words] = []
        while True:
            if not scaled and rows[turn][2] < rows[1 - turn][2]:
                turn = 1 - turn
            leads = self._leads(rows[0][2], rows[1][2])
            block = [f"^{leads[0] // base}{leads[1] // base}", f"_{leads[0] % base}{leads[1] % base}"]
            if not scaled and rows[1 - turn][2] == 0:
                digits = [str(digit) for number in rows[turn] for digit in _digits(number, base, self.width)]
                return [*blocks, [*block, "done", "+-"[turn], *digits]]
            scale, q = self._choose(leads[turn], leads[1 - turn], scaled > 0)
            block += [_MODES[turn + 2 * (scaled > 0)], _SUBTRACTIONS[turn].format(q) + _SCALES[scale]]
            if scale:
                rows[1 - turn] = [n * base if scale > 0 else n // base for n in rows[1 - turn]]
                scaled += scale
            blocks.append(block + self._columns(rows, turn, q))
            rows[turn] = [n + k * m for n, k, m in zip(rows[turn], (q, q, -q), rows[1 - turn], strict=True)]

    def read(self, x: Pair, words: Words, expects: type[Message]) -> dict[str, Any]:
        tail = words[-3 * self.width - 1 :]
        if len(tail) <= 3 * self.width or tail[0] not in ("+", "-"):
            raise Reject(NO_CLAIM)
        s, t, answer = (self.number(tail[i : i + self.width][::-1]) for i in range(1, len(tail), self.width))
        return claim_data(x, answer, s, -t) if tail[0] == "+" else claim_data(x, answer, -s, t)

    def _leads(self, x: int, y: int) -> tuple[int, int]:
        """The two columns in which the larger remainder begins."""
        place = 1
        while place * self.base <= max(x, y):
            place *= self.base
        return x * self.base // place, y * self.base // place

    def _choose(self, dividend: int, divisor: int, scaled: bool) -> tuple[int, int]:
        """The scaling and the quotient digit. The estimate is never too high, so a poor one only costs a step."""
        if dividend >= self.base * (divisor + 1):
            return 1, dividend // (self.base * (divisor + 1))
        if scaled and dividend <= divisor:
            return -1, dividend * self.base // (divisor + 1)
        return 0, max(1, dividend // (divisor + 1))

    def _columns(self, rows: list[Row], turn: int, q: int) -> Words:
        """The state after the subtraction: x's digit, y's digit and the carry or borrow, lowest place first."""
        words = []
        for number, factor, other, kind in zip(rows[turn], (q, q, -q), rows[1 - turn], "ccb", strict=True):
            carry, order = 0, "="
            for _ in range(self.width):
                (number, digit), (other, kept) = divmod(number, self.base), divmod(other, self.base)
                carry, digit = divmod(digit + factor * kept + carry, self.base)
                x, y = (kept, digit) if turn else (digit, kept)
                order = order if x == y else "<" if x < y else ">"
                words.append(_column(x, y, kind, carry, order))
        return words


@cache
def _column(x: int, y: int, kind: str, carry: int, order: str) -> str:
    """Equal digits of r hand on the comparison of the places below, so the last column says which r is larger."""
    return f"{x}{y}{kind}{abs(carry)}{order if kind == 'b' and x == y else ''}"


def _digits(number: int, base: int, width: int) -> list[int]:
    return [number // base**place % base for place in range(width)]
