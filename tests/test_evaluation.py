from random import Random

import pytest

from hf_selfprove.evaluation.intervals import effective_size, wilson
from hf_selfprove.evaluation.metrics import judge, summarise
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.provers import RecordedProver
from hf_selfprove.systems.gcd.system import Gcd, Pair


def test_the_three_rates_are_told_apart():
    claims = [
        {"answer": 53, "proof": {"u": 1, "v": -1}},
        {"answer": 53, "proof": {"u": 4, "v": -5}},
        {"answer": 53},
        {"answer": 2, "proof": {"u": 0, "v": 0}},
    ]
    dialogues = driver.run(Gcd(), RecordedProver(claims), [Pair(a=212, b=159)] * 3 + [Pair(a=46, b=39)])
    result = summarise([judge(Gcd(), dialogue) for dialogue in dialogues])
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


def test_eval_of_a_file_skips_bad_rows_aloud(cli):
    from helpers import CASES

    result = cli("eval", "--file", CASES / "inputs/bad_rows.csv")
    assert result.status == 0 and "2 samples, 2 distinct, greedy" in result.out and "depth" in result.out
    assert result.err.count("Skipped line") == 3
