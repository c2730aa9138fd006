"""Linear programs: the messages, the verifier, and the honest prover."""

from collections.abc import Generator, Iterable, Mapping
from fractions import Fraction
from math import lcm
from random import Random
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from hf_selfprove.proofs.messages import Claim, Message, Reject
from hf_selfprove.proofs.system import ProofSystem, Sampler

MAX_SIZE, MAX_DENOMINATOR_BITS = 100, 8192
Vector = Annotated[list[Fraction], Field(max_length=MAX_SIZE)]


class Program(Message):
    """Maximise objective . x, subject to matrix x <= limits and x >= 0."""

    objective: Vector
    matrix: Annotated[list[Vector], Field(max_length=MAX_SIZE)]
    limits: Vector

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        if not self.objective or [len(row) for row in self.matrix] != [len(self.objective)] * len(self.limits):
            raise ValueError("matrix must have a row for each limit, and in it a number for each of objective")
        _require_small([*self.objective, *self.limits, *(entry for row in self.matrix for entry in row)])
        return self


class Solutions(Message):
    primal: Vector = []  # noqa: RUF012 (pydantic copies a default)
    dual: Vector = []  # noqa: RUF012
    ray: Vector = []  # noqa: RUF012

    @model_validator(mode="after")
    def _is_small(self) -> Self:
        _require_small([*self.primal, *self.dual, *self.ray])
        return self


class Optimum(Claim):
    answer: Fraction | Literal["infeasible", "unbounded"]
    proof: Solutions


def _require_small(numbers: list[Fraction]) -> None:
    """Sums over many unrelated denominators would keep the verifier busy for minutes."""
    common = 1
    for denominator in {number.denominator for number in numbers}:
        common = lcm(common, denominator)
        if common.bit_length() > MAX_DENOMINATOR_BITS:
            raise ValueError(f"the fractions need a common denominator of more than {MAX_DENOMINATOR_BITS} bits")


def small_integers(rng: Random, bound: int) -> Program:
    """As many constraints as variables. Most have an optimum, and the rest are unbounded or infeasible."""

    def row(least: int) -> list[Fraction]:
        return [Fraction(rng.randint(least, 9)) for _ in range(bound)]

    return Program(objective=row(-2), matrix=[row(-4) for _ in range(bound)], limits=row(-2))


class LinearProgram(ProofSystem[Program, Optimum]):
    guarantee = (
        'An accepted answer is the exact maximum, or says rightly that the program is "infeasible" or "unbounded".'
    )
    statement = (
        "Maximise objective . x subject to matrix x <= limits and x >= 0. Prove the maximum with a primal solution x "
        "and a dual solution y >= 0, such that y matrix >= objective and objective . x = limits . y. Prove "
        '"infeasible" with a dual y >= 0 such that y matrix >= 0 and limits . y < 0. Prove "unbounded" with a feasible '
        "primal and a ray r >= 0 such that matrix r <= 0 and objective . r > 0."
    )
    examples = (
        {
            "input": {"objective": [1, 1], "matrix": [[2, 1], [1, 3]], "limits": [4, 6]},
            "answer": "14/5",
            "proof": {"primal": ["6/5", "8/5"], "dual": ["2/5", "1/5"]},
        },
    )
    bounds = 1, 2, 20
    bound_unit = "variables"

    def verify(self, x: Program, claim: Optimum, coins: Random) -> None:
        """Weak duality: objective . primal <= (dual matrix) . primal <= limits . dual, for any feasible pair."""
        proof, columns = claim.proof, range(len(x.objective))
        if claim.answer != "infeasible":
            _require_feasible(x, proof.primal, x.limits, "primal")
        if claim.answer == "unbounded":
            _require_feasible(x, proof.ray, [Fraction(0)] * len(x.limits), "ray")
            if _dot(x.objective, proof.ray) <= 0:
                raise Reject("the objective does not grow along the ray")
            return
        _require_non_negative(proof.dual, len(x.limits), "dual")
        floors = [Fraction(0)] * len(columns) if claim.answer == "infeasible" else x.objective
        if any(_dot(proof.dual, (row[column] for row in x.matrix)) < floors[column] for column in columns):
            raise Reject("the dual breaks a constraint")
        if claim.answer == "infeasible":
            if _dot(x.limits, proof.dual) >= 0:
                raise Reject("the dual shows no contradiction")
        elif _dot(x.objective, proof.primal) != claim.answer:
            raise Reject("the primal's value is not the answer")
        elif _dot(x.limits, proof.dual) != claim.answer:
            raise Reject("the dual's value is not the answer")

    def solve(self, x: Program) -> Fraction | str:
        return simplex(x.objective, x.matrix, x.limits)[0]

    def prove(self, x: Program) -> Generator[Message, Any, None]:
        answer, proof = simplex(x.objective, x.matrix, x.limits)
        yield Optimum.parse({"answer": answer, "proof": proof})

    def samplers(self) -> Mapping[str, Sampler]:
        return {"small-integers": small_integers}

    def canonical(self, x: Program) -> str:
        rows = sorted({(*row, limit) for row, limit in zip(x.matrix, x.limits, strict=True)})
        return ";".join(",".join(map(str, row)) for row in (x.objective, *rows))

    def strata(self, x: Program) -> dict[str, str]:
        answer = self.solve(x)
        return {"outcome": answer if isinstance(answer, str) else "optimum"}


