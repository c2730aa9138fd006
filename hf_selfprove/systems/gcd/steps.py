"""Euclid's algorithm as long division, in words that are each a small function of a few others.

The state is two rows of non-negative numbers (s, t, r). In row x, r = s*a - t*b; in row y, r = t*b - s*a.
A step takes one digit's multiple of one row from the other, which lowers r and raises s and t. For a
quotient of several digits, the divisor's row is scaled up by the base and back down, one place a step.
docs/annotations.md walks through an example.
"""

import re
from abc import abstractmethod
from collections.abc import Sequence
from functools import cache
from itertools import pairwise, product
from typing import Any, ClassVar
from zlib import crc32

from pydantic import Field

from hf_selfprove.proofs.annotation import Words, named_parts
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.systems.gcd.digits import NO_CLAIM, DigitAnnotation, claim_data, to_digits
from hf_selfprove.systems.gcd.messages import GcdClaim, Pair

Row = list[int]
HEADER = 4  # words before the columns of a step
_SUBTRACTIONS = ("x-{}y", "y-{}x")
_SCALES = {1: "<", 0: "", -1: ">"}
_PARTS = (
    re.compile(r"(?P<x>\d)(?P<y>\d)(?P<kind>[cb])(?P<carry>\d)(?P<order>[<=>]?)"),
    re.compile(r"(?P<kind>[_^])(?P<x>\d)(?P<y>\d)"),
    re.compile(r"(?P<row>[xy])-(?P<quotient>\d)[xy](?P<scale>[<>]?)"),
    re.compile(r"(?P<row>[xy])\*?"),
)
_MODES = ("x", "y", "x*", "y*")  # the row to reduce, starred while the other is scaled


