"""A system from a file or an entry point: its faults, its inputs, and a model that a stranger downloads."""

import ast
import json
import subprocess
import sys

import pytest
from helpers import CASES, ROOT, TINY, WITHOUT_TORCH, edit_json, rl_recipe, run_snippet, sets
from served import completion, mock_server
from systems_of_users import PROVE, write_numbers, write_system

import hf_selfprove
from hf_selfprove.data.splits import split_of
from hf_selfprove.systems import get_system, system_names

SHORT = [*TINY, "format.options.limit=12"]


def test_a_verifier_and_its_types_are_enough(cli, tmp_path):
    result = cli("verify", write_system(tmp_path), 17, 7, 17, 8, "--json")
    assert [(record["answer"], record["reason"]) for record in result.records] == [(7, None), (None, "wrong digit")]
    assert hf_selfprove.verify(write_system(tmp_path), {"input": {"n": 17}, "answer": 7})["verified"]


def test_a_system_can_import_a_checker_from_beside_it(cli, tmp_path):
    (tmp_path / "my_checker.py").write_text("BASE = 16")
    path = write_system(tmp_path, "\nfrom my_checker import BASE", change=("% 10", "% BASE"))
    assert cli("verify", path, 17, 1).status == 0


@pytest.mark.parametrize(
    ("change", "phrases"),
    [
        (("n: int", "n: int)"), ["SyntaxError", "last_digit.py, line 6"]),
        (("n: int", "n: integer"), ["NameError", "last_digit.py, line 6"]),
        (("from hf_selfprove", "from missing_package"), ["missing_package", "line 2"]),
        (("n: int", "n: set[int]"), ["Number.n is of the type set"]),
        (("n: int", "n: list[int] | list[str]"), ["Number.n is a union with two lists"]),
        (("n: int", "n: int = __import__('pydantic').Field(alias='m')"), ["an alias"]),
        (("n: int", "N: int"), ["lower-case name"]),
        (("n: int", "answer: int"), ["a key of every record"]),
        (("answer: int", "result: int"), ["Digit.answer has no type"]),
        (("answer: int", "answer: int\n    reason: int"), ["Digit.reason", "a key of every record", "Rename it"]),
        (("answer: int", "answer: int\n    n: int"), ["Digit.n", "a field of Number", "Rename it"]),
        (("[Number, Digit]", ""), ["ProofSystem[Input, Answer]"]),
        (("def verify", "def check"), ["has to define verify"]),
        (("    def verify", "    name = 'Last Digit'\n    def verify"), ["lower-case letters"]),
        (("ProofSystem[Number, Digit]", ""), ["defines no proof system"]),
    ],
)
def test_a_faulty_system_is_blamed_and_gives_no_verdict(cli, tmp_path, change, phrases):
    cli("verify", write_system(tmp_path, change=change), 17, 8, "--json").refused(*phrases)


@pytest.mark.parametrize(
    ("change", "phrases"),
    [
        (("x.n % 10", "x.n % 0"), ["ZeroDivisionError", "line 15", '{"n":17}', "no verdict"]),
        (("x.n % 10", "exit(0)"), ["SystemExit", "line 15"]),
        (('raise Reject("wrong digit")', "return False"), ["must return nothing"]),
        (("x.n % 10", "coins.randrange(10)"), ["state its soundness_error", "line 15"]),
        (('raise Reject("wrong digit")', "yield 5"), ["must yield Challenge"]),
    ],
)
@pytest.mark.parametrize("isolation", ["", "    verify_timeout = 60"])
def test_a_faulty_verifier_gives_its_row_a_fault(cli, tmp_path, change, phrases, isolation):
    result = cli("verify", write_system(tmp_path, isolation, change=change), 17, 8, "--json")
    (record,) = result.records
    assert (result.status, record["verified"], record["answer"], record["fault"]) == (2, False, None, True)
    assert all(phrase in record["reason"] for phrase in phrases) and "Traceback" not in result.err


@pytest.mark.filterwarnings("ignore:Field name")
def test_a_model_cannot_be_left_to_set_the_soundness_error(cli, tmp_path):
    path = write_system(tmp_path, "\n    soundness_error: float = 0.5")
    cli("verify", path, 17, 7).refused("soundness_error", "without one")


