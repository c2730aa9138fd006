"""A system on which a model with random weights is accepted half of the time, once a grammar holds it to the claim."""

from hf_selfprove import Claim, Message, ProofSystem, Reject


class Number(Message):
    n: int


class Parity(Claim):
    answer: bool


class IsEven(ProofSystem[Number, Parity]):
    def samplers(self):
        return {"uniform": lambda rng, bound: Number(n=rng.randint(0, bound))}

    def verify(self, x, claim, coins):
        if claim.answer != (x.n % 2 == 0):
            raise Reject("wrong parity")

    def prove(self, x):
        yield Parity(answer=x.n % 2 == 0)
