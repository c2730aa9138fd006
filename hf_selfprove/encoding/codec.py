"""An annotation and an encoding together: dialogues to tokens and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from hf_selfprove.proofs.annotation import Annotation, Words
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proofs.system import ProofSystem

TRUNCATED = "the output reached the length limit"


class Encoding(Protocol):
    end: int

    def prompt(self, words: Words) -> list[int]: ...

    def challenge(self, words: Words) -> list[int]: ...

    def turn(self, blocks: Sequence[Words]) -> list[list[int]]:
        """The prover's turn and its end token, in as many blocks as can be tokenized apart."""

    def words(self, ids: Sequence[int]) -> Words: ...


class Block(NamedTuple):
    ids: list[int]
    by_prover: bool


@dataclass(frozen=True)
class Codec:
    system: ProofSystem
    annotation: Annotation
    encoding: Encoding

    def prompt(self, x: Message) -> list[int]:
        return self.encoding.prompt(self.annotation.prompt(x))

    def challenge(self, message: Message) -> list[int]:
        return self.encoding.challenge(self.annotation.challenge(message))

    def transcript(self, dialogue: Dialogue) -> list[Block]:
        """A finished dialogue, with the honest working added to each of the prover's turns."""
        blocks = [Block(self.prompt(dialogue.input), False)]
        for index, message in enumerate(dialogue.messages):
            if index % 2:
                blocks.append(Block(self.challenge(message), False))
            else:
                working = self.annotation.write(dialogue.input, dialogue.messages[: index + 1])
                blocks += [Block(ids, True) for ids in self.encoding.turn(working)]
        return blocks

    def read(self, dialogue: Dialogue, ids: Sequence[int]) -> object:
        """The reply in a model's turn, up to its first end token, or the `Reject` that it has earned."""
        if self.encoding.end not in ids:
            return Reject(TRUNCATED)
        words = self.encoding.words(ids[: ids.index(self.encoding.end)])
        try:
            return self.annotation.read(dialogue.input, words, dialogue.expects)
        except Reject as rejection:
            return rejection
