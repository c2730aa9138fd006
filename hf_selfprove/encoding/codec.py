"""Dialogues to tokens and back. An `Annotation` writes messages as words, and an `Encoding` turns words into tokens."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol
from zlib import crc32

from hf_selfprove.encoding.replies import REASONING_KEYS, as_thought, outside_thoughts
from hf_selfprove.proofs.annotation import Annotation, Words
from hf_selfprove.proofs.dialogue import Attempt, Dialogue
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proofs.prompts import Chat
from hf_selfprove.proofs.reward import Reply
from hf_selfprove.proofs.system import ProofSystem

TRUNCATED = "the output reached the length limit"
TOO_LONG = "the transcript is longer than the format lets a model write"
ONLY_REASONING = "the whole output is in the reasoning, which is not judged"
_NUMBER = re.compile(r"(?<![0-9])-?[0-9]{1,99}")


class Encoding(Protocol):
    """Words to tokens and back: `ScratchEncoding` for a model trained from scratch, `ChatEncoding` for an LLM."""

    tokenizer: Any
    end: int
    """The token that ends the model's turn in training data."""
    ends: frozenset[int]
    """`end`, and any other token with which the model may end a turn."""
    end_in_history: int
    """The token that ends the model's turn in an earlier attempt, which a prompt shows."""
    vocabulary: Words | None
    """All words, sorted. None if any text can be encoded."""

    def prompt(self, words: Words, history: Chat | None = None) -> list[int]:
        """`history` is what `Annotation.messages_before_prompt` gives."""

    def challenge(self, words: Words) -> list[int]:
        """The tokens of a later message of the user, which follow the model's end token."""

    def turn(self, blocks: Sequence[Words]) -> list[list[int]]:
        """The prover's turn and its end token, in as many blocks as can be tokenized apart."""

    def words(self, text: str) -> Words: ...

    def text(self, ids: Sequence[int]) -> str: ...

    def reply(self, ids: Sequence[int]) -> str:
        """The text of one turn without its end token. Any reasoning is in a <think> block, whatever the template."""

    def last_reply(self, ids: Sequence[int]) -> str | None:
        """The text of the last turn in a trainer's completion, which may hold tool calls. None if it is cut off."""

    def last_reply_in(self, text: str) -> str:
        """`last_reply` for a completion that is already text. It is taken to be complete."""

    def columns(self, prompt: str, turns: Sequence[str], history: Chat | None = None) -> dict[str, Any]:
        """A dataset's `prompt` and `completion`."""


class Block(NamedTuple):
    """A run of tokens. Those that are `by_prover` count in the loss."""

    ids: list[int]
    by_prover: bool


class Script(NamedTuple):
    """A dialogue in words. The turns alternate, beginning with the prover's, and each is a list of blocks."""

    prompt: Words
    turns: list[list[Words]]
    history: Chat | None = None


@dataclass(frozen=True)
class Codec:
    """A proof system with the annotation and the encoding in which one model reads and writes its dialogues."""

    system: ProofSystem
    annotation: Annotation
    encoding: Encoding

    @cached_property
    def max_tokens(self) -> int:
        """The most tokens in a turn of the honest prover, with the template's markup and the end token."""
        content = self.annotation.max_tokens if self.encoding.vocabulary else longest_text(self.annotation)
        return content + len(self.encoding.turn([[]])[0])

    def prompt(self, x: Message, earlier: Sequence[Attempt] = ()) -> list[int]:
        texts = opening_messages(self.annotation, x, earlier, self.encoding.vocabulary)
        return tokens_of(self.encoding, texts, self.annotation.messages_before_prompt(x))

    def columns(self, script: Script) -> dict[str, Any]:
        return self.encoding.columns(" ".join(script.prompt), list(map(as_text, script.turns)), script.history)

    def script(self, dialogue: Dialogue, texts: Sequence[str] = ()) -> Script:
        """A finished dialogue in words. The prover's turns are `texts`, or else are written by the annotation."""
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
        return Script(prompt, turns, self.annotation.messages_before_prompt(x))

    def tokens(self, script: Script) -> list[Block]:
        blocks = [Block(self.encoding.prompt(script.prompt, script.history), False)]
        for index, turn in enumerate(script.turns):
            if index % 2:
                blocks.append(Block(self.encoding.challenge(turn[0]), False))
            else:
                blocks += [Block(ids, True) for ids in self.encoding.turn(turn)]
        return blocks

    def transcript(self, dialogue: Dialogue) -> list[Block]:
        return self.tokens(self.script(dialogue))

    def excerpts(self, blocks: Sequence[Block]) -> list[Block]:
        """The parts of `blocks` that crops, the short windows of a transcript used in training, are cut from.

        This needs the scratch encoding, in which a word is one token.
        """
        parts = ((block, self.annotation.excerpt(self.encoding.text(block.ids).split())) for block in blocks)
        return [Block(ids[part], by_prover) for (ids, by_prover), part in parts if ids[part]]

    def recap(self, earlier: Sequence[Block], crop: Sequence[Block]) -> list[Block]:
        """The context to put before a crop, so that it can be learned without the `earlier` part of its transcript."""
        if self.annotation.window:
            return []
        before, within = (self.encoding.text([i for block in part for i in block.ids]) for part in (earlier, crop))
        return [Block(self.encoding.prompt(self.annotation.recap(before.split(), within.split()) or []), False)]

    def turn(self, text: str) -> list[int]:
        """The tokens of one of the prover's turns. Raises `Reject` if a model could not write them."""
        ids = [token for block in self.encoding.turn(self.annotation.blocks(text) or [[]]) for token in block]
        if ids.index(self.encoding.end) < len(ids) - 1:
            raise Reject("the completion goes on after an end token")
        if len(ids) > self.max_tokens:
            raise Reject(TOO_LONG)
        return ids

    def read(self, dialogue: Dialogue, ids: Sequence[int]) -> object:
        """The message in the model's last turn, or a `Reject` that says why there is none."""
        text = self.encoding.last_reply(list(ids))
        if dialogue.expects is Reply:
            return Reply.of(self.encoding.reply(ids) if text is None else text, list(ids))
        return Reject(TRUNCATED) if text is None else read_text(self.annotation, dialogue, text)


