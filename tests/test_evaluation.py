import json
import shutil
from random import Random

import pytest
from datasets import Dataset
from helpers import CASES, snapshot
from processes import in_two_processes
from served import bezout, completion, mock_server
from transformers.pipelines.pt_utils import KeyDataset

from hf_selfprove import SelfProveError, evaluate, load
from hf_selfprove.data.splits import split_of
from hf_selfprove.evaluation.intervals import effective_size, wilson
from hf_selfprove.evaluation.models import Evaluator
from hf_selfprove.hub import locate_model
from hf_selfprove.proofs.messages import NoReply
from hf_selfprove.systems.gcd.system import Gcd, Pair


def test_the_three_rates_are_told_apart():
    claims = [
        {"answer": 53, "proof": {"u": 1, "v": -1}},
        {"answer": 53, "proof": {"u": 4, "v": -5}},
        {"answer": 53},
        {"answer": 2, "proof": {"u": 0, "v": 0}},
    ]
    inputs, replies = [{"a": 212, "b": 159}] * 3 + [{"a": 46, "b": 39}], map(json.dumps, claims)
    with mock_server(lambda request: completion(next(replies))) as url:
        result = evaluate("llm", system="gcd", base_url=url, inputs=inputs, concurrency=1)
    assert (result["agreement"], result["verifiability"], result["correctness"]) == (0.25, 0.5, 0.75)
    assert (result["samples"], result["distinct_inputs"], result["constant_answer_correctness"]) == (4, 2, 0.75)
    assert result["reasons"] == {"no proof was given": 1, "the answer does not divide b": 1}
    assert {label: group["correctness"] for label, group in result["breakdown"]["depth"].items()} == {"2": 1, "5": 0}
    assert list(result["breakdown"]["gcd"]) == ["1", "11-100"]


def test_wilson_matches_a_published_value():
    assert wilson(81 / 263, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)  # Newcombe (1998)
    assert wilson(1.0, 100) == pytest.approx((0.963, 1.0), abs=1e-3)


def test_intervals_cover_the_rate_although_inputs_repeat():
    rng, inputs = Random(0), [str(index % 10 if index < 300 else index) for index in range(500)]
    covered = naive = 0
    for _ in range(300):
        solved = {name: rng.random() < 0.7 for name in sorted(set(inputs))}
        rate = sum(solved[name] for name in inputs) / len(inputs)
        (low, high), (naive_low, naive_high) = wilson(rate, effective_size(inputs)), wilson(rate, len(inputs))
        covered += low <= 0.7 <= high
        naive += naive_low <= 0.7 <= naive_high
    assert covered > 270 and naive < 200


def test_the_built_in_model_on_held_out_pairs(cli):
    (result,) = cli("eval", "--samples", 300, "--distribution", "uniform", "--json").records
    assert result["verifiability"] >= 0.98 and result["correctness"] >= result["verifiability"]
    expected = {"samples": 300, "split": "validation", "rounds": 1, "soundness_error": 0, "processes": 1}
    assert expected.items() <= result.items()


def test_malformed_rows_count_against_the_rate(cli):
    file = CASES / "inputs/bad_rows.csv"
    result = cli("eval", "--file", file)
    assert result.status == 2 and "3 row(s) are malformed. The first: line 3: a is not an integer" in result.err
    assert "5 samples" in result.out and "40.00%" in result.out and "3 of the 5 rows" in result.out
    (rates,) = cli("eval", "--file", file, "--json").records
    assert [rates[name] for name in ("samples", "verifiability", "correctness")] == [5, 0.4, 0.4]
    assert [reason[:6] for reason in rates["malformed"]] == ["line 3", "line 4", "line 5"] and not rates["reasons"]
    assert rates["by_attempt"][0]["verifiability"] == 0.4
    assert all(sum(group["samples"] for group in groups.values()) == 5 for groups in rates["breakdown"].values())


def first_number(request):
    return json.loads(request["messages"][-1]["content"].rpartition("Input: ")[2])["a"]


def test_faults_count_against_every_rate(cli, tmp_path):
    (tmp_path / "pairs.csv").write_text("a,b\n" + "".join(f"{n},{n}\n" for n in range(1, 101)))
    with mock_server(lambda request: bezout(request) if first_number(request) <= 59 else (400, {})) as url:
        command = "eval", "--base-url", url, "--model", "llm", "--system", "gcd", "--file", tmp_path / "pairs.csv"
        text, (rates,) = cli(*command), cli(*command, "--attempts", 2, "--json").records
    assert text.status == 2 and "failed on 41 row(s)" in text.err and "refused the request" in text.err
    assert "100 samples" in text.out and "59.00%" in text.out and "41 of the 100 rows" in text.out
    assert [rates[name] for name in ("samples", "verifiability", "correctness")] == [100, 0.59, 0.59]
    assert sum(rates["faults"].values()) == 41 and not rates["reasons"] and rates["agreement"] <= 0.59
    assert rates["intervals"]["verifiability"] == pytest.approx(wilson(0.59, 100))
    assert [point["verifiability"] for point in rates["by_attempt"]] == [0.59]
    large = rates["breakdown"]["gcd"]["11-100"]
    assert (large["samples"], large["verifiability"]) == (90, 49 / 90)


