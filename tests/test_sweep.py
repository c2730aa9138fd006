import json
import signal

import pytest
from helpers import TINY, edit_json, same_tensors, sets, snapshot, weights
from processes import FORKS, signal_once
from test_report import Page

from hf_selfprove import SelfProveError
from hf_selfprove.config.saved import SweepFile
from hf_selfprove.config.sweep import load_sweep
from hf_selfprove.publishing.runs import read_runs
from hf_selfprove.training.base_trainer import BaseTrainer

RATE = "trainer.learning_rate"


@pytest.fixture
def sweep(cli, tmp_path):
    def run(*args, recipe="gcd/tl", output="sweep"):
        return cli("sweep", recipe, "--output", tmp_path / output, *sets(*TINY), *args)

    return run


def test_a_sweep_trains_each_setting_and_seed_once_and_can_grow(sweep, cli, tmp_path):
    result = sweep("--vary", f"{RATE}=1e-3,0.01")
    assert result.status == 0 and "0.001 " in result.out and "0.01 " in result.out
    first = tmp_path / f"sweep/{RATE}=0.01/seed-0"
    before = {path: path.stat().st_mtime_ns for path in first.rglob("*")}
    result = sweep("--vary", f"{RATE}=0.01", "--seeds", 2)
    assert "1 of 2 runs are finished already" in result.err and result.err.count("Training ") == 1
    assert before == {path: path.stat().st_mtime_ns for path in first.rglob("*")}
    assert not same_tensors(weights(first), weights(first.with_name("seed-1")))
    saved = json.loads((first.with_name("seed-1") / "run.json").read_text())["recipe"]["trainer"]
    assert (saved["learning_rate"], saved["seed"]) == (0.01, 1)


def test_the_report_pools_the_seeds(sweep, cli, tmp_path):
    (tmp_path / "grid.yaml").write_text(
        "recipe: gcd/tl\nseeds: 2\nvary:\n  format:\n    <b>/../x: {recipe: gcd/atl, format.options.cutoff: 1}\n"
    )
    assert sweep(recipe=tmp_path / "grid.yaml").status == 0
    (setting,) = (path for path in (tmp_path / "sweep").iterdir() if path.is_dir())
    for seed, rate in enumerate([0.2, 0.5]):
        file = setting / f"seed-{seed}/trainer_state.json"
        edit_json(file, lambda state, rate=rate: state["log_history"].append({"eval_verifiability": rate}))
    assert cli("eval", "--model", setting / "seed-0", "--samples", 3, "--save").status == 0  # on other terms
    assert cli("report", tmp_path / "sweep", "--output", tmp_path / "report.html").status == 0
    page = Page(tmp_path / "report.html")
    assert "<b>/../x235.0% (20.0% to 50.0%)0.0%" in page.text and page.sources[0].startswith("data:image/svg")
    runs = read_runs({"sweep": tmp_path / "sweep"})
    assert [run.metadata.options["cutoff"] for run in runs] == [1, 1] and len({run.series for run in runs}) == 1


def test_a_run_that_fails_does_not_stop_the_rest(sweep, tmp_path):
    result = sweep("--vary", f"{RATE}=1e30,0.01")
    assert result.status == 2 and "1 run(s) failed" in result.err and "not finite" in result.err
    assert (tmp_path / f"sweep/{RATE}=0.01/seed-0/model.safetensors").is_file()


def test_a_fault_inside_a_library_does_not_either(sweep, cli, tmp_path, monkeypatch):
    def train(trainer, checkpoint, stock=BaseTrainer.train):
        if trainer.args.seed == 0:
            raise MemoryError("out of memory")
        stock(trainer, checkpoint)

    cli("train", "gcd/tl", "--output", tmp_path / "run", *sets(*TINY, "trainer.lr_scheduler_type=cosine_with_min_lr")
        ).refused("lr_scheduler_kwargs")  # fmt: skip
    monkeypatch.setattr(BaseTrainer, "train", train)
    result = sweep("--seeds", 2)
    assert result.status == 2 and "MemoryError: out of memory" in result.err
    assert (tmp_path / "sweep/seed-1/model.safetensors").is_file()


def test_an_interrupt_in_a_runs_last_moments_keeps_it_and_begins_no_other(sweep, tmp_path, monkeypatch):
    def train(trainer, checkpoint, stock=BaseTrainer.train):
        stock(trainer, checkpoint)
        signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(BaseTrainer, "train", train)
        assert sweep("--seeds", 2).status == 130
    assert "1 of 2 runs are finished" in sweep("--seeds", 2).err


