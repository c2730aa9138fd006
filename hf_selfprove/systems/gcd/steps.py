"""Euclid's algorithm as long division, written so that each word is a simple function of a few earlier words.

The state is two rows of non-negative numbers (s, t, r). In row x, r = s*a - t*b; in row y, r = t*b - s*a.
A step subtracts a one-digit multiple of one row from the other, which lowers r and raises s and t. For a
quotient of several digits, the divisor's row is scaled up by the base and back down, one place a step.
docs/concepts/annotations.md walks through an example.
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
    """The algorithm. Each of s, t and r is one word for each digit, lowest first, and a subclass arranges them."""

    # A small base makes for a small multiplication table, which is learned much sooner.
    base: int = Field(4, ge=3, le=10)

    is_factored: ClassVar[bool] = False  # the GCD recipes train without factors, unless they ask for them
    legend = (
        "It is Euclid's algorithm in a small base, with one subtraction a line. x and y are two rows, each a remainder "
        "with its multipliers of a and b, and `x-3y` takes three times row y from row x. A word such as `31c0` is one "
        "place of the result, lowest first: x's digit, y's digit, and the carry (c) or the borrow (b). The words with "
        "`^` and `_` copy the remainders' leading digits, and `done` begins the claim."
    )

    def factors(self, word: str) -> Sequence[object]:
        return [word, *named_parts(word, _PARTS)]

    @abstractmethod
    def places(self, x: Pair) -> int:
        """How many digits each number is written with."""

    @abstractmethod
    def lay_out(self, x: Pair, s: Words, t: Words, r: Words) -> Words: ...

    @abstractmethod
    def take_apart(self, words: Words) -> list[Words]:
        """The inverse of `lay_out`."""

    @property
    @abstractmethod
    def longest_step(self) -> int: ...

    def leading_words(self, x: int, y: int) -> Words:
        """The words that begin a step. `x` and `y` are the two leading digits of each row's r."""
        return [f"^{x // self.base}{y // self.base}", f"_{x % self.base}{y % self.base}"]

    def vocabulary(self) -> Words:
        digits = self.digit_words()
        leads = product(range(self.base**2), repeat=2)
        columns = list(product(range(self.base), repeat=3))
        return [
            *("gcd", "done", "+", "-", *_MODES, *digits),
            *sorted({word for pair in leads for word in self.leading_words(*pair)}),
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
        turn = 0  # the row that is being reduced: 0 for x, and 1 for y
        scaled = 0  # by how many places the other row is scaled up
        blocks: list[Words] = []
        while True:
            if not scaled and rows[turn][2] < rows[1 - turn][2]:
                turn = 1 - turn
            leads = self._leading_digits(rows[0][2], rows[1][2])
            block = self.leading_words(*leads)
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
        """Splits at the first word of each step, since a model's own output has no line breaks."""
        words = text.split()
        starts = [i for i, word in enumerate(words) if i == 0 or word[0] == "^"]
        return [words[start:end] for start, end in pairwise([*starts, len(words)])]

    def _leading_digits(self, x: int, y: int) -> tuple[int, int]:
        """Each remainder's digits in the two places where the larger remainder has its first two."""
        place = 1
        while place * self.base <= max(x, y):
            place *= self.base
        return x * self.base // place, y * self.base // place

    def _choose(self, dividend: int, divisor: int, scaled: bool) -> tuple[int, int]:
        """The change of scale (1, 0 or -1) and the quotient digit, which may be too low at the cost of a step."""
        if dividend >= self.base * (divisor + 1):
            return 1, dividend // (self.base * (divisor + 1))
        if scaled and dividend <= divisor:
            return -1, dividend * self.base // (divisor + 1)
        return 0, max(1, dividend // (divisor + 1))

    def _columns(self, rows: list[list[int]], turn: int, q: int, places: int) -> list[Words]:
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
    """One digit of both rows as a word. `kind` is "c" for a carry, in s and t, and "b" for a borrow, in r.

    If r's two digits are equal, the word repeats how the lower places compare. So the last word says which r is larger.
    """
    return f"{x}{y}{kind}{abs(carry)}{order if kind == 'b' and x == y else ''}"


class Steps(Division):
    """Numbers are padded to `width`, so each word depends on words at fixed distances. The fastest to learn."""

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
    """Like `Steps`, with a fourth run of words that passes the leading digits of r up, place by place, to the top.

    In `Steps` a model has to search for those digits, and it searches only the places seen in training. Here each word
    depends on words at fixed distances, so what is learned in low places holds in high ones. A step of (14, 4):

        ^3120 x x-2y 10c0 00c0 00c0 21c0 00c0 00c0 20b0 11b0> 00b0> ~2000 ~1120 ~1120
    """

    def leading_words(self, x: int, y: int) -> Words:
        """One word, copied from the word before it. A second word would have no single place to be copied from."""
        return ["".join(super().leading_words(x, y)).replace("_", "")]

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

    The labels are cyclic, and the input's hash picks the first, so that short inputs already teach all of them.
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
