import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import typer
from helpers import CASES, SELFPROVE
from served import bezout, mock_server

from hf_selfprove.cli.app import app
from hf_selfprove.proving.openai_client import Traffic
from hf_selfprove.proving.verified import Options


def test_prove_from_arguments(cli):
    result = cli("prove", 212, 159, 0, 5, -12, 18, 0, 0, 7, 0, "--json")
    assert result.status == 0 and [record["answer"] for record in result.records] == [53, 5, 6, 0, 7]
    assert cli("prove", 212, 159).out == "a=212 b=159  answer=53  verified  (u=1 v=-1)\n"


def test_a_bad_row_is_rejected_alone_with_status_one(cli):
    result = cli("prove", "--file", CASES / "inputs/bad_rows.csv", "--json")
    assert result.status == 1 and [record["answer"] for record in result.records] == [53, None, None, None, 1]
    assert [record["reason"][:7] for record in result.records[1:4]] == ["line 3:", "line 4:", "line 5:"]
    result = cli("prove", 2**64, 7, "x", 2, 4, 6)
    assert result.status == 1
    assert ["too large" in result.out, "not an integer: 'x'" in result.out, "answer=2" in result.out] == [True] * 3


def test_an_unverified_answer_is_not_printed(cli, untrained):
    result = cli("prove", "--model", untrained, 4, 6)
    assert result.status == 1 and "NOT VERIFIED" in result.out and "answer=" not in result.out


def test_verify_gives_the_expected_verdicts(cli):
    expected = [json.loads(line)["expect"] for line in (CASES / "gcd_claims.jsonl").read_text().splitlines()]
    result = cli("verify", "gcd", "--file", CASES / "gcd_claims.jsonl", "--json")
    assert result.status == 1 and [record["verified"] for record in result.records] == expected


def test_verify_reads_arguments_and_tables(cli, tmp_path):
    assert (cli("verify", "gcd", 212, 159, 53, 1, -1).status, cli("verify", "gcd", 212, 159, -53, -1, 1).status) == (
        0,
        1,
    )
    (tmp_path / "claims.csv").write_text("v,u,answer,b,a\n-1,1,53,159,212\n")
    assert cli("verify", "gcd", "--file", tmp_path / "claims.csv", "--json").records[0]["answer"] == 53


def test_a_file_of_no_claims_does_not_pass(cli, tmp_path):
    (tmp_path / "claims.csv").write_text("a,b,answer,u,v\n")
    cli("verify", "gcd", "--file", tmp_path / "claims.csv").refused("no rows")


def test_verify_reads_what_prove_prints_from_standard_input(cli):
    proved = cli("prove", "--file", CASES / "inputs/bad_rows.csv", "--json")
    command = [*SELFPROVE, "verify", "gcd", "--file", "-", "--json"]
    checked = subprocess.run(command, input=proved.out, capture_output=True, text=True)
    records = [json.loads(line) for line in checked.stdout.splitlines()]
    assert checked.returncode == 1 and [r["verified"] for r in records] == [True, False, False, False, True]
    assert records[0] == {key: value for key, value in proved.records[0].items() if not key.startswith("tokens_")}


