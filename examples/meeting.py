"""In which month can two people meet? A task with a short prompt, which keeps RL on an LLM cheap."""

import calendar
from collections.abc import Callable
from random import Random

from hf_selfprove import Claim, Message, ProofSystem, Reject

MONTHS = calendar.month_name[1:]


class Free(Message):
    ann: list[str]
    ben: list[str]


class Month(Claim):
    answer: str


class Meeting(ProofSystem[Free, Month]):
    statement = "Name a month in which both are free."
    guarantee = "An accepted answer is in both lists."
    many_answers = True

    def verify(self, x: Free, claim: Month, coins: Random) -> None:
        if claim.answer not in x.ann or claim.answer not in x.ben:
            raise Reject("someone is not free in that month")

    def samplers(self) -> dict[str, Callable[[Random, int], Free]]:
        return {"one-in-common": _one_in_common}


def _one_in_common(rng: Random, bound: int) -> Free:
    common, anns, bens = rng.sample(MONTHS, 3)
    return Free(ann=rng.sample([common, anns], 2), ben=rng.sample([common, bens], 2))
