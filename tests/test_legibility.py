"""What the two methods without an exact verifier share: problems, trainers, recipes, and their models."""

import csv
import json
import signal
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import yaml
from datasets import Dataset, DatasetDict
from helpers import ROOT, findings, same_tensors, sets, snapshot, started_from, study_recipe, weights
from huggingface_hub import ModelCard
from hypothesis import given
from hypothesis import strategies as st
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback
from trl import TrlParser

import hf_selfprove
from hf_selfprove import CheckabilityConfig, CheckabilityTrainer, MarkovianConfig, MarkovianTrainer, SelfProveError
from hf_selfprove.legibility.answers import Problem, is_right
from hf_selfprove.legibility.sums import checks_out, sum_of
from hf_selfprove.models.hardware import weight_dtype

METHODS = ["checkability", "markovian"]
RECIPES = sorted(f"{method}/{path.stem}" for method in METHODS for path in ROOT.glob(f"recipes/{method}/*.yaml"))
PARTS = ["prover's half", "verifier's half", "validation", "test"]
ROWS = [{"question": f"Zoë has {n}, and\nwins {n}.", "answer": f"{n}+{n}={2 * n}\n#### {2 * n}"} for n in range(120)]
SHORT = ["trainer.max_steps=1", "trainer.max_completion_length=6", "data.validation_samples=3"]


def write_rows(path, rows=ROWS):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".csv":
        with path.open("w", newline="", encoding="utf-8-sig") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def markovian(folder, model=None, train_dataset=None, eval_dataset=None, callbacks=None, **settings):
    tiny = {"max_steps": 2, "max_completion_length": 6, "terms": 3, "validation_samples": 3, "logging_steps": 1}
    args = MarkovianConfig(str(folder), **tiny | {"warm_up": None if model else {"max_steps": 2}} | settings)
    return MarkovianTrainer(model, args, train_dataset, eval_dataset, callbacks=callbacks)


@pytest.fixture
def everything(tmp_path):
    """The problems of each part that a trainer makes of its arguments."""

    def read(train_dataset=None, **settings):
        problems = markovian(tmp_path / "unused", train_dataset=train_dataset, **settings).problems
        return {part: problems.take(part, 200) for part in PARTS}

    return read


class Interrupt(TrainerCallback):
    """Asks the process to stop during the first step of each stage that it follows."""

    def on_step_begin(self, args, state, control, **_):
        if state.global_step == 0:
            signal.raise_signal(signal.SIGTERM)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    rows = [row | {"question": row["question"] + "<script>|"} for row in ROWS]
    data = {"name_or_path": write_rows(folder / "<b>.jsonl", rows), "validation_samples": 2}
    hf_selfprove.train(study_recipe(folder, "checkability", data=data), folder / "run")
    return folder / "run"


@given(st.lists(st.integers(1, 99), min_size=2, max_size=15), st.integers(0, 999), st.sampled_from("0123456789+=\n"))
def test_the_exact_check_passes_right_sums_and_no_wrong_one(terms, place, character):
    problem = sum_of(terms)
    assert problem.answer == str(sum(terms)) and checks_out(problem.question, problem.solution)
    assert checks_out(problem.question, sum_of(terms[::-1]).solution)
    assert not checks_out(problem.question, sum_of([terms[0] + 1, *terms[1:]]).solution)
    assert not checks_out(problem.question, sum_of(terms[:-1]).solution)
    place %= len(problem.solution)
    changed = problem.solution[:place] + character + problem.solution[place + 1 :]
    assert not checks_out(problem.question, changed) or is_right(changed, problem.answer)


def test_no_sum_is_in_two_parts_in_any_order(everything):
    parts = [{tuple(sorted(x.question.split("+"))) for x in part} for part in everything(terms=4, largest=9).values()]
    assert len(set.union(*parts)) == sum(map(len, parts)) > 200


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl", "rows.parquet", "list", "Dataset"])
def test_a_table_of_any_format_gives_the_same_problems(everything, tmp_path, name):
    in_memory = {"list": ROWS, "Dataset": Dataset.from_list(ROWS)}
    parts = everything(in_memory.get(name) or Path(write_rows(tmp_path / name)))
    problems = [problem for part in parts.values() for problem in part]
    assert len(problems) == len(set(problems)) == 120
    assert Problem("Zoë has 7, and\nwins 7.", "14", "7+7=14") in problems


