"""The commands and snippets in the docs, and the examples in docstrings, run as written."""

import doctest
import inspect
import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import types
from ast import literal_eval
from importlib import import_module
from pathlib import Path

import pytest
from helpers import ROOT, TINY, blocks, save_untrained, sets
from served import completion, mock_server
from systems_of_users import write_numbers

import hf_selfprove
from hf_selfprove.config.sweep import load_sweep
from hf_selfprove.hub import locate_model

PAGES = [
    "README.md",
    *(path.relative_to(ROOT).as_posix() for path in sorted(ROOT.glob("docs/**/*.md")) if path.stem != "tutorial"),
]
BRIEF = ["trainer.max_steps=1", "trainer.warmup_steps=0", "data.validation_samples=2"]
STUDY = [*BRIEF, "trainer.max_completion_length=6", "method.global_batch_size=8", "trainer.generation_batch_size=8"]
SHORTER_RECIPES = {
    "gcd/quickstart": [*TINY, "data.bound=9999"],
    "gcd/undertrained": TINY,
    "gcd/tl": TINY,
    "gcd/grpo": [*BRIEF, "method.global_batch_size=4", "trainer.generation_batch_size=4"],
    "gcd/mistakes": [*BRIEF, "trainer.per_device_train_batch_size=2"],
    "sat/expert_iteration": [*BRIEF, "method.rounds=1", "data.samples=20"],
    "sat/self_correction": [*BRIEF, "method.rounds=1", "data.samples=60", "stages.1.trainer.max_steps=60"],
    "checkability/quickstart": [*STUDY, "method.rounds=1", "verifier.problems=2"],
    "markovian/quickstart": STUDY,
    "examples/euclid.py": [*BRIEF, "data.bound=20"],
    "tune.yaml": ["trainer.max_steps=1", "trainer.eval_strategy='no'"],
}
SAMPLES = {"eval": 6, "data": 20}


def run_shortened(cli, line):
    """Run one `selfprove` line, with training cut to a few steps."""
    args = shlex.split(line, comments=True)[1:]
    if args[0] in ("train", "sweep"):
        args += sets(*SHORTER_RECIPES.get(args[1], BRIEF))
    elif "--file numbers.csv" in line or "--show" in line:
        args += ["--max-tokens", 4]
    elif args[0] == "audit":
        args += ["--samples", 60]
    elif args[0] in SAMPLES and "tune.yaml" not in args:
        args += ["--samples", SAMPLES[args[0]]]
    result = cli(*args)
    barely_trained = args[0] == "prove" and "--model" in args and "--base-url" not in args
    assert result.status == (1 if barely_trained else 0), (line, result.err)
    assert "tune.yaml --prover" not in line or "the prover abstained" in result.err
    assert "# prints:" not in line or result.out.strip() == line.partition("# prints:")[2].strip()


def served_solver(request):
    question = request["messages"][0]["content"]
    if "clauses" in question:
        return completion(json.dumps({"answer": [1, -2]}))
    n = int(re.findall(r"[0-9]+", question)[-1])
    return completion(json.dumps({"answer": next((k for k in range(2, n) if n % k == 0), None)}))


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    """The files that the pages take a reader to have."""
    monkeypatch.chdir(tmp_path)
    for name in "examples", "recipes":
        Path(name).symlink_to(ROOT / name)
    for name in "runs/quickstart", "runs/grpo", "runs/rlvf":
        shutil.copytree(locate_model("builtin:gcd"), name)
    Path("factoring.py").write_text(blocks("python", (ROOT / "docs/guides/own-systems.md").read_text())[0])
    Path("formula.cnf").write_text("p cnf 2 2\n1 2 0\n-2 0\n")
    reply = {"input": {"a": 4, "b": 6}, "completion": '{"answer": 2, "proof": {"u": -1, "v": 1}}'}
    Path("replies.jsonl").write_text(json.dumps(reply))
    write_numbers(tmp_path, 60)
    save_untrained(tmp_path / "M", "gcd/tl", *TINY)


def run_command(cli, line):
    program, *args = shlex.split(line, comments=True)
    if program == "make":
        subprocess.run([program, *args, "--dry-run"], cwd=ROOT, check=True, capture_output=True)
    elif program == "accelerate":  # test_accelerate.py runs the launcher
        assert Path(args[args.index("--config_file") + 1]).is_file()
        run_shortened(cli, "selfprove" + line.partition("-m hf_selfprove")[2])
    elif program != "pip" and args != ["demo"]:  # test_wheel.py and test_demo.py run those
        assert program == "selfprove"
        run_shortened(cli, line)


