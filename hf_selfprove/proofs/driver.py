"""The one place where a verifier is run. Training, evaluation and inference all come through `run`."""

from collections.abc import Generator, Sequence
from random import Random, SystemRandom
from typing import Any, Protocol

from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.messages import Claim, Message, Reject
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
    """Take each input to a verdict. The open dialogues advance together, one round at a time.

    Coins come from the operating system. With `seeded_coins`, for training and evaluation only, they
    follow from each dialogue's key.
    """
    names = map(str, range(len(inputs))) if keys is None else keys
    dialogues = [Dialogue(x, system.claim_type, key=key) for x, key in zip(inputs, names, strict=True)]
    waiting = {}
    for dialogue in dialogues:
        coins = Random(f"coins/{dialogue.key}") if seeded_coins else _OS_COINS
        waiting[dialogue] = _verifier(system, dialogue, coins)
        next(waiting[dialogue])
    while waiting:
        batch = list(waiting)
        for dialogue, reply in zip(batch, prover.reply(batch), strict=True):
            try:
                waiting[dialogue].send(reply)
                continue
            except StopIteration:
                dialogue.accepted = True
            except Reject as rejection:
                dialogue.reason = str(rejection)
            del waiting[dialogue]
    return dialogues


def _verifier(system: ProofSystem, dialogue: Dialogue, coins: Random) -> Generator[None, object, None]:
    """Pauses whenever it is the prover's turn."""
    claim = _receive(dialogue, (yield))
    assert isinstance(claim, Claim)
    challenges = system.verify(dialogue.input, claim, coins)
    if challenges is None:
        return
    # Anything else, such as `return False`, must not pass for acceptance.
    if not isinstance(challenges, Generator):
        raise TypeError(f"The verifier of {system.name!r} must return nothing to accept, and raise Reject otherwise.")
    reply = None
    while True:
        try:
            challenge = challenges.send(reply)
        except StopIteration as end:
            if end.value is not None:
                raise TypeError(f"The verifier of {system.name!r} must return nothing to accept.") from None
            return
        dialogue.messages.append(challenge.message)
        dialogue.expects = challenge.reply_type
        reply = _receive(dialogue, (yield))


def _receive(dialogue: Dialogue, reply: Any) -> Message:
    if isinstance(reply, Reject):
        raise reply
    dialogue.messages.append(dialogue.expects.parse(reply))
    return dialogue.messages[-1]
