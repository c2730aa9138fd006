import os

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the tests assume a CPU; `make gpu-check` tests a GPU
os.environ["OMP_NUM_THREADS"] = "1"  # the tests run two at a time

import gc
import json
import logging
import shutil
import sys
from dataclasses import dataclass

import pytest
import toy
from hypothesis import settings

from hf_selfprove.cli.app import main

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    """The slowest files go first, so that the two workers end together."""
    slowest = ("accelerate", "chat_models", "checkability", "docs", "rl", "served", "sharding", "trainers", "training")
    quick = ("compat", "decoding", "lora", "quantization", "saved", "settings", "untrusted")
    for item in items:
        if item.path.stem.removeprefix("test_") in quick:
            item.add_marker(pytest.mark.quick)
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in slowest)


def pytest_collection_finish():
    gc.freeze()  # each training begins with a collection, which would go through all that has been imported


def pytest_sessionfinish():
    gc.unfreeze()  # or the triton of a CUDA build reports its objects as leaked


@pytest.fixture(autouse=True)
def seeded():
    """No test's random weights depend on the tests that its worker has run before."""
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]

    def refused(self, *phrases):
        assert (self.status, self.out) == (2, "")
        assert self.err.count("Error:") == 1 and "Traceback" not in self.err
        for phrase in phrases:
            assert phrase in self.err


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs `selfprove` in this process, which saves importing torch each time."""

    def run(*args):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["selfprove", *map(str, args)])
        with pytest.raises(SystemExit) as stop:
            main()
        logging.getLogger("hf_selfprove").handlers.clear()  # its stream closes with this test
        return Result(stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def toy_systems(monkeypatch):
    toy.install(monkeypatch)


@pytest.fixture(scope="session")
def untrained(tmp_path_factory):
    """A saved prover with random weights."""
    from helpers import save_untrained

    return save_untrained(tmp_path_factory.mktemp("untrained"), "gcd/quickstart", "data.bound=999")


@pytest.fixture(scope="session")
def learner(tmp_path_factory):
    """A prover of the `copy` system that knows its format, and is right now and then."""
    from helpers import toy_recipe

    from hf_selfprove.config.loading import load_recipe
    from hf_selfprove.training.run import train

    folder = tmp_path_factory.mktemp("learner")
    with pytest.MonkeyPatch.context() as patch:
        toy.install(patch)
        train(load_recipe(str(toy_recipe(folder, "copy", max_steps=30))), folder / "model")
    return folder / "model"


@pytest.fixture(scope="session")
def llm(tmp_path_factory):
    from helpers import save_llm

    return save_llm(tmp_path_factory.mktemp("llm"))


@pytest.fixture(scope="session")
def adapter(llm, tmp_path_factory):
    """A finished LoRA run on a local base."""
    from hf_selfprove.config.loading import load_recipe
    from hf_selfprove.training.run import train

    folder = tmp_path_factory.mktemp("adapter") / "run"
    short = ["trainer.max_steps=2", "trainer.warmup_steps=0", "trainer.eval_strategy='no'", "trainer.learning_rate=0.1"]
    short += ["format.annotation=lines", "method.muon_learning_rate=null"]
    train(load_recipe("gcd/lora_sft", [*short, f"model.name_or_path={llm}"]), folder)
    return folder


@pytest.fixture(scope="module")
def browser():
    if not (path := next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)):
        pytest.skip("the tests of pages need Chromium on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)
