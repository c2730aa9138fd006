import json
import signal
from types import SimpleNamespace

import pytest
import torch
from accelerate import Accelerator
from helpers import TINY, history, rl_recipe, same_tensors, sets, toy_recipe, weights
from processes import signal_once
from toy import Copy, Digits
from trl import GRPOConfig, GRPOTrainer

import hf_selfprove
from hf_selfprove import (
    RLVFConfig,
    RLVFTrainer,
    VerifierGRPOConfig,
    VerifierGRPOTrainer,
    VerifierPPOConfig,
    VerifierPPOTrainer,
)
from hf_selfprove.config.loading import load_recipe
from hf_selfprove.data.splits import split_of
from hf_selfprove.training.ppo import gae, value_errors, whiten

pytestmark = pytest.mark.usefixtures("toy_systems")
SETTINGS = {"rlvf": {}, "grpo": {"num_generations": 4}, "ppo": {"generation_batch_size": 64}}
TRAINERS = {
    "rlvf": (RLVFTrainer, RLVFConfig),
    "grpo": (VerifierGRPOTrainer, VerifierGRPOConfig),
    "ppo": (VerifierPPOTrainer, VerifierPPOConfig),
}
VALUE_HEAD = "value_head.safetensors"


def rollouts(folder, method, start, **settings):
    """A trainer, and one scored batch of its rollouts."""
    kind, config = TRAINERS[method]
    args = config(folder / "run", max_steps=2, per_device_train_batch_size=32, eval_strategy="no", **settings)
    trainer = kind(start, args=args)
    trainer.model.train()
    trainer.current_gradient_accumulation_steps = 1
    return trainer, trainer._generate_and_score_completions(next(iter(trainer.get_train_dataloader())))


def gradient(loss, model):
    return torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(model.parameters()))])


def test_the_rlvf_gradient_is_that_of_the_accepted_log_likelihood(learner, tmp_path):
    trainer, batch = rollouts(tmp_path, "rlvf", learner)
    accepted = [dialogue.conversation for dialogue in trainer.dialogues if dialogue.accepted]
    assert 0 < len(accepted) < 32
    log_likelihood = 0
    for context in accepted:
        logits = trainer.model(torch.tensor([context.ids])).logits[0, len(context.prompt_ids) - 1 : -1]
        log_likelihood += logits.log_softmax(-1).gather(1, torch.tensor(context.completion_ids)[:, None]).sum()
    expected = gradient(-log_likelihood / (32 * trainer.max_completion_length), trainer.model)
    torch.testing.assert_close(gradient(trainer.compute_loss(trainer.model, batch), trainer.model), expected)
    assert expected.norm() > 0.01


@pytest.mark.parametrize(("loss_type", "beta"), [("dr_grpo", 0), ("dapo", 0), ("grpo", 0), ("bnpo", 0), ("dapo", 0.5)])
def test_skipping_rows_leaves_the_grpo_gradient_as_it_is(learner, tmp_path, loss_type, beta):
    settings = {"num_generations": 2, "loss_type": loss_type, "beta": beta, "num_iterations": 2}
    trainer, batch = rollouts(tmp_path, "grpo", learner, **settings)
    assert (batch["old_per_token_logps"][batch["advantages"] != 0, 0] < 0).all()
    assert 0 < batch["advantages"].count_nonzero() < 32
    trainer.model.lm_head.weight.data *= 1.1  # away from the reference, so that the KL term has a gradient
    stock = gradient(GRPOTrainer.compute_loss(trainer, trainer.model, batch), trainer.model)
    torch.testing.assert_close(gradient(trainer.compute_loss(trainer.model, batch), trainer.model), stock)


