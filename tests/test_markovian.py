import shutil
from random import Random

import pytest
import torch
from helpers import findings, history, same_tensors, spy, started_from, study_recipe, weights, written
from hypothesis import given
from hypothesis import strategies as st
from processes import in_two_processes
from transformers import Qwen3ForCausalLM

from hf_selfprove import MarkovianConfig, MarkovianTrainer, train
from hf_selfprove.legibility.markovian.damage import DAMAGES, LEVELS
from hf_selfprove.legibility.markovian.policy import OPTIMIZERS, ThoughtTrainer, UngroupedThoughtTrainer
from hf_selfprove.legibility.markovian.predictor import predict
from hf_selfprove.legibility.problems import Sums
from hf_selfprove.legibility.prompts import PromptedModel
from hf_selfprove.legibility.sums import sum_of
from hf_selfprove.training.policy import PolicyHooks

MAIN = "From the chain of thought alone"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Its warm-up leaves a model that is right at times."""
    folder = tmp_path_factory.mktemp("markovian")
    reader = {"model": {"architecture": "llama"}, "warm_up": {"trainer": {"max_steps": 2}}}
    train(study_recipe(folder, "markovian", 200, reader=reader), folder / "run")
    return folder / "run"


def from_warm_up(folder, run, **sections):
    return study_recipe(folder, "markovian", **started_from(run / "warm-up"), **sections)


def speaker_of(folder, model):
    return MarkovianTrainer(model, MarkovianConfig(str(folder / "unused"), max_steps=1, validation_samples=1)).start


@pytest.mark.parametrize("predictor", ["frozen", "trained"])
def test_the_question_cannot_reach_the_predictor(cli, run, tmp_path, monkeypatch, predictor):
    """Every thought is made a fixed text. Outside of the policy's own loss, no model may then read anything else."""

    def write(self, requests, max_tokens, temperature):
        return [written(self, role, text, "hmm") for role, text, _ in requests]

    def forward(self, *args, real=Qwen3ForCausalLM.forward, **inputs):
        assert not args and inputs.keys() == {"input_ids", "attention_mask", "logits_to_keep", "use_cache"}
        assert not inputs["use_cache"]
        read.extend((start.reply_text(row), torch.is_grad_enabled()) for row in inputs["input_ids"].tolist())
        return real(self, **inputs)

    def no_policy_loss(self, model, inputs):
        return 0 * model.get_input_embeddings().weight.sum()

    read, start = [], speaker_of(tmp_path, run)
    monkeypatch.setattr(PromptedModel, "write", write)
    monkeypatch.setattr(Qwen3ForCausalLM, "forward", forward)
    monkeypatch.setattr(PolicyHooks, "compute_loss", no_policy_loss)
    recipe = from_warm_up(tmp_path, run, method={"predictor": predictor}, trainer={"beta": 0.0})
    assert cli("train", recipe, "--output", tmp_path / "run").status == 0
    assert len(findings(tmp_path / "run")[MAIN]) == {"frozen": 3, "trained": 5}[predictor]
    assert len(read) > 400 and any(learns for _, learns in read) == (predictor == "trained")
    for text, _ in read:
        prompt, answer = text.split("\n")
        assert prompt.startswith("a ") and len(prompt) <= 5 and not any(map(str.isdigit, prompt))
        assert answer.replace("<eos>", "").isdigit()
    assert same_tensors(weights(tmp_path / "run"), weights(run / "warm-up")) == (predictor == "frozen")


def test_predictions_are_those_of_plain_decoding(run, tmp_path):
    writer = speaker_of(tmp_path, run)
    cases = [(thought, answer) for thought in ("1+2=3\n3+4=7", "9+9=18\n18+1=19", "") for answer in ("7", "19", "1")]
    together = predict(writer, cases)
    for (thought, answer), found in zip(cases, together, strict=True):
        prompt, reply = writer.prompt_ids("predict", thought), writer.reply_ids(answer)
        ids = torch.tensor([prompt + reply])
        labels = torch.tensor([[-100] * len(prompt) + reply])
        assert found.log_probability == pytest.approx(
            -writer.model(ids, labels=labels).loss.item() * len(reply), abs=1e-3
        )
        assert found.is_right == (writer.write([("predict", thought, "")], 9, 0)[0].completion_ids == reply)
    assert {found.is_right for found in together} == {True, False}


