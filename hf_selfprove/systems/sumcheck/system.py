"""The sum-check protocol of Lund, Fortnow, Karloff and Nisan: its verifier, its honest prover, and a cheater.

The polynomial is a product of `degree` multilinear ones. Each is given by its table of values on the cube, in which
the lowest bit of the index is the first variable.
"""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import islice
from math import isqrt, prod
from random import Random
from typing import Any, Self

from pydantic import Field, model_validator

from hf_selfprove.proofs.annotation import Annotation
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.driver import Prover
from hf_selfprove.proofs.messages import Challenge, Message, Reject
from hf_selfprove.proofs.provers import HonestProver
from hf_selfprove.proofs.system import RepeatedSystem, Sampler
from hf_selfprove.systems.sumcheck.messages import (
    MAX_DEGREE,
    MAX_MODULUS,
    MAX_VARIABLES,
    Point,
    Polynomial,
    Product,
    SumClaim,
)


class SumCheck(RepeatedSystem[Product, SumClaim]):
    name = "sumcheck"
    guarantee = "An accepted answer is the sum, in the field, of the products of the tables' entries at each index."
    statement = (
        "Each table lists a multilinear polynomial's values on the Boolean cube, with the first variable in the lowest "
        "bit of the index. Find the sum of their product over the cube, modulo the modulus. The proof is that sum as a "
        "polynomial in the first variable, by its values at 0, 1, ..., degree. The verifier then fixes that variable "
        "at a value, and you reply with the polynomial in the next one."
    )
    examples = (
        {
            "input": {"tables": [[3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 3], [1, 0] * 8]},
            "answer": 11,
            "proof": {"values": [11, 0, 28]},
        },
    )
    exchanges = Point, Polynomial

    modulus: int = Field(31, ge=2, le=MAX_MODULUS, strict=True)
    degree: int = Field(2, ge=1, le=MAX_DEGREE, strict=True)
    variables: int = Field(4, ge=1, le=MAX_VARIABLES, strict=True)

    @model_validator(mode="after")
    def _is_a_field(self) -> Self:
        if any(self.modulus % factor == 0 for factor in range(2, isqrt(self.modulus) + 1)):
            raise ValueError(f"the modulus must be prime, and {self.modulus} is not")
        if self.modulus <= self.degree:
            raise ValueError("the modulus must be larger than the degree")
        return self

    def admit(self, x: Product) -> None:
        if [len(table) for table in x.tables] != [2**self.variables] * self.degree:
            raise Reject(f"tables must be {self.degree} list(s) of {2**self.variables} numbers")
        if not all(0 <= value < self.modulus for table in x.tables for value in table):
            raise Reject(f"tables must hold numbers from 0 to {self.modulus - 1}")

    def verify(self, x: Product, claim: SumClaim, coins: Random) -> Generator[Challenge, Any, None]:
        """Each round reduces a claim about a sum to one at a random point. The last claim is checked directly."""
        self.admit(x)
        p, expected, values, tables = self.modulus, claim.answer, claim.proof.values, x.tables
        for variable in range(1, self.variables + 1):
            if not 1 <= len(values) <= self.degree + 1:
                raise Reject("a polynomial is not of the stated degree")
            if not all(0 <= value < p for value in (expected, *values)):
                raise Reject("a value is not in the field")
            if (interpolate(values, 0, p) + interpolate(values, 1, p)) % p != expected:
                raise Reject(f"the polynomial of round {variable} has the wrong sum")
            point = coins.randrange(p)
            expected, tables = interpolate(values, point, p), self.fix(tables, point)
            if variable < self.variables:
                values = (yield Challenge(Point(variable=variable, value=point), Polynomial)).values
        if prod(table[0] for table in tables) % p != expected:
            raise Reject("the last polynomial is wrong at a random point")

    def fix(self, tables: list[list[int]], point: int) -> list[list[int]]:
        """The tables of the other variables, once the first has been set to `point`."""
        pairs = (zip(table[::2], table[1::2], strict=True) for table in tables)
        return [[(low + point * (high - low)) % self.modulus for low, high in each] for each in pairs]

    @property
    def rounds(self) -> int:
        return self.variables

    @property
    def repetition_error(self) -> float:
        """A lie passes if in some round the point is one of at most `degree` where it equals the true polynomial."""
        return float(1 - (1 - Fraction(self.degree, self.modulus)) ** self.variables)

    def solve(self, x: Product) -> int:
        return self._total(x.tables)

    def prove(self, x: Product) -> Generator[Message, Any, None]:
        tables = x.tables
        point = yield SumClaim(answer=self._total(tables), proof=self._polynomial(tables))
        while True:
            tables = self.fix(tables, point.value)
            point = yield self._polynomial(tables)

    def _total(self, tables: list[list[int]]) -> int:
        return sum(map(prod, zip(*tables, strict=True))) % self.modulus

    def _polynomial(self, tables: list[list[int]]) -> Polynomial:
        return Polynomial(values=[self._total(self.fix(tables, point)) for point in range(self.degree + 1)])

    def cheaters(self) -> Mapping[str, Prover]:
        return {"false polynomials": SumCheater(self), "remembered points": SumCheater(self, remembers=True)}

    def samplers(self) -> Mapping[str, Sampler]:
        def uniform(rng: Random, bound: int) -> Product:
            return Product(tables=[rng.choices(range(bound + 1), k=2**self.variables) for _ in range(self.degree)])

        return {"uniform": uniform}

    @property
    def bounds(self) -> tuple[int, int, int]:
        return 1, self.modulus - 1, self.modulus - 1

    def annotations(self) -> Mapping[str, type[Annotation]]:
        from hf_selfprove.systems.sumcheck.steps import Steps

        return {"steps": Steps}

    def canonical(self, x: Product) -> str:
        return str(sorted(x.tables))