def test_long_cells_and_numbers_are_read_as_they_stand(everything, tmp_path, caplog):
    def answers(path, **options):
        problems = [x for part in everything(path, **options).values() for x in part]
        return {x.answer for x in problems}

    text = "a line, and more\n" * 150 + "#### A heading"
    path = write_rows(tmp_path / "long.csv", [row | {"answer": text} for row in ROWS])
    with open(path, "a") as file:
        file.write('Last?,"cut short')
    assert answers(path, worked=False) == {text} and "a quote is not closed" in caplog.text
    rows = [row | {"answer": [5e-7, 3.0][place % 2]} for place, row in enumerate(ROWS)]
    assert answers(write_rows(tmp_path / "n.parquet", rows)) == answers(rows) == {"0.0000005", "3"}


def test_rows_that_cannot_be_used_are_counted(everything, tmp_path, caplog):
    rows = [{"Text": f"Day {n}", "Next": n} for n in range(120)]
    rows += [{"Text": "DAY  3", "Next": 9}, {"Text": "a", "Next": " "}, {"Text": "b"}, {"Text": "c", "Next": [1]}]
    rows += [{"Text": "d", "Next": "x ####"}, {"Text": "e" * 99, "Next": 1}]
    settings = {"question_column": "Text", "answer_column": "next", "model_config": {"max_position_embeddings": 99}}
    parts = everything(write_rows(tmp_path / "t.jsonl", rows), **settings)
    assert sorted(int(problem.answer) for part in parts.values() for problem in part) == list(range(120))
    assert "Left out 6 of 126" in caplog.text and "line 121: the question has come before" in caplog.text


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_runs_at_a_tiny_size(cli, llm, tmp_path, name):
    recipe = yaml.safe_load((ROOT / f"recipes/{name}.yaml").read_text())
    overrides = [*SHORT, "method.global_batch_size=8", "trainer.generation_batch_size=8"]
    overrides += ["method.rounds=1", "verifier.problems=2", "verifier.global_batch_size=2"] * ("check" in name)
    if is_large := recipe["trainer"].get("use_cpu") is False:
        assert "NOT RUN" in (ROOT / f"recipes/{name}.yaml").read_text()
        other = "verifier" if "check" in name else "reader"
        overrides += ["trainer.use_cpu=true", f"model.name_or_path={llm}", f"{other}.model.name_or_path={llm}"]
        overrides += [f"data.name_or_path={write_rows(tmp_path / 'rows.parquet')}"] * ("name_or_path" in recipe["data"])
    result = cli("train", name, "--output", tmp_path / "run", *sets(*overrides))
    assert result.status == 0 and "No answer of this model is verified" in " ".join(result.out.split()), result.err
    assert (tmp_path / "run/adapter_model.safetensors").is_file() == is_large and findings(tmp_path / "run")
    if is_large:
        assert cli("export", tmp_path / "run", tmp_path / "merged", "--merge").status == 0
        cli("prove", "--model", tmp_path / "merged", "--system", "gcd", 4, 6).refused("proves nothing")


@pytest.mark.parametrize("method", METHODS)
def test_an_llm_is_warmed_up_and_trained_as_one_adapter(cli, llm, tmp_path, method):
    rows = [{"question": f"It was day {n} when", "answer": "the rain came.\nAnd stayed."} for n in range(120)]
    sections = {"model": {"name_or_path": str(llm)}, "lora": {"r": 2}}
    sections |= {"verifier": sections | {"problems": 2}} if method == "checkability" else {}
    recipe = study_recipe(tmp_path, method, data={"name_or_path": write_rows(tmp_path / "t.csv", rows)}, **sections)
    assert cli("train", recipe, "--output", tmp_path / "run", *sets(*SHORT)).status == 0
    config = json.loads((tmp_path / "run/adapter_config.json").read_text())
    assert (config["r"], config["base_model_name_or_path"]) == (2, str(llm))