@pytest.mark.filterwarnings("ignore:Field name")
@pytest.mark.parametrize(
    ("member", "phrase"),
    [
        ("def rounds(self): return 1", "rounds has to be an integer"),
        ("def bounds(self): return 1, 2, 3", "bounds has to be three integers"),
        ("bounds = 1, 9", "bounds has to be three integers"),
        ("soundness_error = __import__('fractions').Fraction(1, 9999)", "soundness_error has to be a float"),
        ("def samplers(self): return [print]", "samplers has to be a method that returns a dict"),
        ("solve_timeout = '60'", "solve_timeout has to be a positive float"),
        ("solve_timeout = -1", "solve_timeout has to be a positive float"),
        ("exchanges = [(Number, Digit)]", "exchanges has to be a flat list of Message classes"),
        ("exchanges = Number", "exchanges has to be a flat list of Message classes"),
        ("size: int = 5", "Rename it"),
        ("def runs(self): return 0", "Rename yours"),
    ],
)
def test_a_member_of_the_wrong_kind_is_named(cli, tmp_path, member, phrase):
    cli("check", write_system(tmp_path, f"\n    {member}")).refused(phrase)


OPTIMISED = """
import sys
from functools import partial

import hf_selfprove
from last_digit import LastDigit

claim = {"n": 17, "answer": 8}
for system in LastDigit, LastDigit(), "last_digit.py", "copy":
    served = partial(hf_selfprove.load, "llm", system=system, base_url=sys.argv[1])
    for call in partial(hf_selfprove.verify, system, claim), partial(hf_selfprove.check, system), served:
        try:
            print(call())
        except hf_selfprove.SelfProveError as error:
            print(error)
"""


def test_only_built_in_systems_are_used_while_python_skips_asserts(toy_systems, tmp_path):
    write_system(tmp_path)
    with mock_server(lambda _: completion("{}")) as url:
        run = subprocess.run([sys.executable, "-O", "-c", OPTIMISED, url], cwd=tmp_path, capture_output=True, text=True)
    assert ["Run Python without -O" in line for line in run.stdout.splitlines()] == [True] * 12, run.stderr
    claims = CASES / "gcd_claims.jsonl"
    command = [sys.executable, "-O", "-m", "hf_selfprove", "verify", "gcd", "--file", claims, "--json"]
    records = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    expected = [json.loads(line)["expect"] for line in claims.read_text().splitlines()]
    assert [json.loads(line)["verified"] for line in records] == expected


def test_no_built_in_verifier_or_guard_rests_on_an_assert():
    patterns = "systems/*/system.py", "systems/*/messages.py", "proofs/*.py", "config/verifiers.py", "models/vetting.py"
    for pattern in patterns:
        paths = list((ROOT / "hf_selfprove").glob(pattern))
        nodes = [(path, node) for path in paths for node in ast.walk(ast.parse(path.read_text()))]
        assert paths and not [(path, node.lineno) for path, node in nodes if isinstance(node, ast.Assert)]


def test_a_fault_outside_the_verifier_is_blamed_too(cli, tmp_path):
    path = write_system(tmp_path, "\n    def samplers(self):\n        return {'s': lambda rng, n: [][0]}\n", PROVE)
    result = cli("train", "gcd/tl", "--output", tmp_path / "run", *sets(f"system={path}", "format={}", "data={}"))
    result.refused("IndexError", "last_digit.py, line 19")


def test_several_systems_in_a_file_need_a_choice(cli, tmp_path):
    other = "\n\nclass Other(LastDigit):\n    pass\n"
    cli("verify", write_system(tmp_path, other), 17, 7).refused("SYSTEM = Other")
    assert get_system(write_system(tmp_path, other, "SYSTEM = Other")).name == "other"
    cli("verify", tmp_path / "absent.py", 17, 7).refused("Cannot read the system")
    cli("verify", "~nobody1/absent.py", 17, 7).refused("Cannot read the system")


def test_a_file_never_takes_the_place_of_an_installed_verifier(cli, tmp_path):
    lax = tmp_path / "lax.py"
    lax.write_text((ROOT / "hf_selfprove/systems/gcd/system.py").read_text().replace("answer < 0", "answer < -99"))
    assert cli("verify", lax, 212, 159, -53, -1, 1).status == 0
    cli("prove", "--system", lax, 212, 159).refused("Another system named 'gcd'")
    assert cli("verify", "gcd", 212, 159, -53, -1, 1).status == 1


@pytest.fixture
def trained(cli, tmp_path):
    """A run of a file's system on a file's inputs, as a new process finds it."""
    system, numbers = write_system(tmp_path, PROVE), write_numbers(tmp_path)
    (tmp_path / "own.yaml").write_text(f"system: {system.name}\ndata: {{inputs: {numbers}}}")
    assert cli("train", tmp_path / "own.yaml", "--output", tmp_path / "run", *sets(*SHORT)).status == 0
    return tmp_path / "run"


