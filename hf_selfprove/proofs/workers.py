"""Worker processes with a time limit, for a verifier that may hang or crash. They are no sandbox.

Each worker is a loky executor of its own, so that killing one costs only the call that it was running.

A worker is killed with the processes that it started. Workers are reused, and end with the program, however that ends.
Each call gets the system as it is at that moment, private attributes included, and what `verify` changes stays in the
worker. `admit` and the validators stay in the caller's process. A verifier that asks another question when it is run
again with the same coins and replies is at fault.
"""

import hashlib
import io
import operator
import os
import pickle
import re
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.util import Finalize
from types import ModuleType
from typing import Any, NamedTuple

import cloudpickle
import loky
from pydantic import BaseModel

from hf_selfprove.errors import SelfProveError, first_line

_MAX_WORKERS = 8  # by default
_MAX_IDLE = 16  # of other systems
_idle: "list[_Worker]" = []
_lock = threading.Lock()
_loaded: dict[str, tuple[Any, list[type]]] = {}  # in a worker: the system and its classes, under their digest
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


class Lost(NamedTuple):
    cause: str


def call_each(
    function: Callable[..., Any], system: Any, jobs: Sequence[tuple[Any, ...]], timeout: float, count: int | None
) -> list[Any]:
    """`function(system, *job)` for each job, in order. A call that hangs or ends its process gives a `Lost`."""
    copy, pending, results = _Copy(system), deque(enumerate(jobs)), [None] * len(jobs)
    # A process that was started for another class, or in other surroundings, could hold code that is out of date.
    context = type(system), os.getcwd(), list(sys.path), dict(os.environ)
    count = min(len(jobs), count or min(loky.cpu_count(), _MAX_WORKERS))
    with _lock:
        workers = [worker for worker in _idle if worker.context == context][:count]
        _idle[:] = [worker for worker in _idle if worker not in workers]
        for worker in [worker for worker in _idle if worker.context != context][:-_MAX_IDLE]:
            _idle.remove(worker)
            worker.stop()
    workers += [_Worker(context) for _ in range(count - len(workers))]

    def serve(worker: _Worker) -> None:
        while True:
            try:
                index, job = pending.popleft()
            except IndexError:
                return
            results[index] = worker.call(copy, _dumps((function, job), copy.classes), timeout)

    with ThreadPoolExecutor(count) as threads:
        try:
            list(threads.map(serve, workers))
        except BaseException:  # such as Ctrl-C, which must not wait for a call that hangs
            pending.clear()
            for worker in workers:
                worker.stop()
            raise
    with _lock:
        _idle.extend(workers)
    return results


class _Copy(cloudpickle.Pickler):
    """The caller's object as it is now, with its private attributes and any classes that a worker cannot import."""

    def __init__(self, system: Any) -> None:
        super().__init__(file := io.BytesIO())
        self.name: str = system.name
        self.classes: list[type] = []
        try:
            self.dump(system)
            self.dump(list(self.classes))
        except Exception as error:
            raise _cannot_isolate(self.name, error) from error
        modules = dict.fromkeys(sys.modules.get(kind.__module__) for kind in self.classes)
        sources = [(m.__name__, m.__file__, m.__source__) for m in modules if m and "__source__" in vars(m)]
        self.data = sources, file.getvalue()
        self.digest = hashlib.sha256(file.getvalue()).hexdigest()

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, type):
            return super().reducer_override(value)
        self.classes.append(value)
        if not issubclass(value, BaseModel) or value is BaseModel:
            return super().reducer_override(value)
        if origin := value.__pydantic_generic_metadata__["origin"]:  # no import finds ProofSystem[Input, Answer]
            return operator.getitem, (origin, value.__pydantic_generic_metadata__["args"])
        if (reduced := super().reducer_override(value)) is not NotImplemented:
            reduced[2][0].pop("__pydantic_parent_namespace__", None)  # every local of the function that defined it
        return reduced


def _dumps(value: Any, classes: list[type]) -> bytes:
    """Names each of `classes` by its place. One that came back whole would overwrite the methods of the caller's."""
    places = {id(kind): place for place, kind in enumerate(classes)}

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            return places.get(id(value))

    Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def _loads(data: bytes, classes: list[type]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: int) -> type:
            return classes[place]

    return Unpickler(io.BytesIO(data)).load()


def _cannot_isolate(name: str, error: Exception) -> SelfProveError:
    return SelfProveError(
        f"The system {name!r} sets verify_timeout, but cannot be copied to a worker process: {first_line(error)}. "
        "Open files, connections and solvers inside `verify`, and do not keep them on the system."
    )


class _Worker:
    """Starts its process at the first call, and again after a call that has lost it."""

    def __init__(self, context: object) -> None:
        self.context = context
        self._executor: Any = None
        self.stop: Callable[[], object] = lambda: None

    def call(self, copy: _Copy, job: bytes, timeout: float) -> Any:
        try:
            if not self._executor:
                self._load(copy)
            while (result := self._executor.submit(_call, copy.digest, job).result(timeout)) is None:
                self._load(copy)
            return _loads(result, copy.classes)
        except TimeoutError:
            lost = f"was still running after its verify_timeout of {timeout:g} s"
        except loky.BrokenProcessPool as error:
            lost = " with ".join(["ended its process", *re.findall(r"\{(\w+\(-?\d+\))\}", str(error))])  # SIGSEGV(-11)
        self.stop()
        self._executor = None
        return Lost(lost)

    def _load(self, copy: _Copy) -> None:
        """Not under the time limit, since imports can be slow."""
        try:
            if not self._executor:
                watched, lifeline = Pipe(duplex=False)
                self._executor = loky.ProcessPoolExecutor(1, initializer=_start, initargs=(watched,))
                # Runs at exit too, where a caller that multiprocessing has started would wait for its idle workers.
                self.stop = Finalize(None, _kill, (self._executor, lifeline), exitpriority=20)
            self._executor.submit(_load, copy.digest, *copy.data).result()
        except Exception as error:
            raise _cannot_isolate(copy.name, error) from error


def _kill(executor: Any, lifeline: Connection) -> None:
    executor.shutdown(kill_workers=True)
    lifeline.close()


def _start(watched: Connection) -> None:
    """Once the caller closes the pipe, or dies, a shell kills this worker's process group and so all that it started.

    A thread could not do that while a verifier holds the GIL.
    """
    if os.name == "posix":
        os.setsid()
        watch = "exec 3<&0; (read _ <&3; kill -9 0) >/dev/null 2>&1 &"
        subprocess.run(["/bin/sh", "-c", watch], stdin=watched.fileno(), check=True)


def _load(digest: str, sources: list[tuple[str, str, bytes]], pickled: bytes) -> None:
    for name, path, code in sources:  # a system's file, as the caller read it
        if name not in sys.modules:
            module = sys.modules[name] = ModuleType(name)
            module.__file__ = path
            exec(compile(code, path, "exec"), vars(module))
    unpickler = pickle.Unpickler(io.BytesIO(pickled))
    _loaded.clear()
    _loaded[digest] = unpickler.load(), unpickler.load()


def _call(digest: str, job: bytes) -> bytes | None:
    """None if this process has to be sent the system first."""
    if digest not in _loaded:
        return None
    system, classes = _loaded[digest]
    function, arguments = _loads(job, classes)
    return _dumps(function(system, *arguments), classes)