class Division(DigitAnnotation):
    """A subclass lays out the words of s, t and r, of which each has one a place, lowest first."""

    # A small base makes for a small multiplication table, which is learned much sooner.
    base: int = Field(4, ge=3, le=10)

    is_factored: ClassVar[bool] = False  # the runs of 0.1.0 had no factors, and have to resume

    def factors(self, word: str) -> Sequence[object]:
        return [word, *named_parts(word, _PARTS)]

    @abstractmethod
    def places(self, x: Pair) -> int:
        """How many each number has."""

    @abstractmethod
    def lay_out(self, x: Pair, s: Words, t: Words, r: Words) -> Words: ...

    @abstractmethod
    def take_apart(self, words: Words) -> list[Words]:
        """The inverse of `lay_out`."""

    @property
    @abstractmethod
    def longest_step(self) -> int: ...

    def lead_words(self, x: int, y: int) -> Words:
        """How a step begins: with the two leading digits of each r."""
        return [f"^{x // self.base}{y // self.base}", f"_{x % self.base}{y % self.base}"]

    def vocabulary(self) -> Words:
        digits = self.digit_words()
        leads = product(range(self.base**2), repeat=2)
        columns = list(product(range(self.base), repeat=3))
        return [
            *("gcd", "done", "+", "-", *_MODES, *digits),
            *sorted({word for pair in leads for word in self.lead_words(*pair)}),
            *(form.format(q) + scale for form in _SUBTRACTIONS for q in digits for scale in _SCALES.values()),
            *(_column(x, y, "c", carry, "") for x, y, carry in columns),
            *(_column(x, y, "b", borrow, order) for x, y, borrow in columns for order in ("<=>" if x == y else "=")),
        ]

    @property
    def max_tokens(self) -> int:
        return (2 * self.largest.bit_length() + 2) * self.longest_step

    def prompt(self, x: Pair) -> Words:
        a, b = self.magnitudes(x)
        return ["gcd", *self.lay_out(x, *self._columns([[1, 0, a], [0, 1, b]], 0, 0, self.places(x)))]

    def write(self, x: Pair, messages: Sequence[GcdClaim]) -> list[Words]:
        base, places, rows = self.base, self.places(x), [[1, 0, abs(x.a)], [0, 1, abs(x.b)]]
        turn = scaled = 0
        blocks: list[Words] = []
        while True:
            if not scaled and rows[turn][2] < rows[1 - turn][2]:
                turn = 1 - turn
            leads = self._leads(rows[0][2], rows[1][2])
            block = self.lead_words(*leads)
            if not scaled and rows[1 - turn][2] == 0:
                digits = ([str(number // base**place % base) for place in range(places)] for number in rows[turn])
                return [*blocks, [*block, "done", "+-"[turn], *self.lay_out(x, *digits)]]
            scale, q = self._choose(leads[turn], leads[1 - turn], scaled > 0)
            block += [_MODES[turn + 2 * (scaled > 0)], _SUBTRACTIONS[turn].format(q) + _SCALES[scale]]
            if scale:
                rows[1 - turn] = [n * base if scale > 0 else n // base for n in rows[1 - turn]]
                scaled += scale
            blocks.append(block + self.lay_out(x, *self._columns(rows, turn, q, places)))
            rows[turn] = [n + k * m for n, k, m in zip(rows[turn], (q, q, -q), rows[1 - turn], strict=True)]

    def read(self, x: Pair, words: Words, expects: type[Message]) -> dict[str, Any]:
        sign = next((i for i in reversed(range(len(words))) if words[i] in ("+", "-")), None)
        if sign is None:
            raise Reject(NO_CLAIM)
        s, t, answer = (self.number(digits[::-1]) for digits in self.take_apart(words[sign + 1 :]))
        return claim_data(x, answer, s, -t) if words[sign] == "+" else claim_data(x, answer, -s, t)

    def blocks(self, text: str) -> list[Words]:
        """A model writes no line breaks, and its steps still have to be cropped."""
        words = text.split()
        starts = [i for i, word in enumerate(words) if i == 0 or word[0] == "^"]
        return [words[start:end] for start, end in pairwise([*starts, len(words)])]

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

    def _columns(self, rows: list[Row], turn: int, q: int, places: int) -> list[Words]:
        """s, t and r after the subtraction. A word is x's digit, y's digit and the carry or borrow."""
        numbers = []
        for number, factor, other, kind in zip(rows[turn], (q, q, -q), rows[1 - turn], "ccb", strict=True):
            words, carry, order = [], 0, "="
            for _ in range(places):
                (number, digit), (other, kept) = divmod(number, self.base), divmod(other, self.base)
                carry, digit = divmod(digit + factor * kept + carry, self.base)
                x, y = (kept, digit) if turn else (digit, kept)
                order = order if x == y else "<" if x < y else ">"
                words.append(_column(x, y, kind, carry, order))
            numbers.append(words)
        return numbers


@cache
def _column(x: int, y: int, kind: str, carry: int, order: str) -> str:
    """Equal digits of r hand on the comparison of the places below, so the last column says which r is larger."""
    return f"{x}{y}{kind}{abs(carry)}{order if kind == 'b' and x == y else ''}"


class Steps(Division):
    """Every number has `width` places, so a word reads the step before it at fixed distances. The fastest to learn."""

    def places(self, x: Pair) -> int:
        return self.width

    def lay_out(self, x: Pair, s: Words, t: Words, r: Words) -> Words:
        return [*s, *t, *r]

    def take_apart(self, words: Words) -> list[Words]:
        if len(words) != 3 * self.width:
            raise Reject(NO_CLAIM)
        return [words[start : start + self.width] for start in range(0, len(words), self.width)]

    @property
    def longest_step(self) -> int:
        return HEADER + 3 * self.width

    @property
    def window(self) -> int:
        return self.longest_step + 2  # scaling up reads the column one step and one place back


class Relay(Steps):
    """A fourth row hands the leading columns of r up to the top place.

    `Steps` has to look for them, and a model looks only where it has seen them. Here every word is read from a fixed
    distance, so what is learned in the low places holds in the high ones. A step of (14, 4):

        ^3120 x x-2y 10c0 00c0 00c0 21c0 00c0 00c0 20b0 11b0> 00b0> ~2000 ~1120 ~1120
    """

    def lead_words(self, x: int, y: int) -> Words:
        """One word, read off the word before it. A second could be read from any copy in a short input's relay."""
        return ["".join(super().lead_words(x, y)).replace("_", "")]

    def vocabulary(self) -> Words:
        return [*super().vocabulary(), *("~" + "".join(four) for four in product(self.digit_words(), repeat=4))]

    def lay_out(self, x: Pair, s: Words, t: Words, r: Words) -> Words:
        if r[0].isdigit():  # the claim
            return [*s, *t, *r]
        relay, leading, below = [], "0000", "00"
        for column in (word[:2] for word in r):
            leading, below = leading if column == "00" else column + below, column
            relay.append("~" + leading)
        return [*s, *t, *r, *relay]

    @property
    def longest_step(self) -> int:
        return HEADER - 1 + 4 * self.width


class Places(Division):
    """Nothing is padded, and a place is found by its label. `width` only sets how many labels there are.

    The labels run round a circle from a start that the input's hash picks, so short inputs teach them all.
    A step of (14, 4): ^31 _20 x x-2y p3 10c0 21c0 20b0 p0 00c0 00c0 11b0> ;
    """

    def vocabulary(self) -> Words:
        return [*super().vocabulary(), ";", *(f"p{label}" for label in range(self.width + 1))]

    def places(self, x: Pair) -> int:
        return len(to_digits(max(self.magnitudes(x)), self.base))

    def lay_out(self, x: Pair, s: Words, t: Words, r: Words) -> Words:
        places = enumerate(zip(s, t, r, strict=True), start=crc32(b"%d,%d" % self.magnitudes(x)))
        return [*(word for label, place in places for word in (f"p{label % (self.width + 1)}", *place)), ";"]

    def take_apart(self, words: Words) -> list[Words]:
        if len(words) % 4 != 1:
            raise Reject(NO_CLAIM)
        return [words[start::4] for start in (1, 2, 3)]

    @property
    def longest_step(self) -> int:
        return HEADER + 4 * self.width + 1

    @property
    def window(self) -> int:
        return self.longest_step + 5