def test_scoring_by_length_equals_trls_scoring(untrained, tmp_path):
    trainer, batch = rollouts(tmp_path, "grpo", untrained, max_completion_length=80, beta=0.1)
    mask = batch["completion_mask"]
    arguments = [torch.cat([batch[f"prompt_{k}"], batch[f"completion_{k}"]], 1) for k in ("ids", "mask")]
    arguments = (trainer.model, *arguments, mask.shape[1], 4)
    stock = GRPOTrainer._get_per_token_logps_and_entropies(trainer, *arguments)[0]
    assert not mask.all()
    torch.testing.assert_close(trainer._get_per_token_logps_and_entropies(*arguments)[0], stock)


def test_gae_on_a_case_worked_by_hand():
    # Row 1 skips a verifier's token and padding. With gamma 0.9 and lambda 0.5, from the end:
    # 1 - 0.8 = 0.2;  0.9*0.8 - 0.6 + 0.45*0.2 = 0.21;  0.9*0.6 - 0.5 + 0.45*0.21 = 0.1345
    values = torch.tensor([[0.5, 0.6, 9.0, 0.8, 9.0], [0.4, 0.2, 9.0, 9.0, 9.0]])
    mask = torch.tensor([[1, 1, 0, 1, 0], [1, 1, 0, 0, 0]])
    expected = torch.tensor([[0.1345, 0.21, 0, 0.2, 0], [-0.31, -0.2, 0, 0, 0]])
    torch.testing.assert_close(gae(values, torch.tensor([1.0, 0.0]), mask, 0.9, 0.5), expected)


def test_whitening_and_value_clipping():
    white = whiten(torch.tensor([[1.0, 3.0, 50.0]]), torch.tensor([[1.0, 1.0, 0.0]]), Accelerator(cpu=True))
    torch.testing.assert_close(white, torch.tensor([[-1.0, 1.0, 0.0]]))
    errors = value_errors(torch.tensor([0.9, -0.5]), torch.zeros(2), torch.ones(2), clip=0.2)
    torch.testing.assert_close(errors, torch.tensor([0.32, 1.125]))


@pytest.mark.parametrize("method", SETTINGS)
def test_each_method_raises_the_reward_with_the_verifier_alone(cli, learner, tmp_path, monkeypatch, method):
    seen, verify = [], Copy.verify
    monkeypatch.setattr(Copy, "verify", lambda self, x, *rest: seen.append(x) or verify(self, x, *rest))
    for owner, name in [(Copy, "prove"), (Copy, "solve"), (Digits, "write")]:
        monkeypatch.setattr(owner, name, None)
    recipe = rl_recipe(
        tmp_path, method, learner, max_steps=100, logging_steps=10, eval_strategy="no", **SETTINGS[method]
    )
    result = cli("train", recipe, "--output", tmp_path / "run")
    assert result.status == 0 and "accepted none" not in result.err
    acceptance = history(tmp_path / "run", "acceptance")
    assert acceptance[-1] > acceptance[0] + 0.2
    assert history(tmp_path / "run", "rejected/wrong digit")[0] > 0.1
    assert len(history(tmp_path / "run", "truncated")) == len(history(tmp_path / "run", "no_signal")) == 10
    assert {split_of(Copy(), x) for x in seen} == {"train"}
    assert weights(tmp_path / "run").keys() == weights(learner).keys()
    if method == "ppo":
        assert weights(tmp_path / "run", VALUE_HEAD)["weight"].any()
        assert max(history(tmp_path / "run", "clip_ratio/region_mean")) > 0


def test_the_logged_shares_of_a_batch_add_up(learner, tmp_path, monkeypatch):
    verify = Copy.verify
    monkeypatch.setattr(Copy, "verify", lambda self, x, *rest: 1 / (x.n % 4) and verify(self, x, *rest))
    args = RLVFConfig(tmp_path, max_steps=3, per_device_train_batch_size=64, logging_steps=1, eval_strategy="no")
    trainer = RLVFTrainer(learner, args=args)
    trainer.train()
    for logs in trainer.state.log_history[:3]:
        rejected = sum(share for name, share in logs.items() if name.startswith("rejected/"))
        assert min(logs["acceptance"], logs["faults"], rejected) > 0
        assert logs["acceptance"] + logs["faults"] + rejected == pytest.approx(1)
        assert logs["reward"] == pytest.approx(logs["acceptance"] / (1 - logs["faults"]))