@pytest.mark.parametrize("page", [page for page in PAGES if re.search("```(sh|py|yaml)", (ROOT / page).read_text())])
def test_every_example_of_a_page(page, cli, llm, readers_folder, monkeypatch):
    reader = types.ModuleType("reader")
    monkeypatch.setitem(sys.modules, "reader", reader)
    with mock_server(served_solver) as url:
        text = (ROOT / page).read_text().replace("http://localhost:8000/v1", url)
        text = text.replace("HuggingFaceTB/SmolLM2-135M-Instruct", str(llm))
        for number, (language, block) in enumerate(re.findall(r"```(sh|python|yaml)\n(.*?)```", text, re.DOTALL)):
            if language == "sh":
                for line in block.splitlines():
                    run_command(cli, line)
            elif language == "yaml":
                name = block.split()[1] if block.startswith("#") else "example.yaml"
                Path(name).write_text(block)
                assert load_sweep(name, seeds=1).recipes
            elif page != "README.md":  # test_wheel.py runs those in full
                block = re.sub(r"max_(steps|minutes)=\d+", "max_steps=1, eval_strategy='no'", block)
                Path(f"{number}.py").write_text(block := re.sub(r"samples=\d+", "samples=8", block))
                exec(compile(block, f"{number}.py", "exec"), vars(reader))
    assert page != "docs/guides/proving.md" or reader.record["verified"]
    assert page != "docs/guides/training.md" or Path("out/README.md").is_file()
    assert page != "docs/guides/legibility.md" or reader.text.startswith("h 3+14+15+9\n")


def test_the_demo(cli, tmp_path, monkeypatch):
    plan = subprocess.run(["make", "--dry-run", "demo"], cwd=ROOT, check=True, capture_output=True, text=True).stdout
    commands = re.findall(r"bin/(selfprove [^|\n]*)", plan)
    assert [command.split()[1] for command in commands] == ["train", "eval", "prove"]
    monkeypatch.chdir(tmp_path)
    for command in commands:
        run_shortened(cli, command)


def test_the_tutorial(cli, tmp_path, monkeypatch):
    page, example = (ROOT / "docs/start/tutorial.md").read_text(), (ROOT / "examples/max_subarray.py").read_text()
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
    (tmp_path / "flawed.py").write_text(example.replace("claim.answer < max", "0 > max"))
    assert "A wrong answer was accepted" in cli("check", "flawed.py", "--samples", 10).out


def test_the_example_with_no_scratchpad(cli, tmp_path):
    shorter = sets("trainer.max_steps=400", "trainer.eval_strategy=no", "model.config.num_hidden_layers=2")
    assert cli("train", ROOT / "examples/bipartite.yaml", "--output", tmp_path, *shorter).status == 0
    result = hf_selfprove.evaluate(tmp_path, system=ROOT / "examples/bipartite.py", samples=400, temperature=1)
    assert result["verifiability"] > 0.1


def test_an_annotation_of_ones_own(cli, tmp_path):
    system, annotation = (
        blocks("python", (ROOT / f"docs/{p}.md").read_text())[0] for p in ("guides/own-systems", "concepts/annotations")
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


@pytest.mark.parametrize("name", ["gcd", "sumcheck", "graph-isomorphism"])
def test_the_snippet_of_a_card(name):
    scope = {}
    exec(blocks("python", (ROOT / f"model_cards/{name}.md").read_text())[0], scope)
    assert scope["record"]["verified"]


@pytest.mark.parametrize(
    ("script", "arguments", "printed"),
    [
        ("own_task.py", ["HuggingFaceTB/SmolLM2-135M-Instruct", 30], r"Tuned on [1-9]"),
        ("own_grpo.py", [None, 1], "0.0% after"),
    ],
)
def test_the_example_scripts(script, arguments, printed, llm, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr("sys.argv", [script, *(str(each or llm) for each in arguments)])
    runpy.run_path(str(ROOT / "examples" / script))
    assert re.search(printed, capsys.readouterr().out) and any(tmp_path.glob("runs/*/adapter_model.safetensors"))


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", page.read_text()):
            assert (page.parent / target).is_file(), (page, target)
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(errors="ignore"), flags=re.MULTILINE)
            assert anchor in ["", *(re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings)], (
                page,
                anchor,
            )


@pytest.mark.parametrize("name", hf_selfprove.__all__)
def test_each_public_name_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    value = getattr(hf_selfprove, name)
    scope = vars(import_module(value.__module__)).copy()
    example = doctest.DocTestParser().get_doctest(value.__doc__, scope, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed
    if inspect.isfunction(value):
        described = {*re.findall(r"^ +\**(\w+):", value.__doc__, re.MULTILINE)}
        assert {"Args", "Returns", *inspect.signature(value).parameters} <= described


def test_the_notebook(tmp_path):
    """In a kernel of its own. Its install is only resolved, since the package is here already."""
    nbclient, nbformat = (pytest.importorskip(name) for name in ("nbclient", "nbformat"))
    notebook = nbformat.read(ROOT / "examples/quickstart.ipynb", 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    cells[0].source = (
        cells[0].source.replace("--quiet ..", f"--dry-run --no-deps --no-build-isolation {ROOT}").split("#")[0]
    )
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert "Would install hf_selfprove" in "".join(output.get("text", "") for output in cells[0].outputs)
    faults, rate, record, reason = (
        literal_eval(output.data["text/plain"])
        for cell in cells
        for output in cell.outputs
        if output.output_type == "execute_result"
    )
    assert not faults and rate > 0.9 and (record, reason) == ((True, 3, {"place": 3}), "a value is below the answer")
