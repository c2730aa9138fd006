"""Runs a prover against a verifier. Training, evaluation and inference all get their verdicts from `run`.

A verifier's "coins" are its random numbers.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from decimal import localcontext
from random import Random, SystemRandom
from typing import Any, NamedTuple, NoReturn, Protocol

from hf_selfprove.proofs.dialogue import Attempt, Dialogue
from hf_selfprove.proofs.faults import NO_VERDICT, RuleViolation, fault_subject, rejection_by
from hf_selfprove.proofs.messages import ABSTAINED, Challenge, Message, NoReply, Reject, Score
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proofs.values import MAX_DIGITS


class Prover(Protocol):
    def reply(self, dialogues: Sequence[Dialogue]) -> Sequence[object]:
        """The next message of each dialogue, as untrusted data, or a `Reject` where the prover has none."""


class _NoCoins(Random):
    """The coins of a system that states no soundness error. If it drew one, its recorded proofs could be forged."""

    def random(self, *_: int) -> NoReturn:
        raise RuleViolation("a verifier that draws coins has to state its soundness_error")

    getrandbits = random


class _RecordedCoins(SystemRandom):
    """The operating system's coins, recorded in `draws` so that a worker can replay a verifier up to where it was."""

    def __init__(self, draws: list[Any]) -> None:
        super().__init__()
        self._draws, self._position = draws, 0

    def random(self) -> float:
        return self._draw(super().random)

    def getrandbits(self, k: int) -> int:
        return self._draw(super().getrandbits, k)

    randbytes = Random.randbytes  # unlike SystemRandom's, this one goes through `getrandbits`

    def _draw(self, fresh: Callable[..., Any], *args: int) -> Any:
        if self._position == len(self._draws):
            self._draws.append(fresh(*args))
        self._position += 1
        return self._draws[self._position - 1]


_OS_COINS, _NO_COINS = SystemRandom(), _NoCoins()
_BAD_RETURN = "a verifier must return nothing to accept, and raise Reject otherwise"


class _PausedVerifier(NamedTuple):
    """A verifier that waits for the prover's reply to a challenge."""

    state: Any
    """Its generator. For a verifier that runs in worker processes, the list of coins that it has drawn so far."""
    dialogue: Dialogue
    first: Dialogue
    """The first repetition on this input, which holds the verdict."""


@contextmanager
def _exact_decimals() -> Iterator[None]:
    """Python rounds arithmetic on decimals to 28 digits, which would give a verifier a tolerance."""
    with localcontext(prec=10 * MAX_DIGITS):
        yield


@_exact_decimals()
def run(
    system: ProofSystem,
    prover: Prover,
    inputs: Sequence[Message],
    keys: Sequence[str] | None = None,
    *,
    seeded_coins: bool = False,
    earlier: Sequence[Sequence[Attempt]] = (),
) -> list[Dialogue]:
    """Run the protocol on each input up to its verdict. The prover gets all open dialogues in one batch a round.

    Coins come from the operating system. With `seeded_coins`, for training and evaluation only, they are seeded by
    each dialogue's key. An error in the verifier gives that input a fault, and the others go on.
    """
    names = map(str, range(len(inputs))) if keys is None else keys
    dialogues = [Dialogue(x, system.claim_type, key=key) for x, key in zip(inputs, names, strict=True)]
    for first, attempts in zip(dialogues, earlier, strict=False):
        first.earlier = attempts
    runs, randomized = system.runs, system.soundness_error > 0
    is_immutable = system.input_type.is_immutable() and system.claim_type.is_immutable()
    has_private = bool(system.input_type.private_names())
    isolated = getattr(system, "verify_timeout", None) is not None  # such a verifier runs in worker processes
    waiting: list[_PausedVerifier] = []
    # Each claim is fixed before any coin is drawn for it.
    for first, claim in zip(dialogues, prover.reply(dialogues) if dialogues else (), strict=True):
        if (claim := _receive(system, first, first, claim)) is None:
            continue
        if claim.answer is None:
            _reject(first, first, Reject(ABSTAINED))
            continue
        try:
            if runs > 1:
                first.repeats = [
                    replace(first, messages=[claim], key=f"{first.key}/{n}", tokens_read=0, tokens_written=0)
                    for n in range(1, runs)
                ]
            for dialogue in first.repetitions:
                if isolated:
                    waiting.append(_PausedVerifier([], dialogue, first))
                    continue
                coins: Random = _OS_COINS if randomized else _NO_COINS
                if randomized and seeded_coins:
                    coins = Random(f"coins/{dialogue.key}")
                if is_immutable:
                    verifier = system.verify(first.input, claim, coins)
                else:
                    verifier = system.verify(first.input.private_copy(), claim.private_copy(), coins)
                if isinstance(verifier, Score):
                    first.score = float(verifier)
                elif verifier is not None:
                    paused = _PausedVerifier(verifier, dialogue, first)
                    waiting += _send_challenge(system, paused, _next_challenge(verifier, None))
        except Reject as rejection:
            _reject(first, first, rejection_by(system, rejection, first.input) if has_private else rejection)
        except BaseException as error:
            _reject(first, first, rejection_by(system, error, first.input))
    if isolated:
        from hf_selfprove.proofs.workers import reusing_workers  # slow to import, and most systems do not need it

        with reusing_workers():
            _play_rounds(system, prover, waiting, isolated, seeded_coins)
    elif waiting:
        _play_rounds(system, prover, waiting, isolated, seeded_coins)
    for first in dialogues:
        first.accepted = first.reason is None
    return dialogues


