"""`selfprove` in other processes. Most are forks of one that has done the imports, which outlast most tests."""

import gc
import multiprocessing
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from helpers import ROOT
from toy import TOYS

from hf_selfprove.cli.app import main
from hf_selfprove.systems import SYSTEMS

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["hf_selfprove.legibility.run", "hf_selfprove.training.sweep"])
ACCELERATE = ROOT / "recipes" / "accelerate"
_ON_THIS_CPU = {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
_PATIENCE = 300  # seconds


def _selfprove(args, environment, log):
    gc.freeze()
    os.environ.update(environment)
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 2)
    SYSTEMS.update({system.name: system for system in TOYS})
    sys.argv = ["selfprove", *args]
    try:
        main()
    except SystemExit as stop:
        threads = [name.read_text() for name in Path("/proc/self/task").glob("*/comm")]
        assert stop.code or not any("gloo" in name for name in threads), f"{threads} could abort a finished run"
        raise


@contextmanager
def _running(args, log, **environment):
    process = FORKS.Process(target=_selfprove, args=(list(map(str, args)), environment, log.name))
    process.start()
    try:
        yield process
        process.join(_PATIENCE)
    finally:
        process.kill()


def signal_once(path, number, args):
    """Run a command until `path` exists, then send it a signal. Returns its status and its standard error."""
    with tempfile.NamedTemporaryFile() as log:
        with _running(args, log) as process:
            deadline = time.monotonic() + _PATIENCE
            while not path.exists() and process.is_alive() and time.monotonic() < deadline:
                time.sleep(0.002)
            assert process.is_alive(), Path(log.name).read_text()
            os.kill(process.pid, number)
        return process.exitcode, Path(log.name).read_text()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def in_two_processes(*args):
    """Run a command with the environment that a launcher gives it. Returns the standard error of both."""
    shared = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    shared |= _ON_THIS_CPU
    with tempfile.NamedTemporaryFile() as log:
        with ExitStack() as stack:
            ranks = [stack.enter_context(_running(args, log, RANK=rank, LOCAL_RANK=rank, **shared)) for rank in "01"]
        err = Path(log.name).read_text()
    assert [rank.exitcode for rank in ranks] == [0, 0], err
    return err


def launch(*args):
    """Two new processes, started by Accelerate's own launcher."""
    launcher = [sys.executable, "-m", "accelerate.commands.launch", "--config_file", ACCELERATE / "multi_cpu.yaml"]
    command = list(map(str, [*launcher, *args]))
    run = subprocess.run(command, env=os.environ | _ON_THIS_CPU, capture_output=True, text=True, timeout=_PATIENCE)
    assert run.returncode == 0, run.stderr
    return run
