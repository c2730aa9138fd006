"""`selfprove check` passes sound verifiers, and catches faults that are planted in copies of them."""

import doctest
import json
import sys
import types

import pytest
from helpers import ROOT
from pydantic import PrivateAttr
from systems_of_users import GUESS, PROVE, write_numbers, write_system
from toy import Echo

from hf_selfprove import Claim, Message, ProofSystem, Reject, SelfProveError, check, verify
from hf_selfprove.systems import get_system, system_names

NUMERIC = "\n    def is_right(self, x, answer):\n        return int(answer == x.n % 10)"
FIXED_COINS = "        self.admit(x)\n        coins = Random({})\n"
PLANTED = {
    "no sign test": ("gcd", "if claim.answer < 0:", "if False:", "mutated claims"),
    "no divisibility": ("gcd", "if remainder != 0:", "if False:", "mutated claims"),
    "divides a only": ("gcd", '("a", x.a), ("b", x.b):', '(("a", x.a),):', "mutated claims"),
    "no identity": ("gcd", "x.b != claim.answer", "x.b is None", "mutated claims"),
    "no last evaluation": ("sumcheck", "if prod(table[0] for table in tables) % p != expected:", "if 0:", "replayed"),
    "fixed coins": ("sumcheck", "        self.admit(x)\n", FIXED_COINS.format(7), "cheater: remembered points"),
    "coins from the input": ("sumcheck", "        self.admit(x)\n", FIXED_COINS.format("str(x)"), "remembered points"),
    "edge order": (
        "graph_isomorphism",
        "edges = shuffled(getattr(x, coin), x.vertices, coins)",
        "to = coins.sample(range(x.vertices), x.vertices); edges = [[to[u], to[v]] for u, v in getattr(x, coin)]",
        "cheater: the order of the edges",
    ),
    "any permutation": ("graph_isomorphism", "permutation) != relabelled(", "permutation) is relabelled(", "claims"),
    "no lower bound": ("shortest_path", "if potentials[x.target] - potentials[x.source] != c", "if None is c", ""),
    "both signs": ("sat", "if len(set(map(abs, true))) < len(true):", "if False:", "mutated claims"),
    "negative dual": ("linear_program", "if any(entry < 0 for entry in vector):", "if False:", "claims"),
}


def faults(result):
    (report,) = result.records
    assert result.status == bool(report["faults"])
    return {test["name"]: test["counterexample"] for test in report["tests"] if test["counterexample"]}


