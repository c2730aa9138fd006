"""Datasets on disk: writing them, and training on them or on a user's own rows."""

import json
import math

import pyarrow.parquet as pq
import pytest
from datasets import DatasetDict, List, Value, load_dataset
from helpers import (
    TINY,
    codec_for,
    edit_json,
    format_of,
    history,
    rl_recipe,
    run_snippet,
    sets,
    snapshot,
    toy_recipe,
    transcripts_in,
)
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import SFTConfig, SFTTrainer

import hf_selfprove
from hf_selfprove.config.loading import load_recipe
from hf_selfprove.data.rows import transcript_rows
from hf_selfprove.data.splits import InputSource, split_of
from hf_selfprove.systems.gcd.system import Gcd, Pair
from hf_selfprove.training.run import build_trainer


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path_factory):
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path_factory.mktemp("cache"))


@pytest.fixture
def make(cli, tmp_path):
    def run(recipe, *overrides, name="data", samples=200, workers=1):
        options = ["--output", tmp_path / name, "--samples", samples, "--workers", workers]
        assert cli("data", recipe, *options, *sets(*overrides)).status == 0
        return tmp_path / name

    return run


def test_load_dataset_opens_typed_and_readable_rows(make, cli):
    folder = make("gcd/tl")
    dataset = run_snippet(folder)["dataset"]
    assert isinstance(dataset, DatasetDict) and dataset.num_rows == {"train": 200, "validation": 10, "test": 10}
    features = dataset["train"].features
    assert (features["input"]["a"], features["labels"]) == (Value("int64"), List(Value("int32")))
    tokenizer = AutoTokenizer.from_pretrained(folder / "tokenizer")
    for split, rows in dataset.items():
        for row in rows:
            assert split_of(Gcd(), Pair(**row["input"])) == split and row["answer"] == math.gcd(*row["input"].values())
            assert row["prompt"] == "+ {a} <a> + {b} <b>\n".format(**row["input"])
            assert tokenizer(row["prompt"] + row["completion"] + " <eos>").input_ids == row["input_ids"]
    assert json.loads((folder / "selfprove.json").read_text())["format_version"] == 1
    assert cli("verify", "gcd", "--file", next(folder.glob("data/test-*"))).status == 0
    before = snapshot(folder)
    cli("data", "gcd/atl", "--output", folder).refused("already holds something")
    assert snapshot(folder) == before


def test_a_plain_sft_trainer_learns_the_provers_tokens(make, untrained, tmp_path):
    folder = make("gcd/quickstart", "data.bound=999", samples=20)
    settings = {"max_steps": 6, "logging_steps": 1, "learning_rate": 0.01, "use_cpu": True, "bf16": False}
    trainer = SFTTrainer(
        AutoModelForCausalLM.from_pretrained(untrained),
        SFTConfig(tmp_path / "run", **settings),
        train_dataset=load_dataset(str(folder), split="train"),
        processing_class=AutoTokenizer.from_pretrained(folder / "tokenizer"),
    )
    assert (next(iter(trainer.get_train_dataloader()))["labels"][:, :16] == -100).all()
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert losses[-1] < 0.9 * losses[0]


def test_the_rows_do_not_depend_on_the_workers(make, monkeypatch):
    monkeypatch.setattr("hf_selfprove.data.saving._ROW_GROUP", 100)
    one, three = (make("gcd/tl", name=str(count), samples=1234, workers=count) for count in (1, 3))
    assert list(snapshot(one / "data").values()) == [
        (three / "data" / p.name).read_bytes() for p in snapshot(one / "data")
    ]
    assert pq.read_metadata(next(three.glob("data/train-*"))).num_rows == 1234


def test_integers_past_64_bits_survive(make, cli, tmp_path):
    folder = make("gcd/tl", f"data.bound={10**30}", samples=40)
    rows = load_dataset(str(folder), split="train")
    inputs = [Pair(**row["input"]) for row in rows]
    assert rows.features["answer"] == Value("string") and any(x.a > 2**64 and x.a % 2 for x in inputs)
    assert all(hf_selfprove.verify("gcd", row)["verified"] for row in rows)
    tokenizer = AutoTokenizer.from_pretrained(folder / "tokenizer")
    assert hf_selfprove.make_dataset("gcd", tokenizer=tokenizer, samples=40).to_list() == rows.to_list()
    overrides = sets(*TINY, "data.bound=null", f"data.name_or_path={folder}")
    result = cli("train", "gcd/tl", "--output", tmp_path / "run", *overrides)
    assert result.status == 0 and "Left out" not in result.err


def test_a_failed_dataset_leaves_nothing_behind(cli, tmp_path):
    cli("data", "gcd/tl", "--output", tmp_path / "data", "--samples", 5, "--set", "data.bound=1").refused("Raise the")
    assert not list(tmp_path.iterdir())


