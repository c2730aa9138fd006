"""The provers that need no model."""

from collections.abc import Sequence
from dataclasses import dataclass

from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.system import ProofSystem


@dataclass
class HonestProver:
    """The system's own algorithm: the source of training data, and never part of inference."""

    system: ProofSystem

    def reply(self, dialogues: Sequence[Dialogue]) -> list[object]:
        for dialogue in dialogues:
            dialogue.memory = dialogue.memory or self.system.prove(dialogue.input)
        return [d.memory.send(d.messages[-1] if d.messages else None) for d in dialogues]


@dataclass
class RecordedProver:
    """Replays claims that were written down earlier, one for each dialogue."""

    claims: Sequence[object]

    def reply(self, dialogues: Sequence[Dialogue]) -> Sequence[object]:
        return self.claims


def require_replayable(system: ProofSystem) -> None:
    if system.soundness_error > 0 or system.rounds > 1:
        raise SelfProveError(
            f"A recorded run of {system.name!r} proves nothing, because a forger could have picked the "
            "verifier's challenges. Run the prover live, with `selfprove prove`."
        )
