"""The largest sum of a run of neighbouring numbers, by Kadane's algorithm."""

from collections.abc import Callable, Iterator
from random import Random

from hf_selfprove import Claim, Message, ProofSystem, Reject


class Numbers(Message):
    values: list[int]


class Certificate(Message):
    start: int
    end: int
    limits: list[int]
    """No run that ends at place i has a larger sum than limits[i]."""


class Answer(Claim):
    answer: int
    proof: Certificate


def random_numbers(rng: Random, length: int) -> Numbers:
    return Numbers(values=[rng.randint(-999, 999) for _ in range(rng.randint(length - 4, length))])


class MaxSubarray(ProofSystem[Numbers, Answer]):
    guarantee = "An accepted answer is the largest sum of a run of the values, which may be empty."
    bounds = 5, 16, 64  # the least, the usual and the greatest length

    def verify(self, x: Numbers, claim: Answer, coins: Random) -> None:
        start, end, limits = claim.proof.start, claim.proof.end, claim.proof.limits
        if not 0 <= start <= end <= len(x.values) or sum(x.values[start:end]) != claim.answer:
            raise Reject("the run does not add up to the answer")
        if len(limits) != len(x.values):
            raise Reject("there is not one limit for each value")
        # A run that ends at a place is empty, or is one that ends just before with one value more.
        for before, value, limit in zip([0, *limits], x.values, limits, strict=False):
            if limit < max(0, before + value):
                raise Reject("a limit is too low")
        if claim.answer < max(limits, default=0):
            raise Reject("a limit is above the answer")

    def prove(self, x: Numbers) -> Iterator[Answer]:
        best, start, end = 0, 0, 0
        total, first = 0, 0
        limits = []
        for i, value in enumerate(x.values):
            total += value
            if total < 0:
                total, first = 0, i + 1
            elif total > best:
                best, start, end = total, first, i + 1
            limits.append(total)
        yield Answer(answer=best, proof=Certificate(start=start, end=end, limits=limits))

    def solve(self, x: Numbers) -> int:
        return next(self.prove(x)).answer

    def samplers(self) -> dict[str, Callable[[Random, int], Numbers]]:
        return {"uniform": random_numbers}
