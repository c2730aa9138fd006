"""Scoring and decoding within the memory that there is, and what is said when there is too little."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import decoded, spy
from test_architectures import END, VOCABULARY, tiny
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM

import hf_selfprove
from hf_selfprove import SelfProveError, TranscriptConfig, TranscriptTrainer
from hf_selfprove.models import hardware, memory
from hf_selfprove.proofs.conversation import GrammarStep
from hf_selfprove.proving.stock_step import StockBatch
from hf_selfprove.training.constrained import constrained_head

SCALED = {
    "llama": {},
    "gemma2": {"final_logit_softcapping": 0.5},
    "cohere": {"logit_scale": 0.3},
    "granite": {"logits_scaling": 3.0},
    "falcon_h1": {"lm_head_multiplier": 0.4},
}


def run_out(*_, **__):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


def scored(model, ids, steps):
    head = constrained_head(model, model, 0.7, {tuple(row): steps for row in ids.tolist()})
    labels = ids.masked_fill(torch.arange(ids.shape[1]) < 2, -100)
    return head(input_ids=ids, labels=labels, attention_mask=torch.ones_like(ids), fused_lm_head=True)


@pytest.mark.parametrize("kind", SCALED)
def test_chunks_give_the_scores_and_the_gradient_of_the_models_own_logits(kind):
    model, ids = tiny(kind, **SCALED[kind]), 2 * torch.randint(VOCABULARY // 2, (9, 8))
    even = np.packbits(np.arange(VOCABULARY) % 2 == 0, bitorder="little").tobytes()
    ours = scored(model, ids, {3: GrammarStep(even), 4: GrammarStep(), 5: GrammarStep(drawn=[1, 7])})
    log_probs = (model(ids).logits[:, :-1] / 0.7).log_softmax(-1)
    expected = log_probs.gather(2, ids[:, 1:, None])[..., 0] * torch.tensor([0, 1, 1, 0, 0, 1, 1])
    expected[:, 2] -= log_probs[:, 2, ::2].logsumexp(1)
    expected[:, 4] = log_probs[:, 4, [1, 7]].logsumexp(1)
    torch.testing.assert_close(ours.log_probs, expected)
    torch.testing.assert_close(ours.entropy[:, 1:], -(log_probs.exp() * log_probs).sum(-1)[:, 1:])
    gradients = (torch.autograd.grad(each.sum(), [*model.parameters()]) for each in (ours.log_probs, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_no_tensor_in_scoring_comes_near_the_size_of_a_batchs_logits():
    model, ids, sizes, kept = tiny("llama", vocab_size=20_000), torch.randint(20_000, (8, 200)), [], []

    class Sizes(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    with Sizes(), torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.numel()) or x, lambda x: x):
        scored(model, ids, dict.fromkeys(range(200), GrammarStep(b"\xff" * 2500))).log_probs.sum().backward()
    assert max(sizes) < ids.numel() * 20_000 / 20 and sum(kept) < ids.numel() * 20_000 / 4


@pytest.mark.parametrize("kind", ["llama", "gpt_neo"])  # continuous batching, and `generate`
@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_a_batch_that_outgrows_memory_is_halved_and_writes_the_same_tokens(kind, temperature):
    model, contexts = tiny(kind), torch.randint(2, VOCABULARY, (8, 5)).tolist()
    options = {"ends": [END], "max_tokens": 12, "temperature": temperature}
    expected, passes = decoded(model, contexts, range(8), **options), []

    def fill_up(_, args, inputs):
        passes.append(len(inputs["input_ids"]))
        if len(passes) > 4 and passes[-1] > 2:
            run_out()

    model.register_forward_pre_hook(fill_up, with_kwargs=True)
    assert decoded(model, contexts, range(8), **options) == expected
    assert passes[0] == 8 and passes[-1] <= 2


@pytest.mark.parametrize(("max_tokens", "rows"), [(3, 16), (200, 4)])
def test_a_batch_is_sized_by_the_free_memory_and_the_longest_reply(monkeypatch, max_tokens, rows):
    monkeypatch.setattr(memory, "free_bytes", lambda _: 800_000)
    passes, contexts = spy(monkeypatch, StockBatch, "feed"), torch.randint(2, VOCABULARY, (16, 5)).tolist()
    decoded(tiny("llama"), contexts, range(16), ends=range(1, 40), max_tokens=max_tokens, temperature=0.0)
    assert max(len(tokens) for _, tokens, *_ in passes) == rows


def test_running_out_of_memory_is_named_with_the_settings_that_help(cli, llm, tmp_path, monkeypatch):
    prover = hf_selfprove.load(llm, system="gcd")
    monkeypatch.setattr(prover.model, "forward", run_out)
    with pytest.raises(SelfProveError, match=r"Memory ran out while writing.*max_tokens"):
        prover([{"a": 4, "b": 6}] * 3)
    trainer = TranscriptTrainer(system="gcd", args=TranscriptConfig(tmp_path, max_steps=1, eval_strategy="no"))
    monkeypatch.setattr(trainer, "compute_loss", lambda *_, **__: torch.empty(1 << 60))  # the CPU's own refusal
    with pytest.raises(SelfProveError, match=r"Memory ran out while training.*per_device_train_batch_size"):
        trainer.train()
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", run_out)
    cli("prove", "--model", llm, "--system", "gcd", 4, 6).refused("Memory ran out while loading", "--load-in-4bit")


@pytest.mark.parametrize(
    ("device", "has_bf16", "saved", "kind", "expected"),
    [
        ("cuda", False, torch.bfloat16, "llama", torch.float16),
        ("cuda", False, torch.bfloat16, "gemma3_text", "auto"),
        ("cuda", False, torch.float32, "qwen3", "auto"),
        ("cuda", True, torch.bfloat16, "llama", "auto"),
        ("mps", False, torch.bfloat16, "llama", "auto"),
        ("cpu", False, torch.bfloat16, "llama", torch.float32),
    ],
)
def test_a_model_in_half_precision_stays_so_on_any_accelerator(monkeypatch, device, has_bf16, saved, kind, expected):
    monkeypatch.setattr(hardware, "has_fast_bf16", lambda _: has_bf16)
    assert hardware.weight_dtype(torch.device(device), SimpleNamespace(dtype=saved, model_type=kind)) == expected


def test_load_and_the_commands_take_a_dtype_and_a_device_map(cli, llm, adapter):
    for dtype in "float16", torch.float16:
        assert hf_selfprove.load(adapter, dtype=dtype, device_map="auto").model.dtype == torch.float16
    command = "prove", 4, 6, "--json", "--max-tokens", 5
    (record,) = cli(*command, "--model", llm, "--system", "gcd", "--dtype", "float32", "--device-map", "cpu").records
    assert record["tokens_written"] == 5
    cli(*command, "--model", adapter, "--dtype", "fp16").refused("--dtype is 'fp16'", "float16")
    cli(*command, "--model", adapter, "--device-map", "everywhere").refused("--device-map is 'everywhere'")
    cli(*command, "--dtype", "float16").refused("--dtype is for a model that is named")
    with pytest.raises(SelfProveError, match="Leave one out"):
        hf_selfprove.load(adapter, device="cpu", device_map="auto")


def test_an_adapters_mistakes_come_from_its_start_on_the_same_base(adapter, tmp_path, monkeypatch):
    loads = spy(monkeypatch, AutoModelForCausalLM, "from_pretrained")
    settings = {"max_steps": 1, "per_device_train_batch_size": 2, "eval_strategy": "no", "learning_rate": 0.1}
    trainer = TranscriptTrainer(adapter, args=TranscriptConfig(tmp_path, mistakes=0.5, **settings))
    before = {name: weight.clone() for name, weight in trainer.model.named_parameters()}
    trainer.train()
    sampler, trained = trainer.train_dataset.rows.mistakes.load(), dict(trainer.model.named_parameters())
    assert len(loads) == 1
    for name, weight in sampler.named_parameters():
        assert torch.equal(weight, before[name]) and (weight is trained[name]) == ("lora_" not in name)
