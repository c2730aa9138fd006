"""Systems that a model learns in seconds. All but the first have rounds and coins."""

import os
from pathlib import Path
from typing import ClassVar

from hf_selfprove import Annotation, Challenge, Claim, Message, ProofSystem, Reject, RepeatedSystem


class Number(Message):
    n: int


class Digit(Claim):
    answer: int


class Digits(Annotation):
    max_tokens: ClassVar[int] = 2

    def vocabulary(self):
        return [*"0123456789=?"]

    def prompt(self, x):
        if x.n < 0:
            raise Reject("the input is negative")
        return [*str(x.n), "="]

    def challenge(self, message, expects):
        return ["?", str(message.n)]

    def write(self, x, messages):
        return [[str(messages[-1].answer)]]

    def read(self, x, words, expects):
        return {"answer": "".join(words)}


class Copy(ProofSystem[Number, Digit]):
    """The answer is the input's last digit."""

    guarantee = "An accepted answer is the last digit of n."

    def samplers(self):
        return {"uniform": lambda rng, bound: Number(n=rng.randint(0, bound))}

    def verify(self, x, claim, coins):
        if claim.answer != x.n % 10:
            raise Reject("wrong digit")

    def solve(self, x):
        return x.n % 10

    def prove(self, x):
        yield Digit(answer=x.n % 10)

    def annotations(self):
        return {"digits": Digits}


class Guess(Copy):
    """Asks for random digits back. A wrong claim escapes whenever every coin is 0."""

    challenges: int = 3

    @property
    def rounds(self):
        return self.challenges + 1

    @property
    def soundness_error(self):
        return 1 / 10**self.challenges

    def verify(self, x, claim, coins):
        for _ in range(self.challenges):
            coin = coins.randrange(10)
            reply = yield Challenge(Number(n=coin), Digit)
            if reply.answer != coin:
                raise Reject("wrong echo")
            if coin and claim.answer != x.n % 10:
                raise Reject("wrong digit")

    def prove(self, x):
        challenge = yield Digit(answer=x.n % 10)
        while True:
            challenge = yield Digit(answer=challenge.n)


class Echo(RepeatedSystem, Copy):
    """One of Guess's challenges, repeated in contexts of its own."""

    challenges: ClassVar[int] = 1
    rounds: ClassVar[int] = 2
    repetition_error: ClassVar[float] = 0.1
    verify, prove = Guess.verify, Guess.prove


INSTALLED = Path(__file__).parent / "installed"
"""Holds the metadata of a package whose entry points are these systems, and two of `systems_of_users`."""


def install(patch):
    """Makes their names known to this process and to those that it starts, until the `MonkeyPatch` is undone."""
    patch.syspath_prepend(INSTALLED)
    patch.setenv("PYTHONPATH", os.pathsep.join(map(str, (INSTALLED, INSTALLED.parent))), prepend=os.pathsep)