def _dot(first: Iterable[Fraction], second: Iterable[Fraction]) -> Fraction:
    return sum((a * b for a, b in zip(first, second, strict=True)), Fraction(0))


def _require_non_negative(vector: list[Fraction], length: int, name: str) -> None:
    if len(vector) != length:
        raise Reject(f"the {name} has the wrong length")
    if any(entry < 0 for entry in vector):
        raise Reject(f"the {name} has a negative entry")


def _require_feasible(x: Program, vector: list[Fraction], limits: list[Fraction], name: str) -> None:
    _require_non_negative(vector, len(x.objective), name)
    if any(_dot(row, vector) > limit for row, limit in zip(x.matrix, limits, strict=True)):
        raise Reject(f"the {name} breaks a constraint")


def simplex(objective: Vector, matrix: list[Vector], limits: Vector) -> tuple[Fraction | str, dict[str, Vector]]:
    """The exact optimum, or "infeasible" or "unbounded", with its certificate. Bland's rule prevents cycling."""
    n, m = len(objective), len(limits)
    rows = [[*matrix[i], *(Fraction(i == j) for j in range(m)), limits[i]] for i in range(m)]
    costs = [*(-gain for gain in objective), *[Fraction(0)] * (m + 1)]
    basis = list(range(n, n + m))

    def pivot(row: int, column: int) -> None:
        rows[row] = [entry / rows[row][column] for entry in rows[row]]
        for other in *rows[:row], *rows[row + 1 :], costs:
            if factor := other[column]:
                other[:] = [entry - factor * by for entry, by in zip(other, rows[row], strict=True)]
        basis[row] = column

    def point(column: int) -> Vector:
        return [rows[basis.index(j)][column] if j in basis else Fraction(0) for j in range(n)]

    # Phase 1: reach a feasible basis, by the dual simplex method with no objective.
    while violated := [i for i in range(m) if rows[i][-1] < 0]:
        row = min(violated, key=basis.__getitem__)
        column = next((j for j in range(n + m) if rows[row][j] < 0), None)
        if column is None:
            return "infeasible", {"dual": rows[row][n:-1]}
        pivot(row, column)
    # Phase 2: improve the objective, by the primal simplex method.
    while (column := next((j for j in range(n + m) if costs[j] < 0), None)) is not None:
        ratios = [(rows[i][-1] / rows[i][column], basis[i], i) for i in range(m) if rows[i][column] > 0]
        if not ratios:
            ray = [Fraction(j == column) - step for j, step in enumerate(point(column))]
            return "unbounded", {"primal": point(-1), "ray": ray}
        pivot(min(ratios)[2], column)
    return costs[-1], {"primal": point(-1), "dual": costs[n:-1]}
