"""Running a system's `solve`, `is_right`, `prove`, `strata` and `canonical`, so that an error or an endless loop in
one of them costs one row.

No test tells an endless loop from a slow one, so a call's time limit follows from the times of the calls before it.
The clock is a timer signal that counts processor time: it is cheap to start, and a busy machine does not speed it up.
Signals reach only the main thread, and Windows has no such timer. Elsewhere a call has no limit.
"""

import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TypeVar
from weakref import WeakKeyDictionary

from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.faults import blame, fault_subject, place_of, source_files
from hf_selfprove.proofs.messages import Claim, Message, NoReply
from hf_selfprove.proofs.system import ProofSystem

T = TypeVar("T")

# A call may take _FACTOR times as long as the slowest finished call, within the following limits in seconds.
_FACTOR, _LONGEST = 1000, 600
_LEAST = 5
_LEAST_AT_FIRST = 60  # if no call has finished yet, or the last one was stopped: perhaps every call is slow
_LEAST_IF_IT_LOOPS = 0.1  # once _MAX_STOPS calls were stopped, so that further endless loops do not stall the job
_MAX_STOPS = 3
_TICK = 0.01  # seconds between timer signals


class TooSlow(NoReply):
    """The fault of a row on which a call was stopped."""


class _OutOfTime(BaseException):
    """Stops a call. As a `BaseException`, it passes any `except Exception` in the solver."""


@dataclass
class _History:
    """How the earlier calls to one method of one system class went."""

    slowest: float = 0.0
    stopped: int = 0
    last_finished: bool = False

    def limit(self) -> float:
        least: float = _LEAST if self.last_finished else _LEAST_AT_FIRST
        if self.stopped >= _MAX_STOPS:
            least = _LEAST_IF_IT_LOOPS
        return min(_LONGEST, max(least, _FACTOR * self.slowest))


@dataclass(slots=True)
class _Call:
    system: ProofSystem
    history: _History
    limit: float | None
    spent: float = 0.0
    last_tick: float | None = None


_histories: WeakKeyDictionary[type, defaultdict[str, _History]] = WeakKeyDictionary()
_running: _Call | None = None


def guarded(system: ProofSystem, method: str, x: Message, function: Callable[[], T], limit: float | None = None) -> T:
    """The result of `function`, which runs the system's `method` on `x`. `limit` replaces the usual time limit.

    Raises `NoReply`, with the input and the line, if it raises an error or does not end.
    """
    try:
        if _running or threading.current_thread() is not threading.main_thread() or not _has_timer():
            return function()
        return _timed(system, method, function, limit)
    except (KeyboardInterrupt, SelfProveError):  # a SelfProveError concerns the whole system, not this input
        raise
    except BaseException as error:
        files, subject = source_files(type(system)), fault_subject(system, x, f"`{method}`")
        if not isinstance(error, _OutOfTime):
            raise NoReply(str(blame(error, files, subject, x))) from error
        advice = "" if limit else " If it is only slow, give the system a `solve_timeout` in seconds."
        raise TooSlow(
            f"{subject} was still running at its time limit, in {place_of(error, files) or files[0]}. Mend the loop, "
            f"or leave such inputs out.{advice}"
        ) from None


def canonical_of(system: ProofSystem, x: Message) -> str:
    return guarded(system, "canonical", x, lambda: system.canonical(x))


def strata_of(system: ProofSystem, x: Message) -> dict[str, str]:
    return guarded(system, "strata", x, lambda: dict(system.strata(x)))


def is_right(system: ProofSystem, x: Message, claim: Claim) -> bool | None:
    method = "is_right" if system.defines("is_right") else "solve"
    return guarded(system, method, x, lambda: system.rightness(x, claim))


def _timed(system: ProofSystem, method: str, function: Callable[[], T], limit: float | None) -> T:
    global _running
    if (histories := _histories.get(type(system))) is None:
        histories = _histories[type(system)] = defaultdict(_History)
    history = histories[method]
    call = _Call(system, history, limit)
    try:
        _running = call
        signal.setitimer(signal.ITIMER_VIRTUAL, _TICK, _TICK)
        result = function()
    except _OutOfTime:
        if limit is None:
            history.stopped, history.last_finished = history.stopped + 1, False
        raise
    finally:
        _running = None
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    history.slowest, history.last_finished = max(history.slowest, call.spent), True
    return result


@cache
def _has_timer() -> bool:
    """Also installs the signal handler. That is slower than a quick solver, so it is done once and never undone."""
    if hasattr(signal, "setitimer"):
        signal.signal(signal.SIGVTALRM, _on_tick)
    return hasattr(signal, "setitimer")


def _on_tick(*_: object) -> None:
    if (call := _running) is None:
        return
    now = time.thread_time()
    if call.last_tick is not None:
        # A signal is handled only after native code returns. Count little of that wait, since the work is done by then.
        call.spent += min(now - call.last_tick, 5 * _TICK)
    call.last_tick = now
    if call.spent > (call.limit or getattr(call.system, "solve_timeout", None) or call.history.limit()):
        raise _OutOfTime
