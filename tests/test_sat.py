import json
from itertools import product
from random import Random

import pytest
from helpers import CASES, acceptance, draws

from hf_selfprove import make_dataset, verify
from hf_selfprove.proofs.provers import Guesser
from hf_selfprove.systems.sat.system import Formula, Sat

SAT = Sat()
X = Formula(variables=3, clauses=[[1, -2], [2, 3], [-1, -3]])
CLEAN = "c a comment\np cnf 3 3\n1 -2 0\n2 3 0\n-1 -3 0\n"


def verdict(x, answer):
    return verify("sat", {"input": x.model_dump(), "answer": answer})["reason"]


def test_exactly_the_satisfying_assignments_are_accepted():
    for x in draws(SAT, 20, 4):
        for values in product([False, True], repeat=4):
            holds = all(any(values[abs(literal) - 1] == (literal > 0) for literal in clause) for clause in x.clauses)
            answer = [v if value else -v for v, value in enumerate(values, start=1)]
            assert (verdict(x, Random(0).sample(answer, 4)) is None) == holds == SAT.is_right(x, answer)


@pytest.mark.parametrize("answer", [[1, -1, 2, -3], [1, 2], [1, 2, 2], [0, 1, 2], [1, 2, -3, 4], "unsatisfiable", []])
def test_what_is_no_assignment_is_rejected(answer):
    assert verdict(X, answer)


def test_a_partial_assignment_is_accepted_exactly_when_it_satisfies_every_clause():
    x = Formula(variables=3, clauses=[[1, 2], [-1, -2], [1, 3]])
    answers = [[literal for literal in each if literal] for each in product([0, 1, -1], [0, 2, -2], [0, 3, -3])]
    accepted = [answer for answer in answers if verdict(x, answer) is None]
    assert accepted == [[1, -2], [1, -2, 3], [1, -2, -3], [-1, 2, 3]]
    assert accepted == [answer for answer in answers if SAT.is_right(x, answer)]


def test_abstaining_is_never_verified(cli):
    (record,) = cli("verify", "sat", 1, "[[1],[-1]]", "", "--json").records
    assert (record["verified"], record["answer"]) == (False, None)
    assert verdict(X, None) == "the prover abstained"


def test_there_is_no_solver_and_a_guess_passes_as_often_as_theory_says():
    assert not SAT.defines("solve") and not SAT.defines("prove")
    assert acceptance(SAT, Guesser(SAT), draws(SAT, 2000)) == pytest.approx((7 / 8) ** 16, abs=0.025)


def test_the_order_of_clauses_does_not_move_a_formula_to_another_split():
    assert SAT.canonical(X) == SAT.canonical(Formula(variables=3, clauses=[[3, 2], [-3, -1], [1, -2], [2, 3]]))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "c\n" * 80 + "p  cnf 3  3 \n 1 -2 0 2\n\nc within\n3 0\t-1 -3",
        CLEAN + "%\n0\n\n",
        CLEAN.partition("\n")[2].upper(),
    ],
)
def test_dimacs_as_people_save_it(cli, tmp_path, text):
    (tmp_path / "f").write_bytes(text.encode())
    records = cli("verify", "sat", "--file", tmp_path / "f", "--json").records
    assert [record["input"] for record in records] == [X.model_dump()]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (CLEAN.removesuffix("-1 -3 0\n"), "line 2: the header gives 3 clauses, and 2 follow"),
        (CLEAN.replace("2 3 0", "2 x 0"), "on line 4 is not an integer"),
        (CLEAN.replace("2 3 0", "2 4 0"), "out of range"),
        (CLEAN.replace("cnf 3", "cnf"), "has to begin with `p cnf"),
        (CLEAN.replace("p cnf 3 3\n", ""), "has to begin with `p cnf"),
        ("p cnf 1001 1\n1 0\n", "from 1 to 1000"),
    ],
)
def test_a_bad_formula_is_rejected_alone(cli, tmp_path, text, reason):
    (tmp_path / "f.cnf").write_text(text + CLEAN + "s SATISFIABLE\nv 1 2\nv -3 0\n")
    bad, good = cli("verify", "sat", "--file", tmp_path / "f.cnf", "--json").records
    assert reason in bad["reason"] and good["answer"] == [1, 2, -3]