def test_a_dataset_lends_its_format_and_is_shuffled_each_epoch(make, cli, untrained, tmp_path):
    folder = make("gcd/atl", samples=30)
    (tmp_path / "recipe.yaml").write_text(json.dumps({"data": {"name_or_path": str(folder)}}))
    recipe = str(tmp_path / "recipe.yaml")
    trainer = build_trainer(load_recipe(recipe, ["trainer.max_steps=8"]), tmp_path / "run")
    assert trainer.task.metadata == format_of(load_recipe("gcd/atl"))[0]
    saved = sorted(pq.read_table(next(folder.glob("data/train-*")))["labels"].to_pylist())
    first, second = (trainer.train_dataset[start : start + 30]["labels"] for start in (0, 30))
    assert first != second and sorted(first) == sorted(second) == saved
    command = ["train", recipe, "--output", tmp_path / "run"]
    cli(*command, *sets("format.annotation=plain")).refused("the dataset has 'paper'")
    cli(*command, *sets(f"model.name_or_path={untrained}")).refused("annotation 'steps', and the dataset 'paper'")
    assert cli(*command, *sets("trainer.num_train_epochs=2", "data.validation_samples=2")).status == 0
    assert history(tmp_path / "run", "epoch")[-1] == 2
    edit_json(folder / "selfprove.json", lambda record: record.update(format_version=2))
    cli("train", recipe, "--output", tmp_path / "newer").refused("format version 2", "Upgrade")


def test_a_users_transcripts_pass_the_verifier_on_the_way_in(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("hf_selfprove.data.sources._SHOWN_REASONS", 20)
    codec, pair = codec_for("plain"), {"a": 212, "b": 159}
    held_out = InputSource(Gcd(), {"uniform": 1}, 999, "test").take(1)[0]
    rows = [
        pair | {"answer": 53, "u": 4, "v": -5},
        {"input": pair, "completion": "+ 53 <y> + 1 <u> - 1 <v>"},
        pair | {"answer": 106, "u": 2, "v": -2},
        pair | {"answer": 53, "u": 1, "v": -1, "completion": "+ 53 <y> + 1 <u> + 1 <v>"},
        pair | {"completion": "+ 53 <y> + 1 <u> - 1 <v> <eos> + 1"},
        pair | {"completion": "+ 53 <y> + 1 <u> - 1 <v> then"},
        pair | {"completion": "+ 53 <y> + 1 <u> - 1 <v>" + " 1" * 50},
        pair | {"completion": 53},
        {"a": 10**9, "b": 1, "answer": 1, "u": 0, "v": 1},
        transcript_rows(codec, held_out, "key")[0],
    ]
    rows[1]["input_ids"] = [5, 5, 5]  # never trusted
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    kept = transcripts_in(tmp_path, codec)
    assert [codec.encoding.text(row["input_ids"]).partition("<y> ")[2] for row in kept] == [
        "+ 4 <u> - 5 <v> <eos>",
        "+ 1 <u> - 1 <v> <eos>",
    ]
    causes = ["does not divide", "u*a + v*b", "after an end token", "vocabulary", "longer", "neither", "large", "test"]
    assert "Left out 8 of 10 rows" in caplog.text
    for line, cause in enumerate(causes, start=3):
        assert cause in caplog.text.partition(f"rows.jsonl, line {line}: ")[2].splitlines()[0]


def test_claims_in_a_csv_train_in_crops_and_unusable_data_is_refused(cli, tmp_path, toy_systems):
    def train(content, recipe="gcd/quickstart", run="run"):
        (tmp_path / "claims.csv").write_text(content)
        overrides = sets(*TINY, "data.bound=999", f"data.name_or_path={tmp_path / 'claims.csv'}")
        return cli("train", recipe, "--output", tmp_path / run, *overrides)

    train("a,b,answer,u,v\n212,159,1,1,1\n").refused("no row to train on", "claims.csv, line 2: u*a + v*b")
    train("n,answer\n7,8\n", toy_recipe(tmp_path, "guess")).refused("line 2: the answer is wrong")
    for number, content in enumerate(["n,Answer\n7, 7\n", "n,answer\n7,\n", "n\n7\n"]):
        assert train(content, toy_recipe(tmp_path, "guess"), f"guess-{number}").status == 0
    assert train("a,b,answer,u,v\n212,159,53,1,-1\n").status == 0
    (tmp_path / "empty").mkdir()
    cli("train", "gcd/tl", *sets(f"data.name_or_path={tmp_path / 'empty'}")).refused("no Parquet, JSON or CSV")
    cli("train", "gcd/tl", *sets("data.name_or_path=./nowhere")).refused("no dataset folder")


def test_rl_takes_only_the_train_inputs_of_a_file(learner, toy_systems, tmp_path):
    (tmp_path / "inputs.csv").write_text("n\n" + "\n".join(map(str, range(60))))
    recipe = load_recipe(str(rl_recipe(tmp_path, "rlvf", learner)), [f"data.name_or_path={tmp_path / 'inputs.csv'}"])
    trainer = build_trainer(recipe, tmp_path / "run")
    system = trainer.task.codec.system
    expected = {n for n in range(60) if split_of(system, system.input_type(n=n)) == "train"}
    assert {row["input"]["n"] for row in trainer.train_dataset} == expected and len(expected) < 60
    assert trainer.train().global_step == 2
