"""An annotation and an encoding together: dialogues to tokens and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

from hf_selfprove.proofs.annotation import Annotation, Words
from hf_selfprove.proofs.dialogue import Attempt, Dialogue
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proofs.system import ProofSystem

TRUNCATED = "the output reached the length limit"
TOO_LONG = "the transcript is longer than the format lets a model write"


class Encoding(Protocol):
    end: int

    def prompt(self, words: Words) -> list[int]: ...

    def challenge(self, words: Words) -> list[int]: ...

    def again(self, critique: str, words: Words) -> list[int]:
        """What follows an attempt: its critique, and then the next prompt."""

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
        return {"prompt": " ".join(self.prompt) + "\n", "completion": "\n".join(map(as_text, self.turns))}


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

    def prompt(self, x: Message, earlier: Sequence[Attempt] = ()) -> list[int]:
        first, *further = prompts(self.annotation, x, earlier)
        ids = self.encoding.prompt(first)
        for attempt, words in zip(earlier, further, strict=True):
            ids += [token for block in self._turns(attempt.turns) for token in block.ids]
            ids += self.encoding.again(attempt.critique, words)
        return ids

    def challenge(self, dialogue: Dialogue) -> list[int]:
        return self.encoding.challenge(self.annotation.challenge(dialogue.messages[-1], dialogue.expects))

    def script(self, dialogue: Dialogue, texts: Sequence[str] = ()) -> Script:
        """A finished dialogue. The prover's turns are `texts`, or else its messages with the honest working."""
        x, messages = dialogue.input, dialogue.messages
        prompt = self.annotation.prompt(x)  # first, since it is what refuses an input that is too large
        turns = []
        for index, message in enumerate(messages):
            if index % 2:
                turns.append([self.annotation.challenge(message, type(messages[index + 1]))])
            elif texts:
                turns.append(self.annotation.blocks(texts[index // 2]) or [[]])
            else:
                turns.append(self.annotation.write(x, messages[: index + 1]))
        return Script(prompt, turns)

    def tokens(self, script: Script) -> list[Block]:
        return [Block(self.encoding.prompt(script.prompt), False), *self._turns(script.turns)]

    def _turns(self, turns: Sequence[list[Words]]) -> list[Block]:
        blocks = []
        for index, turn in enumerate(turns):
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

    def turn(self, text: str) -> list[int]:
        """The tokens of one of the prover's turns, which a model has to be able to write."""
        ids = [token for block in self.encoding.turn(self.annotation.blocks(text) or [[]]) for token in block]
        if ids.index(self.encoding.end) < len(ids) - 1:
            raise Reject("the completion goes on after an end token")
        if len(ids) > self.max_tokens:
            raise Reject(TOO_LONG)
        return ids

    def read(self, dialogue: Dialogue, ids: Sequence[int]) -> object:
        """The reply in a model's turn, up to its first end token, or the `Reject` that it has earned."""
        if self.encoding.end not in ids:
            return Reject(TRUNCATED)
        return read_text(self.annotation, dialogue, self.encoding.text(ids[: ids.index(self.encoding.end)]))


def prompts(annotation: Annotation, x: Message, earlier: Sequence[Attempt]) -> list[Words]:
    """The prompt of each earlier attempt, and then that of `x`."""
    first, *further = *(attempt.input for attempt in earlier), x
    return [annotation.prompt(first), *map(annotation.restate, further)]


def prompt_texts(annotation: Annotation, x: Message, earlier: Sequence[Attempt]) -> list[str]:
    """`Codec.prompt` as the messages of a chat, which alternate from the user's first to the user's last."""
    first, *further = prompts(annotation, x, earlier)
    texts = [" ".join(first)]
    for attempt, words in zip(earlier, further, strict=True):
        texts += [*map(as_text, attempt.turns), criticised(attempt.critique, words)]
    return texts


def criticised(critique: str, words: Words) -> str:
    return f"{critique}\n{' '.join(words)}"


def read_text(annotation: Annotation, dialogue: Dialogue, text: str) -> object:
    """The reply in the text of a whole turn, or the `Reject` that it has earned."""
    words = [word for block in annotation.blocks(text) for word in block]
    try:
        return annotation.read(dialogue.input, words, dialogue.expects)
    except Reject as rejection:
        return rejection


def as_text(blocks: Sequence[Words]) -> str:
    return "\n".join(map(" ".join, blocks))
