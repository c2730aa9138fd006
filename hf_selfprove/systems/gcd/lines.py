"""Euclid's algorithm in lines that a person can read, for pretrained LLMs."""

import re
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field

from hf_selfprove.proofs.annotation import Words
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.systems.gcd.digits import NO_CLAIM, DigitAnnotation, claim_data
from hf_selfprove.systems.gcd.system import GcdClaim, Pair, signed

_CLAIM = re.compile(r"g=(-?[0-9]{1,64}),u=(-?[0-9]{1,64}),v=(-?[0-9]{1,64})")


class Lines(DigitAnnotation):
    """Each line takes a multiple of the smaller number from the larger, and adds up the sizes of its coefficients.

    (46, 39) begins `a:46-39=7;1+0=1;0+1=1` and ends `g=1,u=-11,v=13`. The letter names the number that shrinks,
    which gives the signs: u is positive in a's lines, and v in b's.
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
        # Lame: at most five divisions a digit. By powers, the worst is nine lines to shrink by a factor of 9.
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
