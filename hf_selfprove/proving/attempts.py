"""Retrying an input: reordered, with fresh samples, or with the earlier attempts and their critiques in the prompt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from hf_selfprove.config.codecs import annotation_of
from hf_selfprove.config.metadata import Metadata
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.dialogue import Attempt, Dialogue
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proving.critics import REFINE, CriticName, criticise, solved_examples

_MAX_EARLIER_ATTEMPTS = 16  # in a prompt, however much room the context has
_MAX_OPEN_DIALOGUES = 256  # interactive proofs that run at once, so that a local model can keep all their KV caches


class Retries(BaseModel):
    """The options for retrying a rejected input. docs/guides/self-correction.md describes each."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    attempts: PositiveInt = 1
    retry: Literal["reorder", "resample", "context", "refine"] = "reorder"
    critic: CriticName = "reason"
    critic_noise: float = Field(default=0.0, ge=0, le=1)
    examples: bool = False

    def check(self, metadata: Metadata, system: ProofSystem) -> None:
        """Raise `SelfProveError` if these options need a prompt that this model cannot read."""
        if metadata.encoding != "chat":
            if self.retry == "refine":
                raise SelfProveError("A model trained from scratch reads no instruction to refine. Retry by context.")
            if self.critic.startswith("self"):
                raise SelfProveError("A model trained from scratch cannot be asked its opinion. Use another critic.")
        if self.examples:
            solved_examples(annotation_of(metadata, system))


@dataclass(eq=False)
class Tries:
    """One input, and all the attempts on it so far."""

    input: Any
    key: str
    """Seeds the sampling, so that a reply does not depend on its batch."""
    earlier: Sequence[Attempt] = ()
    """What the next prompt shows before the input: solved examples, and perhaps attempts with their critiques."""
    dialogues: list[Dialogue] = field(default_factory=list)
    """One for each attempt."""
    objections: list[bool] = field(default_factory=list)
    """Whether the critic objected, for each attempt that it was shown."""

    @classmethod
    def start(cls, system: ProofSystem, x: Message, key: str, examples: Sequence[Attempt]) -> Self:
        # An example on the input itself would give its answer away.
        return cls(x, key, [each for each in examples if system.canonical(each.input) != system.canonical(x)])

    @property
    def next_key(self) -> str:
        """Seeds the next attempt."""
        return f"{self.key}/attempt-{len(self.dialogues) + 1}" if self.dialogues else self.key

    @property
    def best(self) -> Dialogue:
        """The first attempt that the verifier accepted, even if the critic objected to it, or else the last."""
        return next((dialogue for dialogue in self.dialogues if dialogue.accepted), self.dialogues[-1])

    @property
    def judged(self) -> Self:
        """A copy without any attempt that got no verdict because the verifier or the server failed."""
        return replace(self, dialogues=[dialogue for dialogue in self.dialogues if not dialogue.fault])


