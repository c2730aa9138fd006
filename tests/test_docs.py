"""The commands and snippets in the README, and the examples in docstrings, run as written."""

import doctest
import re
import shlex
import subprocess
from importlib import import_module

import pytest
from helpers import ROOT, TINY, blocks, sets

from hf_selfprove.hub import locate_model

README = (ROOT / "README.md").read_text()


def run_shortened(cli, line):
    """Run one `selfprove` line, with training cut to a few steps."""
    args = shlex.split(line, comments=True)[1:]
    shorter = {"train": sets(*TINY, "data.bound=9999"), "eval": ["--samples", 10], "data": ["--samples", 20]}
    result = cli(*args, *shorter.get(args[0], []))
    barely_trained = args[0] == "prove" and "runs/quickstart" in args
    assert result.status == (1 if barely_trained else 0), (line, result.err)
    return result


def test_the_readmes_commands(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    lines = [line for block in blocks("sh", README) for line in block.splitlines()]
    assert {line.split()[0] for line in lines} == {"make", "source", "selfprove"}
    for line in lines:
        if line.startswith("selfprove"):
            out = run_shortened(cli, line).out
            assert "# prints:" not in line or out.strip() == line.partition("# prints:")[2].strip()
        elif line.startswith("make"):
            subprocess.run([*shlex.split(line, comments=True), "--dry-run"], cwd=ROOT, check=True, capture_output=True)


def test_the_demo(cli, tmp_path, monkeypatch):
    plan = subprocess.run(["make", "--dry-run", "demo"], cwd=ROOT, check=True, capture_output=True, text=True).stdout
    commands = re.findall(r"bin/(selfprove [^|\n]*)", plan)
    assert [command.split()[1] for command in commands] == ["train", "eval", "prove"]
    monkeypatch.chdir(tmp_path)
    for command in commands:
        run_shortened(cli, command)


def test_the_python_snippets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/quickstart").symlink_to(locate_model("builtin:gcd"))
    for page in (README, *((ROOT / f"model_cards/{name}.md").read_text() for name in ("gcd", "sumcheck"))):
        scope = {}
        exec("\n".join(blocks("python", page)), scope)
        assert scope["record"]["verified"]


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", page.read_text()):
            assert (page.parent / target).is_file(), (page, target)
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), flags=re.MULTILINE)
            assert anchor in ["", *(re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings)], (
                page,
                anchor,
            )


@pytest.mark.parametrize("module", ["", ".data.claims", ".data.datasets", ".proving.loading"])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(import_module(f"hf_selfprove{module}"))
    assert attempted and not failed
