import math

import pytest

import hf_selfprove
from hf_selfprove import SelfProveError
from hf_selfprove.proving import builtin

SMALL, LARGE = {"a": 9999, "b": -1212}, {"a": 987_654_321, "b": 123_456_789}


@pytest.fixture
def loaded(monkeypatch):
    names, load_local = [], builtin.load_local
    monkeypatch.setattr(builtin, "load_local", lambda name, *rest: names.append(name) or load_local(name, *rest))
    return names


def test_each_pair_goes_to_the_smallest_model_trained_on_it(loaded):
    prover = hf_selfprove.load(show=True)
    small = prover(SMALL)
    assert loaded == ["builtin:gcd"]
    rows = [LARGE, SMALL, {"a": -10_000, "b": 6}, {"a": 16383, "b": 16382}]
    records = prover(rows)
    assert loaded == ["builtin:gcd", "builtin:gcd-large"]
    assert [record["answer"] for record in records] == [math.gcd(*row.values()) for row in rows]
    assert records[1] == small == hf_selfprove.load("builtin:gcd", show=True)(SMALL)
    assert records[2] == hf_selfprove.load("builtin:gcd-large", show=True)(rows[2])


def test_a_pair_past_every_model_is_refused_alone_and_loads_nothing(cli, loaded):
    result = cli("prove", "--json", 10**12, 3, 12, 18)
    assert result.status == 1 and loaded == ["builtin:gcd"]
    refused, proved = result.records
    assert "up to 1073741823" in refused["reason"] and refused["attempts"] == 0 and proved["answer"] == 6


def test_a_retry_samples_from_the_same_model(loaded):
    rows = [{"a": a, "b": 84} for a in (*range(90, 100), *range(10_000, 10_010))]
    prover = hf_selfprove.load(temperature=2.5, seed=0, max_tokens=1200)
    once, again = (prover(rows, attempts=attempts) for attempts in (1, 3))
    assert sum(record["verified"] for record in once) < sum(record["verified"] for record in again)


def test_the_system_picks_among_the_built_in_models(cli, loaded):
    table, once = list(range(16)), ["--repetitions", 1, "--max-soundness-error", 1]
    assert cli("prove", "--system", "sumcheck", *once, str([table, table])).status == 0
    assert loaded == ["builtin:sumcheck"]
    cli("prove", "--system", "sat", "[[1]]").refused("No built-in model", "--model")
    with pytest.raises(SelfProveError, match="needs a model"):
        hf_selfprove.load(revision="main")