def longest_text(annotation: Annotation) -> int:
    """An upper bound on a turn's length in a pretrained model's tokens, of which a word takes at most one a byte."""
    return annotation.max_tokens * max((len(word.encode()) + 1 for word in annotation.vocabulary() or ()), default=1)


def opening_messages(
    annotation: Annotation, x: Message, earlier: Sequence[Attempt], vocabulary: Words | None
) -> list[str]:
    """Each earlier attempt and its critique, and then the prompt of `x`, as the messages of a chat."""
    first, *further = *(attempt.input for attempt in earlier), x
    texts = [" ".join(annotation.prompt(first))]
    for attempt, following in zip(earlier, further, strict=True):
        critique = _in_words(attempt.critique, vocabulary) if vocabulary else attempt.critique
        texts += [*map(as_text, attempt.turns), f"{critique}\n{' '.join(annotation.restate(following))}"]
    return texts


def _in_words(critique: str, vocabulary: Words) -> str:
    """A critique for a model that reads no English: two words chosen by a hash of its wording, and one for each number.

    Training on mistakes gives these words their meaning. Numbers come only from a verifier's feedback, since those in
    its reason have been blanked.
    """
    code, size = crc32(_NUMBER.sub("?", critique).encode(errors="replace")), len(vocabulary)
    numbers = (n if n in vocabulary else vocabulary[int(n) % size] for n in _NUMBER.findall(critique))
    return " ".join([vocabulary[code % size], vocabulary[code // size % size], *numbers])


def tokens_of(encoding: Encoding, texts: Sequence[str], history: Chat | None = None) -> list[int]:
    """The tokens of a chat that begins and ends with the user."""
    ids = encoding.prompt(encoding.words(texts[0]), history)
    for reply, question in zip(texts[1::2], texts[2::2], strict=True):
        *turn, _ = encoding.turn([encoding.words(reply)])[0]
        ids += [*turn, encoding.end_in_history, *encoding.challenge(encoding.words(question))]
    return ids


def read_text(annotation: Annotation, dialogue: Dialogue, text: str) -> object:
    """The message in the text of a complete turn, or a `Reject` that says why there is none."""
    if dialogue.expects is Reply:  # a reward function may judge the reasoning too
        return Reply.of(text)
    content = outside_thoughts(text)
    if not content.strip() and re.sub("</?think>", "", text).strip():
        return Reject(ONLY_REASONING)
    words = [word for block in annotation.blocks(content) for word in block]
    try:
        return annotation.read(dialogue.input, words, dialogue.expects)
    except Reject as rejection:
        return rejection


def as_text(blocks: Sequence[Words]) -> str:
    return "\n".join(map(" ".join, blocks))


def as_chat(texts: Sequence[str]) -> Chat:
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]


def content_text(content: Any) -> str:
    """The text of a chat message's content, which may be a string, None, or a list of parts."""
    if content is None or isinstance(content, str):
        return content or ""
    return "".join([part["text"] for part in content if part.get("type", "text") == "text"])


def reasoning_of(message: Mapping[str, Any]) -> str:
    """The reasoning that a server or a parser has set apart from a chat message's content, as a <think> block."""
    texts = [text for key in REASONING_KEYS if isinstance(text := message.get(key), str) and text]
    return as_thought(texts[0]) if texts else ""


def completion_text(completion: Any) -> str:
    """The text of a completion as TRL passes it: a string, or chat messages that end with the assistant's.

    A message with no content gives its reasoning, so that the reason for rejecting it can say so.
    """
    if isinstance(completion, str):
        return completion
    try:
        last = completion if isinstance(completion, Mapping) else completion[-1]
        if last["role"] == "assistant":
            content = content_text(last.get("content"))
            return content if content.strip() else reasoning_of(last)
    except (LookupError, TypeError, AttributeError):
        pass
    raise Reject("the completion is neither text nor chat messages that end with the assistant's")
