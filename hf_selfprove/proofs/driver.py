"""The one place where a verifier is run. Training, evaluation and inference all come through `run`."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from random import Random, SystemRandom
from typing import Any, NamedTuple, NoReturn, Protocol

from hf_selfprove.proofs.dialogue import Attempt, Dialogue
from hf_selfprove.proofs.faults import Breach, SystemFault, blame, source_files
from hf_selfprove.proofs.messages import ABSTAINED, Challenge, Message, NoReply, Reject
from hf_selfprove.proofs.system import ProofSystem

_SHOWN = 300  # characters of the input in a fault


class Prover(Protocol):
    def reply(self, dialogues: Sequence[Dialogue]) -> Sequence[object]:
        """The next message of each dialogue, as untrusted data, or a `Reject` where the prover has none."""


class _NoCoins(Random):
    """For a system that states no soundness error. Its records could be forged if it drew a coin after all."""

    def random(self, *_: int) -> NoReturn:
        raise Breach("a verifier that draws coins has to state its soundness_error")

    getrandbits = random


_OS_COINS, _NO_COINS = SystemRandom(), _NoCoins()


def run(
    system: ProofSystem,
    prover: Prover,
    inputs: Sequence[Message],
    keys: Sequence[str] | None = None,
    *,
    seeded_coins: bool = False,
    earlier: Sequence[Sequence[Attempt]] = (),
    raises: bool = True,
) -> list[Dialogue]:
    """Take each input to a verdict. All open repetitions advance together, one round at a time.

    Coins come from the operating system. With `seeded_coins`, for training and evaluation only, they
    follow from each dialogue's key. Unless it `raises`, an error in the verifier leaves that input without a verdict.
    """

    def fail(first: Dialogue, dialogue: Dialogue, error: BaseException) -> None:
        if raises:
            raise _fault(system, dialogue, error) from error
        _end(first, dialogue, NoReply(_fault(system, dialogue, error)))

    names = map(str, range(len(inputs))) if keys is None else keys
    dialogues = [Dialogue(x, system.claim_type, key=key) for x, key in zip(inputs, names, strict=True)]
    for first, attempts in zip(dialogues, earlier, strict=False):
        first.earlier = attempts
    runs, randomized = system.runs, system.soundness_error > 0
    shares = system.input_type.is_immutable() and system.claim_type.is_immutable()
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
                coins = _NO_COINS if not randomized else Random(f"coins/{dialogue.key}") if seeded_coins else _OS_COINS
                x, told = (first.input, claim) if shares else (first.input.private_copy(), claim.private_copy())
                if (verifier := system.verify(x, told, coins)) is not None:
                    waiting += _advance(system, _Paused(verifier, dialogue, first), None)
        except Reject as rejection:
            _end(first, first, rejection)
        except (Exception, SystemExit, Breach) as error:
            fail(first, first, error)
    while batch := [paused for paused in waiting if paused.first.reason is None]:
        waiting = []
        for paused, reply in zip(batch, prover.reply([paused.dialogue for paused in batch]), strict=True):
            try:
                if paused.first.reason is None:
                    waiting += _advance(system, paused, _receive(paused.dialogue, reply))
            except Reject as rejection:
                _end(paused.first, paused.dialogue, rejection)
            except (Exception, SystemExit, Breach) as error:
                fail(paused.first, paused.dialogue, error)
    for first in dialogues:
        first.accepted = first.reason is None
    return dialogues


class _Paused(NamedTuple):
    verifier: Generator[Challenge, Any, None]
    dialogue: Dialogue
    first: Dialogue


def _advance(system: ProofSystem, paused: _Paused, reply: Message | None) -> list[_Paused]:
    """Run a verifier up to its next challenge. If it accepts instead, nothing is left waiting."""
    # Anything else, such as `return False`, must not pass for acceptance.
    if not isinstance(paused.verifier, Generator):
        raise Breach("a verifier must return nothing to accept, and raise Reject otherwise")
    try:
        challenge = paused.verifier.send(None if reply is None else reply.private_copy())
    except StopIteration as end:
        if end.value is not None:
            raise Breach("a verifier must return nothing to accept, and raise Reject otherwise") from None
        return []
    if not (isinstance(challenge, Challenge) and isinstance(challenge.message, Message)):
        raise Breach("a verifier must yield Challenge(message, reply_type)")
    if len(paused.dialogue.messages) // 2 + 2 > system.rounds:
        raise Breach(f"a verifier may ask for no more messages than its rounds, which is {system.rounds}")
    paused.dialogue.messages.append(challenge.message.private_copy())
    paused.dialogue.expects = challenge.reply_type
    return [paused]


def _receive(dialogue: Dialogue, reply: Any) -> Any:
    if isinstance(reply, Reject):
        raise reply
    dialogue.messages.append(dialogue.expects.parse(reply))
    return dialogue.messages[-1]


def _end(first: Dialogue, dialogue: Dialogue, rejection: Reject) -> None:
    first.reason = dialogue.reason = str(rejection) or "the verifier gave no reason"
    first.feedback, first.fault = rejection.feedback, isinstance(rejection, NoReply)


def _fault(system: ProofSystem, dialogue: Dialogue, error: BaseException) -> SystemFault:
    x = dialogue.input.model_dump_json()
    shown = x if len(x) <= _SHOWN else f"{x[:_SHOWN]}..."
    return blame(error, source_files(type(system)), f"On the input {shown}, the verifier of {system.name!r}")
