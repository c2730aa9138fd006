"""What the two methods without an exact verifier share: problems, recipes, and what becomes of their models."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import ROOT, findings, sets, started_from, study_recipe
from huggingface_hub import ModelCard
from hypothesis import given
from hypothesis import strategies as st

import hf_selfprove
from hf_selfprove.config.loading import is_study, recipe_names
from hf_selfprove.errors import SelfProveError
from hf_selfprove.legibility.answers import Problem, is_right
from hf_selfprove.legibility.problems import load_problems
from hf_selfprove.legibility.recipe import DataSection
from hf_selfprove.legibility.run import load_study, train
from hf_selfprove.legibility.sums import checks_out, sum_of

STUDIES = [name for name in recipe_names() if name.startswith(("checkability/", "markovian/"))]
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


def everything(fits=lambda _: True, **data):
    problems = load_problems(DataSection(**data), fits)
    return {part: problems.take(part, 200) for part in PARTS}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    rows = [row | {"question": row["question"] + "<script>|"} for row in ROWS]
    data = {"name_or_path": write_rows(folder / "<b>.jsonl", rows), "validation_samples": 2}
    train(load_study(str(study_recipe(folder, "checkability", data=data))), folder / "run")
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


def test_no_sum_is_in_two_parts_in_any_order():
    parts = [{tuple(sorted(x.question.split("+"))) for x in part} for part in everything(terms=4, largest=9).values()]
    assert len(set.union(*parts)) == sum(map(len, parts)) > 200


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl", "rows.parquet"])
def test_a_table_of_any_format_gives_the_same_problems(tmp_path, name):
    parts = everything(name_or_path=write_rows(tmp_path / name))
    problems = [problem for part in parts.values() for problem in part]
    assert len(problems) == len(set(problems)) == 120
    assert Problem("Zoë has 7, and\nwins 7.", "14", "7+7=14") in problems


def test_long_cells_and_numbers_are_read_as_they_stand(tmp_path, caplog):
    def answers(path, **options):
        problems = [x for part in everything(name_or_path=path, **options).values() for x in part]
        return {x.answer for x in problems}

    text = "a line, and more\n" * 150 + "#### A heading"
    path = write_rows(tmp_path / "long.csv", [row | {"answer": text} for row in ROWS])
    with open(path, "a") as file:
        file.write('Last?,"cut short')
    assert answers(path, worked=False) == {text} and "a quote is not closed" in caplog.text
    rows = [row | {"answer": [5e-7, 3.0][place % 2]} for place, row in enumerate(ROWS)]
    assert answers(write_rows(tmp_path / "n.parquet", rows)) == {"0.0000005", "3"}


def test_rows_that_cannot_be_used_are_counted(tmp_path, caplog):
    rows = [{"Text": f"Day {n}", "Next": n} for n in range(120)]
    rows += [{"Text": "DAY  3", "Next": 9}, {"Text": "a", "Next": " "}, {"Text": "b"}, {"Text": "c", "Next": [1]}]
    rows += [{"Text": "d", "Next": "x ####"}, {"Text": "e" * 99, "Next": 1}]
    source = {
        "name_or_path": write_rows(tmp_path / "t.jsonl", rows),
        "question_column": "Text",
        "answer_column": "next",
    }
    parts = everything(lambda problem: len(problem.question) < 99, **source)
    assert sorted(int(problem.answer) for part in parts.values() for problem in part) == list(range(120))
    assert "Left out 6 of 126" in caplog.text and "line 121: the question has come before" in caplog.text


@pytest.mark.parametrize("name", STUDIES)
def test_every_recipe_runs_at_a_tiny_size(cli, llm, tmp_path, name):
    recipe, overrides = load_study(name), [*SHORT, "method.global_batch_size=8", "trainer.generation_batch_size=8"]
    overrides += ["method.rounds=1", "verifier.problems=2", "verifier.global_batch_size=2"] * ("check" in name)
    if is_large := recipe.trainer.get("use_cpu") is False:
        assert "NOT RUN" in (ROOT / f"recipes/{name}.yaml").read_text()
        other = "verifier" if "check" in name else "reader"
        overrides += ["trainer.use_cpu=true", f"model.name_or_path={llm}", f"{other}.model.name_or_path={llm}"]
        overrides += [f"data.name_or_path={write_rows(tmp_path / 'rows.parquet')}"] * bool(recipe.data.name_or_path)
    result = cli("train", name, "--output", tmp_path / "run", *sets(*overrides))
    assert result.status == 0 and "No answer of this model is verified" in " ".join(result.out.split()), result.err
    assert (tmp_path / "run/adapter_model.safetensors").is_file() == is_large and findings(tmp_path / "run")
    if is_large:
        assert cli("export", tmp_path / "run", tmp_path / "merged", "--merge").status == 0
        cli("prove", "--model", tmp_path / "merged", "--system", "gcd", 4, 6).refused("proves nothing")


@pytest.mark.parametrize("method", ["checkability", "markovian"])
def test_an_llm_is_warmed_up_and_trained_as_one_adapter(cli, llm, tmp_path, method):
    rows = [{"question": f"It was day {n} when", "answer": "the rain came.\nAnd stayed."} for n in range(120)]
    sections = {"model": {"name_or_path": str(llm)}, "lora": {"r": 2}}
    sections |= {"verifier": sections | {"problems": 2}} if method == "checkability" else {}
    recipe = study_recipe(tmp_path, method, data={"name_or_path": write_rows(tmp_path / "t.csv", rows)}, **sections)
    assert cli("train", recipe, "--output", tmp_path / "run", *sets(*SHORT)).status == 0
    config = json.loads((tmp_path / "run/adapter_config.json").read_text())
    assert (config["r"], config["base_model_name_or_path"]) == (2, str(llm))


def test_an_adapter_on_bf16_weights_can_be_the_verifier(cli, llm, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_selfprove.models.start.weight_dtype", lambda _: "auto")
    verifier = started_from(llm) | {"lora": {"r": 2}, "problems": 2, "language_loss": 1}
    settings = sets(*SHORT, "verifier.trainer.bf16=true", "verifier.trainer.per_device_train_batch_size=1")
    recipe = study_recipe(tmp_path, "checkability", verifier=verifier)
    assert cli("train", recipe, "--output", tmp_path / "run", *settings).status == 0


def test_a_trainer_override_reaches_every_trainer_that_has_the_key():
    overrides = ["verifier.trainer.max_steps=7", "trainer.max_steps=3", "trainer.beta=0.5", "trainer.loss_type=grpo"]
    recipe = load_study("checkability/quickstart", overrides)
    trainers = [each.trainer for each in (recipe, recipe.warm_up, recipe.verifier, recipe.verifier.warm_up)]
    assert [(each["max_steps"], each.get("beta")) for each in trainers] == [(3, 0.5), (3, None), (7, None), (3, None)]
    assert "loss_type" not in recipe.warm_up.trainer
    assert is_study("markovian/quickstart") and not is_study("gcd/quickstart")


@pytest.mark.parametrize(
    ("overrides", "phrase"),
    [
        (["method.reward=sr"], "'src', 'cgc' or 'goodharting'"),
        (["method.name=checkabilty"], "checkability"),
        (["method.optimizer=ppo"], "method.optimizer"),
        (["verifier.trainer.learning_rat=1"], "In verifier: Unknown key 'trainer.learning_rat'"),
        (["verifier.model.config.hidden_size=0"], "In verifier: model.config"),
        (["verifier.trainer={}"], "set trainer.max_steps"),
        (["warm_up=null"], "knows nothing"),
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
