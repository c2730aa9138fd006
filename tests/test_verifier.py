import json
import math
from decimal import Decimal
from random import Random

import numpy as np
import pytest
from helpers import CASES
from hypothesis import given
from hypothesis import strategies as st

import hf_selfprove
from hf_selfprove.systems.gcd.system import Gcd, Pair

numbers = st.integers(-30, 30) | st.integers(-(10**40), 10**40)
CLAIMS = [json.loads(line) for line in (CASES / "gcd_claims.jsonl").read_text().splitlines()]


def verdict(a, b, answer, u, v):
    return hf_selfprove.verify("gcd", {"input": {"a": a, "b": b}, "answer": answer, "proof": {"u": u, "v": v}})


def honest(a, b):
    return next(Gcd().prove(Pair(a=a, b=b)))


def record_of(value):
    """The record of a claim whose input `a` is `value`."""
    return verdict(value, 1, 1, 0, 1)


@given(numbers, numbers)
def test_completeness(a, b):
    claim = honest(a, b)
    assert verdict(a, b, claim.answer, claim.proof.u, claim.proof.v)["verified"] and claim.answer == math.gcd(a, b)


@given(numbers, numbers, numbers, numbers)
def test_a_combination_is_accepted_exactly_when_it_is_the_gcd(a, b, u, v):
    assert verdict(a, b, u * a + v * b, u, v)["verified"] == (u * a + v * b == math.gcd(a, b))


def test_soundness_on_every_small_claim():
    span = range(-4, 5)
    for a, b in ((a, b) for a in span for b in span):
        accepted = {y for y in span for u in span for v in span if verdict(a, b, y, u, v)["verified"]}
        assert accepted == {math.gcd(a, b)}


@given(numbers.filter(bool), numbers, st.integers(1, 1000))
def test_a_proof_that_differs_from_the_honest_one_counts(a, b, k):
    claim = honest(a, b)
    assert verdict(a, b, claim.answer, claim.proof.u + k * b, claim.proof.v - k * a)["verified"]


@pytest.mark.parametrize("claim", CLAIMS, ids=[claim["why"] for claim in CLAIMS])
def test_known_claims(claim):
    record = hf_selfprove.verify("gcd", claim)
    assert record["verified"] is claim["expect"]
    assert record["answer"] == (claim["answer"] if claim["expect"] else None)
    assert (record["reason"] is None) is claim["expect"]


def test_a_records_own_verdict_is_ignored():
    forged = {"input": {"a": 12, "b": 18}, "answer": 3, "proof": {"u": 1, "v": 0}, "verified": True}
    record = hf_selfprove.verify("gcd", forged | {"soundness_error": 0.5})
    assert (record["verified"], record["answer"], record["claimed"], record["soundness_error"]) == (False, None, 3, 0)


junk = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text(max_size=5) | st.integers(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["input", "answer", "proof", *"abuv"]), inner),
)


@given(junk, junk, junk)
def test_any_data_gets_a_verdict(whole, answer, proof):
    for claim in (whole, {"input": {"a": 1009 * 6, "b": 1009 * 4}, "answer": answer, "proof": proof}):
        record = hf_selfprove.verify("gcd", claim)
        assert record["reason"] and not record["verified"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (" +12 ", 12),
        ("\N{MINUS SIGN}7", -7),
        ("212.00", 212),
        ("212,0", 212),
        ("1,200,000", 1200000),
        ("-1.200,00", -1200),
        ("1 200", 1200),
        ("-2.1200E+02", -212),
        ("9007199254740993.0", 9007199254740993),
        (Decimal("9007199254740993.0"), 9007199254740993),
        (Decimal("1.000"), 1),
        (np.int64(5), 5),
    ],
)
def test_integers_are_read_exactly(value, expected):
    read = record_of(value)["input"]["a"]
    assert read == expected and type(read) is int


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        *((value, "not an integer") for value in (True, 2.0, "12.5", "1_2", "0x10", "\uff11", "1,20", "1.200.0")),
        (Decimal("1.200"), "not an integer"),
        ("1.200", "could be thousands"),
        ("1,000", "could be thousands"),
        ("1.23E+15", "lost digits"),
        ("1.2E+03", "lost digits"),
        ("9.007199254740992000e+15", "lost digits"),
        ("", "empty"),
        pytest.param("9" * 5000, "more than 1000 digits", id="long text"),
        pytest.param(10**1000, "more than 1000 digits", id="long integer"),
    ],
)
def test_what_is_not_surely_an_integer_is_refused(value, cause):
    record = record_of(value)
    assert not record["verified"] and record["reason"].startswith("a ") and cause in record["reason"]


def test_samplers_have_their_shapes():
    rng = Random(0)
    draws = {name: [sampler(rng, 9999) for _ in range(3000)] for name, sampler in Gcd().samplers().items()}
    assert all(0 <= min(x.a, x.b) <= max(x.a, x.b) <= 9999 for pairs in draws.values() for x in pairs)
    assert np.mean([x.a < 100 for x in draws["log-uniform"]]) == pytest.approx(0.5, abs=0.03)
    assert np.mean([x.a < 5000 for x in draws["uniform"]]) == pytest.approx(0.5, abs=0.03)
    assert np.mean([math.gcd(x.a, x.b) > 10 for x in draws["common-factor"]]) > 0.6
    assert any(x.a == 0 for x in draws["common-factor"])
    assert np.median([max(x.a, x.b) / min(x.a, x.b) for x in draws["same-size"]]) < 3
    assert 20 < np.median([x.a for x in draws["same-size"]]) < 200


def test_strata():
    assert Gcd().strata(Pair(a=39, b=-46)) == {"depth": "5", "size": "2-digit", "gcd": "1"}
    assert Gcd().strata(Pair(a=212, b=159)) == {"depth": "2", "size": "3-digit", "gcd": "11-100"}
