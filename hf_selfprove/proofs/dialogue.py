"""The messages between a prover and a verifier on one input, and the record of the verdict."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hf_selfprove.proofs.conversation import Conversation
from hf_selfprove.proofs.messages import Claim, Message, NoReply
from hf_selfprove.proofs.system import ProofSystem, parameters_of

Record = dict[str, Any]
VERDICT_KEYS = ("input", "verified", "answer", "proof", "claimed", "reason", "attempts", "soundness_error")
RECORD_KEYS = (*VERDICT_KEYS, "system", "parameters")
REJECTED = "That was rejected."
_MAX_REASON_LENGTH = 200  # characters of the verifier's reason that a critique quotes
_EMPTY_CONVERSATION = Conversation()


class Terms(NamedTuple):
    """The fields that are the same in all records of a job: which verifier judged, and its soundness error."""

    system: str
    parameters: dict[str, Any]
    soundness_error: float | None
    """None for a reward function, whose records have a `score` instead."""

    @classmethod
    def of(cls, system: ProofSystem, attempts: int = 1) -> "Terms":
        return cls(system.name, parameters_of(system), system.stated_error(attempts))


class Attempt(NamedTuple):
    """An earlier attempt that stays in a prover's context, with the critique that it got."""

    input: Any
    turns: list[list[list[str]]]
    """Prover and verifier alternate, beginning and ending with the prover. Each turn is a list of blocks of words."""
    critique: str


@dataclass(eq=False)
class Dialogue:
    """One run of the protocol on one input, as the prover may see it. The verifier's state and coins are not here.

    If a system repeats its protocol, the first dialogue holds the others in `repeats`, and the overall verdict.
    """

    input: Any
    expects: type[Message]
    messages: list[Message] = field(default_factory=list)
    """The claim, then each challenge and its reply."""
    key: str = ""
    """Identifies this dialogue. A prover seeds its sampling with it, so that the batch does not affect the result."""
    earlier: Sequence[Attempt] = ()
    """Solved examples and earlier attempts, shown before the input. The oldest are dropped if the context is full."""
    conversation: Conversation = _EMPTY_CONVERSATION
    """The chat so far, if the prover is a language model."""
    repeats: "Sequence[Dialogue]" = ()
    """The further repetitions, which begin with the same claim."""
    accepted: bool = False
    reason: str | None = None
    feedback: str | None = None
    """The `feedback` of the verifier's `Reject`, for a prover that tries again."""
    fault: bool = False
    """Whether the prover could not be asked or the verifier failed, so that there is no verdict."""
    score: float | None = None
    """What a reward function gave the reply."""
    tokens_read: int = 0
    tokens_written: int = 0

    @property
    def claim(self) -> Claim | None:
        first = self.messages[0] if self.messages else None
        return first if isinstance(first, Claim) else None

    @property
    def repetitions(self) -> "list[Dialogue]":
        return [self, *self.repeats]

    @property
    def deciding(self) -> "Dialogue":
        """The repetition that was rejected, or else the first."""
        return next((repeat for repeat in self.repeats if repeat.reason), self)

    @property
    def reward(self) -> float | None:
        """For RL: a reward function's score, or else 1 or 0 by the verdict. None if there is no verdict."""
        return None if self.fault else float(self.accepted) if self.score is None else self.score

    def record(self, attempts: int, terms: Terms) -> Record:
        """The verdict as plain data. `answer` is filled only when the verifier accepted."""
        x, claim = self.input, {"answer": None, "proof": None}
        if (message := self.claim) is not None:
            claim = message.answer_and_proof()
        record = {
            # The serializer is called directly because `model_dump` takes twice as long.
            "input": None if x is None else x.__pydantic_serializer__.to_python(x),
            "verified": self.accepted,
            "answer": claim["answer"] if self.accepted else None,
            "proof": claim["proof"],
            "claimed": claim["answer"],
            "reason": self.reason,
            "attempts": attempts,
            "soundness_error": terms.soundness_error,
            "system": terms.system,
            "parameters": dict(terms.parameters),
        }
        if terms.soundness_error is None:
            record["score"] = self.score
        return record | {"fault": True} if self.fault else record


def critique_of(dialogue: Dialogue) -> str:
    """What a prover is told after a rejection: the verifier's reason, and then its feedback.

    The reason's numbers are blanked, since a careless verifier may name the right answer. Feedback is passed on whole.
    """
    if not dialogue.reason:
        return REJECTED
    reason = re.sub(r"[-+]?[0-9][0-9./]*", "?", dialogue.reason)[:_MAX_REASON_LENGTH].rstrip(".")
    return f"{REJECTED[:-1]}: {reason}." + (f" {dialogue.feedback}" if dialogue.feedback else "")


def refusal(reason: object, terms: Terms, x: Message | None = None) -> Record:
    """The record of a row that never reached a prover."""
    return Dialogue(x, Claim, reason=str(reason), fault=isinstance(reason, NoReply)).record(0, terms)
