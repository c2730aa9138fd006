"""The one place where a verifier is run. Training, evaluation and inference all come through `run`."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from random import Random, SystemRandom
from typing import Any, NamedTuple, Protocol

from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.messages import Challenge, Message, Reject
from hf_selfprove.proofs.system import ProofSystem

_OS_COINS = SystemRandom()


class Prover(Protocol):
    def reply(self, dialogues: Sequence[Dialogue]) -> Sequence[object]:
        """The next message of each dialogue, as untrusted data, or a `Reject` where the prover has none."""


def run(
    system: ProofSystem,
    prover: Prover,
    inputs: Sequence[Message],
    keys: Sequence[str] | None = None,
    *,
    seeded_coins: bool = False,
) -> list[Dialogue]:
    """Take each input to a verdict. All open repetitions advance together, one round at a time.

    Coins come from the operating system. With `seeded_coins`, for training and evaluation only, they
    follow from each dialogue's key.
    """
    names = map(str, range(len(inputs))) if keys is None else keys
    dialogues = [Dialogue(x, system.claim_type, key=key) for x, key in zip(inputs, names, strict=True)]
    runs = system.runs
    waiting: list[_Paused] = []
    # Each claim is fixed before any coin is drawn for it.
    for first, claim in zip(dialogues, prover.reply(dialogues) if dialogues else (), strict=True):
        try:
            claim = _receive(first, claim)
            if runs > 1:
                first.repeats = [replace(first, messages=[claim], key=f"{first.key}/{n}") for n in range(1, runs)]
            for dialogue in first.repetitions:
                coins = Random(f"coins/{dialogue.key}") if seeded_coins else _OS_COINS
                if (verifier := system.verify(first.input, claim, coins)) is not None:
                    waiting += _advance(system, _Paused(verifier, dialogue, first), None)
        except Reject as rejection:
            first.reason = str(rejection)
    while batch := [paused for paused in waiting if paused.first.reason is None]:
        waiting = []
        for paused, reply in zip(batch, prover.reply([paused.dialogue for paused in batch]), strict=True):
            try:
                if paused.first.reason is None:
                    waiting += _advance(system, paused, _receive(paused.dialogue, reply))
            except Reject as rejection:
                paused.first.reason = paused.dialogue.reason = str(rejection)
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
        raise TypeError(f"The verifier of {system.name!r} must return nothing to accept, and raise Reject otherwise.")
    try:
        challenge = paused.verifier.send(reply)
    except StopIteration as end:
        if end.value is not None:
            raise TypeError(f"The verifier of {system.name!r} must return nothing to accept.") from None
        return []
    paused.dialogue.messages.append(challenge.message)
    paused.dialogue.expects = challenge.reply_type
    return [paused]


def _receive(dialogue: Dialogue, reply: Any) -> Message:
    if isinstance(reply, Reject):
        raise reply
    dialogue.messages.append(dialogue.expects.parse(reply))
    return dialogue.messages[-1]