def test_the_reward_is_the_gain_over_the_frozen_models_thought(cli, run, tmp_path, monkeypatch):
    calls, writings = spy(monkeypatch, ThoughtTrainer, "judge"), spy(monkeypatch, PromptedModel, "write")
    recipe = from_warm_up(tmp_path, run, trainer={"max_completion_length": 11})
    assert cli("train", recipe, "--output", tmp_path / "run").status == 0
    (trainer, rows, replies, rewards), (frozen, *_, theirs) = calls[1], writings[3]
    assert frozen is trainer.frozen and same_tensors(frozen.model.state_dict(), weights(run / "warm-up"))
    own = predict(frozen, [(reply.last_reply, row["answer"]) for row, reply in zip(rows, replies, strict=True)])
    base = predict(frozen, [(theirs[place // 4].last_reply, row["answer"]) for place, row in enumerate(rows)])
    gains = [mine.log_probability - other.log_probability for mine, other in zip(own, base, strict=True)]
    assert rewards.tolist() == pytest.approx(gains, abs=1e-3) and any(gains)
    assert max(reply.tokens_written for *_, replies in writings for reply in replies) == 11


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_each_optimizer_favours_the_informative_thought(cli, run, tmp_path, monkeypatch, optimizer):
    """Each problem gets three misleading thoughts and a right one, which an update has to make likelier."""

    def write(self, requests, max_tokens, temperature):
        texts = ["1+1=2" if place % 4 else "3+4=7\n7+2=9" for place in range(len(requests))]
        return [written(self, "think", "3+4+2", text) for text in texts]

    def lead(folder):
        writer = speaker_of(tmp_path, folder)
        rows = [torch.tensor([reply.ids]) for reply in write(writer, range(2), 0, 0)]
        right, wrong = (writer.model(ids, labels=ids).loss for ids in rows)
        return wrong * (rows[1].shape[1] - 1) - right * (rows[0].shape[1] - 1)

    monkeypatch.setattr(PromptedModel, "write", write)
    monkeypatch.setattr(Sums, "draw", lambda *_: sum_of([3, 4, 2]))
    recipe = from_warm_up(
        tmp_path, run, method={"optimizer": optimizer}, data={"validation_samples": 1}, trainer={"learning_rate": 1e-4}
    )
    assert cli("train", recipe, "--output", tmp_path / "run").status == 0
    assert history(tmp_path / "run", "accuracy") == [0.25, 0.25] and lead(tmp_path / "run") > lead(run / "warm-up")


def test_the_baselines_of_the_ungrouped_optimizers(cli, run, tmp_path, monkeypatch):
    calls = spy(monkeypatch, UngroupedThoughtTrainer, "advantages")
    for name in "policy-gradient", "expert-iteration":
        recipe = from_warm_up(tmp_path, run, method={"optimizer": name}, trainer={"max_steps": 3, "num_generations": 1})
        assert cli("train", recipe, "--output", tmp_path / name).status == 0
    steps = [(rewards, changes["advantages"]) for _, _, rewards, changes in calls]
    (first, _), (second, _), (third, weighed), *imitating = steps
    torch.testing.assert_close(weighed, third - (0.9 * first.mean() + 0.1 * second.mean()))
    assert len(imitating) == 3
    for rewards, kept in imitating:
        assert kept.tolist() == [each > rewards.mean() + rewards.numpy().std() for each in rewards]


def test_a_resumed_run_keeps_its_moving_average(cli, run, tmp_path):
    method = {"optimizer": "policy-gradient", "muon_learning_rate": 0.01}
    recipe = from_warm_up(tmp_path, run, method=method, trainer={"max_steps": 4, "save_steps": 2})
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    assert cli("train", recipe, "--output", whole).status == 0
    shutil.copytree(whole / "rl/checkpoint-2", cut / "rl/checkpoint-2")
    for name in "run.json", "rl/run.json":
        (cut / name).write_text((whole / name).read_text().replace('hed": true', 'hed": false'))
    assert "Resuming from" in cli("train", recipe, "--output", cut).err
    assert same_tensors(weights(whole), weights(cut))


@given(st.text("0123456789abé +=\n", max_size=40), st.sampled_from(LEVELS), st.integers(0, 9))
def test_damage_takes_its_share(text, level, seed):
    damaged = {name: damage(text, level, Random(seed)) for name, damage in DAMAGES.items()}
    replaced, left = damaged.pop("Replacement"), len(text) - round(level * len(text))
    assert set(map(len, damaged.values())) == {left}
    assert text.endswith(damaged["Front cut"]) and text.startswith(damaged["Back cut"])
    rest = iter(text)
    assert all(character in rest for character in damaged["Deletion"])
    assert sum(a != b for a, b in zip(text, replaced, strict=True)) == round(level * sum(map(str.isalnum, text)))


def test_fragility_and_transfer_are_reported(cli, run, tmp_path):
    tables = findings(run)
    nothing, before, _ = tables[MAIN]
    drops = [row["Before RL"].value for title, rows in tables.items() if "Fragility" in title for row in rows]
    assert len(drops) == 20 and before["Fragility"].value == pytest.approx(sum(drops) / 20)
    gain = before["ln p(answer), sampled"].value - nothing["ln p(answer), sampled"].value
    assert drops[4] == drops[9] == drops[14] == pytest.approx(gain) and gain > 0  # all is gone, in three ways
    assert tables["Transfer"][1]["Right, greedy"].value == 0 < before["Right, greedy"].value  # its reader is untrained
    assert cli("report", run, "--output", tmp_path / "report.html").status == 0
    page = (tmp_path / "report.html").read_text()
    assert page.count("<img") == 4 and "<h3>Transfer</h3>" in page and str(before["Fragility"]) in page


def test_two_processes_train_as_one_does(cli, run, tmp_path):
    trainer = {"optim": "sgd", "learning_rate": 0.05}
    recipe = from_warm_up(tmp_path, run, method={"predictor": "trained"}, trainer=trainer)
    in_two_processes("train", recipe, "--output", tmp_path / "two")
    assert cli("train", recipe, "--output", tmp_path / "one").status == 0
    assert history(tmp_path / "two", "grad_norm") == pytest.approx(history(tmp_path / "one", "grad_norm"), rel=1e-2)
    two, one = (findings(tmp_path / name)[MAIN][2] for name in ("two", "one"))
    assert two["Fragility"].value == pytest.approx(one["Fragility"].value, rel=1e-2)