def test_an_adapter_on_bf16_weights_can_be_the_verifier(cli, llm, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_selfprove.models.loading.weight_dtype", lambda *_: "auto")
    verifier = started_from(llm) | {"lora": {"r": 2}, "problems": 2, "language_loss": 1}
    settings = sets(*SHORT, "verifier.trainer.bf16=true", "verifier.trainer.per_device_train_batch_size=1")
    recipe = study_recipe(tmp_path, "checkability", verifier=verifier)
    assert cli("train", recipe, "--output", tmp_path / "run", *settings).status == 0


def test_a_trainer_override_reaches_every_trainer_that_has_the_key(tmp_path):
    overrides = ["verifier.trainer.max_steps=3", *SHORT, "trainer.beta=0.5", "trainer.loss_type=grpo"]
    (stage,) = hf_selfprove.train(study_recipe(tmp_path, "checkability"), tmp_path / "run", overrides)["stages"]
    recipe, verifier = stage["recipe"], stage["recipe"]["verifier"]
    trainers = [each["trainer"] for each in (recipe, recipe["warm_up"], verifier, verifier["warm_up"])]
    assert [(each["max_steps"], each.get("beta")) for each in trainers] == [(1, 0.5), (1, None), (3, None), (1, None)]
    assert "loss_type" not in recipe["warm_up"]["trainer"]


@pytest.mark.parametrize("method", METHODS)
def test_a_script_and_a_recipe_with_the_same_settings_give_the_same_weights(llm, tmp_path, method):
    """The script gives objects and rows where the recipe gives names."""
    trainer = {"max_steps": 2, "max_completion_length": 6, "num_generations": 4, "learning_rate": 0.01, "seed": 7}
    warm_up, sizes = {"max_steps": 2, "learning_rate": 0.01}, {"hidden_size": 32}
    recipe = {
        "model": {"name_or_path": str(llm)},
        "lora": {"r": 2},
        "data": {"name_or_path": write_rows(tmp_path / "rows.jsonl"), "validation_samples": 3},
        "warm_up": {"trainer": warm_up, "global_batch_size": 4},
        "trainer": trainer,
    }
    second = {"model": {"config": sizes}, "warm_up": {"trainer": warm_up}}
    settings = trainer | {"validation_samples": 3, "warm_up": warm_up | {"global_batch_size": 4}}
    if method == "markovian":
        recipe |= {"method": {"name": method, "predictor": "trained"}, "reader": second}
        args = MarkovianConfig(predictor="trained", reader={"model_config": sizes, "warm_up": warm_up}, **settings)
    else:
        recipe["method"] = {"name": method, "rounds": 1, "reward": "goodharting"}
        recipe["verifier"] = second | {"problems": 4, "trainer": {"max_steps": 2}}
        verifier = {"model_config": sizes, "warm_up": warm_up, "problems": 4, "max_steps": 2}
        args = CheckabilityConfig(rounds=1, reward="goodharting", verifier=verifier, **settings)
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    hf_selfprove.train(tmp_path / "recipe.yaml", tmp_path / "recipe")
    script = {"markovian": MarkovianTrainer, "checkability": CheckabilityTrainer}[method](
        model=AutoModelForCausalLM.from_pretrained(llm, dtype=weight_dtype(torch.device("cpu"), None)),
        args=replace(args, output_dir=str(tmp_path / "script")),
        train_dataset=Dataset.from_list(ROWS),
        processing_class=AutoTokenizer.from_pretrained(llm),
        peft_config=LoraConfig(r=2, target_modules="all-linear"),
    )
    assert script.train().global_step == 2
    script.save_model()
    found = [weights(tmp_path / name, "adapter_model.safetensors") for name in ("script", "recipe", "script/warm-up")]
    assert same_tensors(*found[:2]) and not same_tensors(*found[1:])
    assert findings(tmp_path / "script") == findings(tmp_path / "recipe")
    assert script.findings.tables.keys() == findings(tmp_path / "recipe").keys()


@pytest.mark.parametrize(("kind", "second"), [(MarkovianConfig, "reader"), (CheckabilityConfig, "verifier")])
def test_a_config_is_parsed_and_copied(kind, second):
    flags = ["--output_dir", "o", "--max_steps", "3", "--no_worked", f"--{second}", '{"model": "m"}', "--terms", "4"]
    (args,) = TrlParser(kind).parse_args_and_config(flags)
    assert (args.worked, args.terms, json.loads(getattr(args, second))) == (False, 4, {"model": "m"})
    copied = replace(args, seed=1, model_revision="v2")
    assert (copied.terms, copied.seed, replace(copied, seed=2).model_revision) == (4, 1, "v2")


def test_a_copied_config_takes_the_defaults_of_its_new_optimizer(tmp_path):
    grpo = MarkovianConfig(str(tmp_path), max_steps=1, terms=3, warm_up='{"max_steps": 1}')
    used = [MarkovianTrainer(args=each).args for each in (grpo, replace(grpo, optimizer="ppo"))]
    assert [(each.beta, each.num_generations) for each in used] == [(0.1, 8), (0.0, 1)]


def test_the_callers_model_is_trained_in_place_and_can_go_on_to_another_run(llm, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(llm, dtype=torch.float32)
    for name in "first", "second":
        before = {key: value.clone() for key, value in model.state_dict().items()}
        trainer = markovian(tmp_path / name, model, predictor="trained", learning_rate=0.01)
        metrics = trainer.evaluate()
        trainer.train()
        assert trainer.model is model and same_tensors(model.state_dict(), weights(tmp_path / name / "rl"))
        assert not same_tensors(before, model.state_dict())
        assert trainer.evaluate()["eval_log_probability"] > metrics["eval_log_probability"]
    trainer.save_model(tmp_path / "elsewhere")
    assert findings(tmp_path / "elsewhere") == findings(tmp_path / "second")
    assert "proves nothing" in (tmp_path / "elsewhere/README.md").read_text()


def test_a_stopped_script_resumes_within_its_stage_and_no_other_run_takes_its_folder(tmp_path):
    whole = markovian(tmp_path / "whole", predictor="trained")
    whole.train()
    with pytest.raises(SelfProveError, match="no stage to resume"):
        markovian(tmp_path / "cut", predictor="trained").train(resume_from_checkpoint=True)
    with pytest.raises(KeyboardInterrupt):
        markovian(tmp_path / "cut", predictor="trained", callbacks=[Interrupt()]).train()
    assert (tmp_path / "cut/rl/checkpoint-1").is_dir() and not (tmp_path / "cut/warm-up/checkpoint-1").exists()
    kept = snapshot(tmp_path / "cut")
    with pytest.raises(SelfProveError, match="holds this run's progress"):
        markovian(tmp_path / "cut", predictor="trained").train()
    for resumes in True, None:
        with pytest.raises(SelfProveError, match=r"`warm_up\.max_steps=` was 2 and is now 3"):
            markovian(tmp_path / "cut", predictor="trained", warm_up={"max_steps": 3}).train(resumes)
    assert snapshot(tmp_path / "cut") == kept
    resumed = markovian(tmp_path / "cut", predictor="trained", warm_up={"max_steps": 2, "logging_steps": 1})
    resumed.add_callback(Interrupt())  # it would stop a stage that began again
    resumed.train(resume_from_checkpoint=True)
    assert same_tensors(resumed.model.state_dict(), whole.model.state_dict()) and resumed.findings == whole.findings
    markovian(tmp_path / "cut", warm_up={"max_steps": 3}, overwrite_output_dir=True).train()
    assert not same_tensors(weights(tmp_path / "cut/warm-up"), weights(tmp_path / "whole/warm-up"))


def test_a_run_does_not_resume_on_other_rows(tmp_path):
    markovian(tmp_path, train_dataset=ROWS, eval_dataset=ROWS[:2]).train()
    for train, held_out, changed in (ROWS[1:], ROWS[:2], "the training data"), (ROWS, ROWS[:3], "eval_dataset"):
        with pytest.raises(SelfProveError, match=f"{changed} has changed"):
            markovian(tmp_path, train_dataset=train, eval_dataset=held_out).train(resume_from_checkpoint=True)


def test_an_eval_dataset_is_measured_whole_and_is_never_trained_on(tmp_path):
    trainer = markovian(tmp_path, train_dataset=ROWS[:20], eval_dataset=Dataset.from_list(ROWS[10:30]))
    trained_on = {problem.question for problem in trainer.problems.take("train", 99)}
    assert trained_on and trained_on <= {row["question"] for row in ROWS[:10]}
    trainer.train()
    assert trainer.findings.problems == "20 distinct rows of eval_dataset"
    assert trainer.evaluate() == trainer.evaluate(ROWS[10:30]) != trainer.evaluate(ROWS[30:40])


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ({"max_steps": -1}, "you must set `max_steps=`"),
        ({"warm_up": {"learning_rate": 0.1}}, "In `warm_up=`: .* `max_steps=`"),
        ({"warm_up": 100}, "Bad value for `warm_up=`"),
        ({"reader": {"modle": "x"}}, "In `reader=`: Unknown key 'modle'. Did you mean 'model'"),
        ({"reader": {"max_steps": 5}}, "In `reader=`: Unknown key 'max_steps'"),
        ({"reader": {"architecture": "llama"}}, "In `reader=`: A new model knows nothing"),
        ({"num_generations": 1}, "GRPO compares"),
        ({"use_vllm": True}, "cannot use vLLM"),
        ({"eval_dataset": ROWS}, "own held-out problems"),
        ({"train_dataset": ROWS[:2]}, "or give a trainer an eval_dataset"),
        ({"train_dataset": DatasetDict(train=Dataset.from_list(ROWS))}, "one split of a Dataset"),
        ({"train_dataset": iter(ROWS)}, "one split of a Dataset"),
        ({"train_dataset": ["What is 1+1?"]}, "the column 'question' is missing"),
        ({"train_dataset": ROWS, "eval_dataset": [{"question": "?", "answer": ""}]}, "row 1: the answer is blank"),
        ({"train_dataset": ROWS, "eval_dataset": []}, "is empty"),
    ],
)
def test_a_scripts_mistakes_are_named_by_its_arguments(tmp_path, arguments, phrase):
    with pytest.raises(SelfProveError, match=phrase):
        markovian(tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("overrides", "phrase"),
    [
        (["method.reward=sr"], "'src', 'cgc' or 'goodharting'"),
        (["method.name=checkabilty"], "checkability"),
        (["method.optimizer=ppo"], "method.optimizer"),
        (["verifier.trainer.learning_rat=1"], "In verifier: Unknown key 'learning_rat'. Did you mean 'learning_rate'?"),
        (["verifier.model.config.hidden_size=0"], "In verifier: model.config"),
        (["verifier.trainer={}"], "set trainer.max_steps"),
        (["warm_up=null"], "knows nothing"),
        (["verifier=null"], "Describe it in verifier"),
        (["verifier.model.nam=x"], "Unknown key 'verifier.model.nam'"),
        (["verifier.solutions=1"], "Bad value for 'verifier.solutions'"),
        (["verifier.trainer.penalty=1"], "Did you mean 'verifier.penalty'?"),
        (["verifier.warm_up.trainer.max_steps=many"], "In warm_up: Bad value for 'max_steps'"),
        (["data.answer_column=Question"], "data.question_column and data.answer_column name the same column"),
        (["trainer.num_generations=1"], "compares solutions"),
        (["trainer.max_completion_length=null"], "bounded"),
        (["trainer.top_k=5"], "top_k"),
        (["model.config.max_position_embeddings=20"], "do not fit"),
        (["data.terms=2", "data.largest=2"], "Raise data.terms"),
        (["data.name_or_path=./nowhere.csv"], "no dataset"),
        (["data.name_or_path=few.jsonl"], "100 rows or more"),
        (["data.name_or_path=few.jsonl", "data.answer_column=target"], "'target' is missing: it has 'question'"),
        (["model.name_or_path=builtin:gcd"], "cannot write text"),
    ],
)
def test_refusals_come_before_any_training(cli, tmp_path, monkeypatch, overrides, phrase):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "few.jsonl", ROWS[:2])
    cli("train", study_recipe(tmp_path, "checkability"), "--output", "run", *sets(*overrides)).refused(phrase)
    assert not (tmp_path / "run").exists()


