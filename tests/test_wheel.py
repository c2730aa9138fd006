"""The wheel works from a new venv, far from the checkout. The venv borrows only the dependencies."""

import re
import subprocess
import sys
import sysconfig
import venv

from helpers import ROOT, TINY, blocks, sets


def test_the_wheel_proves_trains_and_reports(tmp_path):
    def run(*command):
        return subprocess.run(list(map(str, command)), cwd=tmp_path, check=True, capture_output=True, text=True).stdout

    pip = [sys.executable, "-m", "pip"]
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", ROOT)
    venv.create(tmp_path / "venv", symlinks=True)
    python, selfprove = tmp_path / "venv/bin/python", tmp_path / "venv/bin/selfprove"
    run(*pip, "--python", python, "install", "--no-deps", "--no-index", next(tmp_path.glob("*.whl")))
    (next(tmp_path.glob("venv/lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert run(python, "-c", "import hf_selfprove; print(hf_selfprove.__file__)").startswith(str(tmp_path))
    assert "answer=53  verified" in run(selfprove, "prove", 212, 159)
    run(selfprove, "train", "gcd/quickstart", *sets(*TINY))
    script = blocks("python", (ROOT / "docs/training.md").read_text())[0]
    run(
        python,
        "-c",
        re.sub(r"(max_steps|samples)=\d+", r"\1=1, eval_strategy='no'", script, count=2).replace("=200", "=2"),
    )
    assert (tmp_path / "out/model.safetensors").is_file()
    run(selfprove, "report", "runs/gcd/quickstart")
    assert "verifies nothing" in (tmp_path / "runs/gcd/quickstart/README.md").read_text()
    assert "Learning curves" in (tmp_path / "report.html").read_text()
