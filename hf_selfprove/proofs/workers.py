"""Worker processes with a time limit, for a verifier that may hang or crash. They are no sandbox.

A worker is forked from the caller when it is needed, so it has the caller's code and data as they are at that moment.
It is killed when the call ends or the caller dies, along with any processes that it started. What `verify` changes
stays in the worker. `admit` and the validators run in the caller's process.
"""

import gc
import io
import os
import pickle
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from enum import Enum
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NamedTuple, NoReturn

import cloudpickle

from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.messages import Message, is_message

_MAX_WORKERS = 8  # by default
_FORK_EVERY = 0.05  # seconds between forks, so that a quick batch is finished by one worker
_shared_workers: "ContextVar[list[_Worker] | None]" = ContextVar("workers", default=None)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _shared_workers.set(None))


class Failure(NamedTuple):
    """The result of a job whose worker timed out or died. `cause` continues a sentence about the verifier."""

    cause: str


@contextmanager
def reusing_workers() -> Iterator[list["_Worker"]]:
    """Within this block, calls share their workers, which have the program's state as of the first call.

    Use it around a loop of small calls, where a fork for each would be slow. Never return to the user's code inside
    it, since that could change the verifier without the workers noticing.
    """
    if (workers := _shared_workers.get()) is not None:
        yield workers
        return
    token = _shared_workers.set(workers := [])
    try:
        yield workers
    finally:
        _shared_workers.reset(token)
        for worker in workers:
            worker.stop()


def call_each(function: Callable[..., Any], system: Any, jobs: Sequence[tuple[Any, ...]]) -> list[Any]:
    """`function(system, *job)` for each job, in order. A call that hangs or ends its process gives a `Failure`."""
    max_workers = getattr(system, "verify_workers", None) or min(_cores(), _MAX_WORKERS)
    pending, results = deque(enumerate(jobs)), [None] * len(jobs)
    busy: dict[_Worker, int] = {}  # with the index of its job
    next_fork = time.monotonic() + _FORK_EVERY
    with reusing_workers() as workers:
        idle = [worker for worker in workers if worker.is_alive and worker.system == system]
        try:
            while pending or busy:
                may_fork = bool(pending) and not idle and len(busy) < max_workers
                if may_fork and (not busy or time.monotonic() >= next_fork):
                    workers.append(_Worker(system))
                    idle.append(workers[-1])
                    next_fork = time.monotonic() + _FORK_EVERY
                while pending and idle:
                    worker, (index, job) = idle.pop(), pending.popleft()
                    busy[worker] = index
                    worker.begin(function, job)
                wake = min(worker.deadline for worker in busy)
                if pending and len(busy) < max_workers:
                    wake = min(wake, next_fork)
                wait([worker.pipe for worker in busy], max(0, wake - time.monotonic()))
                for worker in [worker for worker in busy if worker.is_done()]:
                    results[busy[worker]] = worker.result()
                    del busy[worker]
                    if worker.is_alive:
                        idle.append(worker)
        finally:
            for worker in busy:  # after an error or a Ctrl-C, its late result must not pass for another job's
                worker.stop()
    return results


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Worker:
    """The caller's handle on one forked process, which runs one job at a time."""

    def __init__(self, system: Any) -> None:
        if not hasattr(os, "fork"):
            raise SelfProveError(
                f"The system {system.name!r} sets verify_timeout, which needs a platform that can fork a process. On "
                "Windows, use WSL, or set verify_timeout = None."
            )
        self.system, self.deadline, self.is_alive = system, 0.0, True
        self._classes = {id(kind): kind for kind in (*_subclasses(Message), *_subclasses(Enum))}
        self.pipe, other_end = Pipe()
        _flush()  # or the worker would print the caller's buffered output again
        try:
            self._pid = os.fork()
            if not self._pid:
                self._serve(other_end)
            # If the caller dies, this shell's input closes, and it kills the worker's process group.
            # A thread in the worker could not do that while a verifier holds the GIL.
            watch = ["/bin/sh", "-c", f"read _; kill -9 -{self._pid} 2>/dev/null"]
            self._watcher = subprocess.Popen(watch, stdin=subprocess.PIPE, start_new_session=True)
        except OSError as error:
            self.pipe.close()
            raise SelfProveError(
                f"No worker process can be started for the verify_timeout of {system.name!r}: {error.strerror}. Free "
                "some memory, or lower verify_workers."
            ) from None
        finally:
            other_end.close()

    def _serve(self, pipe: Connection) -> NoReturn:
        """The worker's main loop. It must never return into the caller's code, nor run the caller's exit handlers."""
        try:
            os.setsid()
            self.pipe.close()
            gc.freeze()  # a collection would make a private copy of every page that holds an object
            if torch := sys.modules.get("torch"):
                torch.set_num_threads(1)  # its threads do not survive a fork, and it would wait for them
            while True:
                function, job = _loads(pipe.recv_bytes(), self._classes)
                result = _dumps(function(self.system, *job), self._classes)
                _flush()
                pipe.send_bytes(result)
        finally:
            os._exit(1)

    def begin(self, function: Callable[..., Any], job: tuple[Any, ...]) -> None:
        with suppress(ConnectionError):  # the worker has died, which `result` reports
            self.pipe.send_bytes(_dumps((function, job), self._classes))
        self.deadline = time.monotonic() + self.system.verify_timeout

    def is_done(self) -> bool:
        return self.pipe.poll() or time.monotonic() >= self.deadline

    def result(self) -> Any:
        if not self.pipe.poll():
            self.stop()
            return Failure(f"was still running after its verify_timeout of {self.system.verify_timeout:g} s")
        try:
            return _loads(self.pipe.recv_bytes(), self._classes)
        except (EOFError, ConnectionError):
            status = self.stop()
        names = {-number: number.name for number in signal.Signals}
        return Failure(f"ended its process with {names.get(status, f'status {status}')}")

    def stop(self) -> int:
        """Kills the worker with all that it started, and returns its exit status."""
        if not self.is_alive:
            return 0
        self.is_alive, status = False, 0
        for kill in os.kill, os.killpg:  # a worker that has only just started has no group yet
            with suppress(ProcessLookupError, PermissionError):
                kill(self._pid, signal.SIGKILL)
        self._watcher.kill()
        self._watcher.communicate()
        self.pipe.close()
        with suppress(ChildProcessError):  # the caller ignores SIGCHLD
            status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        return status


def _flush() -> None:
    for stream in sys.stdout, sys.stderr:
        with suppress(AttributeError, ValueError, BrokenPipeError):  # it is missing or closed
            stream.flush()


def _subclasses(base: type) -> Iterator[type]:
    kind: type
    for kind in base.__subclasses__():
        yield kind
        yield from _subclasses(kind)


def _dumps(value: Any, classes: dict[int, type]) -> bytes:
    """Pickle `value`. `classes` existed at the fork, so they are sent as their `id`, even if they cannot be imported.

    Only a class that the verifier has just made, such as a reply type for this one input, is sent whole.
    """

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            return id(value) if id(value) in classes else None

        def reducer_override(self, value: Any) -> Any:
            reduced = super().reducer_override(value)
            if reduced is not NotImplemented and is_message(value):
                # Pydantic keeps the locals of the function that made the class, and those may not be picklable.
                reduced[2][0].pop("__pydantic_parent_namespace__", None)
            return reduced

    Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def _loads(data: bytes, classes: dict[int, type]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: int) -> type:
            return classes[key]

    return Unpickler(io.BytesIO(data)).load()
