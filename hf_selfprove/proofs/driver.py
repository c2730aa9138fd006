"""The one place where a verifier is run. Training, evaluation and inference all come through `run`."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from decimal import localcontext
from random import Random, SystemRandom
from typing import Any, NamedTuple, NoReturn, Protocol

from hf_selfprove.proofs.dialogue import Attempt, Dialogue
from hf_selfprove.proofs.faults import NO_VERDICT, Breach, culprit_of, fault_of
from hf_selfprove.proofs.messages import ABSTAINED, Challenge, Message, NoReply, Reject
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proofs.values import MAX_DIGITS


class Prover(Protocol):
    def reply(self, dialogues: Sequence[Dialogue]) -> Sequence[object]:
        """The next message of each dialogue, as untrusted data, or a `Reject` where the prover has none."""


class _NoCoins(Random):
    """For a system that states no soundness error. Its records could be forged if it drew a coin after all."""

    def random(self, *_: int) -> NoReturn:
        raise Breach("a verifier that draws coins has to state its soundness_error")

    getrandbits = random


class _TapedCoins(SystemRandom):
    """The operating system's coins, noted on a tape, so that a worker can run a verifier again to where it was."""

    def __init__(self, tape: list[Any]) -> None:
        super().__init__()
        self._tape, self._drawn = tape, 0

    def random(self) -> float:
        return self._draw(super().random)

    def getrandbits(self, k: int) -> int:
        return self._draw(super().getrandbits, k)

    randbytes = Random.randbytes  # by way of `getrandbits`

    def _draw(self, fresh: Callable[..., Any], *args: int) -> Any:
        if self._drawn == len(self._tape):
            self._tape.append(fresh(*args))
        self._drawn += 1
        return self._tape[self._drawn - 1]


_OS_COINS, _NO_COINS = SystemRandom(), _NoCoins()


@contextmanager
def _unrounded() -> Iterator[None]:
    """Python rounds arithmetic on decimals to 28 digits, which would give a verifier a tolerance."""
    with localcontext(prec=10 * MAX_DIGITS):
        yield


@_unrounded()
def run(
    system: ProofSystem,
    prover: Prover,
    inputs: Sequence[Message],
    keys: Sequence[str] | None = None,
    *,
    seeded_coins: bool = False,
    earlier: Sequence[Sequence[Attempt]] = (),
) -> list[Dialogue]:
    """Take each input to a verdict. All open repetitions advance together, one round at a time.

    Coins come from the operating system. With `seeded_coins`, for training and evaluation only, they
    follow from each dialogue's key. An error in the verifier gives that input a fault, and the others go on.
    """
    names = map(str, range(len(inputs))) if keys is None else keys
    dialogues = [Dialogue(x, system.claim_type, key=key) for x, key in zip(inputs, names, strict=True)]
    for first, attempts in zip(dialogues, earlier, strict=False):
        first.earlier = attempts
    runs, randomized = system.runs, system.soundness_error > 0
    shares = system.input_type.is_immutable() and system.claim_type.is_immutable()
    isolated = getattr(system, "verify_timeout", None) is not None
    waiting: list[_Paused] = []
    # Each claim is fixed before any coin is drawn for it.
    for first, claim in zip(dialogues, prover.reply(dialogues) if dialogues else (), strict=True):
        try:
            claim = _receive(first, claim)
            if claim.answer is None:
                raise Reject(ABSTAINED)
            if runs > 1:
                first.repeats = [
                    replace(first, messages=[claim], key=f"{first.key}/{n}", tokens_read=0, tokens_written=0)
                    for n in range(1, runs)
                ]
            for dialogue in first.repetitions:
                if isolated:
                    waiting.append(_Paused([], dialogue, first))
                    continue
                coins = _NO_COINS if not randomized else Random(f"coins/{dialogue.key}") if seeded_coins else _OS_COINS
                x, told = (first.input, claim) if shares else (first.input.private_copy(), claim.private_copy())
                if (verifier := system.verify(x, told, coins)) is not None:
                    waiting += _ask(system, _Paused(verifier, dialogue, first), _next_challenge(verifier, None))
        except BaseException as error:
            _end(first, first, _rejection(system, first.input, error))
    if isolated:
        from hf_selfprove.proofs.workers import reusing_workers  # slow to import, and most systems do without

        with reusing_workers():
            _play_rounds(system, prover, waiting, isolated, seeded_coins)
    elif waiting:
        _play_rounds(system, prover, waiting, isolated, seeded_coins)
    for first in dialogues:
        first.accepted = first.reason is None
    return dialogues


