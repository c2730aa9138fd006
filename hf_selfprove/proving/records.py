"""A model's dialogue as plain data, for a person to read."""

from typing import Any

from hf_selfprove.encoding.codec import Codec
from hf_selfprove.proofs.dialogue import Dialogue


def dialogue_entries(codec: Codec, dialogue: Dialogue) -> list[dict[str, Any]]:
    """The claim, which all repetitions share, and then the rest of each. An unreadable turn has no message."""
    entries = []
    for number, repetition in enumerate(dialogue.repetitions, start=1):
        turns, messages = repetition.memory.turns, repetition.messages
        for index in range(number > 1, max(len(turns), len(messages))):
            entries.append(
                {
                    "repetition": number if index else None,
                    "speaker": "verifier" if index % 2 else "prover",
                    "message": messages[index].model_dump() if index < len(messages) else None,
                    "text": codec.encoding.text(turns[index]) if index < len(turns) else None,
                }
            )
    return entries