def attempt_all(
    system: ProofSystem,
    prover: Any,
    inputs: Sequence[Message],
    keys: Sequence[str],
    retries: Retries,
    seeded_coins: bool = False,
) -> list[Tries]:
    """Try each input until the critic has no objection, the verifier or the server fails, or the attempts run out."""
    examples = solved_examples(prover.annotation) if retries.examples else []
    all_tries = [Tries.start(system, x, key, examples) for x, key in zip(inputs, keys, strict=True)]
    # The repetitions of a proof share their first turn, so each needs a cache of its own only past two rounds.
    caches_per_input = system.runs if system.rounds > 2 else 1
    size = max(1, _MAX_OPEN_DIALOGUES // caches_per_input if system.rounds > 1 else len(all_tries))
    for start in range(0, len(all_tries), size):
        pending = all_tries[start : start + size]
        while pending:
            replier = next_replier(system, prover, retries, len(pending[0].dialogues))
            pending = attempt_once(system, prover, replier, pending, retries, seeded_coins)
    return all_tries


def attempt_once(
    system: ProofSystem,
    prover: Any,
    replier: driver.Prover,
    pending: Sequence[Tries],
    retries: Retries,
    seeded_coins: bool,
) -> list[Tries]:
    """Add one attempt to each of `pending`, and return those that are to be tried again.

    `replier` makes this attempt. `prover` is the model behind it, which a `self` critic asks for its opinion.
    """
    inputs, keys = [tries.input for tries in pending], [tries.next_key for tries in pending]
    earlier = [tries.earlier for tries in pending]
    dialogues = driver.run(system, replier, inputs, keys, seeded_coins=seeded_coins, earlier=earlier)
    retriable = {}
    for tries, dialogue in zip(pending, dialogues, strict=True):
        tries.dialogues.append(dialogue)
        if not dialogue.fault and len(tries.dialogues) < retries.attempts:
            retriable[tries] = dialogue
    if not retriable:
        return []
    critiques = criticise(prover, list(retriable.values()), retries.critic, retries.critic_noise)
    again = []
    for (tries, dialogue), critique in zip(retriable.items(), critiques, strict=True):
        tries.objections.append(critique is not None)
        if critique is None:
            continue
        again.append(tries)
        if retries.retry == "refine":
            critique += REFINE
        if retries.retry in ("context", "refine"):
            tries.earlier = [*dialogue.earlier, as_attempt(prover, dialogue, critique)][-_MAX_EARLIER_ATTEMPTS:]
    return again


def next_replier(system: ProofSystem, prover: Any, retries: Retries, retry: int) -> driver.Prover:
    """`prover` as it is to make the next attempt, after `retry` others.

    Greedy decoding would mostly repeat itself, so a retry samples, unless it is the first on a reordered input.
    """
    if not retry:
        return prover
    if hasattr(prover, "retrying"):  # it has several models, and counts the retries of each
        return prover.retrying(retries, retry)
    sampler = replace(prover, temperature=1.0) if getattr(prover, "temperature", None) == 0 else prover
    if retries.retry == "reorder" and system.rounds == 1:
        return _ReorderingProver(system, retry, prover if retry == 1 else sampler, sampler)
    return sampler


def as_attempt(prover: Any, dialogue: Dialogue, critique: str) -> Attempt:
    """A dialogue and its critique as a later prompt shows them. Of several repetitions, the rejected one is shown."""
    annotation, deciding = prover.annotation, dialogue.deciding
    messages, turns = deciding.messages, []
    for index, text in enumerate(deciding.conversation.turns or [""]):
        if index % 2:
            expects = type(messages[index + 1]) if index + 1 < len(messages) else deciding.expects
            turns.append([annotation.challenge(messages[index], expects)])
        else:
            turns.append(annotation.blocks(text) or [[]])
    return Attempt(dialogue.input, turns, critique)


@dataclass
class _ReorderingProver:
    """Shows the model an equivalent input, such as (b, a) for (a, b), on which it seldom repeats its mistake.

    The claim is mapped back, so the verifier judges it against the original input.
    """

    system: ProofSystem
    retry: int
    """The number of this retry, from 1."""
    for_reordered: Any
    for_unchanged: Any
    """The prover for an input that the system cannot reorder."""

    def reply(self, dialogues: Sequence[Dialogue]) -> list[object]:
        unchanged: list[Dialogue] = []
        reordered: dict[Dialogue, tuple[Dialogue, Any]] = {}
        for dialogue in dialogues:
            x, map_back = self.system.reorder(dialogue.input.private_copy(), self.retry) or (dialogue.input, None)
            if x == dialogue.input:
                unchanged.append(dialogue)
            else:
                reordered[dialogue] = replace(dialogue, input=x), map_back
        replies = dict(zip(unchanged, self.for_unchanged.reply(unchanged), strict=True))
        claims = self.for_reordered.reply([shown for shown, _ in reordered.values()])
        for (dialogue, (shown, map_back)), claim in zip(reordered.items(), claims, strict=True):
            dialogue.conversation = shown.conversation
            dialogue.tokens_read, dialogue.tokens_written = shown.tokens_read, shown.tokens_written
            replies[dialogue] = claim if isinstance(claim, Reject) else self._mapped_back(claim, map_back)
        return [replies[dialogue] for dialogue in dialogues]

    def _mapped_back(self, reply: object, map_back: Callable[[Any], object]) -> object:
        try:
            claim = self.system.claim_type.parse(reply)
            return claim if claim.answer is None else map_back(claim)
        except Reject as rejection:
            return rejection
        except (LookupError, ValueError, ArithmeticError):  # such as an index that the verifier would have refused
            return Reject("the claim does not fit the reordered input")
