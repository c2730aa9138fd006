"""Systems as users write them: plain types, and little but a verifier."""

from decimal import Decimal
from enum import Enum
from fractions import Fraction
from typing import Annotated

from pydantic import Field

from hf_selfprove import Claim, Message, ProofSystem, Reject


class Number(Message):
    n: int


class Factor(Claim):
    answer: int


class Factoring(ProofSystem[Number, Factor]):
    many_answers = True

    def verify(self, x, claim, coins):
        if not 1 < claim.answer < x.n or x.n % claim.answer:
            raise Reject("the answer is no proper factor")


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


class Week(Message):
    hours: dict[str, Decimal]
    free: dict[str, list[str]]
    max_hours: Decimal = Decimal("40.0")
    note: str | None = None


class Shifts(Claim):
    answer: dict[str, list[str]] | None
    proof: dict[str, Decimal]


class Roster(ProofSystem[Week, Shifts]):
    guarantee = "Each shift goes to one person who is free for it. The proof is each person's hours."
    many_answers = True

    def verify(self, x, claim, coins):
        if sorted(shift for shifts in claim.answer.values() for shift in shifts) != sorted(x.hours):
            raise Reject("a shift is not given once")
        self.verify_free(x, claim.answer)
        if claim.proof != self.totals(x, claim.answer) or max(claim.proof.values(), default=0) > x.max_hours:
            raise Reject("the hours are wrong")

    def verify_free(self, x, answer):
        if any(shift not in x.free.get(name, ()) for name, shifts in answer.items() for shift in shifts):
            raise Reject("someone is not free")

    def totals(self, x, answer):
        return {name: sum(x.hours[shift] for shift in shifts) for name, shifts in answer.items()}

    def is_right(self, x, answer):
        given = [(name, shift) for name in answer for shift in answer[name]]
        is_whole = sorted(shift for _, shift in given) == sorted(x.hours)
        is_free = all(shift in x.free.get(name, ()) for name, shift in given)
        return is_whole and is_free and all(total <= x.max_hours for total in self.totals(x, answer).values())

    def prove(self, x):
        answer = {name: [] for name in x.free}
        for shift in x.hours:
            for name in [name for name in x.free if shift in x.free[name]][:1]:
                answer[name].append(shift)
        fits = self.is_right(x, answer)
        yield Shifts(answer=answer, proof=self.totals(x, answer)) if fits else Shifts(answer=None, proof={})

    def samplers(self):
        return {"week": week}


def week(rng, bound):
    hours = {day: Decimal(rng.randint(1, 999)) / 100 for day in ("Mon", "Tue", "Wed")}
    days = rng.sample(sorted(hours), 3)
    return Week(hours=hours, free={"Zoë": days[:1], "Ann": days[1:]})


WEEK = {
    "hours": {"Mon": "7.5", "Tue": "0.1", "Wed": "0.2"},
    "free": {"Ann": ["Tue", "Wed"], "Zoë": ["Mon"]},
    "max_hours": 40,
    "note": None,
}
SHIFTS = {"answer": WEEK["free"], "proof": {"Ann": "0.3", "Zoë": "7.5"}}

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
