"""QLoRA with the real bitsandbytes, on a CPU."""

import shutil
from importlib.util import find_spec

import pytest
import torch
from helpers import edit_json, history
from parity import IsEven
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig, LlamaConfig, pipeline

import hf_selfprove
from hf_selfprove import RLVFConfig, RLVFTrainer, SelfProveError, TranscriptConfig, TranscriptTrainer
from hf_selfprove.models import quantization

with_bitsandbytes = pytest.mark.skipif(not find_spec("bitsandbytes"), reason="`make test-oldest` runs it")
TEXT = torch.arange(1, 30)[None]


@pytest.fixture(scope="module")
def base(llm, tmp_path_factory):
    """Wide enough for the blocks of 64 weights that are rounded together."""
    folder, tokenizer = tmp_path_factory.mktemp("base"), AutoTokenizer.from_pretrained(llm)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=len(tokenizer), bos_token_id=None, eos_token_id=0, initializer_range=0.2, **sizes)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def trained(model, folder, **settings):
    """It validates midway, since decoding must leave the weights trainable."""
    brief = {"annotation": "json", "annotation_options": {"instructions": False, "reasoning_tokens": 0}}
    steps = {"max_steps": 2, "save_steps": 2, "eval_steps": 1, "validation_samples": 1, "learning_rate": 0.01}
    args = TranscriptConfig(folder, bf16=False, **brief, **steps, **settings)
    trainer = TranscriptTrainer(model, IsEven(), args, peft_config=LoraConfig(target_modules="all-linear"))
    trainer.train()
    trainer.save_model()
    assert {each.dtype for each in trainer.model.parameters() if each.requires_grad} == {torch.float32}
    return trainer.model.eval()


def distance(model, folder, **options):
    loaded = hf_selfprove.load(folder, system=IsEven(), **options).model
    return ((loaded(TEXT).logits - model(TEXT).logits).norm() / model(TEXT).logits.norm()).item()


@with_bitsandbytes
def test_a_qlora_adapter_proves_merges_and_trains_on_the_base_that_it_was_trained_on(cli, base, tmp_path):
    model, run = trained(base, tmp_path / "run", load_in_4bit=True), tmp_path / "run"
    assert model.is_loaded_in_4bit and distance(model, run) < 1e-5 < 0.01 < distance(model, run, load_in_4bit=False)
    assert distance(model, run / "checkpoint-2") < 1e-5
    assert pipeline("self-proving", model=str(run), system=IsEven()).model.is_loaded_in_4bit
    assert cli("export", run, tmp_path / "merged", "--merge").status == 0
    assert distance(model, tmp_path / "merged") < 1e-3

    brief = {"max_steps": 2, "logging_steps": 1, "eval_strategy": "no", "max_completion_length": 80}
    args = RLVFConfig(tmp_path / "rl", bf16=False, **brief)
    trainer = RLVFTrainer(run, IsEven(), args)
    trainer.train()
    trainer.save_model()
    assert trainer.model.is_loaded_in_4bit and max(history(tmp_path / "rl", "grad_norm")) > 0
    assert distance(trainer.model.eval(), tmp_path / "rl") < 1e-5


@with_bitsandbytes
def test_the_callers_own_quantisation_is_the_one_that_is_loaded_again(base, tmp_path):
    own = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="fp4", bnb_4bit_use_double_quant=True)
    model = trained(AutoModelForCausalLM.from_pretrained(base, quantization_config=own, device_map="cpu"), tmp_path)
    assert distance(model, tmp_path) < 1e-5


@with_bitsandbytes
def test_any_model_proves_in_4_bits(cli, base):
    command = "prove", "--model", base, "--system", "gcd", 4, 6, "--json", "--show", "--max-tokens", 30
    plain, rounded = (cli(*command, *flag).records[0]["dialogue"] for flag in ((), ["--load-in-4bit"]))
    assert plain != rounded and "{" in rounded[0]["text"]


def test_an_adapter_of_an_earlier_release_tells_by_its_recipe(adapter, tmp_path, monkeypatch):
    folder = shutil.copytree(adapter, tmp_path / "adapter")
    assert quantization.trained_on(folder) is None
    edit_json(folder / "training.json", lambda saved: saved["stages"][0]["recipe"]["model"].update(load_in_4bit=True))
    assert quantization.trained_on(folder) == quantization.Quantization(kind="nf4", is_nested=False)
    monkeypatch.setattr(quantization, "find_spec", lambda _: None)
    with pytest.raises(SelfProveError, match=r"trained on a base in 4 bits.*pip install bitsandbytes"):
        hf_selfprove.load(folder)
    assert hf_selfprove.load(folder, load_in_4bit=False)({"a": 4, "b": 6}, max_tokens=3)["tokens_written"]
