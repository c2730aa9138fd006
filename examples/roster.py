"""Who works which day? A verifier and a sampler, with no solver and no scratchpad."""

from collections.abc import Callable
from random import Random

from hf_selfprove import Claim, Message, ProofSystem, Reject

STAFF = ("Ann", "Ben", "Dan", "Eve", "Ian", "Joe", "Kim", "Lee", "Max", "Sam", "Tom", "Zoe")


class Available(Message):
    mon: list[str]
    tue: list[str]
    wed: list[str]
    thu: list[str]


class Week(Message):
    mon: str
    tue: str
    wed: str
    thu: str


class Plan(Claim):
    answer: Week


class Roster(ProofSystem[Available, Plan]):
    statement = "For each day, choose one of the people who are available."
    guarantee = "Nobody may work twice."
    many_answers = True
    examples = (
        {
            "input": {"mon": ["Kim", "Joe"], "tue": ["Kim", "Ann"], "wed": ["Tom", "Eve"], "thu": ["Tom", "Sam"]},
            "answer": {"mon": "Kim", "tue": "Ann", "wed": "Tom", "thu": "Sam"},
        },
    )

    def verify(self, x: Available, claim: Plan, coins: Random) -> None:
        week = dict(claim.answer)
        if any(person not in getattr(x, day) for day, person in week.items()):
            raise Reject("someone works on a day when they are not available")
        if len(set(week.values())) < len(week):
            raise Reject("someone works twice")

    def samplers(self) -> dict[str, Callable[[Random, int], Available]]:
        return {"teams": _team}


def _team(rng: Random, bound: int) -> Available:
    """Two people are free each day. Each day has one of its own among them, so a roster exists."""
    days = dict(zip(Available.model_fields, rng.sample(STAFF, 4), strict=True))
    others = {day: rng.choice([other for other in STAFF if other != own]) for day, own in days.items()}
    return Available(**{day: rng.sample([days[day], others[day]], 2) for day in days})
