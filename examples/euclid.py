"""The greatest common divisor and Bezout's coefficients, by the extended Euclidean algorithm."""

import math
from collections.abc import Callable, Iterator
from random import Random

from hf_selfprove import Claim, Message, ProofSystem, Reject


class Pair(Message):
    a: int
    b: int


class Bezout(Message):
    u: int
    v: int


class Answer(Claim):
    answer: int
    proof: Bezout


def log_uniform(rng: Random, bound: int) -> Pair:
    return Pair(a=round(bound ** rng.random()), b=round(bound ** rng.random()))


def uniform(rng: Random, bound: int) -> Pair:
    return Pair(a=rng.randint(1, bound), b=rng.randint(1, bound))


class Euclid(ProofSystem[Pair, Answer]):
    guarantee = "An accepted answer is the greatest common divisor of a and b."
    bounds = 9, 9999, 10**12

    def admit(self, x: Pair) -> None:
        if min(x.a, x.b) < 1:
            raise Reject("a and b have to be positive")

    def verify(self, x: Pair, claim: Answer, coins: Random) -> None:
        if claim.answer < 1 or x.a % claim.answer or x.b % claim.answer:
            raise Reject("the answer is not a positive divisor of both")
        # Every common divisor divides this sum, so none is larger.
        if claim.proof.u * x.a + claim.proof.v * x.b != claim.answer:
            raise Reject("u*a + v*b is not the answer")

    def prove(self, x: Pair) -> Iterator[Answer]:
        a, u, v = x.a, 1, 0
        b, next_u, next_v = x.b, 0, 1
        while b != 0:
            quotient, remainder = divmod(a, b)
            a, b = b, remainder
            u, next_u = next_u, u - quotient * next_u
            v, next_v = next_v, v - quotient * next_v
        yield Answer(answer=a, proof=Bezout(u=u, v=v))

    def solve(self, x: Pair) -> int:
        return math.gcd(x.a, x.b)

    def samplers(self) -> dict[str, Callable[[Random, int], Pair]]:
        return {"log-uniform": log_uniform, "uniform": uniform}

    def canonical(self, x: Pair) -> str:
        """A pair and its mirror image are held out together."""
        return f"{min(x.a, x.b)},{max(x.a, x.b)}"
