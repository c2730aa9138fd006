"""One run of a protocol, and its verdict."""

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
_REASON = 200  # characters in a critique
_NO_CHAT = Conversation()


class Terms(NamedTuple):
    """What every record of a job states about its verifier."""

    system: str
    parameters: dict[str, Any]
    soundness_error: float

    @classmethod
    def of(cls, system: ProofSystem, attempts: int = 1) -> "Terms":
        return cls(system.name, parameters_of(system), min(1.0, attempts * system.soundness_error))


class Attempt(NamedTuple):
    """An earlier try that stays in a prover's context, with what was said of it."""

    input: Any
    turns: list[list[list[str]]]
    """They alternate, from the prover's first to its last. Each is blocks of words."""
    critique: str


@dataclass(eq=False)
class Dialogue:
    """All that a prover may see of one repetition. The verifier and its coins stay with the driver.

    The first repetition also holds the others, and the verdict on them all.
    """

    input: Any
    expects: type[Message]
    messages: list[Message] = field(default_factory=list)
    """The claim, then each challenge and its reply."""
    key: str = ""
    """Names this run, so that a prover can seed its sampling without regard to the batch."""
    earlier: Sequence[Attempt] = ()
    """What to read before the input. The first are left out if there is no room."""
    conversation: Conversation = _NO_CHAT
    """The chat so far, if the prover is a language model."""
    repeats: "Sequence[Dialogue]" = ()
    """The further repetitions, which begin with the same claim."""
    accepted: bool = False
    reason: str | None = None
    feedback: str | None = None
    """What the verifier has to say to the prover, apart from its reason."""
    fault: bool = False
    """Whether the prover could not be asked or the verifier failed, so that there is no verdict."""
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

    def record(self, attempts: int, terms: Terms) -> Record:
        """The verdict as plain data. `answer` is filled only when the verifier accepted."""
        x, made = self.input, self.claim
        # `model_dump` takes twice as long, in passing its options on.
        claim = {"answer": None, "proof": None} if made is None else made.__pydantic_serializer__.to_python(made)
        record = {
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
        return record | {"fault": True} if self.fault else record


def critique_of(dialogue: Dialogue) -> str:
    """The verifier's reason without its numbers, since a careless verifier may name the right answer.

    Feedback is written for the prover, and is passed on whole.
    """
    if not dialogue.reason:
        return REJECTED
    reason = re.sub(r"[-+]?[0-9][0-9./]*", "?", dialogue.reason)[:_REASON].rstrip(".")
    return f"{REJECTED[:-1]}: {reason}." + (f" {dialogue.feedback}" if dialogue.feedback else "")


def refusal(reason: object, terms: Terms, x: Message | None = None) -> Record:
    """The record of a row that never reached a prover."""
    return Dialogue(x, Claim, reason=str(reason), fault=isinstance(reason, NoReply)).record(0, terms)
