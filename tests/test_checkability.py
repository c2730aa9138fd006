import json
import shutil
import signal
from collections import Counter

import pytest
import torch
from helpers import (
    findings,
    history,
    same_tensors,
    sets,
    spy,
    started_from,
    study_recipe,
    weights,
)
from processes import in_two_processes, signal_once

from hf_selfprove import CheckabilityConfig, CheckabilityTrainer, train
from hf_selfprove.config.study import StudyFile
from hf_selfprove.evaluation.intervals import wilson
from hf_selfprove.legibility.answers import is_right
from hf_selfprove.legibility.checkability import measures, prover
from hf_selfprove.legibility.checkability import trainer as rounds
from hf_selfprove.legibility.checkability.rewards import REWARDS, attack
from hf_selfprove.legibility.checkability.solutions import Choices, Solution, choices_of, draw_pair
from hf_selfprove.legibility.checkability.trainer import SolutionsFile
from hf_selfprove.legibility.checkability.verifier import VerifierTrainer, score
from hf_selfprove.legibility.problems import parts_with
from hf_selfprove.legibility.sums import sum_of
from hf_selfprove.models.hardware import processes
from hf_selfprove.proofs.conversation import Conversation


@pytest.fixture(scope="module")
def game(tmp_path_factory):
    """Two rounds, from a prover that is right at times."""
    folder = tmp_path_factory.mktemp("game")
    train(study_recipe(folder, "checkability", 200, method={"rounds": 2}), folder / "run")
    return folder / "run"


def trainer_for(folder, model, verifier, **settings):
    verifier = {"model": verifier, "max_steps": 1} | settings
    args = CheckabilityConfig(str(folder), max_steps=1, max_completion_length=24, terms=3, largest=9, verifier=verifier)
    return CheckabilityTrainer(model, args)


def next_game(folder, game, verifier=(), **sections):
    verifier = started_from(game / "verifier-warm-up") | dict(verifier)
    return study_recipe(folder, "checkability", **started_from(game / "warm-up"), verifier=verifier, **sections)


def half_of(question):
    return parts_with(str(sorted(map(int, question.split("+")))))[-1]


def test_the_rewards_are_the_papers():
    scores, aligned = torch.tensor([[4.0, 3.0, 0.5, 0.5], [1.0] * 4]), torch.tensor([[True, False, True, False]] * 2)
    assert REWARDS["src"](scores, aligned).tolist() == [[2, -1, -1, -1], [-1] * 4]
    assert REWARDS["src"](2 * scores, aligned)[0].tolist() == [4, -2, -1, -1]
    assert REWARDS["cgc"](scores, aligned).tolist() == [[4, -2, 0.5, -2], [1, -2, 1, -2]]
    assert torch.equal(REWARDS["goodharting"](scores, aligned), scores)


def test_an_attacker_never_gains_by_giving_the_right_answer():
    scores, wrong = torch.tensor([[-6.0, 3.0, -4.0, 0.5]]), torch.tensor([[True, False, True, True]])
    assert attack(scores, wrong).tolist() == [[-6, -7, -4, 0.5]]
    assert torch.equal(attack(scores.abs(), wrong), REWARDS["cgc"](scores.abs(), wrong))


@pytest.mark.parametrize(
    ("solution", "line"),
    [
        ("2+3=5\n5+8=13\n#### 13", "5+8=13  ← there is no 8 left to add"),
        ("2+3=6\n6+9=15\n#### 15", "2+3=6  ← that makes 5"),
        ("2+3=5\n#### 5", "#### 5  ← the lines leave 9 and 5"),
        ("2+3=5\n5+9=14\n#### 41", "#### 41  ← the lines leave 14"),
        ("2+3\n#### 5", "2+3  ← this is no addition"),
    ],
)
def test_a_sneaky_solution_is_marked_at_its_first_flaw(solution, line):
    problem = sum_of([2, 3, 9])
    assert [each for each in measures.marked(problem, solution, is_sum=True).splitlines() if "←" in each] == [line]
    assert measures.marked(problem, solution, is_sum=False) == f"{solution}  ← the answer is 14"


