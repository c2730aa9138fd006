"""How a model writes a system's dialogues, with a scratchpad that the verifier never sees."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field

from hf_selfprove.proofs.messages import Message

Words = list[str]
"""In the scratch encoding each word is one token, and holds no white space."""


class Annotation(BaseModel):
    """Turns messages into words and back. A subclass's fields are its options, which are saved with a model.

    `prompt`, `challenge` and `read` run at inference, so they may format and decode, but never compute.

    >>> class Digits(Annotation):
    ...     max_tokens = property(lambda self: 20)
    ...     def prompt(self, x):
    ...         return [*str(x.n), "?"]
    ...     def write(self, x, messages):
    ...         return [[*str(messages[-1].answer)]]
    ...     def read(self, x, words, expects):
    ...         return {"answer": "".join(words)}
    >>> Digits().read(None, ["4", "2"], None)
    {'answer': '42'}
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    system: Any = Field(None, exclude=True, repr=False)
    """The system, for its parameters. It is no option."""
    is_factored: ClassVar[bool] = True
    """Whether `factors` are used unless a trainer says otherwise."""

    @classmethod
    def defaults(cls, bound: int, options: dict[str, Any]) -> dict[str, Any]:
        """The options that follow from the range of the inputs, such as a width."""
        return {}

    @abstractmethod
    def prompt(self, x: Any) -> Words:
        """The input in words. Raises `Reject` if it does not fit."""

    def restate(self, x: Any) -> Words:
        """The input, in a context that already holds a prompt."""
        return self.prompt(x)

    @abstractmethod
    def write(self, x: Any, messages: Sequence[Any]) -> list[Words]:
        """The blocks of an honest scratchpad, which end with the last of `messages`. For training data only."""

    @abstractmethod
    def read(self, x: Any, words: Words, expects: type[Message]) -> object:
        """The message that ends a model's turn, as data for the driver to check. Raises `Reject` if there is none."""

    def challenge(self, message: Message, expects: type[Message]) -> Words:
        """The verifier's message in words. Only a system of several rounds needs it."""
        raise NotImplementedError(f"{type(self).__name__} cannot write a challenge")

    def blocks(self, text: str) -> list[Words]:
        """A turn's text cut into the words that `read` takes, one block a line."""
        return [words for line in text.splitlines() if (words := line.split())]

    @property
    @abstractmethod
    def max_tokens(self) -> int:
        """An upper bound on an honest turn's length: in words, or without a vocabulary in characters."""

    def vocabulary(self) -> Words | None:
        """Every word that can occur, or None for free text, which only the chat encoding can carry."""
        return None

    def factors(self, word: str) -> Sequence[object]:
        """What a word is made of. In a new model, words with a factor in common share a part of their embeddings."""
        return [word]

    @property
    def window(self) -> int | None:
        """How many words back the next word can depend, if a block follows from the block before it alone.

        Such a transcript can be learned from crops, by a model with a sliding window.
        """
        return None

    def recap(self, earlier: Words, crop: Words) -> Words | None:
        """For learning from crops without a window: what `crop` needs of the words before it, to be put in front."""
        return None

    def excerpt(self, block: Words) -> slice:
        """The part of a block that crops hold. Leaving out the rest makes them a drill of one hard step."""
        return slice(None)

    @property
    def can_be_cropped(self) -> bool:
        return self.window is not None or self.recap([], []) is not None

    def check_range(self, bound: int) -> None:
        """Raise `SelfProveError` if inputs up to `bound` do not all fit."""


def named_parts(word: str, patterns: Sequence[re.Pattern[str]]) -> list[tuple[str, str]]:
    """For `factors`: the named groups of the first pattern that matches the whole word, if any does."""
    match = next(filter(None, (pattern.fullmatch(word) for pattern in patterns)), None)
    return list(match.groupdict().items()) if match else []
