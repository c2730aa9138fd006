"""A model's dialogue as plain data, for a person to read."""

from collections.abc import Sequence
from typing import Any, Protocol

from hf_selfprove.proofs.annotation import Annotation
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.driver import Prover
from hf_selfprove.proofs.system import ProofSystem


class WritingProver(Prover, Protocol):
    """A language model, local or served. It is a dataclass, so that `replace` can change its temperature."""

    temperature: float

    @property
    def system(self) -> ProofSystem: ...

    @property
    def annotation(self) -> Annotation: ...

    def turns(self, dialogue: Dialogue) -> list[str]:
        """The text of each turn of one repetition, beginning with the prover's."""

    def transcript(self, dialogue: Dialogue) -> str:
        """All that the model read and wrote in one repetition."""


class ChatProver(WritingProver, Protocol):
    def chat(self, dialogues: Sequence[Dialogue], questions: Sequence[str], max_tokens: int) -> list[str]:
        """The greedy reply to each question, in a chat of its own. Its tokens are counted to its dialogue."""


def dialogue_entries(prover: WritingProver, dialogue: Dialogue) -> list[dict[str, Any]]:
    """The claim, which all repetitions share, and then the rest of each. An unreadable turn has no message."""
    entries = []
    for number, repetition in enumerate(dialogue.repetitions, start=1):
        turns, messages = prover.turns(repetition), repetition.messages
        for index in range(number > 1, max(len(turns), len(messages))):
            entries.append(
                {
                    "repetition": number if index else None,
                    "speaker": "verifier" if index % 2 else "prover",
                    "message": messages[index].model_dump() if index < len(messages) else None,
                    "text": turns[index] if index < len(turns) else None,
                }
            )
    return entries