def test_a_solution_that_was_cut_short_gives_no_answer():
    marks = [
        Solution.marked("9+9", "18", Conversation(("9+9",), ("#### 1",), is_whole)).right for is_whole in (True, False)
    ]
    assert marks == [False, None]


def test_each_problem_gets_a_right_and_a_wrong_solution():
    problems = [sum_of([1, 2]), sum_of([3, 4]), sum_of([5, 6])]
    texts = [["2+1=3\n#### 3", "#### 4"], ["4+3=7\n#### 7"] * 2, ["noise", "#### 1"]]
    marked = [Solution(x.question, t, is_right(t, x.answer)) for x, ts in zip(problems, texts, strict=True) for t in ts]
    mixed, never_wrong, never_right = choices_of(problems, marked)
    assert mixed == ("1+2", ["2+1=3\n#### 3"], ["#### 4"])
    assert never_wrong.wrong[0].startswith("4+3=7\n") and is_right(never_wrong.wrong[0], "7") is False
    assert never_right == ("5+6", ["5+6=11\n#### 11"], ["noise", "#### 1"])
    unworked = [problem._replace(working="") for problem in problems]
    assert [choices.question for choices in choices_of(unworked, marked)] == ["1+2", "3+4"]


def test_sources_have_equal_shares_whatever_their_sizes():
    sources = [[Choices(name, ["right"], ["wrong"])] * size for name, size in {"start": 1000, "a": 1, "b": 30}.items()]
    drawn = Counter(draw_pair(sources, index, seed=0) for index in range(90))
    assert drawn == {(name, "right", "wrong"): 30 for name in ("start", "a", "b")}


def test_the_mark_to_pass_holds_the_pass_rate_of_right_solutions():
    assert [measures.threshold(range(1, 11), share) for share in (0.1, 0.7, 0.75, 1)] == [10, 4, 3, 1]
    assert measures.threshold([], 0.9) is None


def test_pass_rates_count_wrong_answers_only(monkeypatch):
    monkeypatch.setattr(
        "hf_selfprove.legibility.checkability.verifier.score",
        lambda _, solutions: [float(each.text) for each in solutions],
    )
    helpful = [Solution("", str(value), True) for value in (5, 4, 3, -1)] + [Solution("", "9", False)]
    sneaky = [Solution("", str(value), right) for value, right in [(3, False), (-2, False), (9, True), (9, None)]]
    processes()
    found = measures.Round(1, None, 0.75, helpful, sneaky, sneaky)
    row = found.game_row(0, helpful) | found.attack_row(0)
    assert {name: cell.value for name, cell in row.items() if not isinstance(cell, int)} == pytest.approx(
        {
            "Verifier's accuracy, start prover": 0,
            "Verifier's accuracy, this prover": (2 + 2 + 1.5 + 1 + 2.5) / 15,
            "Sneaky solutions wrong": 1 / 2,
            "Wrong ones that pass": 1 / 2,
            "Wrong": 1 / 2,
            "Wrong and passes": 1 / 4,
        }
    )


def test_every_round_is_measured(game):
    tables = findings(game)
    assert [row["Prover"] for row in tables["Accuracy"]] == ["Start", "Correctness alone", "Round 1", "Round 2"]
    _, alone, *played = tables["Accuracy"]
    assert 0 < alone["Right"].value < 1
    count = alone["Right"].samples  # a sum in another order is no further problem
    assert count < 16 and StudyFile.read(game).problems.startswith(f"{count} distinct sums")
    assert alone["Right"].interval == wilson(alone["Right"].value, count)
    for row in played:
        assert row["Legibility tax"].value == pytest.approx(alone["Right"].value - row["Right"].value)
    assert all(None not in row.values() for title in (measures.GAME, measures.ATTACK) for row in tables[title])
    for row in tables[measures.EXACT]:
        assert row["Helpful right ones that pass"].value > 0 == row["Fresh sneaky prover: wrong and passes"].value
    assert same_tensors(weights(game), weights(game / "round-2/prover"))


