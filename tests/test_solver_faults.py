"""A `solve`, `is_right`, `prove`, `strata` or `canonical` that raises or never ends costs one row."""

import json
import time

import pytest
from served import completion, mock_server
from systems_of_users import write_system

from hf_selfprove import SelfProveError, audit, check, evaluate, make_dataset

ROWS = [{"n": n} for n in (4, 1, 6, 9)]
RAISES, LOOPS = "1 // (x.n - 1)", "while x.n == 1: pass"
ENDINGS = {
    "solve": "return x.n % 10",
    "is_right": "return answer == x.n % 10",
    "prove": "yield Digit(answer=x.n % 10)",
    "strata": "return {'parity': str(x.n % 2)}",
    "canonical": "return str(x.n)",
}
SAMPLERS = """
    def samplers(self):
        return {"uniform": lambda rng, bound: Number(n=rng.randint(1, min(bound, 300)))}
"""
TRIAL_DIVISION = """
    def prove(self, x):
        factor = 2
        while x.n % factor:
            factor += 1
        yield Digit(answer=x.n % 10)
"""


def method(name, line):
    """Its `line` is line 19 of the system's file."""
    return f"\n    def {name}(self, x, answer=None):\n        {line}\n        {ENDINGS[name]}\n"


@pytest.fixture(autouse=True)
def short_limits(monkeypatch):
    monkeypatch.setattr("hf_selfprove.proofs.guard._LEAST", 0.1)
    monkeypatch.setattr("hf_selfprove.proofs.guard._LEAST_AT_FIRST", 1)
    monkeypatch.setattr("hf_selfprove.proofs.guard._LONGEST", 5)  # or one slow call would allow minutes
    monkeypatch.setattr("hf_selfprove.tracing.runs._SECONDS", 0.1)


@pytest.fixture(scope="module")
def served():
    def reply(request):
        n = json.loads(request["messages"][-1]["content"].rpartition("Input: ")[2])["n"]
        return completion(json.dumps({"answer": n % 10}))

    with mock_server(reply) as url:
        yield {"model": "llm", "base_url": url}


@pytest.mark.parametrize("name", ENDINGS)
@pytest.mark.parametrize(("line", "phrase"), [(RAISES, "ZeroDivisionError"), (LOOPS, "still running")])
def test_an_evaluation_loses_one_row(served, tmp_path, name, line, phrase):
    result = evaluate(system=write_system(tmp_path, method(name, line)), inputs=ROWS, **served)
    (cause,) = result["faults"]
    assert all(part in cause for part in ('{"n":1}', f"`{name}`", phrase, "last_digit.py, line 19"))
    assert (result["samples"], result["verifiability"], result["by_attempt"][0]["verifiability"]) == (4, 0.75, 0.75)


def test_a_row_without_a_split_counts_in_the_one_that_is_measured(served, tmp_path):
    result = evaluate(system=write_system(tmp_path, method("canonical", RAISES)), inputs=ROWS, split="train", **served)
    assert sum(result["faults"].values()) == 1 < result["samples"]


def test_an_audit_loses_one_row(served, tmp_path):
    result = audit(system=write_system(tmp_path, method("solve", LOOPS)), inputs=ROWS, **served)
    assert (result["inputs"], result["failures"]) == (4, 1) and '{"n":1}' in next(iter(result["faults"]))


def test_a_fault_does_not_hide_an_unsound_verifier(served, tmp_path):
    solve = "\n    def solve(self, x):\n        return 0 if x.n == 1 else x.n % 10\n"
    with pytest.raises(SelfProveError, match="unsound"):
        evaluate(system=write_system(tmp_path, method("prove", RAISES), solve), inputs=ROWS, **served)


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(10_000))  # reading the clock is a system call, whose time does not count


@pytest.mark.parametrize(
    ("line", "more"),
    [
        ("spin(0.5 if x.n == 6 else 0.2)", ""),
        ("time.sleep(0.3 if x.n == 6 else 0)", ""),
        ("spin(0.3 if x.n == 6 else 0)", "    solve_timeout = 60\n"),
    ],
)
def test_a_solver_that_is_only_slow_is_left_to_finish(served, tmp_path, line, more):
    imports = "from hf_selfprove", f"from {__name__} import spin, time\nfrom hf_selfprove"
    system = write_system(tmp_path, method("is_right", line), more, change=imports)
    assert evaluate(system=system, inputs=ROWS, **served)["correctness"] == 1


def test_transcripts_leave_out_the_input_on_which_the_solver_never_ends(tmp_path, caplog):
    system = write_system(tmp_path, TRIAL_DIVISION, SAMPLERS)
    rows = make_dataset(system, bound=30, samples=100)
    assert len(rows) == 100 and {"n": 1} not in list(rows["input"])
    assert 'left out: On the input {"n":1}, `prove`' in caplog.text and "last_digit.py, line 2" in caplog.text


def test_trace_and_check_name_the_input_and_the_line(cli, tmp_path):
    system = write_system(tmp_path, TRIAL_DIVISION, SAMPLERS)
    cli("trace", system, 1).refused('{"n":1}', "still running", "last_digit.py, line 2")
    others = cli("trace", system, 15, "--bound", 30)
    assert others.status == 0 and "factor += 1" in others.out and "fitted without 1 input" in others.err
    found = {test["name"]: test["counterexample"] for test in check(system, file=ROWS, samples=4)["tests"]}
    assert found["completeness"]["input"] == {"n": 1} and "still running" in found["completeness"]["fault"]


def test_trace_advises_only_flags_that_it_has(cli, tmp_path):
    assert "--" not in cli("trace", write_system(tmp_path), 1).err
    prove = "\n    def prove(self, x):\n        big = x.n * 10**22\n        yield Digit(answer=x.n % 10)\n"
    system = write_system(tmp_path, prove, SAMPLERS)
    cli("trace", system, 5).refused("over 24 digits", "--bound")
    assert cli("trace", system, 5, "--bound", 9).status == 0
