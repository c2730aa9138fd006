"""Systems as users write them: plain types, and little but a verifier."""

from enum import Enum
from fractions import Fraction
from typing import Annotated

from pydantic import Field

from hf_selfprove import Claim, Message, ProofSystem, Reject


class Unit(Enum):
    GRAM = "g"
    FLUID_OUNCE = "fl oz"


class Item(Message):
    label: Annotated[str, Field(max_length=20)]
    amount: Fraction
    unit: Unit
    parts: list["Item"] = []  # noqa: RUF012


class Order(Message):
    note: str
    first: Item
    rest: Annotated[list[Item], Field(max_length=3)]
    size: tuple[int, Annotated[int, Field(ge=0)]]
    rush: bool = False


class Total(Claim):
    answer: Fraction | None
    proof: list[str]


class Kitchen(ProofSystem[Order, Total]):
    """Uses every kind of field."""

    def verify(self, x, claim, coins):
        items = [x.first, *x.rest]
        if claim.proof != [item.label for item in items] or claim.answer != sum(item.amount for item in items):
            raise Reject("wrong total")

    def prove(self, x):
        items = [x.first, *x.rest]
        yield Total(answer=sum(item.amount for item in items), proof=[item.label for item in items])


ORDER = {
    "note": ' two  spaces, "quotes", {braces} and é\nnext line ',
    "first": {"label": "=1+1", "amount": "-3/4", "unit": "fl oz", "parts": []},
    "rest": [
        {
            "label": "g",
            "amount": 1234,
            "unit": "g",
            "parts": [{"label": "", "amount": "1/3", "unit": "g", "parts": []}],
        },
        {"label": "007/20", "amount": "10/123", "unit": "g", "parts": []},
    ],
    "size": [-120, 7],
    "rush": True,
}

# The least that an engineer brings: a checker.
LAST_DIGIT = """
from hf_selfprove import Claim, Message, ProofSystem, Reject


class Number(Message):
    n: int


class Digit(Claim):
    answer: int


class LastDigit(ProofSystem[Number, Digit]):
    def verify(self, x, claim, coins):
        if claim.answer != x.n % 10:
            raise Reject("wrong digit")
"""
GUESS = """
    def guess(self, x, rng):
        return Digit(answer=rng.randrange(10))
"""
PROVE = """
    def prove(self, x):
        yield Digit(answer=x.n % 10)
"""


def write_system(folder, *parts, name="last_digit.py", change=("", "")):
    path = folder / name
    path.write_text((LAST_DIGIT + "".join(parts)).replace(*change))
    return path


def write_numbers(folder, count=400):
    path = folder / "numbers.csv"
    path.write_text("n\n" + "".join(f"{n}\n" for n in range(100, 100 + count)))
    return path
