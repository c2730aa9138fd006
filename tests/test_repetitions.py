"""A trained model against a repeated verifier: contexts, the pipeline, and RL over many rounds."""

import pytest
import torch
from helpers import history, rl_recipe, toy_recipe
from test_rl import SETTINGS, gradient, rollouts
from toy import Echo, Number, install
from trl import GRPOConfig, GRPOTrainer

import hf_selfprove
from hf_selfprove.config.loading import load_recipe
from hf_selfprove.evaluation.metrics import judge
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.dialogue import Terms
from hf_selfprove.training.run import train

pytestmark = pytest.mark.usefixtures("toy_systems")


def trained(folder, steps):
    with pytest.MonkeyPatch.context() as patch:
        install(patch)
        train(load_recipe(str(toy_recipe(folder, "echo", max_steps=steps, eval_strategy="no"))), folder / "model")
    return folder / "model"


@pytest.fixture(scope="module")
def expert(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("expert"), 150)


@pytest.fixture(scope="module")
def novice(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("novice"), 40)


class Slip:
    """Honest, except in the last repetition."""

    def __init__(self):
        self.seen = []

    def reply(self, dialogues):
        self.seen.append([len(dialogue.messages) for dialogue in dialogues])
        return [{"answer": d.messages[-1].n + d.key.endswith("/2") if d.messages else 7} for d in dialogues]


def test_the_claim_is_asked_for_once_and_any_repetition_can_reject():
    prover, system = Slip(), Echo(repetitions=3)
    (dialogue,) = driver.run(system, prover, [Number(n=7)])
    assert prover.seen == [[0], [2, 2, 2]] and (dialogue.accepted, dialogue.reason) == (False, "wrong echo")
    assert dialogue.deciding is dialogue.repeats[1] and dialogue.record(1, Terms("echo", {}, 0.001))["answer"] is None
    assert judge(system, dialogue)[1:4] == (False, True, False)


def test_each_repetition_is_a_context_of_its_own(expert):
    record = hf_selfprove.load(expert)({"n": 47}, show=True, repetitions=6)
    claim, *rest = record["dialogue"]
    assert record["answer"] == 7 and record["soundness_error"] == pytest.approx(1e-6)
    assert claim == {
        "repetition": None,
        "speaker": "prover",
        "message": {"answer": 7, "proof": None},
        "text": "7",
    }
    assert [(e["repetition"], e["speaker"]) for e in rest] == [
        (n, s) for n in range(1, 7) for s in ("verifier", "prover")
    ]


def test_the_seed_does_not_reach_the_coins(expert):
    prover = hf_selfprove.load(expert, seed=0, show=True, repetitions=30)
    assert prover({"n": 47})["dialogue"] != prover({"n": 47})["dialogue"]


def test_more_attempts_need_more_repetitions(cli, expert):
    cli("prove", "--model", expert, 47, "--attempts", 20).refused("Set repetitions to 5")
    cli("prove", "--model", expert, 47, "--repetitions", 2).refused("above the limit of 0.001")
    (record,) = cli("prove", "--model", expert, 47, "--attempts", 20, "--repetitions", 5, "--json").records
    assert record["soundness_error"] == pytest.approx(2e-4) and "dialogue" not in record
    cli("prove", 4, 6, "--repetitions", 2).refused("run only once")


def test_show_prints_the_dialogue(cli, expert):
    lines = cli("prove", "--model", expert, "--show", 47, "--repetitions", 4).out.splitlines()
    assert lines[:2] == ["  prover:   answer=7", "repetition 1"] and len(lines) == 14
    assert lines[2].startswith("  verifier: n=") and lines[3] == f"  prover:   answer={lines[2][-1]}"
    assert lines[-1] == "n=47  answer=7  verified  (soundness error 0.0001)"
    assert cli("prove", "--show", 212, 159, "x", 1).out.startswith("  prover:   answer=53 u=1 v=-1\na=212")


def test_rlvf_counts_the_scored_replies_for_every_repetition(novice, tmp_path):
    trainer, batch = rollouts(tmp_path, "rlvf", novice)
    accepted, total = [dialogue.conversation for dialogue in trainer.dialogues if dialogue.accepted], 0
    assert 0 < len(accepted) < 32
    for context in accepted:
        ids = torch.tensor(context.ids)
        scores = trainer.model(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])[:, 0]
        claim, _, reply = scores[len(context.prompt_ids) - 1 :].split(list(map(len, context.turn_ids)))
        total += claim.sum() + trainer.task.codec.system.runs * reply.sum()
    expected = gradient(-total / (32 * trainer.max_completion_length), trainer.model)
    torch.testing.assert_close(gradient(trainer.compute_loss(trainer.model, batch), trainer.model), expected)


@pytest.mark.parametrize("method", SETTINGS)
def test_each_method_raises_the_reward_over_many_rounds(cli, novice, tmp_path, method):
    recipe = rl_recipe(tmp_path, method, novice, batch=64, max_steps=20, eval_on_start=True, **SETTINGS[method])
    assert cli("train", recipe, "--output", tmp_path / "run").status == 0
    before, after = history(tmp_path / "run", "eval_verifiability_sampled")
    assert 0 < before < after - 0.15


def test_a_weak_verifier_and_vllm_are_refused(cli, novice, tmp_path, monkeypatch):
    recipe = rl_recipe(tmp_path, "rlvf", novice)
    cli("train", recipe, "--set", "system.parameters.repetitions=1").refused("above the limit of 0.001")
    monkeypatch.setattr("hf_selfprove.models.start.check_start", lambda *_: None)
    cli("train", recipe, "--set", "trainer.use_vllm=true").refused("challenges of 'echo'", "Leave out")


@pytest.mark.filterwarnings("ignore:You are using 'rollout_func'")
def test_a_stock_trainer_takes_the_rollout_function(novice, tmp_path):
    prover = hf_selfprove.load(novice)
    given = {"system": "echo", "tokenizer": prover.tokenizer}
    settings = {"max_steps": 20, "per_device_train_batch_size": 64, "num_generations": 4, "learning_rate": 0.003}
    trainer = GRPOTrainer(
        prover.model,
        processing_class=prover.tokenizer,
        train_dataset=hf_selfprove.make_dataset(kind="prompts", samples=320, **given),
        rollout_func=hf_selfprove.verifier_rollout(**given),
        reward_funcs=hf_selfprove.verifier_reward(**given),
        args=GRPOConfig(tmp_path, use_cpu=True, bf16=False, logging_steps=5, report_to=[], **settings),
    )
    made = trainer.rollout_func(['{"n": 47}'] * 32, trainer)
    accepted = [verdict.kind for verdict in made["selfprove_verdict"]].index(None)
    assert made["env_mask"][accepted] == [1, 1, 0, 0, 1, 1] and any(each.kind for each in made["selfprove_verdict"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer, "max_completion_length", 1)
        assert trainer.rollout_func(['{"n": 47}'], trainer)["env_mask"] == [[1]]
    with pytest.raises(hf_selfprove.SelfProveError, match="make_dataset"):
        trainer.rollout_func(["4 7 ="], trainer)
    trainer.train()
    first, *_, last = [entry["reward"] for entry in trainer.state.log_history if "reward" in entry]
    assert last > first + 0.1 and hf_selfprove.verifier_rollout("gcd") is None
