import math

import pytest
import torch
from datasets import Dataset
from helpers import save_untrained
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline
from transformers.pipelines.pt_utils import KeyDataset

import hf_selfprove
from hf_selfprove import SelfProveError, SelfProvingPipeline
from hf_selfprove.data.splits import InputSource
from hf_selfprove.hub import locate_model
from hf_selfprove.proving.decoding import StockBatch, decode
from hf_selfprove.proving.qwen3_step import NarrowBatch
from hf_selfprove.systems.gcd import system as gcd
from hf_selfprove.systems.gcd.steps import Steps

ROWS = [x.model_dump() for x in InputSource(gcd.Gcd(), {"log-uniform": 1}, 999, "validation").take(100)]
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


@pytest.mark.parametrize("architecture", ["qwen3", "llama", "gpt2", "gpt_neox"])
def test_decoding_equals_stock_generate_on_uneven_prompts(architecture, tmp_path):
    overrides = [f"model.architecture={architecture}", "model.config={initializer_range: 0.3}"]
    prover = hf_selfprove.load(save_untrained(tmp_path, "gcd/tl", "data.bound=99999", *overrides))
    contexts = [prover.codec.prompt(gcd.Pair(a=a, b=7)) for a in (1, 300, 99999)]
    end = prover.codec.encoding.end
    finished = []
    ours = decode(prover.model, contexts, [0] * 3, ends=[end], max_tokens=12, temperature=0, on_step=finished.append)
    assert finished == [[len(ids) for ids in ours].count(step + 1) for step in range(max(map(len, ours)))]
    for context, ids in zip(contexts, ours, strict=True):
        assert prover.model.generate(torch.tensor([context]), max_new_tokens=12)[0].tolist() == context + ids


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_a_row_that_fills_the_context_costs_its_neighbours_nothing(architecture, tmp_path):
    overrides = f"model.architecture={architecture}", "model.config={max_position_embeddings: 16}"
    model = hf_selfprove.load(save_untrained(tmp_path, "gcd/tl", *overrides)).model
    contexts = [[5] * length for length in (14, 16, 40, *[2] * 30)]
    options = {"ends": [1], "max_tokens": 10, "temperature": 1.0}
    together = decode(model, contexts, range(33), **options)
    assert [len(ids) for ids in together[:4]] == [2, 0, 0, 10]
    assert together[:4] == [decode(model, [contexts[row]], [row], **options)[0] for row in range(4)]


@pytest.mark.parametrize("lengths", [(3, 3), (22, 22), (40, 40), (22, 5)])
def test_decoding_equals_stock_generate_past_a_sliding_window(lengths, tmp_path):
    prover = hf_selfprove.load(save_untrained(tmp_path, "gcd/quickstart", "model.config.initializer_range=0.3"))
    contexts = [list(range(10 * row + 3, 10 * row + 3 + length)) for row, length in enumerate(lengths)]
    ours = decode(prover.model, contexts, [0, 0], ends=[2], max_tokens=70, temperature=0)
    assert max(map(len, ours)) > prover.model.config.sliding_window
    for context, ids in zip(contexts, ours, strict=True):
        assert (
            prover.model.generate(torch.tensor([context]), max_new_tokens=70, eos_token_id=2)[0].tolist()
            == context + ids
        )


def test_sampling_follows_the_models_distribution(prover):
    context = prover.codec.prompt(gcd.Pair(a=46, b=39))
    expected = (prover.model(torch.tensor([context])).logits[0, -1] / 6).softmax(-1)
    drawn = decode(prover.model, [context] * 2000, range(2000), ends=[1], max_tokens=1, temperature=6)
    observed = torch.tensor(drawn).flatten().bincount(minlength=len(expected)) / 2000
    assert expected.max() < 0.9 and (observed - expected).abs().max() < 0.03


@torch.no_grad()
@pytest.mark.parametrize("kind", [NarrowBatch, StockBatch])
def test_a_batch_gives_the_logits_of_a_plain_forward_pass(prover, kind):
    assert NarrowBatch.suits(prover.model)
    tokens = torch.randint(3, 200, (3, 100), generator=torch.Generator().manual_seed(0))
    pads, rows = torch.tensor([0, 7, 30]), [0, 1, 2]
    batch = kind(prover.model, pads)
    batch.feed(tokens[:, :35])
    for step in range(35, 100):
        if step == 45:
            batch.keep(torch.tensor(rows := [0, 2]))
        for row, logits in zip(rows, batch.feed(tokens[rows, step, None]), strict=True):
            expected = prover.model(tokens[None, row, pads[row] : step + 1]).logits[0, -1]
            torch.testing.assert_close(logits, expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    "change", ["num_key_value_heads=2", "attention_bias=true", "hidden_act=gelu", "max_window_layers=1"]
)
def test_any_other_qwen3_takes_its_own_forward_pass(change, tmp_path):
    assert not NarrowBatch.suits(
        hf_selfprove.load(save_untrained(tmp_path, "gcd/quickstart", f"model.config.{change}")).model
    )


@pytest.mark.parametrize("module", ["lm_head", "embed_tokens", "q_proj"])
def test_an_adapter_on_any_module_takes_the_models_own_forward_pass(module):
    model = hf_selfprove.load("builtin:gcd").model
    model.add_adapter(LoraConfig(target_modules=[module]))
    assert not NarrowBatch.suits(model)


def test_finished_rows_leave_the_batch(prover, monkeypatch):
    sizes, feed = [], NarrowBatch.feed
    monkeypatch.setattr(NarrowBatch, "feed", lambda batch, tokens: sizes.append(len(tokens)) or feed(batch, tokens))
    prover([{"a": 4, "b": 2}, {"a": 6765, "b": 4181}, {"a": 9, "b": 3}])
    assert sizes[0] == 3 and sizes.count(1) > 0.7 * len(sizes)


def test_attempts_go_to_the_rejected_rows_only(prover):
    once = prover(ROWS[:40], temperature=HOT, seed=0)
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

    monkeypatch.setattr("hf_selfprove.proving.decoding.decode", spy)
    prover = hf_selfprove.load(untrained, attempts=3)
    prover({"a": 4, "b": 6}, retry="resample"), prover({"a": 4, "b": 4}), prover({"a": 4, "b": 6})
    assert temperatures == [0, 1, 1, 0, 1, 1, 0, 0, 1]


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
