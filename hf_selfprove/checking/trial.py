"""The state that `check`'s tests share, and how they run a prover and decide whether it has fooled the verifier."""

import math
import signal
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from random import Random
from typing import Any, NamedTuple, NoReturn

from hf_selfprove.proofs import driver, guard
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.faults import SystemFault, blame, files_of, place_of, source_files
from hf_selfprove.proofs.fields import plain
from hf_selfprove.proofs.messages import ABSTAINED, Claim, Message, NoReply, Reject
from hf_selfprove.proofs.system import ProofSystem

_REPEAT_EVERY = 13  # one run in this many is kept for the test of repeatability
TIME_LIMIT = 10  # seconds for one dialogue
# The thresholds of the sequential test. A sound verifier is reported with a probability of at most 1 / _ODDS_TO_REPORT.
_ODDS_TO_REPORT, _ODDS_TO_DISMISS, _MAX_RERUNS = 1e12, 0.1, 2000


class Flaw(Exception):
    """Raised to end a test with a counterexample: what went wrong, on which input, and the messages that were sent."""

    def __init__(self, fault: str, x: Message | None = None, sent: Sequence[Any] = ()) -> None:
        self.record: dict[str, Any] = {"fault": fault, "input": plain(x), "dialogue": list(map(plain, sent))}


class LabelledClaim(NamedTuple):
    place: str
    row: dict[str, Any]
    expect: bool


