"""Corrections that differ from a mistake in one word, found with the verifier alone.

Where many answers are right, one that is unrelated to the mistake would teach a model to overlook the critique.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from random import Random
from typing import Self

from hf_selfprove.data.rows import Row, dialogue_row, replayed_dialogue
from hf_selfprove.encoding.codec import Codec
from hf_selfprove.encoding.fields import Fields
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.dialogue import Attempt
from hf_selfprove.proofs.messages import Message, Reject

_MOST_EDITS = 256  # that are tried on one mistake


def check_repairable(codec: Codec) -> None:
    if not (isinstance(codec.annotation, Fields) and codec.encoding.vocabulary):
        raise SelfProveError(
            "`repairs=` edits single words of a claim, so it needs the annotation 'fields' in the scratch encoding. "
            "Leave it out."
        )
    if codec.system.is_interactive or codec.system.soundness_error:
        raise SelfProveError("`repairs=` could find a lie that a randomized verifier accepts. Leave it out.")


@dataclass
class RepairSearch:
    codec: Codec
    words: dict[int, set[str]]
    """Those that right transcripts have at each place."""

    @classmethod
    def among(cls, codec: Codec, inputs: Sequence[Message], rows: Sequence[Row]) -> Self:
        words = defaultdict(set)
        for x, row in zip(inputs, rows, strict=True):
            for place, word in enumerate(codec.encoding.text(row["input_ids"][len(codec.prompt(x)) : -1]).split()):
                words[place].add(word)
        return cls(codec, words)

    def repaired(self, row: Row, mistakes: list[Attempt], rng: Random) -> tuple[Row, list[Attempt]]:
        """The mistakes up to the last that has a repair, and that repair's row. Without one, the row stays plain."""
        for count in range(len(mistakes), 0, -1):
            if repair := self._repair(mistakes[count - 1], rng):
                return row | {name: cell for name, cell in repair.items() if name in row}, mistakes[:count]
        return row, []

    def _repair(self, mistake: Attempt, rng: Random) -> Row | None:
        wrong = [word for block in mistake.turns[0] for word in block]
        edits = [(at, word) for at, own in enumerate(wrong) for word in sorted(self.words.get(at, set()) - {own})]
        for at, word in rng.sample(edits, min(len(edits), _MOST_EDITS)):
            with suppress(Reject):
                text = " ".join([*wrong[:at], word, *wrong[at + 1 :]])
                if (dialogue := replayed_dialogue(self.codec, mistake.input, [text], "")).accepted:
                    return dialogue_row(self.codec, dialogue)
        return None