def test_a_fault_gives_no_higher_rate_than_a_rejection():
    def rates(reply):
        with mock_server(lambda request: bezout(request) if first_number(request) % 2 else reply) as url:
            return evaluate("llm", system="gcd", base_url=url, samples=40)

    faulted, rejected = rates((400, {})), rates(completion("I pass."))
    assert faulted["faults"] and 0 < rejected["verifiability"] < 1
    assert all(faulted[key] == rejected[key] for key in ("verifiability", "correctness", "intervals", "breakdown"))


def test_an_input_that_breaks_the_system_costs_one_row():
    class Fragile(Gcd):
        def verify(self, x, claim, coins):
            return super().verify(x, claim, coins) if 1 / x.a else None

        def strata(self, x):
            return {"inverse": str(1 // x.a)}

    with mock_server(lambda request: completion('{"answer": 1, "proof": {"u": 0, "v": 1}}')) as url:
        result = evaluate("llm", system=Fragile(), base_url=url, inputs=[{"a": a, "b": 1} for a in range(4)])
    (cause,) = result["faults"]
    assert (result["samples"], result["verifiability"]) == (4, 0.75) and "ZeroDivisionError" in cause


def test_a_result_with_a_malformed_row_is_not_saved(cli, tmp_path):
    model = shutil.copytree(locate_model("builtin:gcd"), tmp_path / "model")
    held_out = [n for n in range(1, 99) if split_of(Gcd(), Pair(a=n, b=7)) == "test"]
    (tmp_path / "pairs.csv").write_text("a,b\n" + "".join(f"{n},7\n" for n in range(1, 99)) + "x,7\n")
    before = snapshot(model)
    result = cli("eval", "--model", model, "--file", tmp_path / "pairs.csv", "--split", "test", "--save", "--json")
    assert result.status == 2 and "not saved" in result.err and snapshot(model) == before
    assert result.records[0]["samples"] == len(held_out) + 1 and result.records[0]["verifiability"] < 1


def evaluate_with_one_process_failing():
    evaluator = Evaluator("builtin:gcd")
    reply = evaluator.prover.reply
    evaluator.prover.reply = lambda batch: [NoReply("down")] * len(batch) if batch[0].input.a == 2 else reply(batch)
    result = evaluator.measure([Pair(a=n, b=1) for n in range(1, 5)], ["line 6: a is empty"]).result
    print(f"<{result['samples']} {result['verifiability']} {result['faults']}>")


def test_each_process_counts_the_faults_of_all():
    assert in_two_processes(function=evaluate_with_one_process_failing).count("<5 0.4 {'down': 2}>") == 2


def test_the_function_returns_what_the_command_prints(cli):
    printed = cli("eval", "--samples", 6, "--temperature", 2, "--attempts", 2, "--json").records[0]
    assert evaluate(locate_model("builtin:gcd"), samples=6, temperature=2, attempts=2) == printed
    pipeline = load("builtin:gcd", attempts=2)
    assert evaluate(pipeline, samples=6, temperature=2) == printed
    rows = [{"a": 212, "b": 159}, {"a": 46, "b": 39}]
    listed = evaluate(pipeline, inputs=rows)
    assert (listed["samples"], listed["verifiability"], listed["temperature"]) == (2, 1, 0)
    assert listed["tokens_written"] == sum(record["tokens_written"] for record in pipeline(rows)) / 2
    dataset = Dataset.from_list(rows)
    keyed = KeyDataset([{"input": row} for row in rows], "input")
    for inputs in dataset, dataset.with_format("torch"), dataset.to_pandas(), keyed:
        assert evaluate(pipeline, inputs=inputs) == listed


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"samples": 0}, "`samples=` is 0"),
        ({"inputs": []}, "no usable input"),
        ({"inputs": [{"a": 1}]}, "row 1: b is missing"),
        ({"inputs": [{"a": 1, "b": 2}], "bound": 9}, "leave out `distribution=`"),
        ({"system": "gcd"}, "takes no `system=`"),
    ],
)
def test_an_unusable_call_names_its_argument(arguments, cause):
    with pytest.raises(SelfProveError, match=cause):
        evaluate(load("builtin:gcd"), **arguments)
