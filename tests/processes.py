"""`selfprove` in other processes. Most are forks of one that has done the imports, which outlast most tests."""

import gc
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from helpers import ROOT
from toy import INSTALLED

from hf_selfprove.cli.app import main

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["hf_selfprove.training.sweep"])
ACCELERATE = ROOT / "recipes" / "accelerate"
_ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}
_PATIENCE = 300  # seconds


def command(*args):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits it as ignored
    sys.path.append(str(INSTALLED))
    sys.argv = ["selfprove", *map(str, args)]
    main()


def selfprove(*args):
    try:
        command(*args)
    except SystemExit as stop:
        threads = [name.read_text() for name in Path("/proc/self/task").glob("*/comm")]
        assert stop.code or not any("gloo" in name for name in threads), f"{threads} could abort a finished run"
        raise


def _child(function, args, environment, log):
    gc.freeze()
    os.environ.update(environment)
    for stream in 1, 2:
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    function(*args)


@contextmanager
def _running(function, args, log, **environment):
    process = FORKS.Process(target=_child, args=(function, args, environment, log.name))
    process.start()
    try:
        yield process
        process.join(_PATIENCE)
    finally:
        process.kill()


def signal_once(path, number, args):
    """Run a command until `path` exists, then send it a signal. Returns its status and all that it has printed."""
    with tempfile.NamedTemporaryFile() as log:
        with _running(selfprove, args, log) as process:
            deadline = time.monotonic() + _PATIENCE
            while not path.exists() and process.is_alive() and time.monotonic() < deadline:
                time.sleep(0.002)
            assert process.is_alive(), Path(log.name).read_text()
            os.kill(process.pid, number)
        return process.exitcode, Path(log.name).read_text()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def in_two_processes(*args, function=selfprove, environment=(), statuses=(0, 0)):
    """Run a command with the environment that a launcher gives it. Returns all that both have printed."""
    shared = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    with tempfile.NamedTemporaryFile() as log:
        start = partial(_running, function, args, log, **dict(environment) | shared | _ON_LOOPBACK)
        with start(RANK="0", LOCAL_RANK="0") as first, start(RANK="1", LOCAL_RANK="1") as second:
            pass
        printed = Path(log.name).read_text()
    assert (first.exitcode, second.exitcode) == statuses, printed
    return printed


def launch(*args):
    """Two new processes, started by Accelerate's own launcher."""
    launcher = [sys.executable, "-m", "accelerate.commands.launch", "--config_file", ACCELERATE / "multi_cpu.yaml"]
    words = list(map(str, [*launcher, *args]))
    run = subprocess.run(words, env=os.environ | _ON_LOOPBACK, capture_output=True, text=True, timeout=_PATIENCE)
    assert run.returncode == 0, run.stderr
    return run


def in_a_process(function, *args):
    """Its status, and all that it has printed."""
    with tempfile.NamedTemporaryFile() as log:
        with _running(function, args, log) as process:
            pass
        return process.exitcode, Path(log.name).read_text()
