"""Euclid's algorithm for a pretrained LLM that is poor at arithmetic: few tokens, and few tables to learn.

Every number has `width` digits, the least significant first, so 46 is `64` and 7 is `70`. The reply to `64,93` is one
line, broken here after the GCD:

    A>o64u93=70 B<o93v70t12=81 C>t81v70=11 D>o11v70=40 E<o70u40=30 F<o40v30=10 g10v+10=10
    F<o10+10=20 E<o10+20=30 D>o30+20=50 C>t50+20=60=11 B<o20+11=31 u11 v31

- `B<o`: A step's heading: its letter; `<` if the two numbers change places, else `>`; and the multiple of the step
  before.
- `o`, `t`, `x`, `xx`: The multiples 1, 3, 10 and 100.
- `64u93=70`: 46 - 39 = 7. The letter is `u` while a shrinks, and `v` while b does.
- `93v70t12=81`: 3*7 = 21, and 39 - 21 = 18.
- `g10v+10=10`: The GCD is 1, and v is the positive coefficient. In absolute value, the coefficients of the last step's
  two numbers are 1 and 1.
- `C>t50+20=60=11`: On the way back, heading C again: 3*2 = 6, and 5 + 6 = 11.
- `u11 v31`: The absolute values of the coefficients. The claim is 1 = -11*46 + 13*39.

With fixed widths and the lowest digit first, a digit of a result follows from a few tokens at fixed distances. The only
multiplication table to learn is that of 3. Going back over the steps takes one addition each, where carrying both
coefficients forward would take two.
"""

import re
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any

from pydantic import Field

from hf_selfprove.proofs.annotation import Words
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.systems.gcd.digits import NO_CLAIM, DigitAnnotation, claim_data
from hf_selfprove.systems.gcd.messages import GcdClaim, Pair

_CLAIM = re.compile(r"(?:^| )g([0-9]+)([uv])\+[^g]* ([uv])([0-9]+) (?!\3)[uv]([0-9]+)$")


class Subtractions(DigitAnnotation):
    """Subtracts down to the GCD, and then goes back over the steps with one addition each, for the coefficients."""

    base: int = Field(10, ge=10, le=10)

    @property
    def max_tokens(self) -> int:
        # At worst, about ten steps take one digit off. Each is written twice.
        return (10 * self.width - 4) * (8 * self.width + 18)

    def prompt(self, x: Pair) -> Words:
        return [",".join(map(self._spell, self.magnitudes(x)))]

    def write(self, x: Pair, messages: Sequence[GcdClaim]) -> list[Words]:
        spell = self._spell
        large, small, names = abs(x.a), abs(x.b), "uv"
        words: Words = []
        steps: list[tuple[str, int]] = []  # each step's heading, and the multiple of the step before
        q = 1
        while min(large, small) > 1 and large != small:
            # The heading holds all that the backward pass needs, so the model can look it up by its letter.
            heading = ascii_uppercase[len(steps) % 26] + ("<" if large < small else ">") + _symbol(q)
            if large < small:
                large, small, names = small, large, names[::-1]
            steps.append((heading, q))
            q = _multiple(large, small)
            product = f"{_symbol(q)}{spell(q * small)}" if q > 1 else ""
            words.append(f"{heading}{spell(large)}{names[0]}{spell(small)}{product}={spell(large - q * small)}")
            large -= q * small

        # The backward pass tracks the absolute coefficients of the larger and the smaller number before each step.
        if small and (small == 1 or large in (0, small)):
            gcd, name, of_large, of_small = small, names[1], 0, 1
        else:
            gcd, name, of_large, of_small = large, names[0], 1, q if steps else 0
        words.append(f"g{spell(gcd)}{name}+{spell(of_large)}={spell(of_small)}")
        for heading, q in reversed(steps[1:]):
            if "<" in heading:
                of_large, of_small, names = of_small, of_large, names[::-1]
            product = f"={spell(q * of_large)}" if q > 1 else ""
            total = of_small + q * of_large
            words.append(f"{heading}{spell(of_small)}+{spell(of_large)}{product}={spell(total)}")
            of_small = total
        return [[*words, names[0] + spell(of_large), names[1] + spell(of_small)]]

    def read(self, x: Pair, words: Words, expects: type[Message]) -> dict[str, Any]:
        if not (match := _CLAIM.search(" ".join(words))):
            raise Reject(NO_CLAIM)
        gcd, u, v = (self.number(list(match[group][::-1])) for group in ((1, 4, 5) if match[3] == "u" else (1, 5, 4)))
        return claim_data(x, gcd, u, -v) if match[2] == "u" else claim_data(x, gcd, -u, v)

    def _spell(self, number: int) -> str:
        return str(number).zfill(self.width)[::-1]


def _multiple(large: int, small: int) -> int:
    """1, 3 or a power of ten. It is an underestimate of the quotient, which costs a step but never a wrong proof."""
    estimate = large // (small + small // 10 + 1)
    return 3 if 3 <= estimate < 10 else int(10 ** (len(str(estimate)) - 1))


def _symbol(multiple: int) -> str:
    return {1: "o", 3: "t"}.get(multiple, "x" * (len(str(multiple)) - 1))
