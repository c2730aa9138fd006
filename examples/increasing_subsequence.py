"""The length of a longest increasing subsequence, by patience sorting."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from random import Random

from hf_selfprove import Claim, Message, ProofSystem, Reject


class Numbers(Message):
    values: list[int]


class Certificate(Message):
    chain: list[int]
    """The places of an increasing subsequence, from the last to the first."""
    piles: list[int]
    """A pile for each value. No pile rises, so an increasing subsequence takes at most one value from each."""


class Answer(Claim):
    answer: int
    proof: Certificate


def random_numbers(rng: Random, length: int) -> Numbers:
    return Numbers(values=[rng.randint(0, 999) for _ in range(rng.randint(length - 4, length))])


class IncreasingSubsequence(ProofSystem[Numbers, Answer]):
    guarantee = "An accepted answer is the length of a longest strictly increasing subsequence of the values."
    bounds = 5, 24, 64  # the least, the usual and the greatest length

    def verify(self, x: Numbers, claim: Answer, coins: Random) -> None:
        values, chain, piles = x.values, claim.proof.chain, claim.proof.piles
        if len(chain) != claim.answer or not all(0 <= place < len(values) for place in chain):
            raise Reject("the chain does not have as many places as the answer")
        if not all(i < j and values[i] < values[j] for j, i in pairwise(chain)):
            raise Reject("the chain does not increase")
        if len(piles) != len(values) or not all(0 <= pile < claim.answer for pile in piles):
            raise Reject("the values are not dealt onto as many piles as the answer")
        tops: dict[int, int] = {}
        for value, pile in zip(values, piles, strict=True):
            if value > tops.get(pile, value):
                raise Reject("a pile rises")
            tops[pile] = value

    def prove(self, x: Numbers) -> Iterator[Answer]:
        tops, piles = [], []
        for value in x.values:
            for pile, top in enumerate(tops):
                if value <= top:
                    tops[pile] = value
                    break
            else:
                pile = len(tops)
                tops.append(value)
            piles.append(pile)
        # When a value was dealt, the top of the pile before its own was smaller.
        chain, wanted = [], len(tops) - 1
        for place in reversed(range(len(piles))):
            if piles[place] == wanted:
                chain.append(place)
                wanted -= 1
        yield Answer(answer=len(tops), proof=Certificate(chain=chain, piles=piles))

    def solve(self, x: Numbers) -> int:
        return next(self.prove(x)).answer

    def samplers(self) -> dict[str, Callable[[Random, int], Numbers]]:
        return {"uniform": random_numbers}
