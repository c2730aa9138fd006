"""What `--output` writes, what it replaces, and how a job that was stopped resumes."""

import csv
import json
import os
import shutil
import signal
import subprocess
import threading
from collections import Counter
from contextlib import contextmanager

import pyarrow.parquet as pq
import pytest
from helpers import SELFPROVE, sets, snapshot
from processes import signal_once
from served import bezout, completion, mock_server

from hf_selfprove import Reject, SelfProveError, load
from hf_selfprove.hub import locate_model
from hf_selfprove.launch import stopping
from hf_selfprove.proving.served import ServedPipeline
from hf_selfprove.proving.verified import Verifying
from hf_selfprove.systems.gcd.system import Gcd
from hf_selfprove.writing import whole_file, whole_folder, write_text


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def mode(path):
    return os.stat(path).st_mode & 0o777


def test_output_keeps_the_users_columns_as_text(cli, tmp_path):
    (tmp_path / "in.csv").write_text('Id;B;A;answer;note\n007;159;212;mine;"=1+1;\n\xe9"\n008;x;4;;-5\n', "utf-8")
    for name in "out.csv", "out.jsonl":
        result = cli("prove", "--file", tmp_path / "in.csv", "--output", tmp_path / name)
        assert (result.status, result.out) == (1, "")
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        good, bad = csv.DictReader(file)
    expected = {"Id": "007", "answer_2": "mine", "note": "'=1+1;\n\xe9", "a": "212", "answer": "53", "v": "-1"}
    assert expected.items() <= good.items()
    assert {"Id": "008", "b": "x", "note": "-5", "verified": "false", "answer": ""}.items() <= bad.items()
    first = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0])
    assert (first["Id"], first["note"], first["answer"]) == ("007", "=1+1;\n\xe9", 53)
    for name in "out.csv", "out.jsonl":
        records = cli("verify", "gcd", "--file", tmp_path / name, "--json").records
        assert [record["answer"] for record in records] == [53, None]


def test_output_keeps_cells_that_share_a_name_with_the_records_parts(cli, tmp_path):
    rows = [
        {"input": "sensor 7", "a": 4, "b": 6, "answer": 2, "u": -1, "v": 1},
        {"input": {"a": 4, "b": 6, "id": 9}, "answer": 2, "proof": {"u": -1, "v": 1}},
    ]
    (tmp_path / "in").write_text(json.dumps(rows))
    assert cli("verify", "gcd", "--file", tmp_path / "in", "--output", tmp_path / "out.jsonl").status == 0
    flat, nested = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert (flat.pop("input_2"), nested.pop("input.id")) == ("sensor 7", "9") and flat == nested


def test_output_keeps_cells_named_as_keys_that_only_prove_adds(cli, tmp_path):
    (tmp_path / "in.csv").write_text("a,b,dialogue,tokens_read\n4,6,hello,none\n")
    cli("prove", "--file", "in.csv", "--show", "--output", "out.jsonl")
    record = json.loads((tmp_path / "out.jsonl").read_text())
    assert (record["dialogue_2"], record["tokens_read_2"]) == ("hello", "none") and record["tokens_read"] > 0


def test_output_is_whole_or_absent(cli, tmp_path):
    (tmp_path / "in.csv").write_bytes(b"a,b,answer,u,v\n" + b"4,6,2,-1,1\n" * 5000 + b"\xff")
    (tmp_path / "out.csv").write_text("earlier")
    command = ["verify", "gcd", "--file", tmp_path / "in.csv", "--output"]
    cli(*command, tmp_path / "out.csv", "--overwrite").refused("UTF-8")
    cli(*command, tmp_path / "in.csv").refused("already exists")
    cli(*command, tmp_path / "out.xlsx").refused(".csv or .jsonl")
    assert (tmp_path / "out.csv").read_text() == "earlier" and len(list(tmp_path.iterdir())) == 2


