"""One chat with a language model, as text and, for a local model, as tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class GrammarStep(NamedTuple):
    """How constrained decoding affected one token, so that RL can give it the probability with which it was sampled."""

    allowed: bytes | None = None
    """One bit for each token that could have been drawn. It is None if the token was inserted."""
    drawn: Sequence[int] = ()
    """For an inserted token that replaced a drawn end token, all the end tokens. Otherwise its probability is 1."""


@dataclass(frozen=True)
class Conversation:
    """A backend takes a conversation that ends with a user message, and returns it with the model's reply added.

    It is never changed in place, so the repetitions of a proof can all go on from the same claim.
    """

    opening: tuple[str, ...] = ()
    """Any earlier attempts with their critiques, and then the prompt."""
    turns: tuple[str, ...] = ()
    """The model's replies and the verifier's challenges, in turn."""

    is_whole: bool = True
    """Whether the last reply ended before the length limit."""
    tokens_read: int = 0
    tokens_written: int = 0
    """Both counts are for the last reply alone."""

    prompt_ids: list[int] = field(default_factory=list)
    """The token ids of `opening`. Empty for a served model, whose tokens we do not see."""
    turn_ids: tuple[list[int], ...] = ()
    """The token ids of `turns`, as generated. RL scores these, since tokenizing the text again could give others."""
    grammar_steps: tuple[tuple[int, GrammarStep], ...] = ()
    """The places in `completion_ids` at which a grammar restricted the token or inserted it."""

    history: list[dict[str, str]] | None = None
    """If the prompt is the user's own, the chat messages before it, such as a system message."""

    @property
    def messages(self) -> tuple[str, ...]:
        """All messages, alternating between the user and the model."""
        return self.opening + self.turns

    @property
    def last_reply(self) -> str:
        return self.turns[-1]

    @property
    def completion_ids(self) -> list[int]:
        return [token for turn in self.turn_ids for token in turn]

    @property
    def ids(self) -> list[int]:
        return self.prompt_ids + self.completion_ids

    @property
    def by_prover(self) -> list[int]:
        """For each token of `completion_ids`, 1 if the model wrote it and 0 if the verifier did."""
        return [1 - index % 2 for index, turn in enumerate(self.turn_ids) for _ in turn]
