"""`evaluate` and `audit` on a verifier that accepts wrong answers, and the held-out rate among a user's own rows."""

import json
import shutil
from collections import Counter

import pytest
from helpers import snapshot
from served import completion, mock_server
from systems_of_users import write_numbers, write_system

from hf_selfprove import Claim, Message, ProofSystem, Reject, SelfProveError, audit, evaluate
from hf_selfprove.data.splits import split_of
from hf_selfprove.hub import locate_model
from hf_selfprove.systems.gcd.system import Gcd

SOLVE = """
    def solve(self, x):
        return x.n % 10
"""
ROWS = [{"n": n} for n in range(200)]


class Number(Message):
    n: int


class Digit(Claim):
    answer: int


def answering(answer):
    """A server whose answer is a function of n."""

    def reply(request):
        asked = next(turn["content"] for turn in request["messages"] if "Input: " in turn["content"])
        return completion(json.dumps({"answer": answer(json.loads(asked.rpartition("Input: ")[2])["n"])}))

    return mock_server(reply)


def last_digit(stated=0.0, actual=0.0):
    """A verifier that states one soundness error, and accepts a wrong answer with the chance `actual`."""

    class LastDigit(ProofSystem[Number, Digit]):
        soundness_error = stated

        def verify(self, x, claim, coins):
            if claim.answer != x.n % 10 and not (actual and coins.random() < actual):
                raise Reject("wrong digit")

        def solve(self, x):
            return x.n % 10

    return LastDigit()


@pytest.mark.parametrize("command", ["eval", "audit"])
def test_the_commands_count_accepted_wrong_answers_show_one_and_fail(cli, tmp_path, command):
    system = write_system(tmp_path, SOLVE, change=("answer != x.n", "answer < x.n"))
    with answering(lambda n: 77 if n % 10 == 7 else n % 10) as url:
        served = "--base-url", url, "--model", "llm", "--system", system, "--file", write_numbers(tmp_path, 50)
        text, (result,) = cli(command, *served), cli(command, *served, "--json").records
    assert text.status == 2 and "the verifier is unsound" in text.out and "Traceback" not in text.err
    assert "accepted 5 answer(s) that `solve` calls wrong. One is 77, on the input" in text.err
    assert result["wrong_answers_verified"] == 5 and result["unsound"] in text.err


def test_the_functions_raise_and_keep_their_results(tmp_path):
    class Lax(ProofSystem[Number, Digit]):
        many_answers = True

        def verify(self, x, claim, coins):
            return None

        def is_right(self, x, answer):
            return answer % 2 == x.n % 2

    with answering(lambda n: 0 if n == 3 else n) as url:
        options = {"system": Lax(), "base_url": url, "inputs": ROWS[:10]}
        with pytest.raises(SelfProveError, match=r'`is_right` calls wrong. One is 0, on the input {"n":3}') as error:
            evaluate("llm", **options)
        with pytest.raises(SelfProveError, match="unsound") as audited:
            audit("llm", output=tmp_path / "audit", **options)
    assert (error.value.result["verifiability"], error.value.result["correctness"]) == (1, 0.9)
    assert audited.value.result == json.loads((tmp_path / "audit/audit.json").read_text())


def test_an_unsound_result_is_not_saved(cli, tmp_path, monkeypatch):
    model = shutil.copytree(locate_model("builtin:gcd"), tmp_path / "model")
    before = snapshot(model)
    monkeypatch.setattr(Gcd, "solve", lambda self, x: -1)
    result = cli("eval", "--model", model, "--samples", 5, "--save")
    assert result.status == 2 and "unsound" in result.err and "not saved" in result.err and snapshot(model) == before


@pytest.mark.parametrize("measure", [evaluate, audit])
def test_a_randomized_verifier_is_held_to_the_error_that_it_states(measure):
    with answering(lambda n: -1) as url:
        options = {"base_url": url, "inputs": ROWS[:100], "max_soundness_error": 1}
        result = measure("llm", system=last_digit(stated=0.25, actual=0.25), **options)
        assert result["wrong_answers_verified"] > 10 and result["unsound"] is None
        with pytest.raises(SelfProveError, match=r"more than its soundness error of 0\.25 explains"):
            measure("llm", system=last_digit(stated=0.25, actual=0.75), **options)


def test_wrong_attempts_that_a_retry_mends_count_among_the_verifiers_chances():
    asked = Counter()

    def right_the_second_time(n):
        asked[n] += 1
        return -1 if asked[n] == 1 else n % 10

    with answering(right_the_second_time) as url:
        options = {"base_url": url, "inputs": ROWS[:100], "max_soundness_error": 1, "attempts": 2}
        result = evaluate("llm", system=last_digit(stated=0.2, actual=0.2), **options)
    assert result["verifiability"] == 1 and result["wrong_answers_verified"] > 10


def test_rows_of_the_train_split_do_not_pass_as_held_out(cli, tmp_path):
    trained = [n for n in range(100, 200) if split_of(last_digit(), Number(n=n)) == "train"]
    with answering(lambda n: n % 10 if n in trained else -1) as url:  # a model that has learned its rows by heart
        served = "--base-url", url, "--model", "llm", "--system", write_system(tmp_path, SOLVE)
        command = "eval", *served, "--file", write_numbers(tmp_path, 100)
        text, (result,) = cli(*command).out, cli(*command, "--json").records
        none = evaluate("llm", system=last_digit(), base_url=url, inputs=[{"n": trained[0]}, {"n": "x"}])
    held_out = result["held_out"]
    assert result["verifiability"] == len(trained) / 100 and held_out["samples"] == 100 - len(trained) > 0
    assert (held_out["verifiability"], held_out["correctness"], none["held_out"]) == (0, 0, None)
    assert "verifiability    0.00%" in text.partition(f"On the {100 - len(trained)} held out:")[2]