def test_ppo_with_a_kl_term(cli, learner, tmp_path):
    assert cli("train", rl_recipe(tmp_path, "ppo", learner, beta=0.1), "--output", tmp_path / "run").status == 0
    first, second = history(tmp_path / "run", "kl")
    assert first == pytest.approx(0, abs=1e-7) and second > 1e-5


def test_the_verifiers_tokens_get_no_gradient(cli, tmp_path):
    assert cli("train", toy_recipe(tmp_path, "guess"), "--output", tmp_path / "start").status == 0
    trainer, batch = rollouts(tmp_path, "ppo", tmp_path / "start", temperature=1.7)
    challenges = batch["completion_ids"] == trainer.processing_class.convert_tokens_to_ids("?")
    challenges &= torch.tensor([[d.accepted] for d in trainer.dialogues])  # a rejected prover may have said "?"
    challenges |= challenges.roll(1, dims=1)
    assert challenges.sum() > 30 and not batch["advantages"][challenges].any() and batch["advantages"].any()
    assert not batch["tool_mask"][challenges].any()


@pytest.mark.parametrize("method", ["grpo", "ppo"])
def test_a_killed_run_resumes_to_the_same_model(cli, learner, tmp_path, method):
    recipe = rl_recipe(tmp_path, method, learner, max_steps=40, save_steps=4, **SETTINGS[method])
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    assert cli("train", recipe, "--output", whole).status == 0
    status, _ = signal_once(cut / "checkpoint-12", signal.SIGKILL, ["train", recipe, "--output", cut])
    assert status == -signal.SIGKILL and "Resuming from" in cli("train", recipe, "--output", cut).err
    for name in ["model.safetensors", *([VALUE_HEAD] if method == "ppo" else [])]:
        assert same_tensors(weights(whole, name), weights(cut, name))


@pytest.mark.parametrize("method", SETTINGS)
def test_a_start_that_is_never_accepted_gets_a_warning(cli, untrained, tmp_path, method):
    overrides = [f"model.name_or_path={untrained}", "method.global_batch_size=16", "trainer.max_completion_length=9"]
    overrides += ["trainer.max_steps=2", "trainer.eval_strategy='no'", "trainer.generation_batch_size=16"]
    overrides += ["trainer.eval_on_start=false"]
    result = cli("train", f"gcd/{method}", "--output", tmp_path, *sets(*overrides))
    assert (
        result.status == 0 and result.err.count("accepted none") == 1 and "Train the start model longer" in result.err
    )
    assert same_tensors(weights(tmp_path), weights(untrained))


@pytest.mark.parametrize(
    ("recipe", "override", "cause"),
    [
        ("gcd/grpo", "trainer.num_generations=5", "must be divisible by"),
        ("gcd/grpo", "trainer.num_generations=1", "at least 2"),
        ("gcd/grpo", "system=copy", "start model proves 'gcd'"),
        ("gcd/grpo", "trainer.loss_type=drgrpo", "Did you mean 'dr_grpo'"),
        ("gcd/grpo", "trainer.top_p=0.9", "whole distribution"),
        ("gcd/grpo", "trainer.temperature=0", "above 0"),
        ("gcd/grpo", "trainer.gradient_accumulation_steps=2", "Leave one of them out"),
        ("gcd/grpo", "lora.rank=4", "Unknown key 'lora.rank'"),
        ("gcd/rlvf", "trainer.beta=0.1", "trainer.beta must be 0.0"),
        ("gcd/rlvf", "trainer.generation_batch_size=512", "exactly"),
        ("gcd/ppo", "trainer.lam=2", "from 0 to 1"),
        ("gcd/quickstart", "method=grpo", "RL needs a prover"),
        ("gpu/lora_sft", "data.bound=99", "needs a GPU"),
        ("gpu/vllm_grpo", "trainer.use_cpu=true", "needs a GPU"),
    ],
)
def test_refusals_come_before_any_weights(cli, untrained, tmp_path, monkeypatch, recipe, override, cause):
    monkeypatch.setattr("transformers.PreTrainedModel.from_pretrained", None)
    monkeypatch.setattr("hf_selfprove.hub.snapshot_download", None)
    monkeypatch.setattr("hf_selfprove.models.hardware.default_device", lambda: torch.device("cpu"))
    start = [f"model.name_or_path={untrained}"] if recipe in ("gcd/grpo", "gcd/rlvf", "gcd/ppo") else []
    cli("train", recipe, "--output", tmp_path / "run", *sets(override, *start)).refused(cause)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("recipe", "package"), [("gpu/qlora_sft", "bitsandbytes"), ("gpu/vllm_grpo", "vllm")])
