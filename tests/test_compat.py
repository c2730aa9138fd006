"""The private hooks into TRL: RL has to score each token with the probability that it was sampled with."""

import copy
import re
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from helpers import ROOT, same_tensors, save_untrained, weights
from peft import LoraConfig
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer
from trl.trainer.utils import add_fused_lm_head

import hf_selfprove
from hf_selfprove import (
    SelfProveError,
    TranscriptConfig,
    TranscriptTrainer,
    VerifierGRPOConfig,
    VerifierGRPOTrainer,
    VerifierPPOConfig,
    VerifierPPOTrainer,
    compat,
)
from hf_selfprove.training import policy, ppo

pytestmark = pytest.mark.usefixtures("toy_systems")
QUIET = {"max_steps": 1, "eval_strategy": "no"}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rolled_out(trainer):
    trainer.model.train()
    trainer.current_gradient_accumulation_steps = 1
    batch = trainer._generate_and_score_completions(next(iter(trainer.get_train_dataloader())))
    return batch, [dialogue.conversation for dialogue in trainer.dialogues]


def scores(trainer, batch):
    ids, mask = (torch.cat([batch[f"prompt_{name}"], batch[f"completion_{name}"]], 1) for name in ("ids", "mask"))
    return trainer._get_per_token_logps_and_entropies(trainer.model, ids, mask, batch["completion_ids"].shape[1])[0]


def alone(model, chat):
    """The log-probabilities before each token of a completion, and the last hidden states there, with no padding."""
    output = model(torch.tensor([chat.ids]), output_hidden_states=True)
    before = slice(len(chat.prompt_ids) - 1, -1)
    return output.logits[0, before].log_softmax(-1), output.hidden_states[-1][0, before]


SIZES = {
    "gpt2": {"n_embd": 16, "n_layer": 1, "n_head": 2, "initializer_range": 0.3},
    "llama": {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    | {"initializer_range": 0.3, "attention_dropout": 0.5},
    "opt": {"hidden_size": 16, "ffn_dim": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "init_std": 0.3},
    "bart": {"d_model": 16, "decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 16, "init_std": 0.3},
}


@pytest.mark.parametrize("architecture", SIZES)
def test_the_update_the_reference_and_the_value_head_see_what_the_sampler_saw(tmp_path, architecture):
    tokenizer = AutoTokenizer.from_pretrained(save_untrained(tmp_path / "start", "gcd/tl", "data.bound=99999"))
    ids = {"vocab_size": len(tokenizer), "eos_token_id": 1, "pad_token_id": 0, "bos_token_id": None}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **ids, **SIZES[architecture]))
    plain = copy.deepcopy(model).eval()
    args = VerifierPPOConfig("rl", beta=0.1, num_iterations=2, max_completion_length=6, **QUIET)
    trainer = VerifierPPOTrainer(model, args=args, processing_class=tokenizer)
    torch.nn.init.normal_(model.value_head.weight)
    batch, chats = rolled_out(trainer)
    assert len({len(chat.prompt_ids) for chat in chats}) > 1
    for row, chat in enumerate(chats):
        log_probs, states = alone(plain, chat)
        expected, length = log_probs[range(len(log_probs)), chat.completion_ids], len(chat.completion_ids)
        for found in scores(trainer, batch), batch["old_per_token_logps"], batch["ref_per_token_logps"]:
            torch.testing.assert_close(found[row, :length], expected, atol=1e-4, rtol=0)
        torch.testing.assert_close(batch["old_values"][row, :length], model.value_head(states)[:, 0], atol=1e-4, rtol=0)
    tokenizer.save_pretrained("plain")
    plain.save_pretrained("plain")
    prover, inputs = hf_selfprove.load("plain"), [dialogue.input.model_dump() for dialogue in trainer.dialogues]
    together, single = (
        prover(inputs, batch_size=size, max_tokens=6, show=True, lossy=False) for size in (len(inputs), 1)
    )
    assert together == single


@pytest.mark.parametrize("init", ["pissa", "olora", True])
def test_the_reference_of_an_adapter_is_the_starting_model(learner, init):
    start = hf_selfprove.load(learner).model
    lora = LoraConfig(r=4, target_modules="all-linear", init_lora_weights=init)
    args = VerifierGRPOConfig("rl", beta=0.1, per_device_train_batch_size=32, learning_rate=0.01, **QUIET)
    trainer = VerifierGRPOTrainer(learner, args=args, peft_config=lora)
    batch, chats = rolled_out(trainer)
    expected = alone(start, chats[0])[0][range(len(chats[0].completion_ids)), chats[0].completion_ids]
    for found in scores(trainer, batch), batch["ref_per_token_logps"]:
        torch.testing.assert_close(found[0, : len(expected)], expected, atol=1e-4, rtol=0)
    trainer.train()
    trainer.save_model()
    trained = alone(trainer.model.eval(), chats[0])[0]
    assert not torch.allclose(trained, alone(start, chats[0])[0], atol=1e-3)
    again = VerifierGRPOTrainer("rl", args=VerifierGRPOConfig("more", beta=0.1, **QUIET))
    for model in hf_selfprove.load("rl").model, again.model.eval():
        torch.testing.assert_close(alone(model, chats[0])[0], trained, atol=1e-4, rtol=0)


def test_an_adapter_that_could_not_be_loaded_again_is_refused(learner):
    with pytest.raises(SelfProveError, match="random part"):
        TranscriptTrainer(
            learner, args=TranscriptConfig("out", **QUIET), peft_config=LoraConfig(init_lora_weights="pissa_niter_4")
        )


