"""What earlier releases saved still opens whole. tests/saved/save.py makes the samples."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from datasets import load_dataset
from helpers import ROOT, edit_json, sets, started_from, study_recipe, weights
from saved.prompts import MODELS, prompts_of

import hf_selfprove
from hf_selfprove.config.study import StudyFile

SAVED = ROOT / "tests/saved"


@pytest.fixture(autouse=True, params=sorted(path.name for path in SAVED.glob("[0-9]*")))
def release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAVED / request.param, tmp_path / "saved"))


def holds(new, old):
    """A later release may add keys, at any depth."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


@pytest.mark.parametrize("name", ["model", "adapter"])
def test_a_prover_writes_what_it_wrote(name):
    records = list(map(json.loads, Path(f"{name}.jsonl").read_text().splitlines()))
    prover = hf_selfprove.load(f"./{name}", attempts=1)
    assert holds(prover([each["input"] for each in records], show=True, max_tokens=12), records)
    assert name == "adapter" or any(each["verified"] for each in records)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_prompted_as_it_was(name):
    if name == "base":  # an untuned model's prompt may change, so this stands for one that was tuned on that prompt
        record = {"format_version": 1, "system": "gcd", "parameters": {}, "encoding": "chat", "distribution": {}}
        record |= {"annotation": "json", "options": {"instructions": True, "limit": 2048}, "bound": 9999}
        edit_json(Path("base/tokenizer_config.json"), lambda config: config.update(hf_selfprove=record))
    recorded = map(json.loads, Path("prompts.jsonl").read_text().splitlines())
    assert prompts_of(name) == [each for each in recorded if each["model"] == name] != []


@pytest.mark.parametrize(("name", "options"), [("model", []), ("adapter", ["--merge"]), ("study", [])])
def test_an_export_keeps_the_records(cli, name, options):
    assert cli("export", f"./{name}", "copy", *options).status == 0
    kept = [path for path in Path(name).iterdir() if path.name in ("training.json", "evaluation.json", "study.json")]
    assert kept and "Stage 1:" in Path("copy/README.md").read_text()
    for path in kept:
        assert holds(json.loads(Path("copy", path.name).read_text()), json.loads(path.read_text()))


def test_a_checkpoint_resumes(cli):
    assert "Resuming from" in cli("train", "recipe.yaml", "--output", "run").err
    torch.testing.assert_close(weights("run"), weights("model"), atol=1e-5, rtol=0)


def test_a_dataset_is_read_and_trained_on(cli):
    rows = load_dataset("./dataset", split="train", cache_dir="cache")
    assert len(rows) == 20 and all(hf_selfprove.verify("gcd", row)["verified"] for row in rows)
    result = cli("train", "recipe.yaml", "--output", "new", *sets("data.name_or_path=./dataset", "trainer.max_steps=1"))
    assert result.status == 0 and "Left out" not in result.err


def test_a_study_is_built_on(cli):
    recipe = study_recipe(Path(), "markovian", **started_from("./study"), trainer={"max_steps": 1})
    assert cli("train", recipe, "--output", "new").status == 0
    new, old = (StudyFile.read(Path(name)).examples for name in ("new", "study"))
    before, after = {x["Question"]: x["Before RL"] for x in new}, {x["Question"]: x["After RL"] for x in old}
    assert len(shared := before.keys() & after.keys()) > 1 and all(before[key] == after[key] for key in shared)


def test_a_report_shows_them_all(cli):
    assert cli("report", "./model", "./run", "./audit", "./study").status == 0
    page = Path("report.html").read_text()
    assert all(text in page for text in ("At step 398 of 400", "Sample transcripts", "Audit", "Markovian training"))
