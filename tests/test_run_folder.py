"""A second run never replaces the first in its folder, and is never passed off as it."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from helpers import same_tensors, sets, snapshot, weights
from transformers import AutoModelForCausalLM, TrainerCallback

import hf_selfprove
from hf_selfprove import RLVFConfig, RLVFTrainer, SelfProveError, TranscriptConfig, TranscriptTrainer

pytestmark = pytest.mark.usefixtures("toy_systems")
SYSTEM = """\
from functools import cache

import run_folder_helper
from hf_selfprove import Claim, Message, ProofSystem, Reject

OFFSETS = {"up": 1}
seen = []


class Number(Message):
    n: int


class Out(Claim):
    answer: int


@cache
def after(n):
    return n + OFFSETS["up"]


class Successor(ProofSystem[Number, Out]):
    slack: int = 0

    def verify(self, x, claim, coins):
        seen.append(x.n)
        if not run_folder_helper.is_near(claim.answer, after(x.n), self.slack):
            raise Reject("wrong")

    def prove(self, x):
        yield Out(answer=x.n + 1)

    def samplers(self):
        return {"any": lambda rng, bound: Number(n=rng.randint(0, 999))}
"""
HELPER = "def is_near(a, b, slack):\n    return abs(a - b) <= slack\n"
SHORT = ["method.max_minutes=null", "trainer.max_steps=2", "trainer.eval_strategy='no'"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    sys.modules.pop("run_folder_helper", None)


class StopAt(TrainerCallback):
    def __init__(self, step):
        self.step = step

    def on_step_end(self, args, state, control, **_):
        if state.global_step == self.step:
            raise KeyboardInterrupt


def trainer(system="copy", callbacks=(), model=None, train_dataset=None, folder="out", **settings):
    args = TranscriptConfig(folder, **{"max_steps": 4, "save_steps": 2, "eval_strategy": "no"} | settings)
    return TranscriptTrainer(model, system, args, train_dataset, callbacks=list(callbacks))


def trained(*args, resume=None, **settings):
    built = trainer(*args, **settings)
    built.train(resume)
    built.save_model()
    return built


def interrupted(**settings):
    with pytest.raises(KeyboardInterrupt):
        trainer(callbacks=[StopAt(3)], **settings).train()


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"system": "guess"}, "`system=` was 'copy' and is now 'guess'"),
        ({"learning_rate": 0.003}, "`learning_rate=` was None and is now 0.003"),
        ({"max_steps": 3}, "`max_steps=` was 4 and is now 3"),
    ],
)
def test_a_script_does_not_replace_another_runs_work(other, cause):
    trained()
    before = snapshot("out")
    for act in TranscriptTrainer.train, TranscriptTrainer.save_model:
        with pytest.raises(SelfProveError, match=f"{cause}.*`overwrite_output_dir=`"):
            act(trainer(**other))
    with pytest.raises(SelfProveError, match=cause):
        trainer(folder="elsewhere", **other).save_model("out")
    assert snapshot("out") == before


def test_a_model_with_no_record_of_its_run_is_kept(learner):
    shutil.copytree(learner, "out", ignore=shutil.ignore_patterns("run.json", "checkpoint-*"))
    with pytest.raises(SelfProveError, match=r"it has no run\.json"):
        trainer().train()


def test_overwriting_on_purpose_leaves_no_checkpoint_of_the_first_run():
    trained(max_steps=8)
    trained("guess", max_steps=2, overwrite_output_dir=True)
    assert [path.name for path in Path("out").glob("checkpoint-*")] == ["checkpoint-2"]
    assert hf_selfprove.load("out").system.name == "guess"
    trainer(overwrite_output_dir=True).save_model()
    assert not list(Path("out").glob("checkpoint-*"))


def test_the_same_script_runs_again_beside_other_files():
    Path("out").mkdir()
    Path("out/notes.txt").write_text("mine")
    for _ in range(2):
        trained(logging_steps=1 + _).save_model("final")
    assert same_tensors(weights("out"), weights("final")) and Path("out/notes.txt").read_text() == "mine"


def test_progress_is_resumed_and_not_discarded():
    interrupted()
    with pytest.raises(SelfProveError, match=r"checkpoint-2 holds this run's progress"):
        trainer().train()
    trained(resume=True)
    trained(folder="whole")
    assert same_tensors(weights("out"), weights("whole"))
    assert trained(resume=True, max_steps=6).state.global_step == 6


@pytest.mark.parametrize("resume", [True, "out/checkpoint-2"])
@pytest.mark.parametrize("other", [{"seed": 1}, {"seed": 1, "overwrite_output_dir": True}, {"system": "guess"}])
def test_another_runs_checkpoint_is_not_resumed(resume, other):
    interrupted()
    before = snapshot("out")
    with pytest.raises(SelfProveError, match="is of another run"):
        trainer(**other).train(resume)
    assert snapshot("out") == before


def test_a_checkpoint_with_no_record_of_its_run_resumes_only_in_its_format():
    interrupted()
    Path("out/run.json").unlink()  # as a script of 0.2.0 left it
    with pytest.raises(SelfProveError, match="other tokens"):
        trainer("guess").train(True)
    assert trainer().train(True).global_step == 4


def test_rows_and_start_weights_are_part_of_a_run(learner):
    rows = [{"n": n} for n in range(20)]
    interrupted(train_dataset=rows)
    with pytest.raises(SelfProveError, match="the training data has changed"):
        trainer(train_dataset=rows[1:]).train(True)
    trained(train_dataset=rows, resume=True)
    args = RLVFConfig("rl", max_steps=1, eval_strategy="no")
    RLVFTrainer("out", args=args).train()
    trained(seed=1, overwrite_output_dir=True)
    with pytest.raises(SelfProveError, match="the start model has changed"):
        RLVFTrainer("out", args=args).train()


def test_a_model_object_resumes_after_it_has_been_trained_on(learner):
    model = AutoModelForCausalLM.from_pretrained(learner)
    interrupted(model=model)
    trained(model=model, resume=True)
    with pytest.raises(SelfProveError, match="the model object has changed"):
        trainer(model=model).train()


@pytest.mark.parametrize(
    ("file", "old", "new", "is_another"),
    [
        ("s.py", "answer=x.n + 1", "answer=x.n + 2 - 1 + x.n * 0", True),
        ("s.py", 'Reject("wrong")', 'Reject("bad")', True),
        ("s.py", '{"up": 1}', '{"up": 1, "down": -1}', True),
        ("s.py", "slack: int = 0", "slack: int = 1", True),
        ("s.py", "n + OFFSETS", "0 + n + OFFSETS", True),
        ("s.py", "(0, 999)", "(0, 99)", True),
        ("run_folder_helper.py", "<= slack", "<= slack + 1", True),
        ("s.py", "seen = []", "seen = []  # for debugging\n\n\ndef unrelated():\n    return 1", False),
    ],
)
def test_a_recipe_notices_changed_code(cli, file, old, new, is_another):
    Path("s.py").write_text(SYSTEM)
    Path("run_folder_helper.py").write_text(HELPER)
    command = ["train", "s.py", "--output", "run", *sets(*SHORT)]
    assert cli(*command).status == 0
    Path(file).write_text(Path(file).read_text().replace(old, new))
    Path("s.py").write_text(Path("s.py").read_text() + "\n")  # with the next line, as in a new process
    del sys.modules["run_folder_helper"]
    if is_another:
        cli(*command).refused("the system's code", "has changed")
    else:
        assert "already holds this recipe's finished model" in cli(*command).err


@pytest.mark.parametrize("key", ["data.inputs", "data.name_or_path"])
def test_a_recipe_notices_a_changed_file_of_rows(cli, key):
    Path("recipe.yaml").write_text(json.dumps({"system": "copy"}))
    command = ["train", "recipe.yaml", "--output", "run", *sets(*SHORT, f"{key}=rows.csv")]
    Path("rows.csv").write_text("n,answer\n1,1\n2,2\n3,3\n")
    assert cli(*command).status == 0 and "already holds" in cli(*command).err
    Path("rows.csv").write_text("n,answer\n1,1\n2,2\n4,4\n")
    cli(*command).refused("has changed")


def test_a_folder_that_cannot_be_written_is_named(cli):
    cli("train", "gcd/quickstart", "--output", "/proc/run").refused("Cannot write to /proc/run")
    with pytest.raises(SelfProveError, match="Cannot write to /proc/run"):
        trainer(folder="/proc/run").train()