def test_a_folder_of_dimacs_files_gives_a_recipe_its_inputs(tmp_path):
    formulas = draws(SAT, 5)
    for number, x in enumerate(formulas):
        lines = [f"p cnf {x.variables} {len(x.clauses)}", *(" ".join(map(str, [*clause, 0])) for clause in x.clauses)]
        (tmp_path / f"{number}.cnf").write_text("\n".join(lines))
    rows = make_dataset("sat", "prompts", inputs=tmp_path, samples=len(formulas))
    assert sorted(map(str, rows["input"])) == sorted(str(formula.model_dump()) for formula in formulas)


SOLVED = CASES / "solver_files"


@pytest.mark.parametrize("case", list(map(json.loads, (SOLVED / "cases.jsonl").read_text().splitlines())), ids=str)
def test_a_formula_and_a_solvers_result_as_two_files(cli, case):
    result = cli("verify", "sat", "--file", SOLVED / case["file"], "--certificate", SOLVED / case["certificate"])
    assert result.status == (0 if case["expect"] else 1)


@pytest.mark.parametrize(
    ("result", "shown"),
    [
        ("1 -2 3 0\n", "verified"),
        ("v 1 -2\r\nv 3 0\r\ns SATISFIABLE\r\n", "verified"),
        ("UNSAT\n", "says that the formula is unsatisfiable"),
        ("INDET\n", "gives no assignment"),
        ("s SATISFIABLE\n", "gives no assignment"),
    ],
)
def test_more_results_with_the_formula_in_a_table(cli, tmp_path, result, shown):
    (tmp_path / "f").write_text('variables,clauses\n3,"[[1,2],[-1,-2],[1,3]]"\n')
    (tmp_path / "c").write_bytes(result.encode())
    assert shown in cli("verify", "sat", "--file", tmp_path / "f", "--certificate", tmp_path / "c").out


def test_minisats_result_may_follow_its_formula(cli, tmp_path):
    (tmp_path / "f").write_text(CLEAN + "SAT\n1 2 -3 0\n")
    assert cli("verify", "sat", "--file", tmp_path / "f", "--json").records[0]["answer"] == [1, 2, -3]


@pytest.mark.parametrize(
    ("formula", "result", "cause"),
    [
        (CLEAN, "1 2 0\n-1 0\n0\n", "proof of unsatisfiability"),
        (CLEAN, "d 1 2 0\n0\n", "proof of unsatisfiability"),
        (CLEAN, "5 1 0 1 2 0\n", "proof of unsatisfiability"),
        (CLEAN, "a\x02\x04\0d\x02\0", "proof of unsatisfiability"),
        (CLEAN, "s SATISFIABLE\nv 1 0\nv 2 -3 0\n", "give one assignment"),
        (CLEAN, "hello\n", "not a SAT solver's result"),
        (CLEAN, "", "not a SAT solver's result"),
        (CLEAN, CLEAN, "The certificate is a formula"),
        (CLEAN * 2, "SAT\n1 2 -3 0\n", "for one formula"),
        ("c banner\ns SATISFIABLE\nv 1 0\n", None, "--certificate"),
        ("SAT\n1 0\n", None, "--certificate"),
        ("1 2 0\n-1 0\n0\n", None, "proof of unsatisfiability"),
        ("p wcnf 2 1 9\n9 1 2 0\n", None, "WCNF"),
        ("c new style\nh 1 2 0\n3 1 0\n", None, "WCNF"),
        ("p cnf 2 1\na 1 0\ne 2 0\n1 2 0\n", None, "QDIMACS"),
    ],
)
def test_other_files_of_solvers_are_named(cli, tmp_path, formula, result, cause):
    (tmp_path / "f").write_text(formula)
    (tmp_path / "c").write_text(result or "")
    cli("verify", "sat", "--file", tmp_path / "f", *["--certificate", tmp_path / "c"] * (result is not None)).refused(
        cause
    )


def test_a_system_without_solvers_takes_no_certificate(cli):
    cli("verify", "gcd", "--file", CASES / "gcd_claims.jsonl", "--certificate", SOLVED / "small.out").refused(
        "Leave out --certificate"
    )
