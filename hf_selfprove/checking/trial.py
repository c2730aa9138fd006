"""One verifier on trial: running provers against it, telling a wrong answer, and keeping what was found."""

import math
import signal
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from random import Random
from typing import Any, NamedTuple, NoReturn

from hf_selfprove.proofs import driver, guard
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.faults import SystemFault, blame, files_of, place_of, source_files
from hf_selfprove.proofs.fields import plain
from hf_selfprove.proofs.messages import ABSTAINED, Claim, Message, NoReply
from hf_selfprove.proofs.system import ProofSystem

_REPEAT_EVERY = 13  # one run in so many is kept, to be repeated
TIME_LIMIT = 10  # seconds for one dialogue
# A sound verifier is blamed for one lucky liar with a chance of at most 1 in _CERTAIN.
_CERTAIN, _DOUBTFUL, _MAX_RERUNS = 1e12, 0.1, 2000


class Found(Exception):
    """Ends a test with its counterexample."""

    def __init__(self, fault: str, x: Message | None = None, said: Sequence[Any] = ()) -> None:
        self.record: dict[str, Any] = {"fault": fault, "input": plain(x), "dialogue": list(map(plain, said))}


class Labelled(NamedTuple):
    place: str
    row: dict[str, Any]
    expect: bool


@dataclass
class Trial:
    system: ProofSystem
    """With one repetition, at which a flaw shows soonest."""
    rng: Random
    inputs: list[Message] = field(default_factory=list)
    proved: list[Dialogue] = field(default_factory=list)
    """Accepted dialogues, which the liars draw on."""
    tests: list[dict[str, Any]] = field(default_factory=list)
    untested: list[str] = field(default_factory=list)
    verdicts: Counter[bool] = field(default_factory=Counter)
    """Of the verifier itself, on well-formed claims."""
    samples: list[tuple[Message, list[Any], str, object]] = field(default_factory=list)
    """Some runs, to be repeated: the input, what was said, the key, and how it went."""
    runs: int = 0
    soundness_tested: bool = False
    """Whether the verifier has judged a claim whose acceptance would have been reported."""
    unjudged: int = 0
    """How many accepted answers the system's reference had no opinion on."""
    _answers: dict[str, Any] = field(default_factory=dict)

    @contextmanager
    def test(self, name: str) -> Iterator[None]:
        """A test that ran nothing is not listed as passed."""
        found, before = None, self.runs
        try:
            yield
        except Found as counterexample:
            found = counterexample.record
        except Exception as error:
            found = Found(self._blamed(error)).record
        if found or self.runs > before:
            self.tests.append({"name": name, "runs": self.runs - before, "counterexample": found})

    def _blamed(self, error: Exception) -> str:
        """An error that did not come through the system's code is raised again."""
        if isinstance(error, SystemFault):
            return str(error)
        files = source_files(type(self.system))
        files += [file for annotation in self.system.annotations().values() for file in files_of(annotation)]
        if not place_of(error, files):
            raise error
        return str(blame(error, files, f"The system {self.system.name!r}"))

    def play(self, x: Message, prover: driver.Prover) -> Dialogue:
        said: list[Any] = []

        class Overheard:
            def reply(self, dialogues: Sequence[Dialogue]) -> Sequence[object]:
                replies = prover.reply(dialogues)
                said[:] = dialogues[0].messages
                if not isinstance(replies[0], NoReply):
                    said.append(replies[0])
                return replies

        self.runs += 1
        allowed = sum(getattr(self.system, name, None) or 0 for name in ("verify_timeout", "solve_timeout"))
        try:
            with time_limit(self.system.rounds * allowed):
                (dialogue,) = driver.run(self.system, Overheard(), [x], [str(self.rng.random())], seeded_coins=True)
        except Exception as error:
            raise Found(self._blamed(error), x, said) from None
        if dialogue.fault:
            raise Found(str(dialogue.reason), x, said)
        if dialogue.messages and self.runs % _REPEAT_EVERY == 1:
            self.samples.append((x, said, dialogue.key, (dialogue.reason, dialogue.messages)))
        return dialogue

    def trust(self, dialogue: Dialogue) -> None:
        """Keep an honest claim that was accepted."""
        assert dialogue.claim is not None
        self.proved.append(dialogue)
        self._answers.setdefault(dialogue.input.model_dump_json(), plain(dialogue.claim.answer))

    def attack(self, x: Message, prover: driver.Prover, label: str | None = None) -> Dialogue:
        """Raises `Found` if `prover` gets a wrong claim accepted more often than the system allows.

        With a `label`, the claim is known to be wrong, and the label is what to report.
        """
        dialogue, allowed = self.play(x, prover), self.system.soundness_error
        judge: Callable[[Dialogue], str | None] = self.wrongly_accepted
        if label:
            judge = lambda run: label if run.accepted else None  # noqa: E731
        if dialogue.claim is not None and dialogue.reason != ABSTAINED:
            self.verdicts[dialogue.accepted] += 1
            # With a stated error near 1, even a liar who always wins could be lucky.
            if not self.soundness_tested and allowed ** (_MAX_RERUNS / 2) < 1 / _CERTAIN:
                self.soundness_tested = bool(label or (self.proved and self._is_known_wrong(x, dialogue.claim)))
        if not (fault := judge(dialogue)):
            return dialogue
        if allowed:
            # A sequential test of the stated error against its square root.
            odds, wins, runs, suspected = 1.0, 0, 0, math.sqrt(allowed)
            while _DOUBTFUL < odds < _CERTAIN and runs < _MAX_RERUNS and allowed < 1:
                won = bool(judge(self.play(x, prover)))
                odds *= suspected / allowed if won else (1 - suspected) / (1 - allowed)
                wins, runs = wins + won, runs + 1
            if odds < _CERTAIN:
                return dialogue
            fault += f" It passed {wins} of {runs} times, where the stated error of one repetition is {allowed:.3g}."
        self.soundness_tested = True
        raise Found(fault, x, dialogue.messages)

    def _is_right(self, x: Message, claim: Claim) -> bool | None:
        with time_limit(getattr(self.system, "solve_timeout", None) or 0):
            return guard.is_right(self.system, x, claim)

    def _is_known_wrong(self, x: Message, claim: Claim) -> bool:
        with suppress(Exception):  # a reference need not cope with answers that the verifier rejects
            if (right := self._is_right(x, claim)) is not None or self.system.many_answers:
                return right is False
            return self._answers.get(x.model_dump_json(), plain(claim.answer)) != plain(claim.answer)
        return False

    def wrongly_accepted(self, dialogue: Dialogue) -> str | None:
        if not dialogue.accepted or dialogue.claim is None:
            return None
        system, x, answer = self.system, dialogue.input, dialogue.claim.answer
        try:
            right = self._is_right(x, dialogue.claim)
        except NoReply as fault:
            raise Found(str(fault), x, dialogue.messages) from None
        self.unjudged += right is None
        if right is not None or system.many_answers:
            return "A wrong answer was accepted." if right is False else None
        answers = self._answers if not system.soundness_error else dict(self._answers)  # a lucky lie is no reference
        if (known := answers.setdefault(x.model_dump_json(), plain(answer))) != plain(answer):
            return f"This answer was accepted, and so was {known!r}. If both are right, set many_answers = True."
        return None


@contextmanager
def time_limit(extra: float = 0) -> Iterator[None]:
    """Where the platform has timers. The error names the line at which the time ran out."""

    def stop(*_: object) -> NoReturn:
        raise TimeoutError(f"it was still running after {TIME_LIMIT + extra:g} seconds")

    if not hasattr(signal, "setitimer") or threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, TIME_LIMIT + extra)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
