import json
import signal

import pytest
from helpers import SELFPROVE, TINY, edit_json, same_tensors, sets, signal_once, snapshot, weights
from test_report import Page

from hf_selfprove.config.saved import SweepFile
from hf_selfprove.config.sweep import load_sweep
from hf_selfprove.publishing.runs import read_runs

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
        file = setting / f"seed-{seed}/evaluation.json"
        edit_json(file, lambda record, rate=rate: record["results"][0].update(verifiability=rate))
    assert cli("report", tmp_path / "sweep", "--output", tmp_path / "report.html").status == 0
    page = Page(tmp_path / "report.html")
    assert "<b>/../x235.0% (20.0% to 50.0%)0.0%" in page.text and page.sources[0].startswith("data:image/svg")
    runs = read_runs({"sweep": tmp_path / "sweep"})
    assert [run.metadata.options["cutoff"] for run in runs] == [1, 1] and len({run.series for run in runs}) == 1


def test_a_run_that_fails_does_not_stop_the_rest(sweep, tmp_path):
    result = sweep("--vary", f"{RATE}=1e30,0.01")
    assert result.status == 2 and "1 run(s) failed" in result.err and "not finite" in result.err
    assert (tmp_path / f"sweep/{RATE}=0.01/seed-0/model.safetensors").is_file()


def test_parallel_runs_equal_serial_ones_and_an_interrupt_keeps_the_finished(sweep, tmp_path):
    command = [*SELFPROVE, "sweep", "gcd/tl", "--output", tmp_path / "parallel", *sets(*TINY), "--seeds", 3]
    status, err = signal_once(tmp_path / "parallel/seed-0.log", signal.SIGINT, [*command, "--jobs", 2])
    assert status == 130 and "Traceback" not in err and not (tmp_path / "parallel/seed-2").exists()
    assert "validation verifiability" in (tmp_path / "parallel/seed-1.log").read_text() and "step" not in err
    assert "2 of 3 runs are finished" in sweep("--seeds", 3, output="parallel").err
    assert sweep().status == 0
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


def test_every_stage_of_a_chain_gets_the_seed_and_the_setting():
    recipes = load_sweep("gcd/sft_then_grpo", [f"stages.2.{RATE}=0.5"], seeds=2).recipes
    found = [[(stage.trainer["seed"], stage.trainer["learning_rate"] == 0.5) for stage in chain.stages]
             for chain in recipes.values()]  # fmt: skip
    assert found == [[(0, False), (0, True)], [(1, False), (1, True)]]
