"""The GCD proof system: its verifier, its inputs, and its honest prover."""

import math
from collections.abc import Callable, Generator, Iterator, Mapping
from random import Random
from typing import Any

from hf_selfprove.proofs.annotation import Annotation
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proofs.system import ProofSystem, Sampler
from hf_selfprove.systems.gcd.messages import Bezout, GcdClaim, Pair, euclid, signed


def _log_uniform(rng: Random, bound: int) -> int:
    number: int = round(bound ** rng.random())
    if (lost := number.bit_length() - 53) > 0:  # a float leaves these bits 0, which would make every GCD huge
        number += rng.getrandbits(lost)
    return min(bound, number)


def log_uniform(rng: Random, bound: int) -> Pair:
    """The distribution of Amit et al. (arXiv 2405.15722): every number of digits is about as likely."""
    return Pair(a=_log_uniform(rng, bound), b=_log_uniform(rng, bound))


def uniform(rng: Random, bound: int) -> Pair:
    return Pair(a=rng.randint(1, bound), b=rng.randint(1, bound))


def same_size(rng: Random, bound: int) -> Pair:
    """Both are uniform below one log-uniform limit, so that Euclid's algorithm takes many steps at every size."""
    return uniform(rng, _log_uniform(rng, bound))


def common_factor(rng: Random, bound: int) -> Pair:
    """Multiples of one number: the large GCDs, equal pairs and zeros that the other samplers seldom give."""
    factor = _log_uniform(rng, bound)
    a, b = (factor * (_log_uniform(rng, bound // factor + 1) - 1) for _ in range(2))
    return Pair(a=a, b=b)


class Gcd(ProofSystem[Pair, GcdClaim]):
    guarantee = "An accepted answer is the greatest common divisor of a and b."
    statement = (
        "Find the greatest common divisor of a and b. Prove it with integers u and v such that u*a + v*b equals it."
    )
    examples = ({"input": {"a": 212, "b": 159}, "answer": 53, "proof": {"u": 1, "v": -1}},)

    def verify(self, x: Pair, claim: GcdClaim, coins: Random) -> None:
        """Every common divisor divides u*a + v*b. So a common divisor that equals it is the greatest, up to sign."""
        if claim.proof is None:
            raise Reject("no proof was given")
        if claim.answer < 0:
            raise Reject("the answer is negative")
        for name, number in ("a", x.a), ("b", x.b):
            remainder = number % claim.answer if claim.answer else number  # zero divides only zero
            if remainder != 0:
                raise Reject(f"the answer does not divide {name}")
        if claim.proof.u * x.a + claim.proof.v * x.b != claim.answer:
            raise Reject("u*a + v*b is not the answer")

    def solve(self, x: Pair) -> int:
        return math.gcd(x.a, x.b)

    def prove(self, x: Pair) -> Generator[Message, Any, None]:
        *_, (answer, u, v), _ = euclid(abs(x.a), abs(x.b))
        u, v = signed(x, u, v)
        yield GcdClaim(answer=answer, proof=Bezout(u=u, v=v))

    def samplers(self) -> Mapping[str, Sampler]:
        return {"log-uniform": log_uniform, "uniform": uniform, "same-size": same_size, "common-factor": common_factor}

    def reorder(self, x: Pair, retry: int) -> tuple[Pair, Callable[[GcdClaim], GcdClaim]] | None:
        def back(claim: GcdClaim) -> GcdClaim:
            return GcdClaim(answer=claim.answer, proof=claim.proof and Bezout(u=claim.proof.v, v=claim.proof.u))

        return (Pair(a=x.b, b=x.a), back) if retry % 2 else None

    def domain(self, bound: int) -> Iterator[Pair]:
        return (Pair(a=a, b=b) for a in range(bound + 1) for b in range(bound + 1))

    def edge_cases(self, bound: int) -> Iterator[Pair]:
        """Numbers with long carries, pairs with large quotients, and Fibonacci pairs, which take the most steps."""
        powers = {base**n for base in (2, 10) for n in range(bound.bit_length()) if base**n <= bound}
        numbers = sorted({0, 1, 2, bound - 1, bound} | {power + step for power in powers for step in (-1, 0, 1)})
        pairs = [(n, m) for n in numbers for m in (0, 1, 3, n - 1, n, bound)]
        a, b = 1, 2
        while b <= bound:
            pairs.append((a, b))
            a, b = b, a + b
        return (Pair(a=a, b=b) for pair in pairs if 0 <= min(pair) <= max(pair) <= bound for a, b in (pair, pair[::-1]))

    def annotations(self) -> Mapping[str, type[Annotation]]:
        # Imported here so that verifying loads none of them.
        from hf_selfprove.systems.gcd import digits, steps, subtractions

        return {
            "steps": steps.Steps,
            "relay": steps.Relay,
            "places": steps.Places,
            "paper": digits.Annotated,
            "plain": digits.Plain,
            "answer-only": digits.AnswerOnly,
            "lines": digits.Lines,
            "subtractions": subtractions.Subtractions,
        }

    def canonical(self, x: Pair) -> str:
        return "{},{}".format(*sorted((abs(x.a), abs(x.b))))

    def size(self, x: Pair) -> int:
        return max(abs(x.a), abs(x.b))

    def strata(self, x: Pair) -> dict[str, str]:
        """`depth` is the number of Euclid's divisions, and `size` the number of digits of the larger input."""
        rows = list(euclid(*sorted((abs(x.a), abs(x.b)), reverse=True)))
        gcd = rows[-2][0]
        return {
            "depth": str(len(rows) - 2),
            "size": f"{len(str(rows[0][0]))}-digit",
            "gcd": str(gcd) if gcd <= 5 else "6-10" if gcd <= 10 else "11-100" if gcd <= 100 else "101+",
        }