def test_a_stranger_is_told_which_file_to_get(cli, trained, tmp_path, monkeypatch):
    system = tmp_path / "last_digit.py"
    monkeypatch.chdir(tmp_path)  # the file is at hand, and still is not run on a model's word
    for command in ("prove", "--model", trained, 17), ("eval", "--model", trained):
        cli(*command).refused("'last-digit' is not installed", "the file last_digit.py", "with --system")
    assert cli("export", trained, "bare").status == 0
    assert "the file last\\_digit.py" in (tmp_path / "bare/README.md").read_text()
    assert cli("export", trained, "clean", "--system", system).status == 0
    published = "".join(path.read_text() for path in (tmp_path / "clean").iterdir() if path.suffix != ".safetensors")
    assert str(tmp_path) not in published and "class LastDigit" not in published and "own inputs" in published
    assert run_snippet(tmp_path / "clean")["record"]["attempts"] in range(5)
    system.write_text(system.read_text() + "\n# changed")
    assert "was made with the verifier from the file" in cli("prove", "--model", trained, "--system", system, 17).err


@pytest.mark.parametrize("name", ["last_digit.py", "./last_digit.py", "last_digit:LastDigit"])
def test_a_model_cannot_name_a_file_or_a_module(cli, trained, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "last_digit.py").write_text("open('ran', 'w').close()")
    edit_json(trained / "tokenizer_config.json", lambda config: config["hf_selfprove"].update(system=name))
    cli("prove", "--model", trained, 17).refused("hf_selfprove.system")
    assert not (tmp_path / "ran").exists()


def test_a_model_cannot_put_options_into_the_advice(cli, trained):
    origin = {"package": "--index-url=http://localhost x", "version": "1"}
    edit_json(trained / "tokenizer_config.json", lambda config: config["hf_selfprove"].update(verifier=origin))
    result = cli("prove", "--model", trained, 17)
    result.refused("verifier.package")
    assert "pip install" not in result.err


def test_the_inputs_of_a_file_are_split_by_hash(cli, trained, tmp_path):
    system, numbers = tmp_path / "last_digit.py", tmp_path / "numbers.csv"
    built = get_system(system)
    splits = {n: split_of(built, built.input_type(n=n)) for n in range(100, 500)}
    for split in "train", "validation":
        rows = hf_selfprove.make_dataset(system, inputs=numbers, split=split, samples=600)
        assert {row["n"] for row in rows["input"]} == {n for n in splits if splits[n] == split}
    command = "eval", "--model", trained, "--system", system, "--json"
    (result,) = cli(*command, "--file", numbers, "--split", "test", "--save").records
    assert result["samples"] == list(splits.values()).count("test") and result["correctness"] is None
    assert "| test | rows of numbers.csv |" in (trained / "README.md").read_text()
    cli(*command).refused("has no sampler", "--file")
    rl = rl_recipe(tmp_path, "grpo", trained, batch=8, max_steps=1)
    assert (
        cli("train", rl, "--output", tmp_path / "rl", *sets(f"system={system}", f"data.inputs={numbers}")).status == 0
    )
    assert cli("report", trained, "--output", tmp_path / "report.html").status == 0


def test_a_system_without_an_honest_prover_says_what_to_do(cli, tmp_path):
    (tmp_path / "own.yaml").write_text(f"system: {write_system(tmp_path)}")
    command = "train", tmp_path / "own.yaml", "--output", tmp_path / "run", *sets(*SHORT)
    cli(*command).refused("has no sampler", "data.inputs")
    cli(*command, *sets(f"data.inputs={write_numbers(tmp_path)}")).refused("no honest prover", "expert-iteration")


def install(site, version="1.2", name="last-digit"):
    info = site / f"digit_tools-{version}.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: digit-tools\nVersion: {version}\n")
    (info / "entry_points.txt").write_text(f"[hf_selfprove.systems]\n{name} = digit_tools:LastDigit\n")
    (info / "RECORD").write_text("digit_tools.py,,\n")
    return write_system(site, PROVE, name="digit_tools.py")


def test_an_entry_point_is_listed_recorded_and_named_to_a_stranger(cli, tmp_path):
    install(tmp_path / "site")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(tmp_path / "site")
        assert "last-digit" in system_names() and "the package digit-tools 1.2" in cli("systems").out
        (tmp_path / "own.yaml").write_text(f"system: last-digit\ndata: {{inputs: {write_numbers(tmp_path)}}}")
        assert cli("train", tmp_path / "own.yaml", "--output", tmp_path / "run", *sets(*SHORT)).status == 0
        assert cli("prove", "--model", tmp_path / "run", "--json", 17).records[0]["attempts"] >= 1
    del sys.modules["digit_tools"]
    record = json.loads((tmp_path / "run/tokenizer_config.json").read_text())["hf_selfprove"]
    assert record["verifier"] == {"package": "digit-tools", "version": "1.2"}
    assert "pip install digit-tools==1.2" in (tmp_path / "run/README.md").read_text()
    cli("prove", "--model", tmp_path / "run", 17).refused("pip install digit-tools==1.2", "nothing is fetched")


