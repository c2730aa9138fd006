"""A verifier in worker processes: what a hang or a crash costs, what reaches it, and that nothing is left running."""

import importlib
import json
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from random import SystemRandom
from typing import Annotated

import psutil
import pytest
from helpers import draws
from pydantic import Field, PrivateAttr
from systems_of_users import PROVE, write_system
from toy import Copy, Digit, Guess, Number

import hf_selfprove
from hf_selfprove import Challenge, Message, Reject, SelfProveError, check
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.dialogue import critique_of
from hf_selfprove.proofs.provers import HonestProver, RecordedProver
from hf_selfprove.systems import get_system

MISHAPS = """
    verify_timeout = 1

    def verify(self, x, claim, coins):
        import os

        if x.n == 100:
            1 / 0
        while x.n == 500:
            pass
        if x.n == 900:
            os._exit(0)
"""


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def isolated(system, **members):
    kind = type("Isolated", (type(system),), {"__module__": __name__, "verify_timeout": 60, **members})
    return kind(**system.model_dump())


def test_a_raise_a_hang_and_an_exit_cost_one_row_each(cli, tmp_path):
    system = write_system(tmp_path, change=("    def verify(self, x, claim, coins):\n", MISHAPS))
    (tmp_path / "claims.csv").write_text("n,answer\n" + "".join(f"{n},{n % 20}\n" for n in range(1000)))
    result = cli("verify", system, "--file", tmp_path / "claims.csv", "--json")
    assert result.status == 2 and [record["input"]["n"] for record in result.records] == list(range(1000))
    faults = {n: record["reason"] for n, record in enumerate(result.records) if record.get("fault")}
    assert list(faults) == [100, 500, 900]
    assert "ZeroDivisionError" in faults[100] and "last_digit.py, line 21" in faults[100]
    assert "verify_timeout of 1 s" in faults[500] and "ended its process" in faults[900]
    assert [r["verified"] for r in result.records] == [n % 20 < 10 and n not in faults for n in range(1000)]


def test_the_callers_object_judges_as_it_is_now():
    class Banning(Copy):
        verify_timeout = 60
        _banned: set = PrivateAttr(default_factory=lambda: {threading.Lock()})  # which no pickle could carry

        def verify(self, x, claim, coins):
            if claim.answer in self._banned:
                raise Reject(f"7 is banned in {os.getpid()}", feedback="Try 8.")

    def judged():
        return driver.run(system, RecordedProver([{"answer": 7}]), [Number(n=7)])[0]

    system = Banning()
    assert judged().accepted
    system._banned.add(7)
    rejected = judged()
    worker = int(rejected.reason.split()[-1])
    assert worker != os.getpid() and not psutil.pid_exists(worker) and not rejected.fault
    assert critique_of(rejected) == "That was rejected: ? is banned in ?. Try 8."


def test_a_reloaded_module_and_a_table_filled_at_run_time_reach_the_worker(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "edited_checker.py").write_text("BANNED = set()\ndef ok(n, a): return n % a == 0\n")
    checker = importlib.import_module("edited_checker")

    def verify(self, x, claim, coins):
        if not checker.ok(x.n, claim.answer) or claim.answer in checker.BANNED:
            raise Reject("no proper factor")

    def accepted():
        return [a for a in (1, 7) if hf_selfprove.verify(system, {"input": {"n": 91}, "answer": a})["verified"]]

    system = isolated(Copy(), verify=verify)
    assert accepted() == [1, 7]
    (tmp_path / "edited_checker.py").write_text("BANNED = set()\ndef ok(n, a): return 1 < a < n and n % a == 0\n")
    importlib.reload(checker)
    assert accepted() == [7]
    checker.BANNED.add(7)
    assert accepted() == []


def test_a_reply_type_that_the_verifier_makes_reaches_the_prover():
    def verify(self, x, claim, coins):
        lock = threading.Lock()  # noqa: F841 (a local that cannot be pickled, and need not be)

        class Digits(Message):
            digits: Annotated[list[int], Field(max_length=x.n)]

        if (yield Challenge(x, Digits)).digits != [1, 2]:
            raise Reject("wrong digits")

    class Counting:
        def reply(self, dialogues):
            return [{"digits": [1, 2]} if each.messages else {"answer": 0} for each in dialogues]

    short, long = driver.run(isolated(Copy(), verify=verify, rounds=2), Counting(), [Number(n=1), Number(n=2)])
    assert long.accepted and "digits" in short.reason and not short.fault


def test_slow_verifiers_run_side_by_side_and_what_they_print_appears_once(tmp_path, capfd):
    def verify(self, x, claim, coins):
        (tmp_path / str(x.n)).touch()
        wait_until(lambda: len(list(tmp_path.iterdir())) == 3)
        print(f"judged {x.n}")

    print("before", end=" ")
    system = isolated(Copy(), verify=verify, verify_workers=3)
    assert all(each.accepted for each in driver.run(system, HonestProver(system), [Number(n=n) for n in range(3)]))
    assert sorted(re.findall(r"before|judged \d", capfd.readouterr().out)) == [
        "before",
        *map("judged {}".format, "012"),
    ]


def test_a_platform_without_fork_is_refused(monkeypatch):
    monkeypatch.delattr(os, "fork")
    with pytest.raises(SelfProveError, match="verify_timeout = None"):
        hf_selfprove.verify(isolated(Copy()), {"input": {"n": 7}, "answer": 7})


