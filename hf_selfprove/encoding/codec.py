"""An annotation and an encoding together: dialogues to tokens and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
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

    def text(self, ids: Sequence[int]) -> str: ...

    def most_tokens(self, word: str) -> int: ...


class Block(NamedTuple):
    ids: list[int]
    by_prover: bool


class Script(NamedTuple):
    """A dialogue in words. The turns alternate, beginning with the prover's, and each is a list of blocks."""

    prompt: Words
    turns: list[list[Words]]

    def text(self) -> dict[str, str]:
        """As TRL's `prompt` and `completion`, one block a line."""
        lines = [" ".join(block) for turn in self.turns for block in turn]
        return {"prompt": " ".join(self.prompt) + "\n", "completion": "\n".join(lines)}


@dataclass(frozen=True)
class Codec:
    system: ProofSystem
    annotation: Annotation
    encoding: Encoding

    @cached_property
    def max_tokens(self) -> int:
        """The most tokens in an honest turn, with its end token."""
        per_word = max(map(self.encoding.most_tokens, self.annotation.vocabulary() or ()), default=1)
        return self.annotation.max_tokens * per_word + 1

    def prompt(self, x: Message) -> list[int]:
        return self.encoding.prompt(self.annotation.prompt(x))

    def challenge(self, message: Message) -> list[int]:
        return self.encoding.challenge(self.annotation.challenge(message))

    def script(self, dialogue: Dialogue) -> Script:
        """A finished dialogue, with the honest working added to each of the prover's turns."""
        x, messages = dialogue.input, dialogue.messages
        prompt = self.annotation.prompt(x)  # first, since it is what refuses an input that is too large
        turns = [
            [self.annotation.challenge(message)] if index % 2 else self.annotation.write(x, messages[: index + 1])
            for index, message in enumerate(messages)
        ]
        return Script(prompt, turns)

    def tokens(self, script: Script) -> list[Block]:
        blocks = [Block(self.encoding.prompt(script.prompt), False)]
        for index, turn in enumerate(script.turns):
            if index % 2:
                blocks.append(Block(self.encoding.challenge(turn[0]), False))
            else:
                blocks += [Block(ids, True) for ids in self.encoding.turn(turn)]
        return blocks

    def transcript(self, dialogue: Dialogue) -> list[Block]:
        return self.tokens(self.script(dialogue))

    def excerpts(self, blocks: Sequence[Block]) -> list[Block]:
        """What crops are cut from. They need the scratch encoding, in which a word is a token."""
        parts = ((block, self.annotation.excerpt(self.encoding.text(block.ids).split())) for block in blocks)
        return [Block(ids[part], by_prover) for (ids, by_prover), part in parts if ids[part]]

    def recap(self, earlier: Sequence[Block], crop: Sequence[Block]) -> list[Block]:
        """What has to be put before a crop for it to be learned alone."""
        if self.annotation.window:
            return []
        before, within = (self.encoding.text([i for block in part for i in block.ids]) for part in (earlier, crop))
        return [Block(self.encoding.prompt(self.annotation.recap(before.split(), within.split()) or []), False)]

    def from_text(self, x: Message, completion: str) -> list[Block]:
        """The transcript of one turn that was written down as `Script.text` does."""
        turn = [words for line in completion.splitlines() if (words := line.split())]
        return self.tokens(Script(self.annotation.prompt(x), [turn or [[]]]))

    def read(self, dialogue: Dialogue, ids: Sequence[int]) -> object:
        """The reply in a model's turn, up to its first end token, or the `Reject` that it has earned."""
        if self.encoding.end not in ids:
            return Reject(TRUNCATED)
        words = self.encoding.text(ids[: ids.index(self.encoding.end)]).split()
        try:
            return self.annotation.read(dialogue.input, words, dialogue.expects)
        except Reject as rejection:
            return rejection
