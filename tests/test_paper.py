"""`make paper DEVICE=cpu`."""

import json
import runpy
import signal
import sys
import time

from helpers import ROOT
from processes import in_a_process

from hf_selfprove import TranscriptTrainer
from hf_selfprove.config.loading import load_recipe
from hf_selfprove.training import sampling

SCRIPT = ROOT / "benchmarks/paper.py"


def paper(folder, stop_with=None):
    """With `stop_with`, that signal comes in the fourth step of the table's second row."""
    step = TranscriptTrainer.training_step

    def stopping(trainer, *args, **kwargs):
        if stop_with and trainer.args.output_dir.endswith("/tl") and trainer.state.global_step == 3:
            signal.raise_signal(stop_with)
        return step(trainer, *args, **kwargs)

    TranscriptTrainer.training_step, sys.argv = stopping, ["paper.py", "--device", "cpu", "--output", str(folder)]
    runpy.run_path(str(SCRIPT), run_name="__main__")


def test_it_is_killed_and_interrupted_and_resumes_to_a_whole_table(tmp_path):
    assert in_a_process(paper, tmp_path, signal.SIGKILL)[0] == -signal.SIGKILL
    status, printed = in_a_process(paper, tmp_path, signal.SIGINT)
    assert status == 3 and "tl/checkpoint-2" in printed and "Run it again" in printed and "answer_only" not in printed
    status, printed = in_a_process(paper, tmp_path)
    assert status == 0 and "tl/checkpoint-4" in printed, printed
    results = [json.loads(file.read_text()) for file in tmp_path.glob("cpu-1/*.json")]
    assert [(each["split"], each["temperature"]) for each in results] == [("test", 1.0)] * 4
    assert printed.splitlines()[-2].split()[-1] == "96.0%"


def paper_with_a_slow_dataset(folder):
    sampling.write_dataset = lambda *_: time.sleep(60)
    sys.argv = ["paper.py", "--output", str(folder), "--minutes", "0.02"]
    runpy.run_path(str(SCRIPT), run_name="__main__")


def test_a_call_ends_when_its_time_is_up(tmp_path):
    status, printed = in_a_process(paper_with_a_slow_dataset, tmp_path)
    assert status == 3 and "raise MINUTES" in printed


def test_a_scale_shortens_the_dataset_and_the_last_stage(tmp_path, monkeypatch):
    samples, runs = [], []
    monkeypatch.setattr(sampling, "write_dataset", lambda _, __, count, *___: samples.append(count))
    monkeypatch.setattr("hf_selfprove.train", lambda name, _, overrides: runs.append(load_recipe(name, overrides)))
    monkeypatch.setattr("hf_selfprove.evaluate", lambda *_, **__: {})
    monkeypatch.setattr("hf_selfprove.cli.options.quiet_libraries", lambda: None)
    runpy.run_path(str(SCRIPT))["measure"]("tl_then_short_rlvf", "tl", tmp_path, 0.1, False)
    assert samples == [1_024_000] and [stage.settings["max_steps"] for stage in runs[0].stages] == [100_000, 400]
