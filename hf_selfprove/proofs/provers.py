"""The provers that need no model, and a system's written examples."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.guard import guarded
from hf_selfprove.proofs.messages import NoReply, Reject
from hf_selfprove.proofs.system import ProofSystem, chosen_parameters

_NO_REPLY = "`prove` ends with no reply to a challenge, which it gets as in `challenge = yield claim`"


@dataclass
class HonestProver:
    """The system's own algorithm: the source of training data, and never part of inference."""

    system: ProofSystem

    def reply(self, dialogues: Sequence[Dialogue]) -> list[object]:
        replies = []
        for dialogue in dialogues:
            try:
                replies.append(self.replies(dialogue)[-1])
            except NoReply as fault:
                replies.append(fault)
        return replies

    def replies(self, dialogue: Dialogue, limit: float | None = None) -> list[Any]:
        """The claim, and the reply to each challenge so far. Raises `NoReply` if `prove` fails or runs out of time."""
        return guarded(self.system, "prove", dialogue.input, lambda: self._play(dialogue), limit)

    def _play(self, dialogue: Dialogue) -> list[Any]:
        """Runs `prove` from its start each time, since a paused generator cannot be copied for the repetitions."""
        prover = self.system.prove(dialogue.input.private_copy())
        claim, *replies = messages_of(prover, dialogue.messages[1::2])
        return [
            Reject("`prove` yields no claim, and returns none") if claim is None else claim,
            *(Reject(_NO_REPLY) if reply is None else reply for reply in replies),
        ]


def messages_of(prover: object, challenges: Sequence[object]) -> Iterator[Any]:
    """The claim and the reply to each challenge, from what a call of `prove` has given. None for any that it lacks."""
    if not isinstance(prover, Generator):
        yield from [prover, *[None] * len(challenges)]
        return
    for challenge in None, *challenges:
        try:
            yield prover.send(challenge)
        except StopIteration as end:
            yield end.value


@dataclass
class Guesser:
    """Draws claims at random, as the system's `guess` does. It has no reply to a challenge."""

    system: ProofSystem

    def reply(self, dialogues: Sequence[Dialogue]) -> list[object]:
        return [
            Reject("a guess answers no challenge")
            if d.messages
            else self.system.guess(d.input.private_copy(), Random(f"guess/{d.key}"))
            for d in dialogues
        ]


@dataclass
class RecordedProver:
    """Replays claims that were written down earlier, one for each dialogue."""

    claims: Sequence[object]

    def reply(self, dialogues: Sequence[Dialogue]) -> Sequence[object]:
        return self.claims


def require_replayable(system: ProofSystem) -> None:
    if system.is_interactive:
        raise SelfProveError(
            f"A recorded run of {system.name!r} proves nothing, because a forger could have picked the "
            "verifier's challenges. Run the prover live, with `selfprove prove`."
        )


def examples_of(system: ProofSystem) -> list[Mapping[str, Any]]:
    """The system's examples. With parameters other than the defaults, only those that the verifier still accepts.

    With the defaults none is filtered out, so that a wrong example is noticed.
    """
    if not chosen_parameters(system):
        return list(system.examples)
    return [] if system.is_interactive else [example for example in system.examples if _is_accepted(system, example)]


def _is_accepted(system: ProofSystem, example: Mapping[str, Any]) -> bool:
    try:
        system.admit(x := system.input_type.parse(example.get("input")))
    except Reject:
        return False
    return driver.run(system, RecordedProver([example]), [x])[0].accepted
