"""The interface of an annotation: the format of a model's prompts, scratchpads and messages."""

import inspect
import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field

from hf_selfprove.proofs.messages import Message
from hf_selfprove.proofs.prompts import Chat

Words = list[str]
"""In the scratch encoding each word is one token, and holds no white space."""
_GIVEN_THE_INPUT = ("prompt", "messages_before_prompt", "restate", "write", "read")


class Annotation(BaseModel):
    """Turns messages into words and back, with a scratchpad before each that the verifier never sees.

    A subclass's fields are its options, which are saved with a model. `prompt`, `challenge` and `read` run at
    inference, so they may format and decode, but never compute. No method gets the `Private` fields of an input.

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
    """The proof system, whose parameters an annotation may read. It is not saved with the options."""
    is_factored: ClassVar[bool] = True
    """The default of the trainer's `factored` setting: whether a new model's embeddings use `factors`."""
    legend: ClassVar[str] = ""
    """How to read the scratchpad, for the page of `selfprove demo`. Backticks mark its words."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        # Here and not at each call, so that no caller can forget it.
        for name in _GIVEN_THE_INPUT:
            if not hasattr(method := inspect.getattr_static(cls, name), "takes_public_part"):
                setattr(cls, name, _on_public_part(method))

    @classmethod
    def defaults(cls, bound: int, options: dict[str, Any]) -> dict[str, Any]:
        """Default values for the options that depend on the largest input, such as a number of digits."""
        return {}

    @abstractmethod
    def prompt(self, x: Any) -> Words:
        """The input in words. Raises `Reject` if it does not fit."""

    def messages_before_prompt(self, x: Any) -> Chat | None:
        """If the prompt is the user's own, the chat messages that come before it. Nothing is then added to them."""
        return None

    def restate(self, x: Any) -> Words:
        """The input in words, for a later user turn of a chat whose first prompt has already given the instructions."""
        return self.prompt(x)

    @abstractmethod
    def write(self, x: Any, messages: Sequence[Any]) -> list[Words]:
        """The honest turn that ends with the last of `messages`, as lines ("blocks") of words. For training only."""

    @abstractmethod
    def read(self, x: Any, words: Words, expects: type[Message]) -> object:
        """The message that ends a model's turn, as unvalidated data. Raises `Reject` if there is none."""

    def challenge(self, message: Message, expects: type[Message]) -> Words:
        """The verifier's message in words. Only a system of several rounds needs it."""
        raise NotImplementedError(f"{type(self).__name__} cannot write a challenge")

    def blocks(self, text: str) -> list[Words]:
        """Split the text of a turn into blocks of words, one block a line."""
        return [words for line in text.splitlines() if (words := line.split())]

    @property
    @abstractmethod
    def max_tokens(self) -> int:
        """An upper bound on an honest turn's length: in words, or without a vocabulary in characters."""

    def vocabulary(self) -> Words | None:
        """Every word that can occur, or None for free text, which only the chat encoding can carry."""
        return None

    def factors(self, word: str) -> Sequence[object]:
        """The parts of a word, such as its digit and its carry. A new model sums their vectors as its embedding."""
        return [word]

    @property
    def window(self) -> int | None:
        """How far back, in words, the next word can depend. None unless each block follows from the previous one alone.

        With a window, a model with sliding-window attention can be trained on crops: runs of a few consecutive blocks.
        """
        return None

    def recap(self, earlier: Words, crop: Words) -> Words | None:
        """For training on crops without a window: the words that `crop` needs from `earlier`, to be put before it."""
        return None

    def excerpt(self, block: Words) -> slice:
        """The part of a block that is kept in crops. Keeping only a hard step concentrates the training on it."""
        return slice(None)

    @property
    def can_be_cropped(self) -> bool:
        return self.window is not None or self.recap([], []) is not None

    def check_range(self, bound: int) -> None:
        """Raise `SelfProveError` if inputs up to `bound` do not all fit."""


def _on_public_part(method: Any) -> Callable[..., Any]:
    """`method`, called on the public part of its input."""

    @wraps(method)
    def wrapper(self: Annotation, x: Any, *args: Any, **kwargs: Any) -> Any:
        return method.__get__(self, type(self))(x.public_part() if isinstance(x, Message) else x, *args, **kwargs)

    wrapper.takes_public_part = True  # type: ignore[attr-defined]
    return wrapper


Annotation.__pydantic_init_subclass__()  # for its own methods, or each subclass would get copies that hide a sibling's


def named_parts(word: str, patterns: Sequence[re.Pattern[str]]) -> list[tuple[str, str]]:
    """For `factors`: the named groups of the first pattern that matches the whole word, if any does."""
    match = next(filter(None, (pattern.fullmatch(word) for pattern in patterns)), None)
    return list(match.groupdict().items()) if match else []
