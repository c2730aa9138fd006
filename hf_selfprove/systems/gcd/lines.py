"""Euclid's algorithm in lines that a person can read, for pretrained LLMs."""

import re
from collections.abc import Sequence
from typing import Any

from pydantic import Field

from hf_selfprove.proofs.annotation import Words
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.systems.gcd.digits import NO_CLAIM, DigitAnnotation, claim_data
from hf_selfprove.systems.gcd.system import GcdClaim, Pair, euclid, signed

_CLAIM = re.compile(r"g=(-?[0-9]{1,64}),u=(-?[0-9]{1,64}),v=(-?[0-9]{1,64})")


class Lines(DigitAnnotation):
    """One line a division, with the sizes of the two coefficients, whose signs alternate.

    The prompt puts the larger number first, which saves a line that would only swap the two.
    (46, 39) begins `46=1*39+7;1+1*0=1;0+1*1=1` and ends `g=1,u=-11,v=13`.
    """

    base: int = Field(10, ge=10, le=10)

    @classmethod
    def defaults(cls, bound: int, options: dict[str, Any]) -> dict[str, Any]:
        # Text has no fixed width, so leave room to try inputs past the trained range.
        return {"width": len(str(bound)) + 1}

    @property
    def max_tokens(self) -> int:
        # Lame: at most five divisions a digit. Numbers are half as long on average.
        return (5 * self.width + 2) * (6 * self.width + 16)

    def prompt(self, x: Pair) -> Words:
        return ["gcd({},{})".format(*_reordered(x, *self.magnitudes(x)))]

    def write(self, x: Pair, messages: Sequence[GcdClaim]) -> list[Words]:
        rows = [(r, abs(u), abs(v)) for r, u, v in euclid(*_reordered(x, *self.magnitudes(x)))]
        lines = []
        for (r0, u0, v0), (r1, u1, v1), (r2, u2, v2) in zip(rows, rows[1:], rows[2:], strict=False):
            q = r0 // r1
            coefficients = f";{u0}+{q}*{u1}={u2};{v0}+{q}*{v1}={v2}" if r2 else ""
            lines.append([f"{r0}={q}*{r1}+{r2}{coefficients}"])
        claim = messages[-1]
        assert claim.proof is not None
        u, v = _reordered(x, *signed(x, claim.proof.u, claim.proof.v))
        return [*lines, [f"g={claim.answer},u={u},v={v}"]]

    def read(self, x: Pair, words: Words, expects: type[Message]) -> dict[str, Any]:
        if not words or not (match := _CLAIM.fullmatch(words[-1])):
            raise Reject(NO_CLAIM)
        answer, u, v = map(int, match.groups())
        return claim_data(x, answer, *_reordered(x, u, v))


def _reordered(x: Pair, first: int, second: int) -> tuple[int, int]:
    """Between the order of the input and that of the prompt, in either direction."""
    return (second, first) if abs(x.a) < abs(x.b) else (first, second)
