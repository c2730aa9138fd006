"""The commands and snippets in the README, and the examples in docstrings, run as written."""

import doctest
import inspect
import json
import re
import runpy
import shlex
import subprocess
from importlib import import_module

import pytest
from helpers import ROOT, TINY, blocks, sets
from served import completion, mock_server
from systems_of_users import write_numbers

import hf_selfprove
from hf_selfprove.hub import locate_model
from hf_selfprove.systems import SYSTEMS

README = (ROOT / "README.md").read_text()


def run_shortened(cli, line):
    """Run one `selfprove` line, with training cut to a few steps."""
    args = shlex.split(line, comments=True)[1:]
    shorter = {"train": sets(*TINY, "data.bound=9999"), "eval": ["--samples", 10], "data": ["--samples", 20]}
    shorter["audit"] = shorter["check"] = ["--samples", 8]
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


def test_the_tutorial(cli, tmp_path, monkeypatch, own_systems):
    page, example = (ROOT / "docs/tutorial.md").read_text(), (ROOT / "examples/max_subarray.py").read_text()
    assert all(block in example for block in blocks("python", page))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").mkdir()
    # Shorter lists of smaller numbers, so that the run takes seconds.
    easier = (
        example.replace("5, 16, 64", "5, 6, 64").replace("(-999, 999)", "(-3, 3)").replace("length - 4", "length - 1")
    )
    (tmp_path / "examples/max_subarray.py").write_text(easier)
    shorter = {
        "train": sets("trainer.max_steps=300", "data.validation_samples=20"),
        "check": ["--samples", 10],
        "eval": ["--samples", 100, "--json"],
    }
    for line in "".join(blocks("sh", page)).splitlines():
        args = shlex.split(re.sub(r"\[314,.*\]", "[1,-3,2,1,-1,2]", line))[1:]
        result = cli(*args, *shorter.get(args[0], []))
        assert result.status == 0, (line, result.out, result.err)
        assert args[0] != "prove" or "answer=4  verified" in result.out
        assert args[0] != "eval" or result.records[0]["verifiability"] > 0.8, result.out
        SYSTEMS.pop("max-subarray", None)  # each command is a new process
    (tmp_path / "flawed.py").write_text(example.replace("claim.answer < max", "0 > max"))
    assert "A wrong answer was accepted" in cli("check", "flawed.py", "--samples", 10).out


def test_the_example_with_no_scratchpad(cli, tmp_path, own_systems):
    shorter = sets("trainer.max_steps=400", "trainer.eval_strategy=no", "model.config.num_hidden_layers=2")
    assert cli("train", ROOT / "examples/bipartite.yaml", "--output", tmp_path, *shorter).status == 0
    result = hf_selfprove.evaluate(tmp_path, system=ROOT / "examples/bipartite.py", samples=400, temperature=1)
    assert result["verifiability"] > 0.1


def test_from_a_checker_and_a_served_model_to_a_tuned_one(cli, llm, tmp_path, monkeypatch, own_systems):
    def smallest_factor(request):
        n = int(re.findall(r"[0-9]+", request["messages"][0]["content"])[-1])
        return completion(json.dumps({"answer": next((k for k in range(2, n) if n % k == 0), None)}))

    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/llms.md").read_text()
    (tmp_path / "factoring.py").write_text(blocks("python", (ROOT / "docs/own-systems.md").read_text())[0])
    (tmp_path / "tune.yaml").write_text(
        blocks("yaml", page)[0].replace("HuggingFaceTB/SmolLM2-135M-Instruct", str(llm))
    )
    write_numbers(tmp_path, 60)
    shorter = {"train": sets("trainer.max_steps=1", "trainer.eval_strategy='no'"), "eval": ["--max-tokens", 4]}
    with mock_server(smallest_factor) as url:
        for line in blocks("sh", page)[-1].replace("http://localhost:8000/v1", url).splitlines():
            args = shlex.split(line)[1:]
            result = cli(*args, *shorter.get(args[0], []))
            assert result.status == 0 and (args[0] != "data" or "the prover abstained" in result.err), result.err


def test_an_annotation_of_ones_own(cli, tmp_path, own_systems):
    system, annotation = (
        blocks("python", (ROOT / f"docs/{p}.md").read_text())[0] for p in ("own-systems", "annotations")
    )
    parts = """
    def is_right(self, x, answer):
        return 1 < answer < x.n and x.n % answer == 0

    def annotations(self):
        return {"trials": Trials}

    def samplers(self):
        return {"products": lambda rng, bound: Number(n=rng.randint(2, 60) * rng.randint(2, 60))}

    def prove(self, x):
        yield Factor(answer=next((k for k in range(2, x.n) if x.n % k == 0), None))
"""
    for name, status, text in ("right", 0, annotation), ("flawed", 1, annotation.replace("+ 1 :]", "+ 1 :] * 2")):
        (tmp_path / f"{name}.py").write_text(text + system + parts)
        assert cli("check", tmp_path / f"{name}.py").status == status
        SYSTEMS.pop("factoring", None)


def test_the_python_snippets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/quickstart").symlink_to(locate_model("builtin:gcd"))
    for page in (README, *((ROOT / f"model_cards/{name}.md").read_text() for name in ("gcd", "sumcheck"))):
        scope = {}
        exec(blocks("python", page)[0], scope)
        assert scope["record"]["verified"]
    for page in README, (ROOT / "docs/training.md").read_text():
        exec(re.sub(r"(max_steps|samples)=\d+", r"\1=2", blocks("python", page)[-1]), {})
    assert (tmp_path / "out/README.md").is_file()


@pytest.mark.parametrize(
    ("script", "arguments", "printed"),
    [
        ("own_task.py", ["HuggingFaceTB/SmolLM2-135M-Instruct", 12], r"Tuned on [1-9]"),
        ("own_grpo.py", [None, 1], "0.0% after"),
    ],
)
def test_the_example_scripts(script, arguments, printed, llm, tmp_path, monkeypatch, capsys, own_systems):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr("sys.argv", [script, *(str(each or llm) for each in arguments)])
    runpy.run_path(str(ROOT / "examples" / script))
    assert re.search(printed, capsys.readouterr().out) and any(tmp_path.glob("runs/*/adapter_model.safetensors"))


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", page.read_text()):
            assert (page.parent / target).is_file(), (page, target)
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), flags=re.MULTILINE)
            assert anchor in ["", *(re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings)], (
                page,
                anchor,
            )


@pytest.mark.parametrize("name", hf_selfprove.__all__)
def test_each_public_name_has_an_example_that_runs(name, tmp_path, monkeypatch, own_systems):
    monkeypatch.chdir(tmp_path)
    value = getattr(hf_selfprove, name)
    scope = vars(import_module(value.__module__)).copy()
    example = doctest.DocTestParser().get_doctest(value.__doc__, scope, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed
    if inspect.isfunction(value):
        described = {*re.findall(r"^ +\**(\w+)(?: \(.*\))?:", value.__doc__, re.MULTILINE)}
        assert {"Args", "Returns", *inspect.signature(value).parameters} <= described
