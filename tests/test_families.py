"""A tiny model of each family that people tune, with its own chat template, from SFT to a merged prover."""

import json
from pathlib import Path

import pytest
import torch
from helpers import history, weights
from parity import IsEven
from peft import LoraConfig
from processes import in_two_processes
from test_architectures import VISION, config_of
from test_chat_templates import tokenizer_of
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

import hf_selfprove
from hf_selfprove import SelfProveError, TranscriptConfig, TranscriptTrainer, VerifierGRPOConfig, VerifierGRPOTrainer

PARITY = Path(__file__).with_name("parity.py")
QWEN_VISION = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2, "out_hidden_size": 32}
# The model's type, its template, and for a multimodal checkpoint its own type and its vision encoder's config.
FAMILIES = {
    "Qwen3": ("qwen3", "qwen3"),
    "Qwen3.5": ("qwen3_5_text", "qwen3_5_think", "qwen3_5", QWEN_VISION),
    "Llama": ("llama", "llama3_2"),
    "Gemma 3 1B": ("gemma3_text", "gemma3"),
    "Gemma 3": ("gemma3_text", "gemma3", "gemma3", VISION),
    "Gemma 4": ("gemma4_text", "gemma4", "gemma4", VISION | {"num_key_value_heads": 2, "head_dim": 4}),
    "Mistral 3": ("ministral3", "mistral_v3", "mistral3", VISION | {"model_type": "pixtral", "head_dim": 4}),
    "Phi": ("phi3", "phi4_mini"),
    "gpt-oss": ("gpt_oss", "gptoss"),
    "SmolLM3": ("smollm3", "smollm3"),
    "LFM2": ("lfm2", "lfm2"),
}
BRIEF = {"annotation": "json", "annotation_options": {"instructions": False, "reasoning_tokens": 0}}


def save_family(name, folder):
    kind, template, *multimodal = FAMILIES[name]
    tokenizer = tokenizer_of(template)
    sizes = {"vocab_size": len(tokenizer), "max_position_embeddings": 4096}
    sizes |= {"vocab_size_per_layer_input": len(tokenizer)} if kind == "gemma4_text" else {}
    config = config_of(kind, pad_token_id=tokenizer.pad_token_id, eos_token_id=tokenizer.eos_token_id, **sizes)
    if multimodal:
        config = AutoConfig.for_model(multimodal[0], text_config=config.to_dict(), vision_config=dict(multimodal[1]))
    if name == "Gemma 3 1B":
        tokenizer.add_tokens(["<image_soft_token>"], special_tokens=True)  # its embeddings have no row for this
    model = (AutoModelForImageTextToText if multimodal else AutoModelForCausalLM).from_config(config)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_trains_with_lora_then_grpo_and_merges_and_proves(cli, tmp_path, family):
    base, quiet = save_family(family, tmp_path / "base"), {"max_steps": 1, "eval_strategy": "no", "logging_steps": 1}
    args = TranscriptConfig(tmp_path / "sft", per_device_train_batch_size=2, learning_rate=0.01, **BRIEF, **quiet)
    sft = TranscriptTrainer(base, IsEven(), args, peft_config=LoraConfig(r=2, target_modules="all-linear"))
    sft.train()
    sft.save_model()
    args = VerifierGRPOConfig(tmp_path / "rl", max_completion_length=80, learning_rate=0.01, **quiet)
    grpo = VerifierGRPOTrainer(tmp_path / "sft", IsEven(), args, reward_funcs=lambda completions, **_: [*range(8)])
    grpo.train()
    grpo.save_model()
    before, after = (weights(tmp_path / stage, "adapter_model.safetensors") for stage in ("sft", "rl"))
    assert 0 < history(tmp_path / "rl", "grad_norm")[0] < float("inf")
    assert any(not torch.equal(before[name], after[name]) for name in before)
    assert not any("vis" in name or "projector" in name for name in after)

    assert cli("export", tmp_path / "rl", tmp_path / "merged", "--merge").status == 0
    inputs = [{"n": 7}, {"n": 1234}]
    adapted, merged = (hf_selfprove.load(tmp_path / name, system=IsEven(), show=True) for name in ("rl", "merged"))
    records = merged(inputs, max_tokens=80)
    assert records == adapted(inputs, max_tokens=80)
    assert all(record["verified"] or record["reason"] == "wrong parity" for record in records)


@pytest.mark.parametrize("lora", [{"r": 2}, None])
def test_a_multimodal_checkpoint_trains_on_two_processes(tmp_path, lora):
    recipe = {"system": str(PARITY), "model": {"name_or_path": str(save_family("Gemma 3", tmp_path / "base"))}}
    recipe |= {"lora": lora, "trainer": {"max_steps": 3, "per_device_train_batch_size": 1, "eval_strategy": "no"}}
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    printed = in_two_processes("train", tmp_path / "recipe.yaml", "--output", tmp_path / "run")
    assert "on 2 x cpu" in printed and history(tmp_path / "run", "step")[-1] == 3


@pytest.mark.parametrize(("token", "special"), [("word", False), ("<start_of_image>", True)])
def test_a_token_that_the_model_lacks_and_text_may_need_is_refused(tmp_path, token, special):
    base, tokenizer = save_family("Gemma 3 1B", tmp_path / "base"), tokenizer_of("gemma3")
    tokenizer.add_tokens([f"{token}2"], special_tokens=special)
    tokenizer.chat_template += f"{{# {token}2 #}}" * special
    with pytest.raises(SelfProveError, match="more tokens than the model"):
        TranscriptTrainer(base, IsEven(), TranscriptConfig(tmp_path / "run", max_steps=1), processing_class=tokenizer)


def test_the_choice_of_checkpointed_layers_outlasts_a_validation(tmp_path):
    chosen = {"activation_checkpointing": True, "activation_checkpointing_kwargs": {"every_n_layers": 2}}
    args = TranscriptConfig(tmp_path, max_steps=2, eval_steps=1, validation_samples=1, bound=30, **chosen)
    trainer = TranscriptTrainer(system="gcd", args=args)
    trainer.train()
    assert [layer.gradient_checkpointing for layer in trainer.model.model.layers] == [True, False]