def test_a_missing_optional_package_is_named(monkeypatch, recipe, package):
    from hf_selfprove.models import start

    monkeypatch.setattr(start, "find_spec", lambda name: None)
    with pytest.raises(hf_selfprove.SelfProveError, match=f"pip install {package}"):
        loaded = load_recipe(recipe)
        settings = {"use_cpu": None, "load_in_4bit": None, "model_revision": None} | loaded.settings
        start.check_start("./model", SimpleNamespace(device=torch.device("cuda"), **settings))


def test_stages_chain(cli, tmp_path):
    command = ["train", "gcd/sft_then_grpo", "--output", tmp_path / "run", *sets(*TINY, "method.global_batch_size=4")]
    command += sets("stages.2.trainer.generation_batch_size=8")
    cli(*command, *sets("stages.2.trainer.num_generations=3")).refused("must be divisible by")
    assert not (tmp_path / "run").exists()
    assert cli(*command).status == 0
    assert history(tmp_path / "run/stage-1", "step")[-1] == history(tmp_path / "run/stage-2", "step")[-1] == 4
    assert history(tmp_path / "run/stage-2", "acceptance") and hf_selfprove.load(tmp_path / "run").metadata.bound == 60
    assert same_tensors(weights(tmp_path / "run"), weights(tmp_path / "run/stage-2"))
    assert json.loads((tmp_path / "run/evaluation.json").read_text())["results"][0]["samples"] == 4
    assert "finished model" in cli(*command).err


def test_the_reward_reads_token_ids_and_stops_at_the_end_token():
    (row,) = hf_selfprove.make_dataset("gcd", samples=1)
    proof = [label for label in row["labels"] if label != -100]
    completions = [proof, [*proof, 5, 5], proof[:-1], [*proof[:-3], 0, *proof[-3:]]]
    assert hf_selfprove.verifier_reward("gcd")(completion_ids=completions, input=[row["input"]] * 4) == [1, 1, 0, 0]
    with pytest.raises(hf_selfprove.SelfProveError, match="finished completions only"):
        hf_selfprove.verifier_reward("guess")(completion_ids=[[3]], input=[{"n": 7}])


def test_a_prover_trains_in_a_stock_trainer(tmp_path):
    prover, args = hf_selfprove.load("builtin:gcd"), {"max_steps": 1, "max_completion_length": 768, "bf16": False}
    trainer = GRPOTrainer(
        prover.model,
        hf_selfprove.verifier_reward("gcd", tokenizer=prover.tokenizer),
        GRPOConfig(tmp_path, use_cpu=True, logging_steps=1, **args),
        hf_selfprove.make_dataset("gcd", kind="prompts", tokenizer=prover.tokenizer, samples=8),
        processing_class=prover.tokenizer,
    )
    trainer.train()
    trainer.save_model()
    assert trainer.state.log_history[0]["acceptance"] == trainer.state.log_history[0]["reward"] > 0.7
    assert hf_selfprove.load(tmp_path)({"a": 212, "b": 159})["answer"] == 53
