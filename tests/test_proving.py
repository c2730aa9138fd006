import math
import time

import pytest
import torch
from datasets import Dataset
from helpers import save_untrained
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline
from transformers.pipelines.pt_utils import KeyDataset

import hf_selfprove
from hf_selfprove import SelfProveError, SelfProvingPipeline, make_dataset
from hf_selfprove.hub import locate_model
from hf_selfprove.proving.decoding import decode
from hf_selfprove.systems.gcd import system as gcd
from hf_selfprove.systems.gcd.steps import Steps

PROMPTS = make_dataset("gcd", "prompts", split="validation", samples=100, bound=999, distribution="log-uniform")
ROWS = list(PROMPTS["input"])
HOT = 3.0  # a temperature at which the built-in model fails on some rows


@pytest.fixture(scope="module")
def prover():
    return hf_selfprove.load("builtin:gcd")


def test_the_record(prover):
    assert prover({"a": 212, "b": 159}) == {
        "input": {"a": 212, "b": 159},
        "verified": True,
        "answer": 53,
        "proof": {"u": 1, "v": -1},
        "claimed": 53,
        "reason": None,
        "attempts": 1,
        "soundness_error": 0.0,
        "system": "gcd",
        "parameters": {},
        "tokens_read": len(prover.codec.prompt(gcd.Pair(a=212, b=159))),
        "tokens_written": len(prover({"a": 212, "b": 159}, show=True)["dialogue"][0]["text"].split()) + 1,
    }


def test_the_model_does_the_work(prover, monkeypatch):
    expected = [math.gcd(*row.values()) for row in ROWS]
    for owner, name in [(gcd.Gcd, "solve"), (gcd.Gcd, "prove"), (gcd, "euclid"), (Steps, "write"), (math, "gcd")]:
        monkeypatch.setattr(owner, name, None)
    assert [record["answer"] for record in prover(ROWS)] == expected


@pytest.mark.parametrize("recipe", ["gcd/quickstart", "gcd/tl", "gcd/atl"])
def test_random_weights_score_nothing(recipe, tmp_path):
    prover = hf_selfprove.load(save_untrained(tmp_path, recipe, "data.bound=999"))
    records = prover(ROWS, attempts=2, seed=0)
    assert all(not record["verified"] and record["answer"] is None and record["reason"] for record in records)


@pytest.mark.parametrize("temperature", [0, HOT])
def test_batched_and_single_inference_agree(prover, temperature):
    options = {"temperature": temperature, "seed": 1}
    assert prover(ROWS[:8], **options) == prover(ROWS[:8], batch_size=1, **options)


def test_attempts_go_to_the_rejected_rows_only(prover):
    once = prover(ROWS[:40], temperature=HOT, seed=0, attempts=1)
    again = prover(ROWS[:40], temperature=HOT, seed=0, attempts=3)
    assert 0 < sum(r["verified"] for r in once) < sum(r["verified"] for r in again)
    for first, last in zip(once, again, strict=True):
        assert last == first if first["verified"] else last["attempts"] > 1
        assert last["verified"] or (last["attempts"], last["answer"]) == (3, None)


def test_a_retry_after_greedy_decoding_samples(untrained, monkeypatch):
    temperatures = []

    def spy(*args, temperature, **options):
        temperatures.append(temperature)
        return decode(*args, temperature=temperature, **options)

    monkeypatch.setattr("hf_selfprove.proving.torch_backend.decode", spy)
    prover = hf_selfprove.load(untrained, attempts=3)
    prover({"a": 4, "b": 6}, retry="resample"), prover({"a": 4, "b": 4}), prover({"a": 4, "b": 6})
    assert temperatures == [0, 1, 1, 0, 1, 1, 0, 0, 1]


