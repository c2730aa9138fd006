import math
import os
import subprocess
import sys

import pytest
import torch

import hf_selfprove
from hf_selfprove import SelfProveError
from hf_selfprove.data.splits import InputSource
from hf_selfprove.hub import builtin_models
from hf_selfprove.proving import builtin
from hf_selfprove.proving.decoding import Continuation, decode

SMALL, LARGE = {"a": 9999, "b": -1212}, {"a": 987_654_321, "b": 123_456_789}


@pytest.fixture
def loaded(monkeypatch):
    names, load = [], builtin._load
    monkeypatch.setattr(builtin, "_load", lambda name, *rest: names.append(name) or load(name, *rest))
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
    result = cli("prove", "--json", 2**64, 3, 12, 18)
    assert result.status == 1 and loaded == ["builtin:gcd"]
    refused, proved = result.records
    assert f"up to {2**64 - 1}" in refused["reason"] and refused["attempts"] == 0 and proved["answer"] == 6


def test_the_numbers_that_people_type_are_proved_at_once():
    pairs = [(9997, 9998), (9999, 1111), (4096, 1000), (0, 0), (2**64 - 1, 2**32 + 1), (-(2**63), 10**18)]
    records = hf_selfprove.load(attempts=1)([{"a": a, "b": b} for a, b in pairs])
    assert [record["answer"] for record in records] == [math.gcd(*pair) for pair in pairs]


def test_retries_of_samples_prove_more(loaded):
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


@pytest.mark.parametrize("name", builtin_models())
def test_a_built_in_model_read_without_torch_writes_the_tokens_of_generate(name):
    stock = hf_selfprove.load(name)
    model, codec = builtin._load(name, stock.system, None, False)
    (x,) = InputSource(stock.system, stock.metadata.distribution, stock.metadata.bound, "validation").take(1)
    decode(model, [row := Continuation(codec.prompt(x))], ends=[codec.encoding.end], max_tokens=80, temperature=0)
    prompt = torch.tensor([stock.codec.prompt(x)], device=stock.model.device)
    assert stock.model.generate(prompt, max_new_tokens=80)[0].tolist() == row.context + row.written


def test_with_no_model_named_prove_imports_no_torch_and_leaves_no_telemetry(tmp_path):
    settings = {name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "XDG_"))}
    command = [sys.executable, "-X", "importtime", "-m", "hf_selfprove", "prove", "212", "159", "123456", "789"]
    run = subprocess.run(command, capture_output=True, text=True, check=True, env=settings | {"HOME": str(tmp_path)})
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "answer=53" in run.stdout and "onnxruntime" in imported and not imported & {"torch", "transformers"}
    assert not list(tmp_path.iterdir())  # where the runtime would keep its device id


def test_a_device_is_obeyed():
    assert hf_selfprove.load(device="cpu")(SMALL) == hf_selfprove.load()(SMALL)
    with pytest.raises(RuntimeError, match="device"):
        hf_selfprove.load(device="abacus")(SMALL)


@pytest.fixture
def spoiled(monkeypatch):
    """The model, the temperature and the rows of each decoding. The small model is made to fail."""
    calls, names, load = [], {}, builtin._load

    def named(name, *rest):
        model, codec = load(name, *rest)
        names[model] = "large" if name.endswith("large") else "small"
        return model, codec

    def spy(model, rows, **options):
        calls.append((names[model], options["temperature"], len(rows)))
        decode(model, rows, **options)
        for row in rows if names[model] == "small" else ():
            del row.written[-5:-1]

    monkeypatch.setattr(builtin, "_load", named)
    monkeypatch.setattr("hf_selfprove.proving.torch_backend.decode", spy)
    return calls


def test_a_pair_that_the_small_model_fails_twice_goes_to_the_large_one(spoiled):
    passed, direct = hf_selfprove.load(show=True)([SMALL, LARGE])
    assert spoiled == [("small", 0, 1), ("large", 0, 1), ("small", 0, 1), ("large", 0, 1)]
    assert (passed["answer"], passed["attempts"], passed["passed_to"]) == (303, 3, "builtin:gcd-large")
    assert direct["attempts"] == 1 and "passed_to" not in direct


@pytest.mark.parametrize("options", [{"attempts": 1}, {"attempts": 2}, {"attempts": 3, "retry": "context"}], ids=str)
def test_explicit_attempts_are_a_limit_and_context_stays_with_its_model(options, spoiled):
    record = hf_selfprove.load(**options)({"a": 12, "b": 18})
    assert not record["verified"] and "passed_to" not in record
    assert [model for model, *_ in spoiled] == ["small"] * options["attempts"] == ["small"] * record["attempts"]


def test_a_resumed_job_keeps_the_model_that_a_row_was_passed_to(spoiled, cli, tmp_path, monkeypatch):
    output = tmp_path / "proved.jsonl"
    with monkeypatch.context() as patch:
        patch.setattr("hf_selfprove.proving.resuming.Journal.is_needed", True)
        assert cli("prove", 12, 18, "--output", output).status == 0
    first, count = output.read_text(), len(spoiled)
    cli("prove", 12, 18, "--output", output, "--attempts", 1).refused("attempts was 4")
    assert cli("prove", 12, 18, "--output", output).status == 0
    assert output.read_text() == first and "builtin:gcd-large" in first and len(spoiled) == count
