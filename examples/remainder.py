"""The remainder of a six-digit number on division by 7, by short division. The quotient is the proof.

A small chat model learns it from the `readable-trace` of `prove`:

    selfprove trace examples/remainder.py 271828 --annotation readable-trace
    selfprove train examples/remainder.yaml --output runs/remainder
"""

from hf_selfprove import Claim, Message, ProofSystem, Reject


class Number(Message):
    n: int


class Division(Claim):
    answer: int
    proof: int


class Remainder(ProofSystem[Number, Division]):
    statement = "Give the remainder of n on division by 7, with the quotient as the proof."
    guarantee = "An accepted answer is n modulo 7."

    def admit(self, x):
        if x.n < 0:
            raise Reject("n is negative")

    def verify(self, x, claim, coins):
        if not 0 <= claim.answer < 7:
            raise Reject("the remainder is out of range")
        if 7 * claim.proof + claim.answer != x.n:
            raise Reject("the quotient and the remainder do not give n")

    def prove(self, x):
        q = r = 0
        for d in map(int, str(x.n)):
            r = 10 * r + d
            q = 10 * q + r // 7
            r = r % 7
        yield Division(answer=r, proof=q)

    def solve(self, x):
        return x.n % 7

    def samplers(self):
        return {"six-digits": lambda rng, bound: Number(n=rng.randint(100_000, 999_999))}
