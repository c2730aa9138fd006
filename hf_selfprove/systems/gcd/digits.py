"""The GCD annotations that write whole numbers: the three of Amit et al. (arXiv 2405.15722), and lines for LLMs.

In the paper's formats, each number is a sign, its digits, and its field's name. (240, 46) in base 210, as `plain`:
+ 1 30 <a> + 46 <b> + 2 <y> - 9 <u> + 47 <v>
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

from pydantic import Field

from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.annotation import Annotation, Words
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.systems.gcd.messages import GcdClaim, Pair, euclid, signed

NO_CLAIM = "the output does not end with a well-formed claim"
_CLAIM = re.compile(r"g=(-?[0-9]{1,64}),u=(-?[0-9]{1,64}),v=(-?[0-9]{1,64})")


class DigitAnnotation(Annotation):
    """The base class of the GCD annotations. The model sees the absolute values of a and b, of up to `width` digits."""

    base: int
    width: int = Field(ge=1, le=64)
    """The most digits in an input. By default, the fewest that hold the range."""

    @classmethod
    def defaults(cls, bound: int, options: dict[str, Any]) -> dict[str, Any]:
        base = options.get("base", cls.model_fields["base"].default)
        if not isinstance(base, int) or base < 2:
            return {}  # validation reports the base
        return {"width": len(to_digits(bound, base))}

    @property
    def largest(self) -> int:
        return int(self.base**self.width - 1)

    def check_range(self, bound: int) -> None:
        if bound > self.largest:
            raise SelfProveError(
                f"Inputs up to {bound} do not fit this format, which holds numbers up to {self.largest}. "
                "Lower the bound, or train a new model with a larger format.options.width."
            )

    def magnitudes(self, x: Pair) -> tuple[int, int]:
        if max(abs(x.a), abs(x.b)) > self.largest:
            raise Reject(
                f"the pair is too large for this model, which reads numbers up to {self.largest}; "
                "builtin:gcd-large reads 64 bits, and you can train one with a larger data.bound"
            )
        return abs(x.a), abs(x.b)

    def digit_words(self) -> Words:
        return [str(digit) for digit in range(self.base)]

    def number(self, words: Words) -> int:
        """The value of a model's digits, most significant first."""
        if not 0 < len(words) <= 2 * self.width or not set(words) <= set(self.digit_words()):
            raise Reject(NO_CLAIM)
        value = 0
        for word in words:
            value = value * self.base + int(word)
        return value


def to_digits(number: int, base: int) -> list[int]:
    """Most significant first."""
    high, low = divmod(number, base)
    return [*to_digits(high, base), low] if high else [low]


def claim_data(x: Pair, answer: int, u: int, v: int) -> dict[str, Any]:
    """A claim about the pair itself, from a model's claim about its absolute values."""
    u, v = signed(x, u, v)
    return {"answer": answer, "proof": {"u": u, "v": v}}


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
    """The paper's "transcript learning": the GCD and its Bezout coefficients, with no scratchpad."""

    def fields(self) -> Words:
        return ["<y>", "<u>", "<v>"]

    def values(self, x: Pair, claim: GcdClaim) -> list[int]:
        assert claim.proof is not None
        return [claim.answer, *signed(x, claim.proof.u, claim.proof.v)]

    def read(self, x: Pair, words: Words, expects: type[Message]) -> dict[str, Any]:
        return claim_data(x, *(self._field(words, field) for field in ("<y>", "<u>", "<v>")))


class Annotated(Plain):
    """The paper's "annotated transcript learning": the GCD, Euclid's first `cutoff` steps, and then the proof."""

    cutoff: int = Field(7, ge=1, le=100)

    def fields(self) -> Words:
        steps = [f"<{name}{step}>" for step in range(self.cutoff) for name in "srq"]
        return ["<y>", *steps, "<u>", "<v>"]

    def values(self, x: Pair, claim: GcdClaim) -> list[int]:
        answer, *proof = super().values(x, claim)
        rows = euclid(abs(x.a), abs(x.b))
        steps = [(s, r, r // divisor) for (r, s, _), (divisor, _, _) in pairwise(rows) if divisor]
        steps = steps or [(1, abs(x.a), 0)]  # b = 0: there is no division
        padded = (steps + steps[-1:] * self.cutoff)[: self.cutoff]
        return [answer, *(number for step in padded for number in step), *proof]


class Lines(DigitAnnotation):
    """Each line subtracts a multiple of the smaller number from the larger, and updates |u| and |v| by addition.

    The letter names the number that shrinks, which gives the signs: u is positive in a's lines, and v in b's. (46, 39):

        a:46-39=7;1+0=1;0+1=1
        b:39-5*7=4;0+5*1=5;1+5*1=6
        a:7-4=3;1+5=6;1+6=7
        b:4-3=1;5+6=11;6+7=13
        g=1,u=-11,v=13
    """

    base: int = Field(10, ge=10, le=10)
    quotients: Literal["whole", "powers"] = "whole"
    """With powers of ten there are more lines, but a model that cannot multiply or divide can write them."""

    @classmethod
    def defaults(cls, bound: int, options: dict[str, Any]) -> dict[str, Any]:
        # Text has no fixed width, so leave room to try inputs past the trained range.
        return {"width": len(str(bound)) + 1}

    @property
    def max_tokens(self) -> int:
        # By Lame's theorem there are at most five divisions a digit. With powers, nine lines may divide by only 9.
        lines = (5 if self.quotients == "whole" else 10) * self.width
        return (lines + 1) * (6 * self.width + 14)

    def prompt(self, x: Pair) -> Words:
        return ["gcd({},{})".format(*self.magnitudes(x))]

    def write(self, x: Pair, messages: Sequence[GcdClaim]) -> list[Words]:
        rows = {"a": (abs(x.a), 1, 0), "b": (abs(x.b), 0, 1)}
        lines = []
        while 1 < min(rows["a"][0], rows["b"][0]) != max(rows["a"][0], rows["b"][0]):
            name, other = "ab" if rows["a"] > rows["b"] else "ba"
            (r, u, v), (r1, u1, v1) = rows[name], rows[other]
            q = (r - 1) // r1  # down to the GCD and not to 0, so that the last line holds its coefficients
            q = q if self.quotients == "whole" else 10 ** (len(str(q)) - 1)
            rows[name] = r2, u2, v2 = r - q * r1, u + q * u1, v + q * v1
            times = f"{q}*" if q > 1 else ""
            lines.append([f"{name}:{r}-{times}{r1}={r2};{u}+{times}{u1}={u2};{v}+{times}{v1}={v2}"])
        claim = messages[-1]
        assert claim.proof is not None
        return [*lines, ["g={},u={},v={}".format(claim.answer, *signed(x, claim.proof.u, claim.proof.v))]]

    def read(self, x: Pair, words: Words, expects: type[Message]) -> dict[str, Any]:
        if not words or not (match := _CLAIM.fullmatch(words[-1])):
            raise Reject(NO_CLAIM)
        return claim_data(x, *map(int, match.groups()))
