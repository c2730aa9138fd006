"""Asking a prover again: in another order, with fresh samples, or with its attempts and their critiques in view."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from hf_selfprove.config.codecs import annotation_of
from hf_selfprove.config.metadata import Metadata
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.dialogue import Attempt, Dialogue
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proving.critics import REFINE, CriticName, criticise, solved_examples

_MOST_IN_CONTEXT = 16  # earlier attempts, however much room the context has
_OPEN = 256  # dialogues that wait for a challenge at a time, so that a local model can keep all their caches


class Retries(BaseModel):
    """docs/self-correction.md describes each option."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    attempts: PositiveInt = 1
    retry: Literal["reorder", "resample", "context", "refine"] = "reorder"
    critic: CriticName = "reason"
    critic_noise: float = Field(default=0.0, ge=0, le=1)
    examples: bool = False

    def check(self, metadata: Metadata, system: ProofSystem) -> None:
        """Refuse what this model could not read."""
        if metadata.encoding != "chat":
            if self.retry == "refine":
                raise SelfProveError("A model trained from scratch reads no instruction to refine. Retry by context.")
            if self.critic.startswith("self"):
                raise SelfProveError("A model trained from scratch cannot be asked its opinion. Use another critic.")
        if self.examples:
            solved_examples(annotation_of(metadata, system))


@dataclass
class Tries:
    """All attempts on one input."""

    dialogues: list[Dialogue] = field(default_factory=list)
    objections: list[bool] = field(default_factory=list)
    """Whether the critic objected, for each attempt that it was shown."""

    @property
    def best(self) -> Dialogue:
        """A verified answer is kept, whatever the critic made of it."""
        return next((dialogue for dialogue in self.dialogues if dialogue.accepted), self.dialogues[-1])

    @property
    def judged(self) -> "Tries":
        """Without a last attempt that got no verdict."""
        return Tries([dialogue for dialogue in self.dialogues if not dialogue.fault], self.objections)


@dataclass(eq=False)
class Question:
    """An input on its way through its attempts."""

    input: Message
    key: str
    """Seeds the sampling, so that a reply does not depend on its batch."""
    earlier: Sequence[Attempt]
    """What the prover reads before the input: solved examples, and perhaps its own attempts with their critiques."""
    tries: Tries = field(default_factory=Tries)

    @classmethod
    def of(cls, system: ProofSystem, x: Message, key: str, examples: Sequence[Attempt]) -> "Question":
        # An example on the input itself would give its answer away.
        return cls(x, key, [each for each in examples if system.canonical(each.input) != system.canonical(x)])

    @property
    def number(self) -> int:
        """Of the next attempt, from 1."""
        return len(self.tries.dialogues) + 1

    @property
    def attempt_key(self) -> str:
        return self.key if self.number == 1 else f"{self.key}/attempt-{self.number}"


def attempt_all(
    system: ProofSystem,
    prover: Any,
    inputs: Sequence[Message],
    keys: Sequence[str],
    retries: Retries,
    seeded_coins: bool = False,
) -> list[Tries]:
    """An input is tried until the critic lets an attempt stand, a fault occurs, or the attempts run out."""
    examples = solved_examples(prover.annotation) if retries.examples else []
    questions = [Question.of(system, x, key, examples) for x, key in zip(inputs, keys, strict=True)]
    open_each = system.runs if system.rounds > 2 else 1  # repetitions share their first turn
    size = max(1, _OPEN // open_each if system.rounds > 1 else len(questions))
    for start in range(0, len(questions), size):
        pending = questions[start : start + size]
        while pending:
            asker = asker_for(system, prover, retries, pending[0].number)
            pending = attempt_once(system, prover, asker, pending, retries, seeded_coins)
    return [question.tries for question in questions]


def attempt_once(
    system: ProofSystem,
    prover: Any,
    asker: driver.Prover,
    questions: Sequence[Question],
    retries: Retries,
    seeded_coins: bool,
) -> list[Question]:
    """Add an attempt by `asker` to each question. Returns those that are to be asked again."""
    inputs, keys = [each.input for each in questions], [each.attempt_key for each in questions]
    earlier = [each.earlier for each in questions]
    dialogues = driver.run(system, asker, inputs, keys, seeded_coins=seeded_coins, earlier=earlier)
    retriable = {}
    for question, dialogue in zip(questions, dialogues, strict=True):
        question.tries.dialogues.append(dialogue)
        if not dialogue.fault and question.number <= retries.attempts:
            retriable[question] = dialogue
    if not retriable:
        return []
    critiques = criticise(prover, list(retriable.values()), retries.critic, retries.critic_noise)
    again = []
    for (question, dialogue), critique in zip(retriable.items(), critiques, strict=True):
        question.tries.objections.append(critique is not None)
        if critique is None:
            continue
        again.append(question)
        if retries.retry == "refine":
            critique += REFINE
        if retries.retry in ("context", "refine"):
            question.earlier = [*dialogue.earlier, as_attempt(prover, dialogue, critique)][-_MOST_IN_CONTEXT:]
    return again


def asker_for(system: ProofSystem, prover: Any, retries: Retries, number: int) -> driver.Prover:
    """Greedy decoding would mostly repeat itself, so a retry samples, unless it is the first in a new order."""
    if number == 1:
        return prover
    sampler = replace(prover, temperature=1.0) if getattr(prover, "temperature", None) == 0 else prover
    if retries.retry == "reorder" and system.rounds == 1:
        return Reordering(system, number - 1, prover if number == 2 else sampler, sampler)
    return sampler


def as_attempt(prover: Any, dialogue: Dialogue, critique: str) -> Attempt:
    """Of several repetitions, the one that was rejected stands for all."""
    annotation, deciding = prover.annotation, dialogue.deciding
    messages, turns = deciding.messages, []
    for index, text in enumerate(prover.turns(deciding) or [""]):
        if index % 2:
            expects = type(messages[index + 1]) if index + 1 < len(messages) else deciding.expects
            turns.append([annotation.challenge(messages[index], expects)])
        else:
            turns.append(annotation.blocks(text) or [[]])
    return Attempt(dialogue.input, turns, critique)


@dataclass
class Reordering:
    """Puts the input in another order, which a confident mistake seldom survives. The verifier gets it as it was."""

    system: ProofSystem
    retry: int
    for_new: Any
    """The prover for an input that the system has reordered."""
    for_same: Any

    def reply(self, dialogues: Sequence[Dialogue]) -> list[object]:
        orders = {each: self.system.reorder(each.input.private_copy(), self.retry) for each in dialogues}
        new = {each: order for each, order in orders.items() if order and order[0] != each.input}
        same = [each for each in dialogues if each not in new]
        twins = [replace(each, input=x) for each, (x, _) in new.items()]
        replies = dict(zip(same, self.for_same.reply(same), strict=True))
        for (each, (_, back)), twin, reply in zip(new.items(), twins, self.for_new.reply(twins), strict=True):
            each.conversation = twin.conversation
            each.tokens_read, each.tokens_written = twin.tokens_read, twin.tokens_written
            replies[each] = reply if isinstance(reply, Reject) else self._mapped(reply, back)
        return [replies[each] for each in dialogues]

    def _mapped(self, reply: object, back: Callable[[Any], object]) -> object:
        try:
            claim = self.system.claim_type.parse(reply)
            return claim if claim.answer is None else back(claim)
        except Reject as rejection:
            return rejection
        except (LookupError, ValueError, ArithmeticError):  # such as an index that the verifier would have refused
            return Reject("the claim does not fit the reordered input")