@pytest.mark.parametrize("name", system_names())
def test_the_shipped_systems_pass(cli, name):
    result = cli("check", name, "--samples", 20, "--json")
    assert not faults(result) and result.records[0]["soundness_tested"]
    assert {"completeness", "round trips", "mutated claims"} <= {test["name"] for test in result.records[0]["tests"]}


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_is_caught_with_a_true_counterexample(cli, tmp_path, fault):
    name, sound, flawed, test = PLANTED[fault]
    source = (ROOT / "hf_selfprove/systems" / name / "system.py").read_text()
    assert source.count(sound) == 1
    (tmp_path / "flawed.py").write_text(source.replace(sound, flawed))
    found = faults(cli("check", tmp_path / "flawed.py", "--samples", 40, "--json"))
    example = next(example for title, example in found.items() if test in title)
    system = get_system(name.replace("_", "-"))
    x, claim = system.input_type.parse(example["input"]), system.claim_type.parse(example["dialogue"][0])
    assert "A wrong answer was accepted" in example["fault"] and system.is_right(x, claim.answer) is False
    assert ("fresh coins" in found) == ("coins" in fault)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/cases/unsound/*.py")), ids=lambda path: path.stem)
def test_a_fault_that_a_samplers_inputs_seldom_show_is_caught_at_every_seed(path, seed):
    (found,) = [test["counterexample"] for test in check(path, seed=seed)["tests"] if test["name"] == "small inputs"]
    record, system = verify(path, {"input": found["input"], **found["dialogue"][0]}), get_system(path)
    x, claim = system.input_type.parse(found["input"]), system.claim_type.parse(found["dialogue"][0])
    assert record["verified"] and system.rightness(x, claim) is False


@pytest.mark.parametrize("is_exact", [True, False])
def test_an_answer_in_text_gets_the_text_probes(is_exact):
    class Word(Claim):
        answer: str

    class Parity(ProofSystem[Number, Word]):
        examples = ({"input": {"n": 3}, "answer": "odd"},)

        def verify(self, x, claim, coins):
            words = claim.answer.lower().split()
            if (words != [self.solve(x)]) if is_exact else self.solve(x) not in words:
                raise Reject("the other parity")

        def solve(self, x):
            return ("even", "odd")[x.n % 2]

    (found,) = [test["counterexample"] for test in check(Parity, samples=5)["tests"] if test["name"] == "text answers"]
    assert found is None if is_exact else "odd or" in found["dialogue"][0]["answer"]


def test_a_private_reference_is_never_edited():
    report = check(ROOT / "examples/sql.py", samples=10)
    assert not report["faults"] and report["inputs"] == 1 and any("`Private`" in gap for gap in report["untested"])


def test_the_report_shows_the_counterexample_and_what_it_could_not_test(cli, tmp_path):
    numbers = write_numbers(tmp_path, 30)
    result = cli("check", write_system(tmp_path, GUESS), "--file", numbers)
    assert result.status == 0 and "evidence, and no proof" in result.out
    assert "Not tested: Whether an accepted answer is right" in result.out and "takes an honest prover" in result.out
    lax = write_system(tmp_path, GUESS, change=("claim.answer != x.n % 10", "claim.answer % 10 != x.n % 10"))
    result = cli("check", lax, "--file", numbers)
    assert result.status == 1 and "and so was" in result.out and 'prover:   {"answer": ' in result.out
    assert "No fault was found" not in result.out


def test_a_check_that_could_test_nothing_does_not_pass(cli, tmp_path):
    result = cli("check", write_system(tmp_path))
    assert result.status == 2 and "there are no inputs" in result.out and "No fault" not in result.out


def test_a_files_answers_stand_in_for_the_honest_prover(cli, tmp_path):
    (tmp_path / "right.csv").write_text("n,Answer\n17,7\n23,3\n41,\n")
    (tmp_path / "wrong.jsonl").write_text(json.dumps({"input": {"n": 17}, "answer": 8}))
    result = cli("check", write_system(tmp_path), "--file", tmp_path / "right.csv", "--json")
    assert not faults(result) and result.records[0]["tests"][0] == {
        "name": "completeness",
        "runs": 2,
        "counterexample": None,
    }
    found = faults(cli("check", write_system(tmp_path), "--file", tmp_path / "wrong.jsonl", "--json"))
    assert "wrong digit" in found["completeness"]["fault"]


@pytest.mark.parametrize(
    ("parts", "change", "test", "phrase"),
    [
        ([PROVE], ("claim.answer !=", "[*range(10)][claim.answer] !="), "malformed messages", "IndexError"),
        ([PROVE], ("answer=x.n % 10", "answer=x.n % 9"), "completeness", "honest prover was rejected"),
        ([PROVE], ("answer=x.n % 10", "answer=x.m"), "completeness", "line 19"),
        ([PROVE], ("if claim", "if __import__('random').random() < 2 and claim"), "repeatability", "of its own"),
        ([PROVE, NUMERIC], ("claim.answer != x.n % 10", "claim.answer > 9"), "mutated claims", "wrong answer"),
        ([PROVE], ("yield Digit", "Digit"), "completeness", "yields no claim, and returns none"),
        ([PROVE, "    many_answers = True"], ("raise Reject", "Reject"), "rejections", "accepted all"),
        (
            [PROVE],
            ("        if claim", "        while claim.answer < 0: pass\n        if claim"),
            "malformed messages",
            "still running",
        ),
    ],
)
def test_faults_of_other_kinds(cli, tmp_path, monkeypatch, parts, change, test, phrase):
    monkeypatch.setattr("hf_selfprove.checking.trial.TIME_LIMIT", 1)
    system = write_system(tmp_path, *parts, change=change)
    assert phrase in faults(cli("check", system, "--file", write_numbers(tmp_path, 30), "--json"))[test]["fault"]


def test_an_annotation_that_loses_a_message_is_caught(cli, toy_systems, monkeypatch):
    assert not faults(cli("check", "echo", "--samples", 10, "--json"))
    monkeypatch.setattr("toy.Digits.read", lambda self, x, words, expects: {"answer": 0})
    assert "reads back as" in faults(cli("check", "copy", "--samples", 10, "--json"))["round trips"]["fault"]


def test_a_soundness_error_that_is_understated_is_caught(cli, toy_systems, monkeypatch):
    monkeypatch.setattr("toy.Echo.repetition_error", 0.001)
    assert "stated error" in faults(cli("check", "echo", "--samples", 10, "--json"))["mutated claims"]["fault"]


def test_an_honest_provers_error_comes_with_its_input(cli, tmp_path):
    system = write_system(tmp_path, PROVE, change=("answer=x.n % 10", "answer=x.n % 10 + 0 // (x.n - 23)"))
    (tmp_path / "inputs.csv").write_text("n\n17\n23\n")
    found = faults(cli("check", system, "--file", tmp_path / "inputs.csv", "--json"))["completeness"]
    assert "ZeroDivisionError" in found["fault"] and found["input"] == {"n": 23}


class Number(Message):
    n: int


class Factor(Claim):
    answer: int


class Factoring(ProofSystem[Number, Factor]):
    many_answers = True
    examples = ({"input": {"n": 91}, "answer": 7},)
    _divides: bool = PrivateAttr(True)

    def verify(self, x, claim, coins):
        if not 1 < claim.answer < x.n or (self._divides and x.n % claim.answer):
            raise Reject("no proper factor")


def factoring(divides=True, **members):
    system = type("Variant", (Factoring,), {"__module__": __name__, **members})()
    system._divides = divides
    return system


def labelled(answer, expect):
    return {"n": 91, "answer": answer, "expect": expect}


def is_factor(self, x, answer):
    return x.n % answer == 0 and 1 < answer < x.n  # raises for 0, which the verifier rejects


@pytest.mark.parametrize(
    ("members", "claims"),
    [
        ({}, None),
        ({"is_right": lambda self, x, answer: None}, None),
        ({"is_right": lambda self, x, answer: True}, None),
        ({"solve": lambda self, x: 7}, None),
        ({"is_right": is_factor, "examples": (), "samplers": lambda self: {"one": lambda *_: Number(n=91)}}, None),
        ({"is_right": is_factor, "soundness_error": 1.0}, None),
        ({}, [labelled(7, True), labelled(13, True)]),
        ({}, [labelled(7, True), labelled("seven", False)]),
    ],
)
def test_soundness_is_untested_unless_a_wrong_answer_could_be_recognised(members, claims):
    report = check(factoring(divides=False, **members), claims=claims, samples=10)
    assert (report["faults"], report["soundness_tested"]) == (0, False)
    assert report["untested"][0].startswith("Soundness")


@pytest.mark.parametrize("divides", [True, False])
@pytest.mark.parametrize(("members", "claims"), [({"is_right": is_factor}, None), ({}, [labelled(8, False)])])
def test_a_reference_or_a_wrong_claim_tests_the_callers_own_object(divides, members, claims):
    report = check(factoring(divides, **members), claims=claims, samples=10)
    assert report["soundness_tested"] and bool(report["faults"]) != divides
    assert json.loads(json.dumps(report)) == report


def test_labelled_claims_are_all_tried_from_json_lines_or_csv(tmp_path):
    path = ROOT / "tests/cases/gcd_claims.jsonl"
    report = check("gcd", claims=path, samples=1)
    assert not report["faults"] and report["tests"][0] == {
        "name": "labelled claims",
        "runs": 17,
        "counterexample": None,
    }
    assert any("2 claim(s) labelled false" in gap for gap in report["untested"])
    (tmp_path / "claims.csv").write_text(
        "a,b,answer,u,v,Expect\n12,18,6,-1,1,TRUE\n12,18,3,1,-1,true\n12,18,3,1,-1,0\n4,6,2,-1,1,False\n"
    )
    report = check("gcd", claims=str(tmp_path / "claims.csv"), samples=1)
    fault = report["tests"][0]["counterexample"]["fault"]
    assert report["faults"] == 1 and "line 3 is labelled true" in fault and "2 of 4 verdicts differ" in fault


def test_a_lucky_wrong_claim_is_no_fault_of_a_randomized_verifier():
    claims = [{"n": 17, "answer": 7, "expect": True}, *[{"n": 17, "answer": 8, "expect": False}] * 40]
    test = check(Echo, claims=claims, samples=1)["tests"][0]
    assert test["runs"] > len(claims) and not test["counterexample"]  # some were lucky, and were run again


@pytest.mark.parametrize(
    ("argument", "text", "phrase"),
    [
        ("file", "n\n91\nabc\n", "line 3: n is not an integer"),
        ("file", "n,answer,expect\n91,8,false\n", "labelled claims"),
        ("claims", "n,answer,expect\n91,7,true\nabc,8,false\n", "line 3: n is not an integer"),
        ("claims", "n,answer,expect\n91,7,true\n91,8,perhaps\n", "line 3: a labelled claim needs"),
        ("claims", '{"n": 91, "answer": 7}', "line 1: a labelled claim needs"),
        ("claims", '{"n": 91, "anser": 8, "expect": false}', "line 1: a labelled claim needs"),
        ("claims", '{"n": 91, "answer": 7, "expect": true}\n{"n": 91, "answer"\n', "line 2"),
        ("claims", "n,answer,expect\n", "no rows"),
    ],
)
def test_a_malformed_row_is_never_skipped(tmp_path, argument, text, phrase):
    (tmp_path / "rows").write_text(text)
    with pytest.raises(SelfProveError, match=phrase):
        check(Factoring, **{argument: tmp_path / "rows"})


def test_a_misspelt_part_of_a_proof_is_a_malformed_row():
    row = {"vertices": 1, "edges": [], "source": 0, "target": 0, "answer": 1, "path": [0], "potentails": [0]}
    with pytest.raises(SelfProveError, match=r"row 1: .*potentails"):
        check("shortest-path", claims=[row | {"expect": False}])


def test_rows_past_the_number_of_samples_are_reported():
    report = check(Factoring, file=[{"n": n} for n in range(30)], samples=10)
    assert any(gap.startswith("20 of your 30 inputs") for gap in report["untested"])


def test_the_example_in_the_docstring():
    assert doctest.testmod(sys.modules[check.__module__]) == (0, 3)


def test_an_error_in_a_system_with_no_file_is_reported_with_its_cell(monkeypatch):
    notebook = types.ModuleType("notebook")
    monkeypatch.setitem(sys.modules, "notebook", notebook)
    cell = (ROOT / "examples/bipartite.py").read_text().replace("paths = search(x)", "paths = [][0]")
    exec(compile(cell, "<cell 3>", "exec"), vars(notebook))
    faults = json.dumps(check(notebook.Bipartite(), samples=5)["tests"])
    assert "raised IndexError (list index out of range) in <cell 3>, line" in faults
