"""The wheel works from a new venv, far from the checkout. The venv borrows only the dependencies."""

import re
import subprocess
import sys
import sysconfig
import venv
from functools import partial

import pytest
from helpers import ROOT, TINY, blocks, sets


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    """The folder of the new venv's programs."""
    folder, pip = tmp_path_factory.mktemp("wheel"), [sys.executable, "-m", "pip"]
    run_in(folder, *pip, "wheel", "--no-deps", "--no-build-isolation", ROOT)
    venv.create(folder / "venv", symlinks=True)
    python = folder / "venv/bin/python"
    run_in(folder, *pip, "--python", python, "install", "--no-deps", "--no-index", next(folder.glob("*.whl")))
    (next(folder.glob("venv/lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert run_in(folder, python, "-c", "import hf_selfprove; print(hf_selfprove.__file__)").startswith(str(folder))
    return python.parent


def run_in(folder, *command):
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_readmes_examples_print_what_it_shows(scripts, tmp_path):
    """They run as they are written, on the real LLM. Only the rates may differ, since the CPU changes the samples."""
    readme = (ROOT / "README.md").read_text()
    (tmp_path / "readme.py").write_text("\n".join(blocks("python", readme)))
    printed, shown = run_in(tmp_path, scripts / "python", "readme.py"), "".join(blocks("text", readme))
    rate = re.compile(r"(\d+)% accepted")
    assert rate.sub("", printed) == rate.sub("", shown)
    before, after = map(int, rate.findall(printed))
    assert after >= before + 20


def test_the_wheel_proves_trains_and_reports(scripts, tmp_path):
    run, python, selfprove = partial(run_in, tmp_path), scripts / "python", scripts / "selfprove"
    assert "answer=53  verified" in run(selfprove, "prove", 212, 159)
    run(selfprove, "train", "gcd/quickstart", *sets(*TINY))
    script = blocks("python", (ROOT / "docs/guides/training.md").read_text())[0]
    run(
        python,
        "-c",
        re.sub(r"(max_steps|samples)=\d+", r"\1=1, eval_strategy='no'", script, count=2).replace("=200", "=2"),
    )
    assert (tmp_path / "out/model.safetensors").is_file()
    run(selfprove, "report", "runs/gcd/quickstart")
    assert "verifies nothing" in (tmp_path / "runs/gcd/quickstart/README.md").read_text()
    assert "Learning curves" in (tmp_path / "report.html").read_text()