def test_a_small_model_retries_by_default_and_repeats_itself_but_is_measured_at_one_attempt(untrained):
    prover, row = hf_selfprove.load(untrained, max_tokens=20, show=True), {"a": 4, "b": 6}
    assert prover(row)["attempts"] == 4 and prover(row) == prover(row) == next(prover(iter([row])))
    assert prover(row, temperature=1) != prover(row, temperature=1)
    assert prover(row, attempts=1)["attempts"] == hf_selfprove.load(untrained, attempts=1)(row)["attempts"] == 1
    result = hf_selfprove.evaluate(prover, inputs=[row])
    assert result["attempts"] == 1 and result["tokens_written"] <= 20


def test_coins_a_chat_model_or_a_large_model_mean_one_attempt(llm, untrained, monkeypatch):
    record = hf_selfprove.load(system="sumcheck", max_tokens=3)({"tables": [[1] * 16] * 2})
    assert record["attempts"] == 1 and not record["verified"]
    assert hf_selfprove.load(llm, system="gcd", max_tokens=3)({"a": 4, "b": 6})["attempts"] == 1
    monkeypatch.setattr("hf_selfprove.proving.pipeline.SMALL_MODEL", 10)
    assert hf_selfprove.load(untrained, max_tokens=3)({"a": 4, "b": 6})["attempts"] == 1


def test_bad_rows_are_rejected_alone(prover):
    rows = [{"a": 10**6, "b": 1}, {"a": 1.5, "b": 1}, {"a": 0, "b": 5}, "text", {"a": 12000, "b": -18}, {"a": 1}]
    records = prover(rows)
    assert [record["answer"] for record in records] == [None, None, 5, None, 6, None]
    assert "up to 16383" in records[0]["reason"] and records[0]["attempts"] == 0


def test_the_stock_pipeline_takes_rows_lists_datasets_and_streams(tmp_path):
    prover = pipeline("self-proving", model=str(locate_model("builtin:gcd")), attempts=2)
    assert isinstance(prover, SelfProvingPipeline)
    expected = [prover(row) for row in ROWS[:3]]
    assert all(record["verified"] for record in expected)
    assert prover(ROWS[:3]) == prover(Dataset.from_list(ROWS[:3])) == list(prover(iter(ROWS[:3]))) == expected
    assert prover([]) == []
    prover.save_pretrained(tmp_path)
    assert "custom_pipelines" not in (tmp_path / "config.json").read_text() and not list(tmp_path.glob("*.py"))
    assert pipeline("self-proving", model=str(tmp_path))(ROWS[0]) == expected[0]


def test_the_built_in_model_is_a_stock_one():
    folder = locate_model("builtin:gcd")
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer(" ".join(Steps(width=7).prompt(gcd.Pair(a=12, b=18))), return_tensors="pt")
    assert tokenizer.decode(model.generate(**prompt, max_new_tokens=300)[0]).endswith("2 1 0 0 0 0 0 <eos>")
    assert model.config.use_cache and model.num_parameters() < 1_000_000


@pytest.mark.parametrize("options", [{"attempts": 0}, {"temperature": -1}, {"temperature": math.nan}, {"atempts": 2}])
def test_bad_options(prover, options):
    with pytest.raises(SelfProveError, match=r"attempts|temperature"):
        prover(ROWS[0], **options)


def test_the_pipeline_takes_datasets_of_every_kind(prover):
    class Pairs(torch.utils.data.Dataset):
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return ROWS[index % 3]

    table, expected = Dataset.from_list([{"pair": row, **row} for row in ROWS[:3]]), prover(ROWS[:3])
    for rows in (
        Pairs(),
        KeyDataset(table, "pair"),
        table.with_format("torch"),
        table.with_format("numpy"),
        table.to_pandas(),
    ):
        assert prover(rows) == expected


def test_a_stream_that_raises_loses_no_row(prover):
    def rows():
        yield from ROWS[:3]
        raise OSError("the stream broke")

    records = prover(rows())
    assert [next(records) for _ in range(3)] == prover(ROWS[:3])
    with pytest.raises(OSError, match="the stream broke"):
        next(records)


def test_a_slow_stream_gets_each_record_before_its_next_row_is_read(prover):
    read = []

    def rows():
        for row in ROWS:
            time.sleep(0.3)
            read.append(row)
            yield row

    assert [next(prover(rows()))["input"]] == read
