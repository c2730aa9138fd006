"""The three formats of Amit et al. (arXiv 2405.15722). Each number is a sign, its digits, and its field's name.

(240, 46) in base 210, unannotated:  + 1 30 <a> + 46 <b> + 2 <y> - 9 <u> + 47 <v>
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from pydantic import Field

from hf_selfprove.proofs.annotation import Words
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.systems.gcd.digits import NO_CLAIM, DigitAnnotation, claim_data, to_digits
from hf_selfprove.systems.gcd.system import GcdClaim, Pair, euclid, signed


class AnswerOnly(DigitAnnotation):
    """The GCD and no proof: it can be correct, but never verified."""

    base: int = Field(210, ge=2, le=10_000)

    def fields(self) -> Words:
        return ["<y>"]

    def values(self, x: Pair, claim: GcdClaim) -> list[int]:
        return [claim.answer]

    def vocabulary(self) -> Words:
        return ["+", "-", *self.digit_words(), "<a>", "<b>", *self.fields()]

    @property
    def max_tokens(self) -> int:
        return len(self.fields()) * (self.width + 2)

    def prompt(self, x: Pair) -> Words:
        return self._spell(self.magnitudes(x), ["<a>", "<b>"])

    def write(self, x: Pair, messages: Sequence[GcdClaim]) -> list[Words]:
        return [self._spell(self.values(x, messages[-1]), self.fields())]

    def read(self, x: Pair, words: Words, expects: type[Message]) -> dict[str, Any]:
        return {"answer": self._field(words, "<y>")}

    def _spell(self, numbers: Sequence[int], fields: Words) -> Words:
        words = []
        for number, field in zip(numbers, fields, strict=True):
            words += ["-" if number < 0 else "+", *map(str, to_digits(abs(number), self.base)), field]
        return words

    def _field(self, words: Words, field: str) -> int:
        """The signed number before the first `field`. What other fields hold does not matter."""
        if field in words:
            end = words.index(field)
            for start in reversed(range(end)):
                if words[start] in ("+", "-"):
                    return self.number(words[start + 1 : end]) * (-1 if words[start] == "-" else 1)
        raise Reject(NO_CLAIM)


class Plain(AnswerOnly):
    """Transcript learning: the GCD and its Bezout coefficients, with no working."""

    def fields(self) -> Words:
        return ["<y>", "<u>", "<v>"]

    def values(self, x: Pair, claim: GcdClaim) -> list[int]:
        assert claim.proof is not None
        return [claim.answer, *signed(x, claim.proof.u, claim.proof.v)]

    def read(self, x: Pair, words: Words, expects: type[Message]) -> dict[str, Any]:
        return claim_data(x, *(self._field(words, field) for field in ("<y>", "<u>", "<v>")))


class Annotated(Plain):
    """Annotated transcript learning: the first `cutoff` steps of Euclid stand between the GCD and its proof."""

    cutoff: int = Field(7, ge=1, le=100)

    def fields(self) -> Words:
        working = [f"<{name}{step}>" for step in range(self.cutoff) for name in "srq"]
        return ["<y>", *working, "<u>", "<v>"]

    def values(self, x: Pair, claim: GcdClaim) -> list[int]:
        answer, *proof = super().values(x, claim)
        rows = euclid(abs(x.a), abs(x.b))
        steps = [(s, r, r // divisor) for (r, s, _), (divisor, _, _) in pairwise(rows) if divisor]
        steps = steps or [(1, abs(x.a), 0)]  # b = 0: there is no division
        padded = (steps + steps[-1:] * self.cutoff)[: self.cutoff]
        return [answer, *(number for step in padded for number in step), *proof]
