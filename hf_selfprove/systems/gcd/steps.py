"""The layouts of long division."""

from itertools import product
from zlib import crc32

from hf_selfprove.proofs.annotation import Words
from hf_selfprove.proofs.messages import Reject
from hf_selfprove.systems.gcd.digits import NO_CLAIM, to_digits
from hf_selfprove.systems.gcd.division import HEADER, Division
from hf_selfprove.systems.gcd.system import Pair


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
    distance, so what is learned in the low places holds in the high ones.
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