def test_a_table_names_its_system_once_however_often_it_is_verified(cli, tmp_path):
    (tmp_path / "in.csv").write_text("a,b,answer,u,v,system\n4,6,2,-1,1,mine\n")
    cli("verify", "gcd", "--file", "in.csv", "--output", "once.csv")
    cli("verify", "gcd", "--file", "once.csv", "--output", "twice.csv")
    assert {"system": "gcd", "parameters": "{}", "system_2": "mine"}.items() <= table("once.csv")[0].items()
    assert table("twice.csv") == table("once.csv")


ADDER = """
from hf_selfprove import Claim, Message, ProofSystem


class Machine(Message):
    system: int
    parameters: int


class Total(Claim):
    answer: int


class Adder(ProofSystem[Machine, Total]):
    base: int = 10

    def verify(self, x, claim, coins):
        assert claim.answer == x.system + x.parameters
"""


@pytest.mark.parametrize("middle", ["middle.csv", "middle.jsonl"])
def test_an_input_may_have_fields_named_system_and_parameters(cli, tmp_path, middle):
    (tmp_path / "adder.py").write_text(ADDER)
    (tmp_path / "in.csv").write_text("system,parameters,answer\n1,2,3\n")
    assert cli("verify", "adder.py", "--file", "in.csv", "--output", middle).status == 0
    assert cli("verify", "adder.py", "--file", middle, "--output", "out.csv").status == 0
    expected = {"system": "1", "parameters": "2", "system_2": "adder", "parameters_2": '{"base": 10}'}
    assert {key: cell for key, cell in table("out.csv")[0].items() if key.startswith(("sys", "par"))} == expected
    assert cli("verify", "adder.py", "x", 2, 3, "--output", "bad.csv").status == 1
    assert (expected | {"system": "x"}).items() <= table("bad.csv")[0].items()


@pytest.mark.parametrize("command", [["prove", 4, 6], ["verify", "gcd", 4, 6, 2, -1, 1]])
def test_a_file_is_replaced_only_when_asked_and_keeps_its_mode(cli, tmp_path, command):
    (out := tmp_path / "out.csv").write_text("earlier")
    out.chmod(0o600)
    cli(*command, "--output", out).refused("already exists", "--overwrite")
    assert out.read_text() == "earlier"
    assert cli(*command, "--output", out, "--overwrite").status == 0
    assert table(out)[0]["answer"] == "2" and mode(out) == 0o600 and os.listdir() == ["out.csv"]
    os.mkfifo("pipe.csv")
    cli(*command, "--output", "pipe.csv", "--overwrite").refused("a pipe")


def test_the_file_on_standard_input_is_not_replaced(tmp_path):
    (path := tmp_path / "s.csv").write_text(text := "a,b,answer,u,v\n4,6,2,-1,1\n")
    with path.open() as file:
        command = [*SELFPROVE, "verify", "gcd", "--file", "-", "--output", "s.csv"]
        run = subprocess.run(command, stdin=file, capture_output=True, text=True)
    assert run.returncode == 2 and "already exists" in run.stderr and path.read_text() == text


def test_a_report_replaces_only_a_report(cli, tmp_path):
    (page := tmp_path / "report.html").write_text("<!doctype html><title>Mine</title>")
    page.chmod(0o640)
    cli("report", "builtin:gcd").refused("already exists")
    assert "Mine" in page.read_text() and cli("report", "builtin:gcd", "--overwrite").status == 0
    assert cli("report", "builtin:sumcheck").status == 0 and "sumcheck" in page.read_text() and mode(page) == 0o640


def test_drafts_are_private_and_what_they_replace_keeps_its_mode(tmp_path):
    (folder := tmp_path / "folder").mkdir(mode=0o710)
    with whole_folder(folder) as draft:
        assert mode(draft.parent) == 0o700
    (card := folder / "README.md").touch(mode=0o600)
    write_text(card, "new")
    assert (mode(folder), mode(card)) == (0o710, 0o600)
    with pytest.raises(SelfProveError, match="already exists"), whole_file(folder / "late", overwrite=False) as draft:
        draft.write_text("ours")
        (folder / "late").write_text("theirs")
    assert (folder / "late").read_text() == "theirs"