def test_parallel_runs_are_saved_on_a_signal_and_end_as_serial_ones_do(sweep, tmp_path, monkeypatch):
    longer = sets("trainer.max_steps=100", "trainer.save_steps=20")
    command = ["sweep", "gcd/tl", "--output", tmp_path / "parallel", *sets(*TINY), *longer, "--jobs", 2]
    status, err = signal_once(tmp_path / "parallel/seed-0/checkpoint-20", signal.SIGTERM, [*command, "--seeds", 1])
    assert status == 130 and "Traceback" not in err and "step" not in err
    assert "Stopped and saved" in (tmp_path / "parallel/seed-0.log").read_text()
    monkeypatch.setattr("hf_selfprove.training.sweep.get_context", lambda _: FORKS)
    assert sweep(*longer, "--seeds", 2, "--jobs", 2, output="parallel").status == sweep(*longer).status == 0
    assert "Resuming from" in (tmp_path / "parallel/seed-0.log").read_text()
    assert same_tensors(weights(tmp_path / "sweep/seed-0"), weights(tmp_path / "parallel/seed-0"))


@pytest.mark.parametrize(
    ("args", "phrase"),
    [
        (["--vary", RATE], "KEY=VALUES"),
        (["--vary", f"{RATE}="], "list of values"),
        (["--vary", f"{RATE}=1e-3,[2"], "not valid YAML"),
        (["--vary", f"{RATE}=1e-3,fast"], f"{RATE}=fast"),
        (["--vary", "trainer.lerning_rate=1,2"], "Did you mean"),
        (["--vary", "format.options.base=10,1"], "base=1 cannot run"),
        (["--vary", "trainer.seed=1,2"], "--seeds"),
        (["--vary", "data.bound=9,99"], "--set cannot fix it"),
        (["--vary", "model.config.hidden_size=8,16", "--set", "model={config: {}}"], "--set cannot fix it"),
        (["--vary", "lora.r=1,2", "--vary", "lora={r: 4}"], "Both lora.r and lora"),
        (["--vary", f"{RATE}=1", "--vary", f"{RATE}=2"], "twice"),
        (["--vary", "model.architecture=qwen3,llama", "--set", "model.attention_gain=2"], "needs qwen3"),
        (["--seeds", 10**9], "limit is 1,000"),
        (["--set", "hub.repo_id=me/model"], "same repository"),
    ],
)
def test_a_fault_in_any_setting_is_refused_before_all_training(sweep, tmp_path, args, phrase):
    sweep(*args).refused(phrase)
    assert not list(tmp_path.iterdir())


def test_nothing_else_is_overwritten(sweep, cli, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/mine.txt").write_text("keep")
    sweep(output="notes").refused("already holds something else")
    assert sweep().status == 0
    before = snapshot(tmp_path)
    sweep("--set", f"{RATE}=0.5").refused("another recipe", RATE)
    cli("train", "sweeps/cutoff").refused("selfprove sweep")
    assert snapshot(tmp_path) == before


def test_labels_that_differ_get_folders_that_differ():
    labels = ["a/b", "a:b", "a_b", "..", "x" * 300, "x" * 301]
    grid = SweepFile(axes={"key": labels}, seeds=1)
    folders = {grid.folder(setting, 0) for setting in grid.settings()}
    assert len(folders) == len(labels) and all(len(path.parts) == 2 and len(str(path)) < 100 for path in folders)


def test_vary_picks_among_a_files_groups_and_its_order_changes_no_folder():
    options = ["cutoff=1,3", f"{RATE}=0.5"]
    recipes = load_sweep("sweeps/cutoff", options, seeds=1).recipes
    assert [recipe.settings["annotation_options"]["cutoff"] for recipe in recipes.values()] == [1, 3]
    options[0] = "data.bound=9"
    assert load_sweep("gcd/tl", options).recipes.keys() == load_sweep("gcd/tl", options[::-1]).recipes.keys()
    with pytest.raises(SelfProveError, match="Unknown group of cutoff '2'"):
        load_sweep("sweeps/cutoff", ["cutoff=2"])


def test_every_stage_of_a_chain_gets_the_seed_and_the_setting():
    recipes = load_sweep("gcd/sft_then_grpo", [f"stages.2.{RATE}=0.5"], seeds=2).recipes
    found = [[(stage.settings["seed"], stage.settings["learning_rate"] == 0.5) for stage in chain.stages]
             for chain in recipes.values()]  # fmt: skip
    assert found == [[(0, False), (0, True)], [(1, False), (1, True)]]
