"""The decoder against stock forward passes and `generate`, and the lossy pass."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from helpers import decoded, save_untrained
from peft import LoraConfig
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationMixin

import hf_selfprove
from hf_selfprove import SelfProveError
from hf_selfprove.proving import decoding, onnx_step, pipeline, torch_backend
from hf_selfprove.proving.decoding import Continuation, decode
from hf_selfprove.proving.onnx_step import OnnxBatch, OnnxModel
from hf_selfprove.proving.stock_step import StockBatch
from hf_selfprove.proving.verified import Verifying
from hf_selfprove.systems.gcd import system as gcd

MIXED = {"sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"]}
ARCHITECTURES = {
    "onnx": ("qwen3", MIXED | {"use_sliding_window": True, "num_key_value_heads": 4, "head_dim": 8}),
    "qwen3": ("qwen3", MIXED | {"use_sliding_window": True, "num_key_value_heads": 2, "head_dim": 8}),
    "gemma3": ("gemma3_text", MIXED | {"num_key_value_heads": 1, "head_dim": 8}),
    "mistral": ("mistral", {"sliding_window": 9, "num_key_value_heads": 2}),
    "llama": ("llama", {}),
    "gpt2": ("gpt2", {}),
    "recurrent": ("lfm2", {"layer_types": ["conv", "full_attention"], "num_key_value_heads": 2}),
    "generate": ("bloom", {}),
}
JOINING = list(ARCHITECTURES)[:-2]
GREEDY = {"ends": [1, 2, 3], "max_tokens": 40, "temperature": 0}


@pytest.fixture(scope="module")
def prover():
    return hf_selfprove.load("builtin:gcd")


def tiny(name):
    kind, settings = ARCHITECTURES[name]
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    tokens = {"vocab_size": 40, "bos_token_id": None, "eos_token_id": 1, "pad_token_id": 0}
    config = AutoConfig.for_model(kind, **sizes, **tokens, **settings, initializer_range=0.3, tie_word_embeddings=False)
    return AutoModelForCausalLM.from_config(config).eval()


def drawn(*shape):
    return torch.randint(4, 40, shape)


@torch.no_grad()
def is_greedy(model, row):
    logits = model(torch.tensor([row.context + row.written])).logits[0, len(row.context) - 1 : -1]
    return row.written and logits.argmax(dim=1).tolist() == row.written


def shapes_fed(monkeypatch):
    """Of the tokens that go to a batch of ours, or to `generate`."""
    shapes, generate = [], GenerationMixin.generate
    monkeypatch.setattr(
        GenerationMixin, "generate", lambda m, **given: shapes.append(given["input_ids"].shape) or generate(m, **given)
    )
    for kind in OnnxBatch, StockBatch:
        monkeypatch.setattr(kind, "feed", lambda b, t, *a, feed=kind.feed: shapes.append(t.shape) or feed(b, t, *a))
    return shapes


@torch.no_grad()
@pytest.mark.parametrize("name", JOINING)
def test_a_batch_gives_the_logits_of_a_plain_forward_pass_however_its_rows_come_and_go(name):
    model = tiny(name)
    assert_plain_logits(
        model, partial(OnnxBatch, OnnxModel.of(model)) if name == "onnx" else partial(StockBatch, model)
    )


@torch.no_grad()
def test_the_onnx_step_is_right_with_threads_tied_weights_and_a_large_vocabulary(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(onnx_step, "_THREAD_ROWS", 1)
    monkeypatch.setattr(onnx_step, "_TABLE_TOKENS", 0)
    model = tiny("onnx")
    model.lm_head.weight = model.model.embed_tokens.weight
    assert_plain_logits(model, partial(OnnxBatch, OnnxModel.of(model)))


def assert_plain_logits(model, new_batch):
    for name, gain in model.named_parameters():
        if "norm" in name:
            gain += 0.2 * torch.randn_like(gain)

    def feed(batch, texts, width, pads=None):
        tokens = drawn(len(texts), width)
        logits = torch.as_tensor(batch.feed(tokens.numpy(), pads and np.array(pads)))
        texts = [text + new[pad:] for text, new, pad in zip(texts, tokens.tolist(), pads or [0] * 9, strict=False)]
        expected = torch.cat([model(torch.tensor([text])).logits[:, -1] for text in texts])
        torch.testing.assert_close(logits, expected, atol=2e-3, rtol=0)
        return texts

    long, short = new_batch(3), new_batch(2)
    longs, shorts = feed(long, [[]] * 3, 170, [0, 37, 168]), feed(short, [[]] * 2, 4, [0, 1])
    batch, texts = short.join([long.select(np.array([2, 1, 1]))]), [*shorts, longs[2], longs[1], longs[1]]
    for width in 1, 1, 12, 1, 130:
        texts = feed(batch, texts, width)
    batch.shrink(3, np.array([0]), np.array([4]))
    feed(batch, [texts[4], *texts[1:3]], 2)
    feed(long, longs, 1)  # a selection leaves its source as it was


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_waiting_rows_take_the_places_of_finished_ones(name, monkeypatch):
    model, shapes = tiny(name), shapes_fed(monkeypatch)
    rows = [Continuation(drawn(2 + index % 13).tolist()) for index in range(40)]
    decode(model, rows, size=8, **GREEDY)
    assert all(is_greedy(model, row) for row in rows) and max(count for count, _ in shapes) <= 8
    if name in JOINING[1:]:
        steps = [count for count, width in shapes if width == 1][: -GREEDY["max_tokens"]]
        assert steps and sum(steps) > 6 * len(steps)


@pytest.mark.parametrize("budget", [1 << 30, 0])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_later_turn_reads_only_what_is_new_while_the_caches_fit(name, budget, monkeypatch):
    monkeypatch.setattr(decoding, "_KEPT_BYTES", budget)
    model, rows = (
        tiny(name),
        [Continuation(drawn(length).tolist(), may_continue=True) for length in (3, 30, 12, 12, 50, 7)],
    )
    options = GREEDY | {"ends": range(1, 40, 4)}
    for _ in range(2):
        decode(model, rows, size=4, **options)
        assert all(is_greedy(model, row) for row in rows)
        ended = [row for row in rows if row.written[-1] in options["ends"]]
        rows = [
            replace(r, context=r.context + r.written + drawn(n).tolist(), written=[]) for r in ended for n in (1, 4)
        ]
    shapes = shapes_fed(monkeypatch)
    decode(model, rows, **options)
    assert rows and all(is_greedy(model, row) for row in rows)
    assert (max(width for _, width in shapes) <= 5) == (name in JOINING and budget > 0)


def test_a_dialogue_of_many_rounds_reads_each_token_once_and_then_frees_its_caches(monkeypatch):
    sumcheck, shapes = hf_selfprove.load("builtin:sumcheck"), shapes_fed(monkeypatch)
    writer = sumcheck.prover()
    monkeypatch.setattr(sumcheck, "_prover", lambda *_: writer)
    record = sumcheck({"tables": [list(range(16)), list(range(3, 19))]})
    assert record["verified"] and not writer.backend._saved_caches
    assert sum(count * width for count, width in shapes) < record["tokens_written"] + 100 < record["tokens_read"]


def pairs(count):
    options = {"split": "validation", "samples": count, "bound": 99, "distribution": "log-uniform"}
    return list(hf_selfprove.make_dataset("gcd", "prompts", **options)["input"])


@pytest.fixture
def passes(monkeypatch):
    """Whether each call of the decoder is lossy, and its rows. A lossy call spoils the first `spoiled`."""

    class Passes(list):
        spoiled = 1

        def __call__(self, model, rows, lossy, **options):
            self.append((lossy, len(rows)))
            decode(model, rows, **options)  # in fp32, since bf16 is very slow on some CPUs
            for row in rows[: self.spoiled * lossy]:
                del row.written[-5:-1]

    monkeypatch.setattr(torch_backend, "decode", seen := Passes())
    monkeypatch.setattr(pipeline, "is_lossy_faster", lambda _: True)
    return seen


@pytest.mark.parametrize("name", ["onnx", "llama", "generate"])
def test_lossy_decoding_computes_in_bf16_and_leaves_the_model_as_it_was(name, monkeypatch):
    model, sample, logits = tiny(name), StockBatch.choose, []
    monkeypatch.setattr(StockBatch, "choose", lambda *args: logits.append(args[0]) or sample(*args))
    rows = [Continuation(drawn(length).tolist()) for length in ((40, 40) if name == "generate" else (3, 40))]
    decode(model, rows, ends=[0], max_tokens=3, temperature=1e-3, lossy=True)
    exact = torch.cat([model(torch.tensor([row.context + row.written[:-1]])).logits[:, -1] for row in rows])
    assert logits[-1].bfloat16().float().equal(logits[-1].float()) and model.dtype == torch.float32
    assert (logits[-1] - exact).norm() < 0.15 * exact.norm()


def test_only_the_rows_that_the_lossy_pass_gets_rejected_are_redone(prover, passes):
    exact, records = prover(pairs(128), lossy=False), prover(pairs(128))
    assert passes == [(False, 128), (True, 128), (False, 1)] and records[1:] == exact[1:]
    assert (records[0]["verified"], records[0]["attempts"]) == (True, 1)
    assert records[0]["tokens_written"] == 2 * exact[0]["tokens_written"] - 4


def test_few_rows_samples_and_evaluations_are_exact(prover, passes):
    prover(pairs(127)), prover(pairs(128), temperature=1), hf_selfprove.evaluate("builtin:gcd", samples=300, bound=99)
    assert len(passes) > 2 and not any(lossy for lossy, _ in passes)


def test_a_lossy_pass_that_proves_too_little_is_given_up(prover, passes, monkeypatch):
    monkeypatch.setattr(Verifying, "chunk", 128)
    passes.spoiled = 60
    assert all(record["verified"] for record in prover(pairs(256)))
    assert passes == [(True, 128), (False, 60), (False, 128)]


def test_a_lossy_pass_counts_against_the_soundness_error(passes, monkeypatch):
    monkeypatch.setattr("hf_selfprove.proving.verified._LOSSY_ROWS", 1)
    sumcheck, x = hf_selfprove.load("builtin:sumcheck"), {"tables": [[1] * 16, [2] * 16]}
    with pytest.raises(SelfProveError, match="over 2 attempt"):
        sumcheck(x, lossy=True)
    once = sumcheck(x, repetitions=1, max_soundness_error=1)
    assert not any(lossy for lossy, _ in passes)
    twice = sumcheck(x, repetitions=1, max_soundness_error=1, lossy=True)
    assert twice["verified"] and twice["soundness_error"] == 2 * once["soundness_error"] > 0


@pytest.mark.parametrize("architecture", ["qwen3", "llama", "gpt2", "gpt_neox"])
def test_decoding_equals_stock_generate_on_uneven_prompts(architecture, tmp_path, monkeypatch):
    overrides = [f"model.architecture={architecture}", "model.config={initializer_range: 0.3}"]
    prover = hf_selfprove.load(save_untrained(tmp_path, "gcd/tl", "data.bound=99999", *overrides))
    contexts = [prover.codec.prompt(gcd.Pair(a=a, b=7)) for a in (1, 300, 99999)]
    end = prover.codec.encoding.end
    finished = []
    monkeypatch.setattr(decoding.LateBar, "update", lambda _, count: finished.append(count))
    ours = decoded(prover.model, contexts, [0] * 3, ends=[end], max_tokens=12, temperature=0)
    assert finished == [[len(ids) for ids in ours].count(step + 1) for step in range(max(map(len, ours)))]
    for context, ids in zip(contexts, ours, strict=True):
        assert prover.model.generate(torch.tensor([context]), max_new_tokens=12)[0].tolist() == context + ids


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_a_row_that_fills_the_context_costs_its_neighbours_nothing(architecture, tmp_path):
    overrides = f"model.architecture={architecture}", "model.config={max_position_embeddings: 16}"
    model = hf_selfprove.load(save_untrained(tmp_path, "gcd/tl", *overrides)).model
    contexts = [[5] * length for length in (14, 16, 40, *[2] * 30)]
    options = {"ends": [1], "max_tokens": 10, "temperature": 1.0}
    together = decoded(model, contexts, range(33), **options)
    assert [len(ids) for ids in together[:4]] == [2, 0, 0, 10]
    assert together[:4] == [decoded(model, [contexts[row]], [row], **options)[0] for row in range(4)]


@pytest.mark.parametrize("lengths", [(3, 3), (22, 22), (40, 40), (22, 5)])
def test_decoding_equals_stock_generate_past_a_sliding_window(lengths, tmp_path):
    prover = hf_selfprove.load(save_untrained(tmp_path, "gcd/quickstart", "model.config.initializer_range=0.3"))
    contexts = [list(range(10 * row + 3, 10 * row + 3 + length)) for row, length in enumerate(lengths)]
    ours = decoded(prover.model, contexts, [0, 0], ends=[2], max_tokens=70, temperature=0)
    assert max(map(len, ours)) > prover.model.config.sliding_window
    for context, ids in zip(contexts, ours, strict=True):
        assert (
            prover.model.generate(torch.tensor([context]), max_new_tokens=70, eos_token_id=2)[0].tolist()
            == context + ids
        )


def test_sampling_follows_the_models_distribution(prover):
    context = prover.codec.prompt(gcd.Pair(a=46, b=39))
    expected = (prover.model(torch.tensor([context])).logits[0, -1] / 6).softmax(-1)
    drawn = decoded(prover.model, [context] * 2000, range(2000), ends=[1], max_tokens=1, temperature=6)
    observed = torch.tensor(drawn).flatten().bincount(minlength=len(expected)) / 2000
    assert expected.max() < 0.9 and (observed - expected).abs().max() < 0.03


@pytest.mark.parametrize("vocabulary", [1, 2, 37, 3000])
def test_both_steps_sample_the_same_tokens_and_none_that_is_masked(vocabulary):
    logits = 3 * torch.randn(200, vocabulary)
    logits[:, 2::2] = logits[:, : vocabulary // 2] = -torch.inf
    draws = [0.0, 1 - 2**-53, *np.random.default_rng(0).random(198)]
    tokens = OnnxBatch.choose(logits.numpy(), 0.7, draws)
    assert tokens[2:] == StockBatch.choose(logits, 0.7, draws)[2:] and logits[range(200), tokens].isfinite().all()


def test_decoding_follows_weights_that_change():
    model = tiny("onnx")
    before, after = (Continuation([5, 6, 7]) for _ in range(2))
    decode(model, [before], **GREEDY)
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    decode(model, [after], **GREEDY)
    assert is_greedy(model, after) and after.written != before.written


@pytest.mark.parametrize("change", ["num_key_value_heads=2", "attention_bias=true", "hidden_act=gelu"])
def test_any_other_qwen3_takes_its_own_forward_pass(change, tmp_path):
    assert not OnnxModel.of(
        hf_selfprove.load(save_untrained(tmp_path, "gcd/quickstart", f"model.config.{change}")).model
    )


@pytest.mark.parametrize("module", ["lm_head", "embed_tokens", "q_proj"])
def test_an_adapter_on_any_module_takes_the_models_own_forward_pass(module):
    model = hf_selfprove.load("builtin:gcd").model
    model.add_adapter(LoraConfig(target_modules=[module]))
    assert not OnnxModel.of(model)


def test_finished_rows_leave_the_batch(prover, monkeypatch):
    sizes, feed = [], OnnxBatch.feed
    monkeypatch.setattr(OnnxBatch, "feed", lambda batch, *a: sizes.append(len(a[0])) or feed(batch, *a))
    prover([{"a": 4, "b": 2}, {"a": 6765, "b": 4181}, {"a": 9, "b": 3}])
    assert sizes[1] == 3 and sizes.count(1) > 0.7 * len(sizes)


def test_a_grammar_holds_a_small_chat_model_to_the_same_reply_on_both_steps(llm, monkeypatch):
    tokenizer = AutoTokenizer.from_pretrained(llm)
    model = tiny("onnx")
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    prover = hf_selfprove.SelfProvingPipeline(model, tokenizer, "gcd", device="cpu")
    options = {"max_tokens": 30, "reasoning_tokens": 3, "temperature": 1, "seed": 0, "show": True}
    record = prover({"a": 4, "b": 6}, **options)
    assert OnnxModel.of(model) and '"' in record["dialogue"][0]["text"].partition("{")[2]
    monkeypatch.setattr(OnnxModel, "of", lambda *_: None)
    assert prover({"a": 4, "b": 6}, **options) == record


def test_a_small_model_on_a_gpu_decodes_few_rows_on_the_cpu(prover, monkeypatch):
    monkeypatch.setattr(type(prover.model), "device", torch.device("cuda"))
    assert OnnxModel.of(prover.model, 32) and not OnnxModel.of(prover.model, 1000)


@pytest.mark.parametrize("rows_by_turn", [(3, 2), (2, 3)])
def test_a_dialogue_may_change_its_path_between_turns(rows_by_turn, monkeypatch):
    model, of = tiny("onnx"), OnnxModel.of
    monkeypatch.setattr(OnnxModel, "of", lambda model, rows: of(model) if rows < 3 else None)
    first = [Continuation(drawn(5).tolist(), may_continue=True) for _ in range(rows_by_turn[0])]
    decode(model, first, **GREEDY | {"ends": range(40)})
    second = [Continuation([*first[0].text, 7], saved_cache=first[0].saved_cache)]
    second += [Continuation(drawn(5).tolist()) for _ in range(rows_by_turn[1] - 1)]
    assert second[0].saved_cache
    decode(model, second, **GREEDY)
    assert all(is_greedy(model, row) for row in second)