class Server:
    """Counts the replies that it has given for each input. `trouble` may give another reply, from the count so far."""

    def __init__(self, answer=bezout):
        self.paid, self.trouble, self._answer = Counter(), lambda count: None, answer

    def __call__(self, request):
        if reply := self.trouble(self.paid.total()):
            return reply
        self.paid[request["messages"][-1]["content"].rpartition("Input: ")[2]] += 1
        return self._answer(request)

    def dies_after(self, replies):
        self.trouble = lambda count: (404, {}) if count >= replies else None

    def signals_during(self, reply, number):
        def trouble(count):
            if count + 1 == reply:
                os.kill(os.getpid(), number)
                stopping.wait(60)

        self.trouble = trouble

    def recovers(self):
        self.trouble = lambda count: None


@contextmanager
def proving(folder, rows=20):
    (folder / "in.csv").write_text("id,a,b\n" + "".join(f"r{n},{n},{2 * n}\n" for n in range(1, rows + 1)))
    with mock_server(server := Server()) as url:
        served = "--base-url", url, "--model", "llm", "--system", "gcd", "--concurrency", 1
        yield server, ["prove", *served, "--file", folder / "in.csv", "--output", folder / "out.csv"]


def kept(name="out.csv"):
    with open(f"{name}.partial/rows.jsonl") as file:
        return [json.loads(line) for line in file]


def keep(entries, name="out.csv"):
    with open(f"{name}.partial/rows.jsonl", "w") as file:
        file.writelines(json.dumps(entry) + "\n" for entry in entries)


