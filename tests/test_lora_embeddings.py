"""Adapters that touch the embeddings or the head of a model in which the two are tied."""

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

import hf_selfprove
from hf_selfprove import (
    SelfProveError,
    TranscriptConfig,
    TranscriptTrainer,
    VerifierPPOConfig,
    VerifierPPOTrainer,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

TOKENS = torch.arange(10, 50)[None]
PAIRS = [{"a": a, "b": 6} for a in range(1, 9)]
TRAINABLE = {
    "LoRA on the embeddings": {"target_modules": ["embed_tokens"]},
    "whole embeddings": {"modules_to_save": ["embed_tokens"]},
    "whole head": {"modules_to_save": ["lm_head"]},
    "whole and tied": {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    "some tokens": {"trainable_token_indices": [16, 17]},
}
# TRL trains no LoRA on the head, but a user's own script may.
OTHERS = {
    "LoRA on the head": {"target_modules": ["lm_head"]},
    "LoRA on both": {"target_modules": ["embed_tokens", "lm_head"]},
    "LoRA tied": {"target_modules": ["embed_tokens"], "ensure_weight_tying": True},
    "DoRA on the head": {"target_modules": ["lm_head"], "use_dora": True},
    "neither": {},
}
STAY_TIED = {"whole and tied", "some tokens", "LoRA tied", "neither"}
SHORT = {"max_steps": 2, "bound": 99, "eval_strategy": "no", "warmup_steps": 0, "learning_rate": 0.05, "bf16": False}


def lora(**settings):
    return LoraConfig(**{"r": 2, "target_modules": ["q_proj"], "task_type": "CAUSAL_LM"} | settings)


@pytest.fixture(scope="module")
def base(llm, tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("tied"), AutoModelForCausalLM.from_pretrained(llm, dtype=torch.float32)
    model.config.tie_word_embeddings, model.lm_head.weight = True, model.get_input_embeddings().weight
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(llm).save_pretrained(folder)
    return folder


def saved_adapter(base, prover, folder, **settings):
    """With random weights, and the tokenizer of `prover`."""
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(base), lora(**settings)).eval()
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data.add_(torch.randn_like(weight), alpha=0.1)
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(prover).save_pretrained(folder)
    return model


@pytest.mark.parametrize("name", TRAINABLE | OTHERS)
def test_an_adapter_loads_and_merges_into_the_same_model(name, cli, base, adapter, tmp_path):
    expected = saved_adapter(base, adapter, tmp_path / "lora", **(TRAINABLE | OTHERS)[name])(TOKENS).logits
    loaded = hf_selfprove.load(tmp_path / "lora", device="cpu")
    assert (loaded.model(TOKENS).logits - expected).norm() < 0.03 * expected.norm()  # it may load in bf16
    assert cli("export", tmp_path / "lora", tmp_path / "merged", "--merge").status == 0
    merged = AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    torch.testing.assert_close(merged(TOKENS).logits, expected)
    assert (merged.lm_head.weight is merged.get_input_embeddings().weight) == (name in STAY_TIED)


@pytest.mark.parametrize("settings", [{"lora_bias": True}, {"alora_invocation_tokens": [11]}])
def test_an_adapter_that_no_full_model_equals_is_not_merged(settings, cli, base, adapter, tmp_path):
    saved_adapter(base, adapter, tmp_path / "lora", **settings)
    cli("export", tmp_path / "lora", tmp_path / "merged", "--merge").refused("cannot be merged", "--merge")
    assert not (tmp_path / "merged").exists()


def test_a_merge_that_changes_the_model_is_refused(cli, base, adapter, tmp_path, monkeypatch):
    saved_adapter(base, adapter, tmp_path / "lora", target_modules=["lm_head"])
    monkeypatch.setattr("peft.tuners.lora.Linear.merge", lambda *_, **__: None)
    cli("export", tmp_path / "lora", tmp_path / "merged", "--merge").refused("other logits")


@pytest.mark.parametrize("is_large", [False, True], ids=["plain logits", "as on a GPU"])
@pytest.mark.parametrize("name", TRAINABLE)
def test_an_adapter_trains_with_muon_and_then_with_ppo(name, is_large, base, tmp_path, monkeypatch):
    if is_large:
        monkeypatch.setattr("hf_selfprove.compat._MOST_LOGITS", 0)
    args = TranscriptConfig(
        tmp_path / "sft", **SHORT, per_device_train_batch_size=2, muon_learning_rate=0.02, annotation="json"
    )
    trainer = TranscriptTrainer(str(base), "gcd", args, train_dataset=PAIRS, peft_config=lora(**TRAINABLE[name]))
    outer = {
        weight: weight.clone()
        for key, weight in trainer.model.named_parameters()
        if weight.requires_grad and ".layers." not in key
    }
    trainer.train()
    trainer.save_model()
    assert outer and not any(weight.equal(before) for weight, before in outer.items())
    by_muon = {weight for group in trainer.optimizer.param_groups if group["muon"] for weight in group["params"]}
    assert not by_muon & outer.keys()

    rollouts = {"per_device_train_batch_size": 2, "global_batch_size": 2, "max_completion_length": 4, "beta": 0.1}
    args = VerifierPPOConfig(tmp_path / "ppo", **SHORT | {"max_steps": 1}, **rollouts)
    ppo = VerifierPPOTrainer(str(tmp_path / "sft"), "gcd", args)
    torch.testing.assert_close(ppo.model.eval()(TOKENS).logits, trainer.model.eval()(TOKENS).logits)
    assert ppo.train().global_step == 1


@pytest.mark.parametrize("name", ["LoRA on the head", "LoRA tied"])
def test_training_lora_on_the_head_is_refused(name, base, tmp_path):
    args = TranscriptConfig(tmp_path, **SHORT)
    with pytest.raises(SelfProveError, match="lm_head"):
        TranscriptTrainer(str(base), "gcd", args, train_dataset=PAIRS, peft_config=lora(**OTHERS[name]))