def test_the_reference_of_a_model_in_memory_is_that_model_and_not_its_file(learner):
    first = TranscriptTrainer(learner, args=TranscriptConfig("out", learning_rate=0.1, **QUIET))
    first.train()
    trainer = VerifierGRPOTrainer(first.model, args=VerifierGRPOConfig("rl", beta=0.1, **QUIET))
    assert same_tensors(trainer.ref_model.state_dict(), first.model.state_dict())
    assert not same_tensors(trainer.ref_model.state_dict(), weights(learner))
    assert first.model.config.name_or_path == str(learner)


def test_a_constrained_rollout_is_scored_as_it_was_sampled(llm):
    options = {"annotation_options": {"instructions": False, "reasoning_tokens": 3}, "max_completion_length": 30}
    trainer = VerifierGRPOTrainer(llm, "copy", VerifierGRPOConfig("rl", temperature=0.7, **options, **QUIET))
    batch, chats = rolled_out(trainer)
    found, chat = scores(trainer, batch)[0], chats[0]
    tokens = trainer.processing_class.convert_ids_to_tokens(chat.completion_ids)
    log_probs = (alone(trainer.model, chat)[0] / 0.7).log_softmax(-1)
    torch.testing.assert_close(found[:3], log_probs[range(3), chat.completion_ids[:3]])  # the reasoning is free
    assert tokens[3:5] == ["Ċ", "{"] and found[3:5].tolist() == [0, 0]  # neither was the model's choice
    colon = tokens.index(":", 4)
    allowed = trainer.processing_class.convert_tokens_to_ids([*"-0123456789", "Ġ", "Ċ"])
    expected = log_probs[colon + 1, chat.completion_ids[colon + 1]] - log_probs[colon + 1, allowed].logsumexp(0)
    torch.testing.assert_close(found[colon + 1], expected)


@pytest.mark.parametrize("vocabulary", [50, 5000])
def test_plain_logits_give_what_trls_fused_head_gives(vocabulary):
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model("llama", vocab_size=vocabulary, **SIZES["llama"])
    ).eval()
    add_fused_lm_head(model, temperature=0.7, outputs=("log_probs", "entropy", "is_top1"))
    ids = torch.randint(vocabulary, (3, 9), generator=torch.Generator().manual_seed(0))
    labels = ids.masked_fill(torch.arange(9) < torch.tensor([[3], [5], [9]]), -100)
    inputs = {"input_ids": ids, "labels": labels, "attention_mask": torch.ones_like(ids), "fused_lm_head": True}
    ours, theirs = compat.plain_head(model, model, 0.7)(**inputs), model(**inputs)
    for name in "log_probs", "entropy", "is_top1", "label_mask":
        torch.testing.assert_close(getattr(ours, name).float(), getattr(theirs, name).float())


def test_candidates_follow_their_tokens_when_padding_moves():
    mask = torch.tensor([[0, 0, 1, 1, 1, 1], [1, 1, 1, 1, 0, 0]])
    ids, layout = torch.arange(1, 13).view(2, 6) * mask, policy.Layout(mask, 3)
    assert layout.right_padded(ids).tolist() == [[3, 4, 5, 6], [7, 8, 9, 10]]
    assert layout.of_completions(layout.right_padded(ids)[:, -layout.scored :]).tolist() == ids[:, 3:].tolist()
    assert layout.of_completions(layout.to_scored(ids[:, 3:, None])[..., 0]).tolist() == ids[:, 3:].tolist()


def test_every_overridden_hook_still_exists_and_none_is_used_elsewhere():
    own = "_scores", "_values", "_without_value_head"
    names = [*vars(policy.PolicyHooks), *vars(ppo.ValueHead)]
    hooks = [name for name in names if re.fullmatch("_[a-z_]+[a-z]", name) and name not in own]
    assert len(hooks) == 5 and all(hasattr(GRPOTrainer, name) for name in hooks)
    private = re.compile(rf"\b({'|'.join(hooks)}|_metrics|_compute_loss|_attn_implementation|_n_gpu|_prepare_\w+)\b")
    users = {path.name for path in Path(ROOT, "hf_selfprove").rglob("*.py") if private.search(path.read_text())}
    assert users == {"compat.py", "policy.py", "ppo.py"}


@pytest.mark.parametrize("architecture", SIZES)
def test_a_stock_trainer_is_stopped_before_its_padding_moves_positions(tmp_path, architecture):
    tokenizer = AutoTokenizer.from_pretrained(save_untrained(tmp_path / "start", "gcd/tl", "data.bound=99999"))
    ids = {"vocab_size": len(tokenizer), "eos_token_id": 1, "pad_token_id": 0, "bos_token_id": None}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **ids, **SIZES[architecture]))
    args = GRPOConfig("rl", max_steps=1, num_generations=2, max_completion_length=2, bf16=False, use_cpu=True)
    prompts = hf_selfprove.make_dataset("gcd", "prompts", tokenizer=tokenizer, samples=4)
    reward = hf_selfprove.verifier_reward("gcd", tokenizer=tokenizer)
    trainer = GRPOTrainer(model, reward, args, prompts, processing_class=tokenizer)
    with (
        nullcontext()
        if architecture in ("llama", "opt")
        else pytest.raises(SelfProveError, match="VerifierGRPOTrainer")
    ):
        assert trainer.train().global_step == 1
