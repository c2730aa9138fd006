from itertools import product
from math import prod, sqrt

import pytest
from helpers import acceptance, codec_for, draws, verdict

import hf_selfprove
from hf_selfprove import SelfProveError, load
from hf_selfprove.config.codecs import new_tokenizer
from hf_selfprove.config.formats import metadata_for
from hf_selfprove.data.rows import crop_rows, transcript_rows
from hf_selfprove.data.splits import InputSource
from hf_selfprove.encoding.instructions import Json
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.provers import HonestProver
from hf_selfprove.systems import get_system
from hf_selfprove.systems.sumcheck.system import Product, SumCheater, SumCheck

SHAPES = [(31, 2, 4), (2, 1, 1), (5, 1, 3), (7, 3, 2), (11, 4, 3), (11, 8, 1)]
SMALL = SumCheck(modulus=7, variables=2, repetitions=1)
X = Product(tables=[[1, 2, 3, 4], [5, 6, 0, 1]])  # by hand: the sum is 21, and g(t) is 5, 16 and 31 at 0, 1 and 2
CLAIM = {"answer": 0, "proof": {"values": [5, 2, 3]}}


def sumcheck(modulus, degree, variables, **more):
    return SumCheck(modulus=modulus, degree=degree, variables=variables, **more)


def test_a_case_worked_by_hand():
    assert next(SMALL.prove(X)).model_dump() == CLAIM and SMALL.solve(X) == 0


@pytest.mark.parametrize("shape", [*SHAPES, (2**31 - 1, 3, 6)])
def test_the_honest_prover_is_always_accepted(shape):
    system = sumcheck(*shape)
    inputs = draws(system, 10)
    assert acceptance(system, HonestProver(system), inputs) == 1
    for x in inputs:
        assert system.solve(x) == sum(prod(table[i] for table in x.tables) for i in range(2 ** shape[2])) % shape[0]


@pytest.mark.parametrize(("shape", "repetitions"), [((31, 2, 4), 1), ((7, 3, 2), 1), ((5, 1, 3), 1), ((7, 2, 2), 3)])
def test_the_best_cheater_wins_as_often_as_theory_says(shape, repetitions):
    system, (p, d, n) = sumcheck(*shape, repetitions=repetitions), shape
    expected = (1 - (1 - d / p) ** n) ** repetitions
    assert system.soundness_error == pytest.approx(expected)
    rate = acceptance(system, SumCheater(system), draws(system, 10) * 150)
    assert rate == pytest.approx(expected, abs=3.3 * sqrt(expected * (1 - expected) / 1500))


def test_over_all_coins_the_best_cheater_meets_the_stated_error_exactly(monkeypatch):
    class Fixed:
        def __init__(self, points):
            self.randrange = lambda _, points=iter(points): next(points)  # noqa: B008

    wins = 0
    for points in product(range(7), repeat=2):
        monkeypatch.setattr(driver, "_OS_COINS", Fixed(points))
        wins += driver.run(SMALL, SumCheater(SMALL), [X])[0].accepted
    assert wins == 24 and SMALL.soundness_error == pytest.approx(24 / 49)


@pytest.mark.parametrize("shape", SHAPES[:-1])
def test_by_default_the_fewest_repetitions_reach_the_limit(shape):
    system = sumcheck(*shape)
    assert system.soundness_error <= 0.001 < sumcheck(*shape, repetitions=system.runs - 1).soundness_error


def test_a_tiny_error_never_rounds_to_none():
    assert sumcheck(2**31 - 1, 1, 1, repetitions=256).soundness_error > 0


