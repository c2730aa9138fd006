from collections import Counter
from fractions import Fraction
from random import Random

import pytest
from scipy.optimize import linprog

from hf_selfprove import verify
from hf_selfprove.systems.linear_program.system import LinearProgram, Program

LP = LinearProgram()
(EXAMPLE,) = LP.examples
X = Program.parse(EXAMPLE["input"])


def verdict(x, claim):
    return verify("linear-program", {"input": x.model_dump(), **claim})["reason"]


def scipy_answer(x):
    matrix, limits = [list(map(float, row)) for row in x.matrix] or None, list(map(float, x.limits)) or None
    if linprog([0] * len(x.objective), matrix, limits).status == 2:
        return "infeasible"
    result = linprog([-float(gain) for gain in x.objective], matrix, limits)
    return pytest.approx(-result.fun, abs=1e-7) if result.status == 0 else "unbounded"


def test_the_honest_prover_is_accepted_and_agrees_with_scipy():
    rng, outcomes = Random(0), Counter()
    for _ in range(300):
        n, m = rng.randint(1, 5), rng.randint(0, 5)
        # Small numbers, so that many programs are degenerate.
        rows = [[Fraction(rng.randint(-2, 3), rng.choice([1, 1, 3])) for _ in range(n + 1)] for _ in range(m + 1)]
        x = Program(objective=rows[0][1:], matrix=[row[1:] for row in rows[1:]], limits=[row[0] for row in rows[1:]])
        claim = next(LP.prove(x))
        assert verdict(x, claim.model_dump()) is None
        assert (claim.answer if isinstance(claim.answer, str) else float(claim.answer)) == scipy_answer(x)
        outcomes[LP.strata(x)["outcome"]] += 1
    assert len(outcomes) == 3 and min(outcomes.values()) > 30


def test_a_program_that_makes_the_plain_simplex_method_cycle():
    matrix = [["1/4", -8, -1, 9], ["1/2", -12, "-1/2", 3], [0, 0, 1, 0]]
    x = Program.parse({"objective": ["3/4", -20, "1/2", -6], "matrix": matrix, "limits": [0, 0, 1]})
    assert float(LP.solve(x)) == scipy_answer(x)


@pytest.mark.parametrize(
    ("answer", "proof", "reason"),
    [
        ("2.8", {"primal": ["1.2", "1.6"], "dual": ["0.4", "0.2"]}, None),
        ("2.8000000000000000001", EXAMPLE["proof"], "the primal's value is not the answer"),
        (2, {"primal": [2, 0], "dual": ["2/5", "1/5"]}, "the dual's value is not the answer"),
        (2, {"primal": [2, 0], "dual": ["1/2", 0]}, "the dual breaks a constraint"),
        (4, {"primal": [0, 4], "dual": [1, 0]}, "the primal breaks a constraint"),
        (2, {"primal": [2, 0], "dual": [2, -1]}, "the dual has a negative entry"),
        ("14/5", {"primal": ["6/5", "8/5", 0], "dual": ["2/5", "1/5"]}, "the primal has the wrong length"),
        ("infeasible", {"dual": [0, 0]}, "the dual shows no contradiction"),
        ("unbounded", {"primal": [0, 0], "ray": [0, 0]}, "the objective does not grow along the ray"),
        ("unbounded", {"primal": [0, 0], "ray": [1, 0]}, "the ray breaks a constraint"),
    ],
)
def test_each_check_has_its_reason(answer, proof, reason):
    assert verdict(X, {"answer": answer, "proof": proof}) == reason


def test_an_infeasible_program_is_not_unbounded_although_it_has_a_ray():
    x = Program.parse({"objective": [1, 0], "matrix": [[0, 1]], "limits": [-1]})
    assert verdict(x, {"answer": "unbounded", "proof": {"primal": [0, 0], "ray": [1, 0]}})


def test_denominators_that_would_stall_the_verifier_are_refused():
    primal = [Fraction(1, 10**900 + n) for n in range(100)]
    assert "common denominator" in verdict(X, {"answer": 1, "proof": {"primal": primal}})


def test_fractions_can_be_typed_bare(cli):
    result = cli("verify", "linear-program", "1,1", "[[2,1],[1,3]]", "4 6", "14/5", "6/5, 1.6", "[2/5 1/5]", "")
    assert result.status == 0 and "answer=14/5  verified" in result.out


def test_a_table_needs_no_column_for_an_unused_part_of_the_proof(cli, tmp_path):
    (tmp_path / "lp.csv").write_text("objective;matrix;limits;answer;primal;dual\n[1];[[2]];[1];0,5;[1/2];[0.5]")
    assert cli("verify", "linear-program", "--file", tmp_path / "lp.csv").status == 0
