"""Satisfiability: the messages and the verifier. There is no solver, and no honest prover."""

from collections.abc import Mapping
from random import Random
from typing import Annotated, Self

from pydantic import Field, model_validator

from hf_selfprove.proofs.messages import Claim, Message, Reject
from hf_selfprove.proofs.system import ProofSystem, Sampler
from hf_selfprove.systems.sat.dimacs import DIMACS

MAX_VARIABLES, MAX_CLAUSES = 1000, 5000
Literals = Annotated[list[int], Field(max_length=MAX_VARIABLES)]


class Formula(Message):
    """The variables are numbered from 1. In a clause, 3 means that variable 3 is true, and -3 that it is false."""

    variables: int
    clauses: Annotated[list[Literals], Field(max_length=MAX_CLAUSES)]

    @model_validator(mode="after")
    def _is_a_formula(self) -> Self:
        if not 1 <= self.variables <= MAX_VARIABLES:
            raise ValueError(f"variables must be from 1 to {MAX_VARIABLES}")
        if not all(1 <= abs(literal) <= self.variables for clause in self.clauses for literal in clause):
            raise ValueError(f"a literal is out of range: number the variables from 1 to {self.variables}")
        return self


class Assignment(Claim):
    answer: Literals | None


def three_sat(rng: Random, bound: int) -> Formula:
    """Twice as many clauses as variables, so nearly all can be satisfied. No solution is planted."""
    picks = (sorted(rng.sample(range(1, bound + 1), 3)) for _ in range(2 * bound))
    return Formula(variables=bound, clauses=[[rng.choice((v, -v)) for v in pick] for pick in picks])


class Sat(ProofSystem[Formula, Assignment]):
    guarantee = "An accepted answer is an assignment that satisfies every clause. No answer says that none exists."
    statement = "Find an assignment that satisfies every clause. Give one literal for each variable."
    examples = ({"input": {"variables": 3, "clauses": [[1, 2], [-1, 3], [-2, -3]]}, "answer": [1, -2, 3]},)
    many_answers = True
    file_format = DIMACS
    bounds = 3, 8, MAX_VARIABLES
    bound_unit = "variables"

    def verify(self, x: Formula, claim: Assignment, coins: Random) -> None:
        true = claim.answer or []  # a variable that is left out may have either value
        if not all(1 <= abs(literal) <= x.variables for literal in true):
            raise Reject("a literal of the answer names no variable")
        if len(set(map(abs, true))) < len(true):
            raise Reject("the answer gives a variable twice")
        if (false := next(filter(set(true).isdisjoint, x.clauses), None)) is not None:
            raise Reject("a clause is not satisfied", feedback=f"No literal of the clause {false} is true.")

    def is_right(self, x: Formula, answer: list[int]) -> bool:
        assigned = sum(v in answer or -v in answer for v in range(1, x.variables + 1))
        return assigned == len(answer) and all(any(literal in answer for literal in clause) for clause in x.clauses)

    def guess(self, x: Formula, rng: Random) -> Assignment:
        return Assignment(answer=[rng.choice((v, -v)) for v in range(1, x.variables + 1)])

    def samplers(self) -> Mapping[str, Sampler]:
        return {"3-sat": three_sat}

    def canonical(self, x: Formula) -> str:
        return f"{x.variables} {sorted({tuple(sorted(set(clause))) for clause in x.clauses})}"

    def strata(self, x: Formula) -> dict[str, str]:
        return {"variables": str(x.variables)}