@pytest.mark.parametrize("args", [["--help"], ["systems"], ["verify", "gcd", "212", "159", "53", "1", "-1"]])
def test_light_commands_import_no_heavy_library(args):
    run = subprocess.run([sys.executable, "-X", "importtime", *SELFPROVE[1:], *args], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert run.returncode == 0 and "typer" in imported
    assert not imported & {"torch", "transformers", "datasets", "numpy"}


def test_text_that_the_terminal_cannot_show_is_escaped(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    run = subprocess.run([*SELFPROVE, "verify", "gcd", "4", "6", "zwölf", "1", "1"], capture_output=True, text=True)
    assert "zw\\xf6lf" in run.stdout and "Traceback" not in run.stderr


def test_the_built_in_model_needs_no_network(cli, monkeypatch):
    monkeypatch.setattr("socket.socket.connect", lambda *args: pytest.fail("the network was used"))
    assert cli("prove", 212, 159).status == 0


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("prove", "Give either"),
        ("prove 1 2 --file x.csv", "Give either"),
        ("prove 1 2 3", "a row takes 2: a b"),
        ("prove 1 2 --modle x", "No such option: --modle"),
        ("prove --file nowhere.csv", "no file nowhere.csv"),
        ("prove --file .", "Cannot read"),
        ("prove 1 2 --model builtin:gdc", "Did you mean 'builtin:gcd'"),
        ("prove 1 2 --model ./nowhere", "no model folder"),
        ("prove 1 2 --model runs/a/b", "no model folder"),
        ("prove 1 2 --model .", "holds no model"),
        ("prove 1 2 --model builtin:gcd --system sat", "proves 'gcd'"),
        ("prove 1 2 --api-key-env KEY", "--api-key-env is for a served model"),
        ("prove 1 2 --critic self", "--critic is for a second attempt"),
        ("verify sat 1 1 --certificate x", "Name that with --file"),
        ("verify sat --file . --certificate x", "no file x"),
        ("verify gdc 1", "Did you mean 'gcd'"),
        ("eval --split dev", "Unknown split"),
        ("eval --distribution normal", "Unknown distribution"),
        ("eval --bound 100000", "do not fit"),
        ("eval --temperature nan", "temperature"),
        ("eval --file x --samples 5", "--file gives the inputs, so leave out --distribution"),
        ("train gcd/quickstrat", "Did you mean 'gcd/quickstart'"),
    ],
)
def test_an_unusable_call(cli, tmp_path, monkeypatch, args, cause):
    monkeypatch.chdir(tmp_path)
    cli(*args.split()).refused(cause)


@pytest.mark.parametrize(
    "args",
    [
        "export builtin:gcd OUT/clean",
        "export builtin:gcd OUT/space --space",
        "data gcd/tl --samples 1 --output OUT/data",
        "report builtin:gcd --output OUT/report.html",
        "audit --samples 1 --output OUT/audit",
        "prove 4 6 --output OUT/proved.csv",
    ],
)
@pytest.mark.parametrize("place", ["file", "/proc"])
def test_an_output_that_cannot_be_written(cli, tmp_path, monkeypatch, args, place):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    cli(*args.replace("OUT", place).split()).refused("Cannot write in", "Choose a folder that you may write to")


def test_a_read_only_folder_is_refused_before_the_work(cli):
    with tempfile.TemporaryDirectory() as scratch:  # another user could not enter `tmp_path`
        model, empty = Path(scratch, "model"), Path(scratch, "empty")
        assert cli("export", "builtin:gcd", model).status == 0
        empty.mkdir()
        for folder, mode in (Path(scratch), 0o777), (model, 0o555), (empty, 0o555):
            folder.chmod(mode)
        with without_root():
            cli("eval", "--model", model, "--save").refused(f"Cannot write in {model}: Permission denied")
            cli("export", model, empty).refused(f"Cannot write in {empty}: Permission denied")


@contextmanager
def without_root():
    """Permissions do not bind root."""
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


def test_the_help_states_the_librarys_defaults():
    fields, stated = Options.model_fields | Traffic.model_fields, {}
    for flag in typer.main.get_command(app).commands["prove"].params:
        if flag.name in fields and fields[flag.name].default not in (None, False):
            stated[flag.name] = re.findall(r"\[default: (.*)\]", flag.help) == [str(fields[flag.name].default)]
    assert len(stated) >= 6 and all(stated.values()), stated


@pytest.mark.parametrize("command", [["prove", 4, 6], ["eval", "--samples", 1], ["audit", "--samples", 1]])
def test_the_named_variable_holds_the_servers_key(cli, monkeypatch, command):
    monkeypatch.setenv("MY_KEY", "mine")
    keys = []
    with mock_server(lambda request: keys.append(request["authorization"]) or bezout(request)) as url:
        cli(*command, "--base-url", url, "--model", "llm", "--system", "gcd", "--api-key-env", "MY_KEY")
    assert keys == ["Bearer mine"]


@pytest.mark.parametrize(("flags", "has_schema"), [([], True), (["--no-constrain"], False)])
def test_a_served_model_is_held_to_the_schema_unless_asked(cli, flags, has_schema):
    requests = []
    with mock_server(lambda request: requests.append(request) or bezout(request)) as url:
        cli("prove", 4, 6, "--base-url", url, "--model", "llm", "--system", "gcd", *flags)
    assert ["response_format" in request for request in requests] == [has_schema]


def test_a_model_that_the_hub_does_not_have(cli, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    cli("prove", 1, 2, "--model", "runs/missing").refused("no model folder 'runs/missing'", "the Hub gave none")
