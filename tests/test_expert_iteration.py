"""Learning with no honest prover: datasets of accepted transcripts, and rounds of them."""

import json
import shutil

import pyarrow.parquet as pq
import pytest
from helpers import TINY, history, same_tensors, sets, toy_recipe, weights
from served import completion, mock_server
from systems_of_users import GUESS, write_numbers, write_system
from toy import Copy, Echo

import hf_selfprove
from hf_selfprove.config.saved import DatasetFile, EvaluationFile, TrainingFile
from hf_selfprove.proofs.provers import Guesser


def rows_of(dataset, split="train"):
    return pq.read_table(next(dataset.glob(f"data/{split}*"))).to_pylist()


@pytest.fixture
def no_solver(toy_systems, monkeypatch):
    def forbidden(self, x):
        raise AssertionError("the honest prover was called")

    for system in Copy, Echo:
        monkeypatch.setattr(system, "prove", forbidden)


def test_a_dataset_holds_what_was_accepted_and_more_attempts_keep_more(cli, learner, no_solver, tmp_path):
    counts = []
    for attempts in 1, 4:
        output = tmp_path / str(attempts)
        options = "--prover", learner, "--attempts", attempts, "--temperature", 1, "--samples", 200
        assert cli("data", toy_recipe(tmp_path, "copy"), *options, "--output", output).status == 0
        assert all(row["answer"] == row["input"]["n"] % 10 == int(row["completion"]) for row in rows_of(output))
        counts.append(len(rows_of(output)))
        assert str(learner) not in (output / "README.md").read_text() + (output / "selfprove.json").read_text()
    assert 0 < counts[0] < counts[1] <= 200
    assert cli("export", output, tmp_path / "clean").status == 0


def test_a_prover_that_is_never_accepted_leaves_nothing(cli, untrained, tmp_path):
    command = "data", "gcd/quickstart", "--output", tmp_path / "data", "--samples", 4
    result = cli(*command, "--prover", untrained, "--max-tokens", 4, *sets("data.bound=99"))
    assert result.status == 2 and "nothing to save" in result.err and not (tmp_path / "data").exists()
    cli(*command, "--prover", "builtin:sumcheck").refused("The model proves 'sumcheck'")
    cli(*command, "--prover", "guess").refused("defines no `guess`")
    cli(*command, "--attempts", 3).refused("--prover")


def test_dialogues_are_kept_and_replayed_against_their_coins(cli, no_solver, tmp_path):
    def echo(request):
        text = request["messages"][-1]["content"]
        asked = text.rpartition("Input: ")[2] if len(request["messages"]) == 1 else text
        return completion(json.dumps({"answer": int(asked.partition("}")[0][-1])}))

    recipe = toy_recipe(tmp_path, "echo", max_steps=1, eval_strategy="no")
    with mock_server(echo) as url:
        command = "data", recipe, "--prover", "llm", "--base-url", url, "--samples", 10, "--output", tmp_path / "data"
        cli(*command, "--attempts", 50).refused("soundness error")
        assert cli(*command).status == 0
    rows = rows_of(tmp_path / "data")
    rows[0]["turns"][1] = str(9 - int(rows[0]["turns"][1]))
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    result = cli("train", recipe, "--output", tmp_path / "run", *sets(f"data.name_or_path={tmp_path / 'rows.jsonl'}"))
    assert result.status == 0 and "Left out 1 of 10" in result.err and "wrong echo" in result.err


@pytest.fixture
def checker_only(tmp_path):
    recipe = toy_recipe(tmp_path, "own", max_steps=60, eval_steps=60)
    system, numbers = write_system(tmp_path, GUESS), write_numbers(tmp_path, 800)
    method = "method={name: expert-iteration, rounds: 3, attempts: 2}"
    return recipe, *sets(f"system={system}", f"data.inputs={numbers}", method, "format.options.limit=8")


