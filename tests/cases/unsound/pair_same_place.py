"""Two places whose values have a given product. The verifier forgets that -1 is a place in Python, the last."""

from itertools import combinations

from hf_selfprove import Claim, Message, ProofSystem, Reject


class Product(Message):
    values: list[int]
    product: int


class Places(Message):
    first: int
    second: int


class Exists(Claim):
    answer: bool | None
    proof: Places | None = None


def pairs(x):
    return [(i, j) for i, j in combinations(range(len(x.values)), 2) if x.values[i] * x.values[j] == x.product]


class PairProduct(ProofSystem[Product, Exists]):
    bounds = 6, 12, 20

    def verify(self, x, claim, coins):
        if not (claim.answer and claim.proof):
            raise Reject("only a pair can be proved")
        first, second = claim.proof.first, claim.proof.second
        if first == second or max(abs(first), abs(second)) >= len(x.values):
            raise Reject("these are not two places")
        if x.values[first] * x.values[second] != x.product:
            raise Reject("another product")

    def solve(self, x):
        return bool(pairs(x))

    def prove(self, x):
        found = pairs(x)
        yield Exists(answer=True, proof=Places(first=found[0][0], second=found[0][1])) if found else Exists(answer=None)

    def samplers(self):
        def draw(rng, bound):
            values = rng.sample(range(100, 10_000), bound)
            first, second = rng.sample(values, 2)
            return Product(values=values, product=first * second)

        return {"uniform": draw}