@pytest.mark.parametrize("name", ["sumcheck", "graph-isomorphism"])
def test_rounds_and_seeded_coins_go_as_they_do_inline_and_other_coins_are_fresh(name):
    def dialogues(system, prover, **options):
        done = driver.run(system, prover, inputs, **options)
        return [(each.accepted, each.reason, [repeat.messages for repeat in each.repetitions]) for each in done]

    inline = get_system(name, {"repetitions": 2})
    apart, inputs, honest = isolated(inline), draws(inline, 6), HonestProver(inline)
    assert dialogues(apart, honest, seeded_coins=True) == dialogues(inline, honest, seeded_coins=True)
    first, second = dialogues(apart, honest), dialogues(apart, honest)
    assert first != second and all(accepted for accepted, _, _ in first + second)
    lies = [dialogues(system, next(iter(inline.cheaters().values())), seeded_coins=True) for system in (apart, inline)]
    assert [lie[:2] for lie in lies[0]] == [lie[:2] for lie in lies[1]] and not all(lie[0] for lie in lies[0])


def test_a_crash_in_a_later_round_spares_the_dialogues_that_wait():
    def verify(self, x, claim, coins):
        yield from Guess.verify(Guess(challenges=1), x, claim, coins)
        if x.n == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        source = SystemRandom() if x.n == 3 else coins
        yield Challenge(Number(n=int.from_bytes(source.randbytes(16))), Digit)

    system = isolated(Guess(), verify=verify, verify_workers=1)
    dialogues = driver.run(system, HonestProver(system), [Number(n=n) for n in (1, 2, 3, 4)])
    assert [(d.accepted, d.fault) for d in dialogues] == [(True, False), (False, True), (False, True), (True, False)]
    assert "SIGKILL" in dialogues[1].reason and "the same challenges" in dialogues[2].reason


SCRIPT = """
import json, os, re, subprocess, sys
from enum import Enum
from pathlib import Path
from pydantic import field_validator
from hf_selfprove import Challenge, Claim, Message, ProofSystem, Reject
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.provers import HonestProver

class Job(Enum):
    ASK, RAISE, HANG = "ask", "raise", "hang"

class Task(Message):
    job: Job
    n: int

    @field_validator("n")
    @classmethod
    def doubled(cls, n):
        return 2 * n

class Answer(Claim):
    answer: int

class Scripted(ProofSystem[Task, Answer]):
    rounds, verify_timeout, verify_workers = 2, float(sys.argv[2]), 1

    def verify(self, x, claim, coins):
        if x.job is Job.RAISE:
            raise KeyError(x.n)
        if x.job is Job.HANG:
            solver = subprocess.Popen(["sleep", "600"])
            Path(sys.argv[1]).write_text(f"{os.getpid()} {solver.pid}")
            re.match("(a+)+$", "a" * 99 + "b")  # never gives up the GIL
        if (yield Challenge(Task(job=Job.ASK, n=x.n), Answer)).answer != 4:
            raise Reject("wrong echo")

    def prove(self, x):
        yield Answer(answer=(yield Answer(answer=0)).n)

validator = vars(Task)["doubled"]
dialogues = driver.run(Scripted(), HonestProver(Scripted()), [Task(job=job, n=1) for job in Job])
print(json.dumps([dialogue.reason for dialogue in dialogues]), flush=True)
assert vars(Task)["doubled"] is validator
sys.stdin.read()
"""


@pytest.mark.parametrize("end", ["time limit", signal.SIGINT, signal.SIGKILL])
def test_a_scripts_own_system_runs_and_its_hung_solver_dies(tmp_path, end):
    pids, limit = tmp_path / "pids", "1" if end == "time limit" else "600"
    command = [sys.executable, "-c", SCRIPT, pids, limit]  # which, like a notebook, has no file
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job ignores it
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, preexec_fn=heed_ctrl_c) as script:
        try:
            wait_until(lambda: script.poll() is not None or (pids.exists() and pids.read_text()))
            if end == "time limit":
                asked, raised, hung = json.loads(script.stdout.readline())
                assert asked is None and "KeyError (2) in <string>, line 30" in raised and "still running" in hung
            else:
                script.send_signal(end)
            wait_until(lambda: all(is_gone(int(pid)) for pid in pids.read_text().split()))
            rest = [child.pid for child in psutil.Process(script.pid).children(recursive=True)]
            script.stdin.close()
            assert script.wait(60) == (0 if end == "time limit" else -end)
            wait_until(lambda: all(map(is_gone, rest)))
        finally:
            script.kill()


def accepts_seven():
    return hf_selfprove.verify(isolated(Copy()), {"input": {"n": 7}, "answer": 7})["verified"]


def test_a_forked_process_has_workers_of_its_own_and_can_exit():
    assert accepts_seven()
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not accepts_seven()))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0 and accepts_seven()


def test_check_reports_the_hang_of_an_isolated_verifier(tmp_path):
    hang = ("        if claim", "        while claim.answer < 0: pass\n        if claim")
    report = check(write_system(tmp_path, PROVE, "    verify_timeout = 0.5", change=hang), file=[{"n": 17}], samples=1)
    found = {test["name"]: test["counterexample"] for test in report["tests"]}
    assert not found["completeness"] and "verify_timeout" in found["malformed messages"]["fault"]


def test_a_timeout_of_the_systems_own_asks_for_nothing(tmp_path):
    here = ("x.n % 10", "__import__('os').getpid() + self.timeout")
    system = write_system(tmp_path, "    timeout: int = 5", change=here)
    assert hf_selfprove.verify(system, {"input": {"n": 17}, "answer": os.getpid() + 5})["verified"]


@pytest.mark.parametrize("member", ["verify_timeout = 0", "verify_timeout = '5'", "verify_workers = 1.5"])
def test_a_limit_that_is_no_positive_number_is_refused(cli, tmp_path, member):
    cli("verify", write_system(tmp_path, f"    {member}"), 17, 7).refused("has to be a positive")