def _play_rounds(
    system: ProofSystem, prover: Prover, waiting: list[_PausedVerifier], isolated: bool, seeded_coins: bool
) -> None:
    """Pass challenges to the prover and its replies to the verifiers, until none is waiting."""
    while True:
        if isolated:
            waiting = _advance_in_workers(system, waiting, seeded_coins)
        if not (batch := [paused for paused in waiting if paused.first.reason is None]):
            break
        waiting = []
        for paused, reply in zip(batch, prover.reply([paused.dialogue for paused in batch]), strict=True):
            if paused.first.reason is not None:  # another repetition has just been rejected
                continue
            if (message := _receive(system, paused.first, paused.dialogue, reply)) is None:
                continue
            try:
                if isolated:
                    waiting.append(paused)
                else:
                    waiting += _send_challenge(system, paused, _next_challenge(paused.state, message))
            except BaseException as error:
                _reject(paused.first, paused.dialogue, rejection_by(system, error, paused.first.input))


def _next_challenge(verifier: object, reply: Message | None) -> Challenge | None:
    """Run a verifier up to its next challenge. None if it accepts instead."""
    # Anything else, such as `return False`, must not pass for acceptance.
    if not isinstance(verifier, Generator):
        raise RuleViolation(_BAD_RETURN)
    try:
        challenge = verifier.send(None if reply is None else reply.private_copy())
    except StopIteration as end:
        if end.value is not None:
            raise RuleViolation(_BAD_RETURN) from None
        return None
    if not (isinstance(challenge, Challenge) and isinstance(challenge.message, Message)):
        raise RuleViolation("a verifier must yield Challenge(message, reply_type)")
    challenge.message.require_public()
    challenge.reply_type.require_public()
    return challenge


def _send_challenge(system: ProofSystem, paused: _PausedVerifier, challenge: Challenge | None) -> list[_PausedVerifier]:
    """Add the challenge to the dialogue and return `[paused]`, or return `[]` if the verifier has accepted."""
    if challenge is None:
        return []
    replies_so_far = len(paused.dialogue.messages) // 2 + 1
    if replies_so_far + 1 > system.rounds:
        raise RuleViolation(f"a verifier may ask for no more messages than its rounds, which is {system.rounds}")
    paused.dialogue.messages.append(challenge.message.private_copy())
    paused.dialogue.expects = challenge.reply_type
    return [paused]


def _advance_in_workers(system: ProofSystem, due: list[_PausedVerifier], seeded_coins: bool) -> list[_PausedVerifier]:
    """Run each verifier in a worker process up to its next challenge, and return those that now wait for a reply."""
    if not (due := [paused for paused in due if paused.first.reason is None]):
        return []
    from hf_selfprove.proofs import workers

    jobs = [(d.input, d.messages, f"coins/{d.key}" if seeded_coins else None, draws) for draws, d, _ in due]
    outcomes = workers.call_each(_replay, system, jobs)
    waiting: list[_PausedVerifier] = []
    for (_, dialogue, first), outcome in zip(due, outcomes, strict=True):
        if first.reason is not None:
            continue
        try:
            if isinstance(outcome, workers.Failure):
                raise NoReply(f"{fault_subject(system, first.input)} {outcome.cause}. {NO_VERDICT}")
            if isinstance(outcome, Reject):
                raise outcome
            if isinstance(outcome, Score):
                first.score = float(outcome)
                continue
            challenge, draws = outcome
            waiting += _send_challenge(system, _PausedVerifier(draws, dialogue, first), challenge)
        except (Reject, RuleViolation) as error:
            _reject(first, dialogue, rejection_by(system, error, first.input))
    return waiting


@_exact_decimals()
def _replay(
    system: ProofSystem, x: Message, messages: list[Any], seed: str | None, draws: list[Any]
) -> tuple[Challenge | None, list[Any]] | Score | Reject:
    """In a worker: run the verifier from its start, through the dialogue so far.

    A worker keeps no paused verifier, which would be lost when another dialogue gets that worker killed.
    """
    coins: Random = _NO_COINS
    if system.soundness_error:
        coins = Random(seed) if seed else _RecordedCoins(draws)
    try:
        verifier = system.verify(x.private_copy(), messages[0], coins)
        if isinstance(verifier, Score):
            return verifier
        challenge = None if verifier is None else _next_challenge(verifier, None)
        for asked, reply in zip(messages[1::2], messages[2::2], strict=True):
            if challenge is None or challenge.message != asked:
                raise RuleViolation("the same messages and coins must give the same challenges")
            challenge = _next_challenge(verifier, reply)
        return challenge, draws
    except BaseException as error:
        rejection = rejection_by(system, error, x)
        kind = NoReply if isinstance(rejection, NoReply) else Reject  # a user's subclass might not survive pickling
        return kind(str(rejection), feedback=rejection.feedback, score=rejection.score)


def _receive(system: ProofSystem, first: Dialogue, dialogue: Dialogue, reply: Any) -> Any:
    """Validate the prover's reply, add it to the dialogue, and return it as a message. None if that rejects it.

    Nothing is blanked in such a reason. It quotes the prover, who would learn from a blank which word is private.
    """
    try:
        if isinstance(reply, Reject):
            raise reply
        dialogue.messages.append(dialogue.expects.parse(reply))
    except BaseException as error:
        _reject(first, dialogue, error if isinstance(error, Reject) else rejection_by(system, error, first.input))
        return None
    return dialogue.messages[-1]


def _reject(first: Dialogue, dialogue: Dialogue, rejection: Reject) -> None:
    first.reason = dialogue.reason = str(rejection) or "the verifier gave no reason"
    first.feedback, first.score, first.fault = rejection.feedback, rejection.score, isinstance(rejection, NoReply)