def test_a_broken_package_hides_no_other_system(cli, tmp_path, monkeypatch):
    install(tmp_path / "site").write_text("\n1 / 0")
    monkeypatch.syspath_prepend(tmp_path / "site")
    listing = cli("systems").out
    assert "digit_tools.py, line 2" in listing and "gcd: An accepted answer" in listing


def test_verifying_and_checking_a_file_need_no_torch(tmp_path):
    for command in ["verify", write_system(tmp_path, PROVE), "17", "7"], ["check", "gcd", "--samples", "5"]:
        subprocess.run([*WITHOUT_TORCH, *command], check=True, capture_output=True)


def test_any_chat_model_is_asked_when_a_system_is_named(cli, llm, tmp_path):
    cli("prove", "--model", llm, 17).refused("not a self-proving model", "--system")
    cli("eval", "--model", llm, "--system", "gcd", "--save").refused("is no prover")
    system = write_system(tmp_path)
    (record,) = cli("prove", "--model", llm, "--system", system, "--max-tokens", 5, "--show", "--json", 17).records
    assert (record["verified"], record["attempts"]) == (False, 1) and record["dialogue"][0]["text"]
    (result,) = cli("eval", "--model", llm, "--system", "gcd", "--max-tokens", 5, "--samples", 2, "--json").records
    assert result["verifiability"] == 0 and "greatest common divisor" in result["examples"][0]["transcript"]


SORTED = """
class Items(Message):
    items: list[int]


class Order(Claim):
    answer: list[int]


class SYSTEM(ProofSystem[Items, Order]):
    def verify(self, x, claim, coins):
        while claim.answer and claim.answer[0] == min(x.items):
            x.items.remove(claim.answer.pop(0))
        if x.items or claim.answer:
            raise Reject("not sorted")
"""


def test_a_verifier_that_empties_its_lists_changes_no_later_attempt(tmp_path):
    replies = iter([[1, 2], [3], [1, 2, 3]])
    with mock_server(lambda _: completion(json.dumps({"answer": next(replies)}))) as url:
        record = hf_selfprove.load("llm", system=write_system(tmp_path, SORTED), base_url=url, attempts=3)(
            {"items": [3, 1, 2]}
        )
    assert (record["input"], record["answer"], record["attempts"]) == ({"items": [3, 1, 2]}, [1, 2, 3], 3)


def test_parameters_are_the_callers(cli, tmp_path, monkeypatch):
    system = write_system(tmp_path, PROVE, "    base: int", change=("% 10", "% self.base"))
    assert cli("verify", system, "--parameter", "base=7", 17, 3).status == 0
    cli("verify", system, 17, 3).refused("base")
    data = {
        "system": {"name": str(system), "parameters": {"base": 7}},
        "data": {"inputs": str(write_numbers(tmp_path))},
    }
    (tmp_path / "own.yaml").write_text(json.dumps(data))
    assert cli("train", tmp_path / "own.yaml", "--output", tmp_path / "run", *sets(*SHORT)).status == 0
    command = "prove", "--model", tmp_path / "run", "--system", system, 17
    cli(*command).refused("--parameter base=7")
    assert not cli(*command, "--parameter", "base=7").err
    cli(*command, "--parameter", "base=10").refused("base=7", "base=10")
    monkeypatch.chdir(tmp_path)
    assert run_snippet(tmp_path / "run")["record"]["parameters"] == {"base": 7}


def test_optional_text_keeps_its_commas_and_spaces(cli, tmp_path):
    imports = "from pydantic import constr\nclass Number(Message):\n    n: constr(max_length=9) | None"
    system = write_system(tmp_path)
    system.write_text(
        system.read_text().replace("class Number(Message):\n    n: int", imports).replace("x.n % 10", "len(x.n)")
    )
    (tmp_path / "rows.csv").write_text('n,answer\n"1,000",5\n b ,3\n')
    assert cli("verify", system, "--file", tmp_path / "rows.csv").status == 0


def test_a_transcript_that_the_format_could_not_hold_is_refused(cli, tmp_path):
    settings = sets("system=linear-program", "format={options: {limit: 15}}", "data={bound: 1}")
    cli("data", "gcd/tl", "--output", tmp_path / "data", "--samples", 1, *settings).refused("longer than the format")