def _play_rounds(
    system: ProofSystem, prover: Prover, waiting: "list[_Paused]", isolated: bool, seeded_coins: bool
) -> None:
    """Pass challenges to the prover and its replies to the verifiers, until none is waiting."""
    while True:
        if isolated:
            waiting = _advance_in_workers(system, waiting, seeded_coins)
        if not (batch := [paused for paused in waiting if paused.first.reason is None]):
            break
        waiting = []
        for paused, reply in zip(batch, prover.reply([paused.dialogue for paused in batch]), strict=True):
            try:
                if paused.first.reason is None:
                    reply = _receive(paused.dialogue, reply)
                    waiting += [paused] if isolated else _ask(system, paused, _next_challenge(paused.state, reply))
            except BaseException as error:
                _end(paused.first, paused.dialogue, _rejection(system, paused.first.input, error))


class _Paused(NamedTuple):
    state: Any
    """The verifier's generator, or for an isolated verifier the coins that it has drawn."""
    dialogue: Dialogue
    first: Dialogue


def _next_challenge(verifier: object, reply: Message | None) -> Challenge | None:
    """Run a verifier up to its next challenge. None if it accepts instead."""
    # Anything else, such as `return False`, must not pass for acceptance.
    if not isinstance(verifier, Generator):
        raise Breach("a verifier must return nothing to accept, and raise Reject otherwise")
    try:
        challenge = verifier.send(None if reply is None else reply.private_copy())
    except StopIteration as end:
        if end.value is not None:
            raise Breach("a verifier must return nothing to accept, and raise Reject otherwise") from None
        return None
    if not (isinstance(challenge, Challenge) and isinstance(challenge.message, Message)):
        raise Breach("a verifier must yield Challenge(message, reply_type)")
    return challenge


def _ask(system: ProofSystem, paused: _Paused, challenge: Challenge | None) -> list[_Paused]:
    """Put the challenge to the prover. Without one, nothing is left waiting."""
    if challenge is None:
        return []
    if len(paused.dialogue.messages) // 2 + 2 > system.rounds:
        raise Breach(f"a verifier may ask for no more messages than its rounds, which is {system.rounds}")
    paused.dialogue.messages.append(challenge.message.private_copy())
    paused.dialogue.expects = challenge.reply_type
    return [paused]


def _advance_in_workers(system: ProofSystem, due: list[_Paused], seeded_coins: bool) -> list[_Paused]:
    if not (due := [paused for paused in due if paused.first.reason is None]):
        return []
    from hf_selfprove.proofs import workers

    jobs = [(d.input, d.messages, f"coins/{d.key}" if seeded_coins else None, tape) for tape, d, _ in due]
    outcomes = workers.call_each(_replay, system, jobs)
    waiting: list[_Paused] = []
    for (_, dialogue, first), outcome in zip(due, outcomes, strict=True):
        if first.reason is not None:
            continue
        try:
            if isinstance(outcome, workers.Lost):
                raise NoReply(f"{culprit_of(system, first.input)} {outcome.cause}. {NO_VERDICT}")
            if isinstance(outcome, Reject):
                raise outcome
            challenge, tape = outcome
            waiting += _ask(system, _Paused(tape, dialogue, first), challenge)
        except (Reject, Breach) as error:
            _end(first, dialogue, _rejection(system, first.input, error))
    return waiting


@_unrounded()
def _replay(
    system: ProofSystem, x: Message, messages: list[Any], seed: str | None, tape: list[Any]
) -> tuple[Challenge | None, list[Any]] | Reject:
    """In a worker: run the verifier from its start, through the dialogue so far.

    A worker keeps no paused verifier, which would be lost when another dialogue gets that worker killed.
    """
    coins = _NO_COINS if not system.soundness_error else Random(seed) if seed else _TapedCoins(tape)
    try:
        verifier = system.verify(x.private_copy(), messages[0], coins)
        challenge = None if verifier is None else _next_challenge(verifier, None)
        for asked, reply in zip(messages[1::2], messages[2::2], strict=True):
            if challenge is None or challenge.message != asked:
                raise Breach("the same messages and coins must give the same challenges")
            challenge = _next_challenge(verifier, reply)
        return challenge, tape
    except BaseException as error:
        rejection = _rejection(system, x, error)  # a user's subclass of Reject might not survive pickling
        return (NoReply if isinstance(rejection, NoReply) else Reject)(str(rejection), feedback=rejection.feedback)


def _receive(dialogue: Dialogue, reply: Any) -> Any:
    if isinstance(reply, Reject):
        raise reply
    dialogue.messages.append(dialogue.expects.parse(reply))
    return dialogue.messages[-1]


def _end(first: Dialogue, dialogue: Dialogue, rejection: Reject) -> None:
    first.reason = dialogue.reason = str(rejection) or "the verifier gave no reason"
    first.feedback, first.fault = rejection.feedback, isinstance(rejection, NoReply)


def _rejection(system: ProofSystem, x: Message, error: BaseException) -> Reject:
    if isinstance(error, KeyboardInterrupt):
        raise error
    return error if isinstance(error, Reject) else fault_of(system, error, culprit_of(system, x))