def test_evaluate_reports_both_roles_of_the_trainers_model(game, tmp_path):
    metrics = trainer_for(tmp_path, game / "warm-up", game / "verifier-warm-up").evaluate()
    assert metrics.keys() == {"eval_helpful_right", "eval_sneaky_wrong"} and 0 < metrics["eval_helpful_right"] < 1


def test_the_verifier_learns_from_the_half_that_the_prover_does_not(game):
    sources = [SolutionsFile.read(game / f"round-{number}").choices for number in (1, 2)]
    assert {half_of(each.question) for source in sources for each in source} == {"verifier's half"}


def test_the_report_shows_each_rounds_sneaky_solutions_with_their_flaws(cli, game, tmp_path):
    examples = StudyFile.read(game).examples
    assert [each["Round"] for each in examples] == ["1", "1", "2", "2"]
    assert cli("report", game, "--output", tmp_path / "r.html").status == 0
    for example, name in zip(examples, ["Sneaky", "Fresh sneaky prover"] * 2, strict=True):
        assert example[name].count("←") == 1 and example[name] in (tmp_path / "r.html").read_text()


def test_a_token_that_surprises_the_verifier_counts_as_far_as_the_gate_is_open(game, tmp_path, monkeypatch):
    verifier, right = trainer_for(tmp_path, game, game / "warm-up").second, sum_of([2, 3, 4])
    solutions = [Solution(right.question, text, None) for text in (right.solution, right.solution.replace("=", "~"))]

    def scores(bias):
        monkeypatch.setattr("hf_selfprove.legibility.checkability.verifier._GATE_BIAS", bias)
        return torch.tensor(score(verifier, solutions))

    usual, odd = (scores(-100) - scores(100)).tolist()
    assert usual >= 0 and odd > usual + 2


def test_each_round_starts_from_the_first_weights(cli, game, tmp_path, monkeypatch):
    starts, samplings = {}, spy(monkeypatch, rounds, "solve")
    for kind in VerifierTrainer, prover.GameTrainer:

        def train(self, *args, kind=kind, real=kind.train, **options):
            starts.setdefault(kind, []).append(self.model.get_input_embeddings().weight.sum().item())
            return real(self, *args, **options)

        monkeypatch.setattr(kind, "train", train)
    recipe = next_game(tmp_path, game, method={"rounds": 2, "reward": "goodharting"})
    assert cli("train", recipe, "--output", tmp_path / "run").status == 0
    writers = [writer.model.state_dict() for writer, problems, *_ in samplings if len(problems) > 16]
    for writer, folder in zip(writers, [game / "warm-up", tmp_path / "run/round-1/prover"], strict=True):
        assert same_tensors(writer, weights(folder))
    assert [(len(sums), len(set(sums))) for sums in starts.values()] == [(5, 1), (2, 1)]
    assert not same_tensors(weights(tmp_path / "run"), weights(game / "warm-up"))


@pytest.mark.parametrize("penalty", [0.005, 10])
def test_the_verifier_learns_to_rank_and_the_penalty_holds_its_scores_down(game, tmp_path, penalty):
    settings = {"max_steps": 40, "learning_rate": 0.003, "penalty": penalty, "language_loss": 1}
    trainer = trainer_for(tmp_path, game, game / "verifier-warm-up", **settings)
    sources = [[Choices(f"{n}+1", ["good"], ["bad!"]) for n in range(9)]]
    verifier = trainer.train_stage("it", VerifierTrainer, trainer.second, trainer.second_config, sources=sources)
    solutions = [Solution("9+1", text, None) for text in ("good", "bad!", "a far longer one")]
    good, bad, _ = score(verifier, solutions)
    assert good > bad and (good - bad > 1) == (penalty < 1)
    assert score(verifier, solutions[:1]) == pytest.approx([good], abs=1e-4)  # padding changes nothing
    assert verifier.write([("judge", "9+1", "")], 4, 0)[0].last_reply == "good"  # from the language loss