def interpolate(values: list[int], point: int, p: int) -> int:
    """Lagrange's formula for the polynomial of least degree that has `values` at 0, 1, 2 and so on."""
    nodes = range(len(values))
    return sum(values[i] * prod((point - j) * pow(i - j, -1, p) for j in nodes if j != i) for i in nodes) % p


@dataclass
class SumCheater:
    """The optimal cheater: each false polynomial equals the true one at as many points as the degree allows.

    If it `remembers`, one of those points is the one that the verifier last picked in that round.
    """

    system: SumCheck
    remembers: bool = False
    _seen: dict[tuple[str, int], int] = field(default_factory=dict)

    def reply(self, dialogues: Sequence[Dialogue]) -> list[object]:
        return [self._lie(dialogue) for dialogue in dialogues]

    def _lie(self, dialogue: Dialogue) -> dict[str, Any]:
        truths: list[Any] = HonestProver(self.system).replies(dialogue)
        p, turn, name = self.system.modulus, len(truths) - 1, repr(dialogue.input)
        gap = 1  # by how much the sum that the verifier now expects differs from the true sum
        if dialogue.messages:
            told, truth = (_values(message) for message in (dialogue.messages[-2], truths[-2]))
            point = self._seen[name, turn - 1] = dialogue.messages[-1].model_dump()["value"]
            gap = interpolate(told, point, p) - interpolate(truth, point, p)
        error = self._error(self._seen.get((name, turn), 0) if self.remembers else 0)
        lie = {"values": [(value + gap * off) % p for value, off in zip(_values(truths[-1]), error, strict=True)]}
        return lie if dialogue.messages else {"answer": (truths[0].answer + 1) % p, "proof": lie}

    def _error(self, root: int) -> list[int]:
        """A polynomial that adds 1 to the sum, and is 0 at `root` if one can be."""
        p, degree = self.system.modulus, self.system.degree
        for first in root, 0:
            others = list(islice((point for point in range(p) if point != first), degree))
            for roots in ([first, *others[:skip], *others[skip + 1 :]] for skip in reversed(range(degree))):
                error = [prod(t - each for each in roots) for t in range(degree + 1)]
                if (total := error[0] + error[1]) % p:
                    return [value * pow(total, -1, p) for value in error]
        raise AssertionError("a polynomial that is 0 at 0 and not at 1 has a sum")


def _values(message: Any) -> list[int]:
    """The polynomial of a claim or of a later reply."""
    return getattr(message, "proof", message).values
