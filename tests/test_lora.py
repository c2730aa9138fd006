import json

import pytest
import torch
from helpers import format_of, rl_recipe, same_tensors, sets, weights
from transformers import AutoTokenizer, pipeline

import hf_selfprove
from hf_selfprove import SelfProvingPipeline
from hf_selfprove.config.codecs import codec_of
from hf_selfprove.config.loading import load_recipe
from hf_selfprove.data.rows import transcript_rows
from hf_selfprove.encoding.chat import ChatEncoding
from hf_selfprove.systems.gcd.system import Pair
from hf_selfprove.training.run import build_trainer

ADAPTER = "adapter_model.safetensors"


def test_an_adapter_is_a_model_for_every_command(cli, llm, tmp_path, monkeypatch):
    short = sets("trainer.max_steps=2", "trainer.warmup_steps=0", "trainer.eval_strategy='no'")
    adapter = tmp_path / "sft"
    assert cli("train", "gcd/lora_sft", "--output", adapter, *short, *sets(f"model.name_or_path={llm}")).status == 0
    assert (adapter / ADAPTER).exists() and not (adapter / "config.json").exists()
    for fast, dtype in (False, torch.float32), (True, torch.bfloat16):
        with monkeypatch.context() as patch:
            patch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda fast=fast: fast)
            assert hf_selfprove.load(adapter, device="cpu").model.dtype == dtype
    assert cli("prove", "--model", adapter, 4, 6, "--json").records[0]["attempts"] == 1
    assert cli("eval", "--model", adapter, "--samples", 2, "--json").records[0]["bound"] == 99
    assert isinstance(pipeline("self-proving", model=str(adapter), tokenizer=str(adapter)), SelfProvingPipeline)
    assert pipeline("self-proving", model=str(adapter)).metadata == hf_selfprove.load(adapter).metadata
    more = [*short, *sets(f"model.name_or_path={adapter}")]
    cli("train", "gcd/lora_sft", "--output", tmp_path / "more", *more).refused("Leave out lora")
    assert cli("train", "gcd/lora_sft", "--output", tmp_path / "more", *more, *sets("lora=null")).status == 0
    assert not same_tensors(weights(adapter, ADAPTER), weights(tmp_path / "more", ADAPTER))
    assert (
        cli(
            "train", "gcd/lora_grpo", "--output", tmp_path / "rl", *more, *sets("trainer.max_completion_length=4")
        ).status
        == 0
    )
    assert json.loads((tmp_path / "rl/adapter_config.json").read_text())["base_model_name_or_path"] == str(llm)


@pytest.mark.parametrize(("method", "beta"), [("grpo", 0), ("ppo", 0.1)])
def test_rl_on_an_adapter_moves_its_weights_and_no_others(cli, learner, toy_systems, tmp_path, method, beta):
    assert cli("train", rl_recipe(tmp_path, "rlvf", learner, lora={"r": 2}), "--output", tmp_path / "start").status == 0
    recipe = load_recipe(str(rl_recipe(tmp_path, method, tmp_path / "start", beta=beta)))
    trainer = build_trainer(recipe, tmp_path / "run")
    before = {name: weight.clone() for name, weight in trainer.model.named_parameters()}
    trainer.train()
    moved = {name for name, weight in trainer.model.named_parameters() if not torch.equal(weight, before[name])}
    assert moved == {name for name in before if ".default." in name or "value_head" in name} and moved


def test_a_model_with_no_chat_template_gets_plain_lines(llm):
    tokenizer = AutoTokenizer.from_pretrained(llm)
    assert tokenizer.decode(ChatEncoding(tokenizer).challenge(["?", "7"])) == "\n[user]? 7<end>\n[assistant]"
    tokenizer.chat_template = None
    assert tokenizer.decode(ChatEncoding(tokenizer).prompt(["gcd(4,6)"])) == "gcd(4,6)\n"


def test_the_real_chat_model_reads_a_short_transcript():
    recipe = load_recipe("gcd/lora_sft")
    tokenizer = AutoTokenizer.from_pretrained(recipe.model)
    codec = codec_of(*format_of(recipe), tokenizer)
    (row,) = transcript_rows(codec, Pair(a=12, b=8), "key")
    reply = "A>o21u80=40 B<o80v40=40 g40u+00=10 B<o00+10=10 u10 v10<|im_end|>"
    assert tokenizer.decode([label for label in row["labels"] if label != -100]) == reply
    assert tokenizer.decode(row["input_ids"]) == (
        f"<|im_start|>system\n<|im_end|>\n<|im_start|>user\n21,80<|im_end|>\n<|im_start|>assistant\n{reply}"
    )
    assert codec.encoding.text(tokenizer.encode("1<|im_start|>2")) == "1<|im_start|>2"
