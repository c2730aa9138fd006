"""What the cards and the commands say of a model or a dataset that a reward function has judged."""

import json
import re
import shutil
from pathlib import Path

import pytest
from helpers import blocks, sets
from served import completion, mock_server
from trl.rewards import think_format_reward

from hf_selfprove import RewardSystem, TranscriptConfig, TranscriptTrainer

ROWS = [{"prompt": f"{n} + 1 =", "completion": "HIDDEN", "reference": "SECRET"} for n in range(60)]
FILE = """\
from hf_selfprove import RewardSystem


def any_text(completions, **columns):
    return [0.75 for _ in completions]


SYSTEM = RewardSystem(any_text, threshold=0.5)
"""


@pytest.fixture
def recipe(llm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("reward.py").write_text(FILE)
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    recipe = {"system": "reward.py", "model": {"name_or_path": str(llm)}, "data": {"inputs": "rows.jsonl"}}
    recipe |= {"format": {"options": {"limit": 8}}, "trainer": {"max_steps": 1}}
    Path("recipe.yaml").write_text(json.dumps(recipe))
    return "recipe.yaml"


def checked_card(folder, function, threshold):
    card = Path(folder, "README.md").read_text()
    assert f"reward function {function}" in card.replace("\\_", "_") and f"| Threshold | {threshold} |" in card
    assert "A score is no proof" in card
    assert not re.search(r"(?i)soundness|\brange\b|proof|prov(es|ing)|SECRET|HIDDEN", card.replace("no proof", ""))
    return card


def run_snippet(card, folder, **names):
    names["__name__"] = "__main__"
    exec(blocks("python", card)[0].replace("path/to/this/folder", folder), names)
    return names


def test_the_card_of_a_system_in_a_file(cli, recipe):
    assert cli("train", recipe, "--output", "model", *sets("system.parameters.threshold=0.25")).status == 0
    card = checked_card("model", "any_text", 0.25)
    record = run_snippet(card, "model")["record"]
    assert (record["verified"], record["score"], record["parameters"]) == (True, 0.75, {"threshold": 0.25})
    assert "Its recipe for `selfprove train`" in card
    assert "| 0.750 (" in card and "SECRET" not in Path("model/evaluation.json").read_text()
    assert cli("export", "model", "copy").status == 0
    assert run_snippet(checked_card("copy", "any-text", 0.25), "copy")["record"]["verified"]
    assert cli("report", "model", "--output", "report.html").status == 0
    assert "a score is no proof" in Path("report.html").read_text()


def test_only_the_function_and_the_threshold_of_its_training_are_saved(cli, recipe):
    assert cli("train", recipe, "--output", "model").status == 0
    command = "eval", "--model", "model", "--file", "rows.jsonl", "--split", "test"
    before = Path("model/README.md").read_text()
    Path("other").mkdir()
    Path("other/reward.py").write_text(FILE.replace("0.75", "1.0"))
    shutil.copy("other/reward.py", "renamed.py")
    for other in ["other/reward.py"], ["renamed.py"], ["reward.py", "--parameter", "threshold=0"]:
        cli(*command, "--save", "--system", *other).refused("its figures do not belong there")
        assert cli(*command, "--system", *other).status == 0
    assert Path("model/README.md").read_text() == before
    saved = cli(*command, "--save", "--system", "reward.py", "--pass-at", 1, "--against", "model")
    assert saved.status == 0 and "mean score       0.750" in saved.out and "+0.000" in saved.out
    assert "soundness" not in saved.out and "| test |" in checked_card("model", "any_text", 0.5)
    cli("audit", "--model", "model", "--system", "reward.py", "--file", "rows.jsonl").refused("`selfprove check`")


def test_a_scripts_model_takes_a_result_from_a_file_with_its_function(cli, llm, recipe):
    args = TranscriptConfig("model", max_steps=1, eval_strategy="no", annotation_options={"limit": 8})
    system = RewardSystem(lambda completions, **_: [0.75], 0.5, name="any-text")
    TranscriptTrainer(llm, system, args, ROWS).save_model()
    assert "A Python script trained it" in Path("model/README.md").read_text()
    command = "eval", "--model", "model", "--file", "rows.jsonl", "--system", "reward.py", "--save"
    cli(*command).refused("Add --split test")
    cli(*command, "--split", "test", "--max-tokens", 4).refused("--max-tokens")
    cli(*command, "--split", "test", "--parameter", "threshold=0").refused("its figures do not belong there")
    assert cli(*command, "--split", "test").status == 0 and "| test |" in checked_card("model", "any_text", 0.5)


def test_the_card_of_a_scripts_function(llm, recipe):
    def has_reference(completions, reference):
        return [float(bool(each)) for each in reference]

    def saved(system, **validation):
        args = TranscriptConfig(system.name, max_steps=1, eval_strategy="no", annotation_options={"limit": 8})
        TranscriptTrainer(llm, system, args, ROWS, **validation).save_model()

    saved(RewardSystem(has_reference, 0.5, name="mine"), eval_dataset=ROWS)
    card = checked_card("mine", "has_reference", 0.5)
    assert "Define the function has_reference here" in card and re.search(r"\| [0-9]+ held out \|", card)
    names = run_snippet(card, "mine", has_reference=has_reference)
    assert isinstance(names["record"]["claimed"], str) and "reference" in names["record"]["reason"]
    assert names["prover"](ROWS[0])["verified"] and names["prover"].system.threshold == 0.5
    saved(RewardSystem(lambda **_: [1.0]))
    assert run_snippet(Path("lambda/README.md").read_text(), "lambda", reward_func=lambda **_: [2])["record"]["score"]


def test_the_snippet_imports_a_librarys_function(llm, recipe):
    rows = [{"question": row["prompt"], "completion": "<think></think>"} for row in ROWS]
    args = TranscriptConfig("model", max_steps=1, annotation_options={"limit": 20})
    TranscriptTrainer(llm, RewardSystem(think_format_reward), args, rows, eval_dataset=rows[:2]).save_model()
    card = checked_card("model", "think_format_reward", 1.0)
    assert run_snippet(card, "model")["record"]["score"] == 0


def test_the_card_of_a_dataset(cli, recipe):
    with mock_server(lambda request: completion("HIDDEN")) as url:
        prover = ["--prover", "writer", "--base-url", url]
        assert cli("data", recipe, "--samples", 20, "--output", "kept", *prover).status == 0
    card = checked_card("kept", "any_text", 0.5)
    assert "The model writer wrote" in card and " + 1 =" in card
    row = run_snippet(card, "./kept")["dataset"]["train"][0]
    assert json.loads(row["input"])["reference"] == "SECRET"
