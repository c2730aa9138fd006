"""Scores replies with a user's reward function, and writes the Python call that gives the same score."""

import inspect
import json
import keyword
import math
import time
from dataclasses import dataclass, field
from typing import Any

from hf_selfprove.checking import trial
from hf_selfprove.checking.wrappers import BARE, Wrapper
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.faults import NO_VERDICT, fault_subject
from hf_selfprove.proofs.provers import RecordedProver
from hf_selfprove.proofs.reward import DatasetRow, Reply, RewardSystem

_MAX_TIMEOUTS = 3
_STAND_INS = {
    "completion_ids": "[None]",
    "trainer_state": "transformers.TrainerState(max_steps=1, epoch=0.0)",
    "log_metric": "print",
    "log_extra": "print",
}


class TooManyTimeouts(Exception):
    """Ends the probing, since each further probe might take as long."""


@dataclass(eq=False)
class Case:
    """One of the user's rows, with what is known of its right reply."""

    place: str
    x: DatasetRow
    answer: str | None = None
    """A right answer that is paid inside `wrapper`."""
    wrapper: Wrapper = BARE
    wrappers: list[Wrapper] = field(default_factory=list)
    """All those in which probes are sent."""
    scores: dict[str, float | None] = field(default_factory=dict)
    """By reply."""
    errors: dict[str, str] = field(default_factory=dict)
    """For each reply that got no score, what the function did, as in "raised KeyError"."""


@dataclass
class Scorer:
    system: RewardSystem
    calls: int = 0
    timeouts: int = 0

    def score(self, case: Case, reply: str) -> float | None:
        """The function is called once for each reply to a row."""
        if reply not in case.scores:
            case.scores[reply] = self.call(case, reply)
        return case.scores[reply]

    def pays(self, case: Case, reply: str) -> bool:
        return (score := self.score(case, reply)) is not None and score >= self.system.threshold

    def call(self, case: Case, reply: str) -> float | None:
        if self.timeouts >= _MAX_TIMEOUTS:
            raise TooManyTimeouts
        self.calls += 1
        started, timeout = time.monotonic(), getattr(self.system, "verify_timeout", None)
        with trial.time_limit(timeout or 0):
            (dialogue,) = driver.run(self.system, RecordedProver([Reply.of(reply)]), [case.x])
        limit = timeout or trial.TIME_LIMIT
        is_late = time.monotonic() - started >= limit
        self.timeouts += is_late
        if dialogue.score is None:
            error = str(dialogue.reason).removesuffix(NO_VERDICT)
            for part in "the reward function", "the verifier":
                error = error.removeprefix(fault_subject(self.system, case.x, part))
            case.errors[reply] = error.strip().removesuffix(".").removesuffix(", so there is no verdict")
        elif is_late and not timeout:  # the function has caught the `TimeoutError`
            case.errors[reply] = f"was still running after {limit:g} seconds"
            return None
        return dialogue.score

    def evidence(self, case: Case, reply: str) -> dict[str, Any]:
        """What a report says of one reply."""
        return {
            "place": case.place,
            "input": json.loads(case.x.model_dump_json()),
            "reply": reply,
            "score": case.scores[reply],
            "call": self._source(case, reply),
        }

    def _source(self, case: Case, reply: str) -> str:
        function = type(self.system).reward_func
        named, written = inspect.signature(function).parameters, []
        arguments = self.system.arguments(case.x, Reply.of(reply))
        for name in sorted(arguments, key=lambda name: name != "completions"):
            if name in _STAND_INS:
                written += [f"{name}={_STAND_INS[name]}"] * (name in named)
            elif name.isidentifier() and not keyword.iskeyword(name):
                written.append(f"{name}={_literal(arguments[name])}")
            else:
                written.append(f"**{_literal({name: arguments[name]})}")
        has_name = inspect.isfunction(function) and function.__name__.isidentifier()
        call = f"{function.__name__ if has_name else 'reward_func'}({', '.join(written)})"
        return f"asyncio.run({call})" if inspect.iscoroutinefunction(function) else call


def _literal(value: Any) -> str:
    """As `repr`, whose `nan` and `inf` are no Python."""
    if type(value) is dict:
        return "{" + ", ".join(f"{key!r}: {_literal(item)}" for key, item in value.items()) + "}"
    if type(value) is list:
        return f"[{', '.join(map(_literal, value))}]"
    return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)