def assert_finished(server, rows=20):
    assert [(row["id"], row["answer"]) for row in table("out.csv")] == [(f"r{n}", str(n)) for n in range(1, rows + 1)]
    assert server.paid.total() == len(server.paid) == rows and sorted(os.listdir()) == ["in.csv", "out.csv"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_keeps_every_finished_row(cli, tmp_path, number):
    before = signal.signal(number, signal.default_int_handler)  # a background shell or nohup may ignore it
    with proving(tmp_path) as (server, command):
        server.signals_during(7, number)
        result = cli(*command)
        assert result.status == 128 + number and not os.path.exists("out.csv")
        assert f"7 finished row(s) are kept in {tmp_path}/out.csv.partial/rows.jsonl" in result.err
        assert [entry["answer"] for entry in kept()] == list(range(1, 8))
        assert (mode("out.csv.partial"), mode("out.csv.partial/rows.jsonl")) == (0o700, 0o600)
        assert cli("verify", "gcd", "--file", "out.csv.partial/rows.jsonl").status == 0
        server.recovers()
        assert cli(*command).status == 0
    assert signal.signal(number, before) is signal.default_int_handler
    assert_finished(server)


def test_a_kill_keeps_every_reply(cli, tmp_path):
    gone, rows = threading.Event(), 9

    def hang(count):
        if count == 4:
            (tmp_path / "hanging").touch()
            gone.wait(60)
            return 500, {}

    with proving(tmp_path, rows) as (server, command):
        server.trouble = hang
        assert signal_once(tmp_path / "hanging", signal.SIGKILL, command)[0] == -signal.SIGKILL
        server.recovers()
        gone.set()
        os.remove("hanging")
        with open("out.csv.partial/rows.jsonl", "a") as file:
            file.write('{"row": 4, "input": {"a"')
        assert cli(*command).status == 0
    assert_finished(server, rows)


def test_after_a_dead_server_only_the_rows_with_a_fault_are_asked_again(cli, tmp_path):
    with proving(tmp_path) as (server, command):
        for replies in 0, 6, 13:
            server.dies_after(replies)
            result = cli(*command)
            assert result.status == 2 and f"{replies} finished row(s) are kept" in result.err
            assert f"failed on {20 - replies} row(s). The first fault: line {replies + 2}: " in result.err
            assert [row["fault"] for row in table("out.csv")] == [""] * replies + ["true"] * (20 - replies)
        server.recovers()
        written = (tmp_path / "out.csv").read_bytes()
        (tmp_path / "out.csv").write_bytes(written + b"my note")
        cli(*command).refused("already exists")
        (tmp_path / "out.csv").write_bytes(written)
        result = cli(*command, "--timeout", 99, "--json")
    assert result.status == 0 and len(result.records) == 20
    assert_finished(server)


def test_another_job_is_not_mixed_with_the_kept_rows(cli, tmp_path):
    with proving(tmp_path) as (server, command):
        server.dies_after(5)
        cli(*command)
        server.recovers()
        before = snapshot(tmp_path)
        cli(*command, "--attempts", 2).refused("another job: attempts was 1, and is now 2")
        cli(*command, "--model", "other", "--overwrite").refused("model was llm, and is now other")
        cli(*command, "--system", "sat").refused("another job")
        (tmp_path / "other.csv").write_text((tmp_path / "in.csv").read_text().replace("r3,3,", "r3,4,"))
        cli(*command, "--file", "other.csv").refused('another job: it had the input {"a": 3, "b": 6}')
    assert before.items() <= snapshot(tmp_path).items() and server.paid.total() == 5


def test_a_kept_record_is_verified_again(cli, tmp_path):
    with proving(tmp_path) as (server, command):
        server.dies_after(5)
        cli(*command)
        entries = kept()
        entries[0] |= {"answer": 99, "claimed": 99}
        entries[1] |= {"verified": False, "answer": None, "reason": "a verifier that has since been mended"}
        entries[2] |= {"answer": 99, "system": "other"}
        entries[3] |= {"verified": False, "claimed": 99}
        keep(entries)
        server.recovers()
        records = cli(*command, "--json").records
    assert [record["answer"] for record in records[:4]] == [1, 2, 3, None] and server.paid.total() == 21
    assert (records[1]["reason"], records[2]["system"]) == (None, "gcd")


def test_a_shorter_file_deletes_no_kept_row(cli, tmp_path):
    with proving(tmp_path) as (server, command):
        server.dies_after(9)
        cli(*command)
        server.recovers()
        whole = (tmp_path / "in.csv").read_text()
        (tmp_path / "in.csv").write_text("".join(whole.splitlines(keepends=True)[:4]))
        assert cli(*command).status == 0 and len(table("out.csv")) == 3 and len(kept()) == 9
        (tmp_path / "in.csv").write_text(whole)
        assert cli(*command).status == 0
    assert_finished(server)


def test_a_slow_reply_holds_back_no_other_row(cli, tmp_path):
    last_is_asked, kept_meanwhile = threading.Event(), []

    def answer(request):
        if '"b":40' in (prompt := request["messages"][-1]["content"].replace(" ", "")):
            last_is_asked.set()
        if '{"a":1,"b":2}' in prompt:
            last_is_asked.wait(60)
            kept_meanwhile.extend(entry["row"] for entry in kept())
        return bezout(request)

    with proving(tmp_path) as (server, command):
        server._answer = answer
        assert cli(*command, "--concurrency", 2).status == 0
    assert kept_meanwhile[:18] == list(range(1, 19))
    assert_finished(server)


def test_the_verifier_of_a_served_stream_runs_in_the_callers_thread():
    class Watched(Gcd):
        def verify(self, x, claim, coins):
            assert threading.current_thread() is threading.main_thread()

    def rows():
        yield from ({"a": n, "b": 6} for n in range(1, 6))
        raise OSError("the stream broke")

    answers = []
    with mock_server(bezout) as url, pytest.raises(OSError, match="the stream broke"):
        for record in load("llm", system=Watched(), base_url=url)(rows()):
            answers.append(record["answer"])
    assert answers == [1, 2, 3, 2, 1]


def echo(request):
    text = request["messages"][-1]["content"]
    return completion(json.dumps({"answer": int(text.rpartition("Input: ")[2].partition("}")[0][-1])}))


def test_an_interactive_row_is_asked_again_and_both_tries_count(cli, toy_systems):
    with mock_server(server := Server(echo)) as url:
        served = "--base-url", url, "--model", "llm", "--system", "echo", "--concurrency", 1, "--repetitions", 4
        command = "prove", 11, 12, 13, 14, *served, "--output", "out.csv", "--json"
        server.dies_after(4 + 3 * 4 + 1)  # all claims, and then the challenges on three of them
        assert "asks for every row again" in cli(*command).err
        keep([entry | {"verified": True, "answer": 9, "claimed": 9} for entry in kept()])
        server.recovers()
        server.paid.clear()
        records = cli(*command, 15).records
    assert [record["answer"] for record in records] == [1, 2, 3, 4, 5] and server.paid.total() == 5 * 5
    assert [record["soundness_error"] for record in records] == pytest.approx([2e-4] * 4 + [1e-4])


def test_a_local_model_resumes_as_it_would_have_gone_on(cli, tmp_path, monkeypatch):
    model = shutil.copytree(locate_model("builtin:gcd"), tmp_path / "model")
    (tmp_path / "in.csv").write_text("a,b\nx,1\n" + "".join(f"{n},36\n" for n in range(40, 51)))
    command = "prove", "--model", model, "--file", "in.csv", "--temperature", 3, "--seed", 1, "--show", "--output"
    monkeypatch.setattr(Verifying, "chunk", 4)
    cli(*command, "whole.jsonl")
    with monkeypatch.context() as patch:
        patch.setattr("hf_selfprove.cli.rows._dialogue", lambda record: os.write(-1, b""))  # the reader has gone
        cli(*command, "out.jsonl").refused("3 finished row(s)")
    weights = (model / "model.safetensors").read_bytes()
    (model / "model.safetensors").write_bytes(weights[:-2] + b"\0\0")
    cli(*command, "out.jsonl").refused("another job: weights was")
    (model / "model.safetensors").write_bytes(weights)
    assert cli(*command, "out.jsonl").status == 1
    assert (tmp_path / "out.jsonl").read_text() == (tmp_path / "whole.jsonl").read_text()


def test_a_dataset_from_a_prover_resumes(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(ServedPipeline, "chunk", 8)
    with mock_server(server := Server()) as url:
        command = "data", "gcd/tl", "--prover", "llm", "--base-url", url, "--samples", 40, "--concurrency", 1
        assert cli(*command, "--output", "whole").status == 0
        server.paid.clear()
        server.signals_during(11, signal.SIGTERM)
        result = cli(*command, "--output", "data")
        assert result.status == 143 and "11 finished row(s) are kept in data.partial" in result.err
        cli(*command, "--output", "data", "--seed", 1).refused("seed was 0")
        cli(*command, "--output", "data", *sets("data.bound=99")).refused("another job")
        server.dies_after(30)
        result = cli(*command, "--output", "data")
        assert result.status == 2 and "failed on 14 row(s)" in result.err and len(pq.read_table("data/data")) == 30
        server.recovers()
        assert cli(*command, "--output", "data").status == 0 and server.paid.total() == 44
        cli(*command, "--output", "data").refused("already holds something")
    for path in tmp_path.glob("whole/data/*"):
        assert pq.read_table(path) == pq.read_table(tmp_path / "data/data" / path.name)
    assert sorted(os.listdir()) == ["data", "whole"]
    assert pq.read_metadata("data/data/train-00000-of-00001.parquet").num_row_groups == 5  # written as they came


def test_an_edited_transcript_stays_out_of_the_dataset(cli):
    with mock_server(server := Server()) as url:
        command = "data", "gcd/tl", "--prover", "llm", "--base-url", url, "--samples", 9, "--output", "data"
        server.dies_after(9)
        cli(*command, "--concurrency", 1)
        first, *others = kept("data")
        keep([first | {"turns": ["+ 1" + first["turns"][0][1:]]}, *others], "data")
        server.recovers()
        assert "kept 8 of 9" in cli(*command).err


def test_a_kept_rejection_enters_the_dataset_if_todays_verifier_accepts_it(cli, monkeypatch):
    def faulty(self, x, claim, coins):
        raise Reject("a bug")

    with mock_server(server := Server()) as url:
        command = "data", "gcd/tl", "--prover", "llm", "--base-url", url, "--samples", 9, "--output", "data"
        with monkeypatch.context() as patch:
            patch.setattr(Gcd, "verify", faulty)
            server.dies_after(5)
            cli(*command, "--concurrency", 1)
        assert [entry["reason"] for entry in kept("data")] == ["a bug"] * 5
        server.recovers()
        assert "kept 9 of 9" in cli(*command).err and server.paid.total() == 9 + 2
