"""What the GCD annotations share: numbers of limited size, written without their signs."""

from typing import Any

from pydantic import Field

from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.annotation import Annotation, Words
from hf_selfprove.proofs.messages import Reject
from hf_selfprove.systems.gcd.system import Pair, signed

NO_CLAIM = "the output does not end with a well-formed claim"


class DigitAnnotation(Annotation):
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
                "builtin:gcd-large reads nine digits, and you can train one with a larger data.bound"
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
    """A claim about the absolute values, mapped back to the pair itself."""
    u, v = signed(x, u, v)
    return {"answer": answer, "proof": {"u": u, "v": v}}