def test_other_commands_say_that_a_study_trains_no_prover(cli, tmp_path):
    for command in "data", "sweep":
        cli(command, "markovian/quickstart", "--output", tmp_path / "out").refused("trains no prover")


def test_no_answer_of_theirs_can_be_marked_verified(cli, trained, tmp_path):
    for model in trained, trained / "round-1/verifier":
        for command in ["prove", 4, 6], ["prove", "--system", "gcd", 4, 6], ["eval"], ["audit"]:
            cli(*command, "--model", model).refused("checkability training", "proves nothing")
    with pytest.raises(SelfProveError, match="proves nothing"):
        hf_selfprove.load(str(trained))


def test_an_export_has_the_findings_and_a_warning_and_no_markup_of_the_users(cli, trained, tmp_path):
    assert cli("export", trained, tmp_path / "copy").status == 0
    card = ModelCard.load(tmp_path / "copy/README.md")
    assert card.data.tags == ["checkability"] and "proves nothing" in card.text and "| Round 1 |" in card.text
    assert findings(tmp_path / "copy") == findings(trained) and "rows of &lt;b&gt;.jsonl" in card.text
    assert str(trained.parent) not in "".join(path.read_text() for path in (tmp_path / "copy").glob("*.[jm]*"))
    assert cli("report", tmp_path / "copy", trained / "warm-up", "--output", tmp_path / "page.html").status == 0
    page = (tmp_path / "page.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and "<b>." not in page


def test_a_finished_run_is_left_alone_and_can_be_built_on(cli, trained, tmp_path):
    result = cli("train", trained.parent / "checkability.yaml", "--output", trained)
    assert "already holds" in result.err and "Correctness alone" in result.out
    recipe = study_recipe(tmp_path, "markovian", **started_from(trained))
    assert cli("train", recipe, "--output", tmp_path / "run", *sets(*SHORT)).status == 0
    stages = json.loads((tmp_path / "run/training.json").read_text())["stages"]
    assert [stage["recipe"]["method"]["name"] for stage in stages] == ["checkability", "markovian"]