@pytest.mark.parametrize(
    ("replies", "reason"),
    [
        ([CLAIM | {"answer": 1}], "round 1 has the wrong sum"),
        ([CLAIM | {"answer": 7}], "not in the field"),
        ([CLAIM | {"answer": -7}], "not in the field"),
        ([{"answer": 0, "proof": {"values": [12, 2, 3]}}], "not in the field"),
        ([{"answer": 0, "proof": {"values": [5, 2, 3, 1]}}], "not of the stated degree"),
        ([{"answer": 0, "proof": {"values": []}}], "not of the stated degree"),
        ([{"answer": 0, "proof": {"values": [5, 2, 3.0]}}], "not an integer"),
        ([{"answer": 0}], "proof is missing"),
        ([CLAIM, {"values": [0, 0, 0, 0]}], "not of the stated degree"),
        ([CLAIM, {"values": [0, 0, 7]}], "not in the field"),
        ([CLAIM, CLAIM], "values is missing"),
    ],
)
def test_faulty_messages(replies, reason):
    assert reason in verdict(SMALL, X, *replies)


@pytest.mark.parametrize(
    ("tables", "reason"), [([[1, 2, 3, 4]], "2 list(s) of 4"), ([[1, 2], [3, 4]], "of 4"), ([[7] * 4] * 2, "0 to 6")]
)
def test_an_input_of_another_shape_is_rejected(tables, reason):
    assert reason in verdict(SMALL, Product(tables=tables), CLAIM)


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"modulus": 49}, "must be prime"),
        ({"modulus": 65521 * 65519}, "must be prime"),
        ({"modulus": 2**61 - 1}, "modulus"),
        ({"modulus": 3, "degree": 3}, "larger than the degree"),
        ({"variables": 60}, "variables"),
        ({"repetitions": 0}, "repetitions"),
        ({"repetitions": True}, "repetitions"),
    ],
)
def test_bad_parameters_are_refused(parameters, cause):
    with pytest.raises(SelfProveError, match=cause):
        get_system("sumcheck", parameters)


def test_a_field_too_large_for_the_vocabulary_is_refused():
    with pytest.raises(SelfProveError, match="modulus up to 1024"):
        codec_for("steps", 9, "sumcheck", {"modulus": 2**31 - 1})


def test_a_crop_holds_every_value_that_it_reads():
    codec = codec_for("steps", None, "sumcheck")
    (x,) = draws(codec.system, 1)
    whole, crops, reads = transcript_rows(codec, x, "key")[0], crop_rows(codec, 4, x, "key"), 0
    for crop in crops:
        words, known = codec.encoding.text(crop["input_ids"]).split(), {}
        for before, name, value, label in zip(["", *words], words, words[1:], crop["labels"][1:], strict=False):
            if name[0].isalpha() and value.isdigit():
                if label != -100 and before != "+":
                    assert known[name] == value
                    reads += 1
                known[name] = value
    assert reads > 250 and max(len(crop["input_ids"]) for crop in crops) < len(whole["input_ids"]) / 8


def test_the_built_in_model_convinces_the_verifier_of_held_out_sums():
    prover = load("builtin:sumcheck", system="sumcheck")
    inputs = InputSource(prover.codec.system, {"uniform": 1}, 30, "validation").take(3)
    for x, record in zip(inputs, prover(inputs), strict=True):
        assert record["answer"] == sum(map(prod, zip(*x.tables, strict=True))) % 31
        assert 0 < record["soundness_error"] <= 0.001


def test_pinned_repetitions_are_the_ones_that_are_run():
    assert hf_selfprove.load("builtin:sumcheck", system=SumCheck(repetitions=20)).system.runs == 20
    assert hf_selfprove.load(system=SumCheck(repetitions=7)).system.runs == 7


def test_an_instance_pins_the_parameters_for_a_users_own_script():
    tokenizer = new_tokenizer(*metadata_for(SumCheck(modulus=17), None))
    assert metadata_for(SumCheck(modulus=17), tokenizer)[0].parameters["modulus"] == 17
    for default in "sumcheck", SumCheck():
        with pytest.raises(hf_selfprove.SelfProveError, match="modulus"):
            hf_selfprove.verifier_reward(default, tokenizer=tokenizer)


def test_an_example_is_not_used_at_other_parameters(cli):
    assert cli("check", "sumcheck", "--parameter", "modulus=17", "--samples", 5).status == 0
    for modulus, is_shown in (31, True), (17, False):
        system = SumCheck(modulus=modulus)
        assert ("Example reply" in " ".join(Json(system=system).prompt(draws(system, 1)[0]))) == is_shown
