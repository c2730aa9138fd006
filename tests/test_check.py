"""`selfprove check` passes sound verifiers, and catches faults that are planted in copies of them."""

import json

import pytest
from helpers import ROOT
from systems_of_users import GUESS, PROVE, write_numbers, write_system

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
    "both signs": ("sat", "if sorted(map(abs, claim.answer or ())) != list(", "if None is list(", "mutated claims"),
    "negative dual": ("linear_program", "if any(entry < 0 for entry in vector):", "if False:", "claims"),
}


def faults(result):
    (report,) = result.records
    assert result.status == bool(report["faults"])
    return {test["name"]: test["counterexample"] for test in report["tests"] if test["counterexample"]}


@pytest.mark.parametrize("name", system_names())
def test_the_shipped_systems_pass(cli, name):
    result = cli("check", name, "--samples", 20, "--json")
    assert not faults(result)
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
        ([PROVE], ("yield Digit", "return Digit"), "completeness", "has to yield"),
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