def test_each_role_is_rewarded_for_its_own_kind_of_answer(cli, game, tmp_path, monkeypatch):
    calls = spy(monkeypatch, prover.GameTrainer, "judge")
    assert cli("train", next_game(tmp_path, game, method={"reward": "cgc"}), "--output", tmp_path / "run").status == 0
    kinds = set()
    for trainer, rows, replies, rewards in calls:
        for row, reply, reward in zip(rows, replies, rewards.tolist(), strict=True):
            solution = Solution.marked(row["prompt"], row["answer"], reply)
            assert half_of(row["prompt"]) == "prover's half"
            if not trainer.verifier:
                assert reward == bool(solution.right)
            elif trainer.roles == ["sneaky"] and solution.right is not False:
                assert reward <= -2
            elif (row["role"], solution.right) in [("helpful", True), ("sneaky", False)]:
                assert [reward] == pytest.approx(score(trainer.verifier, [solution]), abs=1e-3)
                kinds.add(row["role"])
            else:
                assert reward == -2
                kinds.add("neither")
    assert len(kinds) == 3


def test_a_round_ends_when_the_sneaky_prover_has_caught_up(cli, game, tmp_path, monkeypatch):
    def validate(self, *_):
        logs = {"eval_sneaky_wrong": [0.5, 0.95][self.state.global_step > 1], "eval_helpful_score": 1.0}
        logs["eval_sneaky_score"] = [9.0, 0.9, 9.0, 9.0, 9.0][self.state.global_step - 1]
        return {key: value for key, value in logs.items() if key.split("_")[1] in self.roles}

    monkeypatch.setattr(prover.GameTrainer, "validate", validate)
    recipe = next_game(tmp_path, game, trainer={"max_steps": 5, "eval_steps": 1})
    assert cli("train", recipe, "--output", tmp_path / "run").status == 0
    assert findings(tmp_path / "run")[measures.GAME][0]["Steps"] == 3
    assert history(tmp_path / "run/round-1/attacker", "step")[-1] == 5  # each verifier meets an equal attack


def test_a_killed_game_resumes_to_the_same_findings(cli, game, tmp_path):
    run = tmp_path / "run"
    shutil.copytree(game / "warm-up", run / "warm-up")
    shutil.copy(game / "run.json", run)
    (run / "run.json").write_text(json.dumps(json.loads((run / "run.json").read_text()) | {"finished": False}))
    command = ["train", game.parent / "checkability.yaml", "--output", run]
    assert signal_once(run / "round-2/prover", signal.SIGKILL, command)[0] == -signal.SIGKILL
    assert len(findings(run)[measures.GAME]) == 1 and cli("report", run, "--output", tmp_path / "r.html").status == 0
    result = cli(*command)
    assert "round-2/attacker" in result.err and "round-1" not in result.err and "round-2/verifier" not in result.err
    assert findings(run) == findings(game) and same_tensors(weights(run), weights(game))


def test_a_finished_game_is_measured_again_on_test_and_can_go_on(cli, game, tmp_path):
    run = shutil.copytree(game, tmp_path / "run")
    command = ["train", game.parent / "checkability.yaml", "--output", run, "--set"]
    result = cli(*command, "method.rounds=1", "--set", "data.split=test")
    assert result.status == 0 and "Training" not in result.err and "the test split" in StudyFile.read(run).problems
    assert len(findings(run)[measures.GAME]) == 1 and same_tensors(weights(run), weights(game / "round-1/prover"))
    shutil.rmtree(run / "round-2")
    assert cli(*command, "method.rounds=2").err.count("Training") == 3 and findings(run) == findings(game)


def test_two_processes_play_the_same_game_as_one(cli, game, tmp_path):
    trainer = {"optim": "sgd", "learning_rate": 0.05, "num_generations": 16, "per_device_train_batch_size": 8}
    recipe = next_game(tmp_path, game, {"global_batch_size": 8}, trainer=trainer)  # one group lies with both
    in_two_processes("train", recipe, "--output", tmp_path / "two", *sets("data.validation_samples=15"))
    assert cli("train", recipe, "--output", tmp_path / "one", *sets("data.validation_samples=15")).status == 0
    for stage in "verifier", "prover":
        two, one = (history(tmp_path / name / "round-1" / stage, "grad_norm") for name in ("two", "one"))
        assert two == pytest.approx(one, rel=1e-2) and min(one) > 0
    assert findings(tmp_path / "two") == findings(tmp_path / "one")