def test_a_checker_and_a_file_of_inputs_are_enough_and_a_run_resumes(cli, checker_only, tmp_path):
    run = tmp_path / "run"
    result = cli("train", *checker_only, "--output", run)
    assert result.status == 0 and "Not used" not in result.err
    kept = [DatasetFile.read(run / f"kept-{number}") for number in (1, 2, 3)]
    assert kept[0].acceptance == pytest.approx(0.1, abs=0.04) and kept[2].acceptance > 0.5
    assert kept[0].rows["train"] < kept[1].rows["train"] <= kept[2].rows["train"] <= 800
    assert EvaluationFile.results_in(run)[0].verifiability > 0.8
    (stage,) = TrainingFile.read(run).stages
    assert (stage.method, stage.steps) == ("expert-iteration", 180)
    assert hf_selfprove.load(run, system=tmp_path / "last_digit.py")({"n": 123}, attempts=4)["answer"] == 3
    assert cli("report", run, "--output", tmp_path / "report.html").status == 0
    assert "run/round-3" in (tmp_path / "report.html").read_text()

    finished = weights(run)
    for folder in "round-2", "kept-3", "round-3":
        shutil.rmtree(run / folder)
    (run / "run.json").write_text((run / "run.json").read_text().replace('"finished": true', '"finished": false'))
    result = cli("train", *checker_only, "--output", run)
    assert "Round 2 of" not in result.err and "Round 3 of 3" in result.err and same_tensors(weights(run), finished)


@pytest.mark.parametrize(
    ("keys", "bounds"),
    [
        ("bound: 7, step: 2, threshold: 0", [4, 6, 7]),
        ("bound: 7, threshold: 1", [4, 4, 4]),
        ("bound: 10, factor: 2, step: 1, threshold: 0", [4, 9, 10]),
    ],
)
def test_the_curriculum_follows_the_acceptance(cli, tmp_path, keys, bounds):
    # A model this young writes no assignment, so each round is given guesses.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hf_selfprove.training.expert.local_prover", lambda _, codec, __: Guesser(codec.system))
        curriculum = f"method.curriculum={{{keys}}}"
        settings = *TINY, "data.bound=4", "data.samples=20", "method.rounds=3", "trainer.eval_strategy='no'", curriculum
        assert cli("train", "sat/expert_iteration", "--output", tmp_path, *sets(*settings)).status == 0
    assert [rows_of(tmp_path / f"kept-{number}")[0]["input"]["variables"] for number in (1, 2, 3)] == bounds
    assert hf_selfprove.load(tmp_path).metadata.bound == bounds[-1]


def test_guesses_carry_a_model_over_to_a_new_bound(cli, tmp_path):
    settings = *TINY, "data.bound=4", "data.samples=20", "format.options.limit=128", "trainer.eval_strategy='no'"
    result = cli(
        "train", "sat/expert_iteration", "--output", tmp_path, *sets(*settings, "method.curriculum.threshold=0")
    )
    assert "Round 2 of 12, on inputs up to 6: kept 0 of 20" in result.err and rows_of(tmp_path / "kept-2")
    assert result.status == 2 and "Round 4 has nothing to learn from" in result.err


def test_it_follows_another_stage_and_trains_an_adapter(cli, toy_systems, tmp_path):
    first, method = toy_recipe(tmp_path, "copy", max_steps=30), {"name": "expert-iteration", "rounds": 2}
    second = {"method": method, "lora": {"r": 2}, "data": {"samples": 50}, "trainer": {"logging_steps": 1}}
    (tmp_path / "second.yaml").write_text(json.dumps(second))
    (tmp_path / "both.yaml").write_text(json.dumps({"stages": [{"recipe": first.name}, {"recipe": "second.yaml"}]}))
    assert cli("train", tmp_path / "both.yaml", "--output", tmp_path / "run").status == 0
    rounds = [weights(tmp_path / f"run/stage-2/round-{number}", "adapter_model.safetensors") for number in (1, 2)]
    assert not same_tensors(*rounds) and history(tmp_path / "run", "loss")
    assert [stage.method for stage in TrainingFile.read(tmp_path / "run").stages] == ["sft", "expert-iteration"]


@pytest.mark.parametrize(
    ("setting", "phrase"),
    [
        ("system=gcd", "a first prover"),
        ("data.name_or_path=examples/pairs.csv", "data.inputs"),
        ("method.curriculum.bound=3", "below the first bound"),
        ("method.curriculum.bound=5000", "at most 1000"),
        ("method.name=sft", "a key of expert-iteration"),
    ],
)
def test_what_could_not_run_is_refused_at_once(cli, tmp_path, setting, phrase):
    cli("train", "sat/expert_iteration", "--output", tmp_path / "run", *sets(setting)).refused(phrase)
    assert not (tmp_path / "run").exists()