@dataclass
class Trial:
    system: ProofSystem
    """Set to one repetition, so that a flaw shows sooner."""
    rng: Random
    inputs: list[Message] = field(default_factory=list)
    proved: list[Dialogue] = field(default_factory=list)
    """Accepted dialogues. Wrong claims are made by mutating these."""
    tests: list[dict[str, Any]] = field(default_factory=list)
    untested: list[str] = field(default_factory=list)
    verdicts: Counter[bool] = field(default_factory=Counter)
    """How many well-formed claims of dishonest provers the verifier has accepted (True) and rejected (False)."""
    to_repeat: list[tuple[Message, list[Any], str, object]] = field(default_factory=list)
    """Runs for the test of repeatability: the input, the messages sent, the seed of the coins, and the outcome."""
    runs: int = 0
    soundness_tested: bool = False
    """Whether the verifier has judged a claim whose acceptance would have been reported."""
    unjudged: int = 0
    """For how many accepted answers `is_right` or `solve` gave None."""
    _answers: dict[str, Any] = field(default_factory=dict)
    """The first accepted answer to each input. Without a solver, a second and different one shows a flaw."""

    @contextmanager
    def test(self, name: str) -> Iterator[None]:
        """Runs the block as a named test, and records its result. A test that ran no dialogue is not listed."""
        found, before = None, self.runs
        try:
            yield
        except Flaw as counterexample:
            found = counterexample.record
        except Exception as error:
            found = Flaw(self._describe_error(error)).record
        if found or self.runs > before:
            self.tests.append({"name": name, "runs": self.runs - before, "counterexample": found})

    def _describe_error(self, error: Exception) -> str:
        """The message for an error in the system's code. Any other error is ours, and is raised again."""
        if isinstance(error, SystemFault):
            return str(error)
        files = source_files(type(self.system))
        files += [file for annotation in self.system.annotations().values() for file in files_of(annotation)]
        if not place_of(error, files):
            raise error
        return str(blame(error, files, f"The system {self.system.name!r}"))

    def admitted(self, data: Any) -> Message | None:
        """Edited data as an input, if it still is one."""
        with suppress(Reject):
            self.system.admit(x := self.system.input_type.parse(data))
            return x
        return None

    def play(self, x: Message, prover: driver.Prover) -> Dialogue:
        """Run one dialogue. Raises `Flaw` if the system's code fails or runs out of time."""
        sent: list[Any] = []

        class Recording:
            def reply(self, dialogues: Sequence[Dialogue]) -> Sequence[object]:
                replies = prover.reply(dialogues)
                sent[:] = dialogues[0].messages
                if not isinstance(replies[0], NoReply):
                    sent.append(replies[0])
                return replies

        self.runs += 1
        timeouts = sum(getattr(self.system, name, None) or 0 for name in ("verify_timeout", "solve_timeout"))
        try:
            with time_limit(self.system.rounds * timeouts):
                (dialogue,) = driver.run(self.system, Recording(), [x], [str(self.rng.random())], seeded_coins=True)
        except Exception as error:
            raise Flaw(self._describe_error(error), x, sent) from None
        if dialogue.fault:
            raise Flaw(str(dialogue.reason), x, sent)
        if dialogue.messages and self.runs % _REPEAT_EVERY == 1:
            self.to_repeat.append((x, sent, dialogue.key, (dialogue.reason, dialogue.messages)))
        return dialogue

    def keep_accepted(self, dialogue: Dialogue) -> None:
        """Keep an honest claim that was accepted."""
        assert dialogue.claim is not None
        self.proved.append(dialogue)
        self._answers.setdefault(dialogue.input.model_dump_json(), plain(dialogue.claim.answer))

    def attack(self, x: Message, prover: driver.Prover, label: str | None = None) -> Dialogue:
        """Raises `Flaw` if `prover` gets a wrong claim accepted more often than the soundness error allows.

        With a `label`, the claim is known to be wrong, and the label is what to report.
        """

        def judge(run: Dialogue) -> str | None:
            if label:
                return label if run.accepted else None
            return self.wrongly_accepted(run)

        dialogue, error = self.play(x, prover), self.system.soundness_error
        if dialogue.claim is not None and dialogue.reason != ABSTAINED:
            self.verdicts[dialogue.accepted] += 1
            # With a stated error near 1, not even a liar who always wins would be reported, so nothing is tested.
            if not self.soundness_tested and error ** (_MAX_RERUNS / 2) < 1 / _ODDS_TO_REPORT:
                self.soundness_tested = bool(label or (self.proved and self._is_known_wrong(x, dialogue.claim)))
        if not (fault := judge(dialogue)):
            return dialogue
        if error:
            # The liar may have been lucky. Wald's sequential test weighs a win rate of sqrt(error) against `error`.
            odds, wins, runs, suspected = 1.0, 0, 0, math.sqrt(error)
            while _ODDS_TO_DISMISS < odds < _ODDS_TO_REPORT and runs < _MAX_RERUNS and error < 1:
                won = bool(judge(self.play(x, prover)))
                odds *= suspected / error if won else (1 - suspected) / (1 - error)
                wins, runs = wins + won, runs + 1
            if odds < _ODDS_TO_REPORT:
                return dialogue
            fault += f" It passed {wins} of {runs} times, where the stated error of one repetition is {error:.3g}."
        self.soundness_tested = True
        raise Flaw(fault, x, dialogue.messages)

    def _is_right(self, x: Message, claim: Claim) -> bool | None:
        with time_limit(getattr(self.system, "solve_timeout", None) or 0):
            return guard.is_right(self.system, x, claim)

    def _is_known_wrong(self, x: Message, claim: Claim) -> bool:
        with suppress(Exception):  # `is_right` need not handle answers that the verifier rejects
            if (right := self._is_right(x, claim)) is not None or self.system.many_answers:
                return right is False
            return self._answers.get(x.model_dump_json(), plain(claim.answer)) != plain(claim.answer)
        return False

    def wrongly_accepted(self, dialogue: Dialogue) -> str | None:
        """What to report if the dialogue shows that a wrong answer was accepted, and otherwise None."""
        if not dialogue.accepted or dialogue.claim is None:
            return None
        system, x, answer = self.system, dialogue.input, dialogue.claim.answer
        try:
            right = self._is_right(x, dialogue.claim)
        except NoReply as fault:
            raise Flaw(str(fault), x, dialogue.messages) from None
        self.unjudged += right is None
        if right is not None or system.many_answers:
            return "A wrong answer was accepted." if right is False else None
        # A randomized verifier may have accepted this answer by luck, so it is not remembered as the right one.
        answers = dict(self._answers) if system.soundness_error else self._answers
        if (known := answers.setdefault(x.model_dump_json(), plain(answer))) != plain(answer):
            return f"This answer was accepted, and so was {known!r}. If both are right, set many_answers = True."
        return None


@contextmanager
def time_limit(extra: float = 0) -> Iterator[None]:
    """Raises `TimeoutError` in the block after `TIME_LIMIT + extra` seconds, where timer signals are available."""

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
