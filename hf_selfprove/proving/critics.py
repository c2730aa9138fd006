"""Critics, which decide whether an input is tried again and what the prover is told. They never change a verdict."""

import re
from collections.abc import Sequence
from random import Random
from typing import Any, Literal

from hf_selfprove.data.claims import parse_input
from hf_selfprove.encoding.instructions import Json
from hf_selfprove.encoding.replies import outside_thoughts
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.annotation import Annotation
from hf_selfprove.proofs.dialogue import REJECTED, Attempt, Dialogue, critique_of
from hf_selfprove.proofs.messages import ABSTAINED, Reject
from hf_selfprove.proofs.mutations import Mutator
from hf_selfprove.proofs.provers import RecordedProver
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proving.prover import ModelProver

CriticName = Literal["reason", "verdict", "self", "self-reasoning"]
REFINE = " Look for the mistake in that reply, and then write a better one."
ACCEPTED = "That was accepted. Here is the next task."
_EDITS = 50  # tries at making a wrong claim from a right one
_SELF_CRITICS = {  # the instruction that the model gets, and the most tokens in its reply
    "self": ("Answer with one word, yes or no.", 8),
    "self-reasoning": ("Check it step by step. Then end your reply with one word, yes or no.", 512),
}


def criticise(prover: Any, dialogues: Sequence[Dialogue], critic: CriticName, noise: float) -> list[str | None]:
    """A critique of each dialogue, or None for no objection. With probability `noise`, the critic errs on purpose."""
    passed = _opinions(prover, dialogues, critic) if critic in _SELF_CRITICS else [each.accepted for each in dialogues]
    critiques: list[str | None] = []
    for dialogue, passes in zip(dialogues, passed, strict=True):
        is_flipped = noise > 0 and Random(f"critic/{dialogue.key}").random() < noise
        if passes != is_flipped:
            critiques.append(None)
        else:
            critiques.append(critique_of(dialogue) if critic == "reason" else REJECTED)
    return critiques


def _opinions(prover: ModelProver, dialogues: Sequence[Dialogue], critic: CriticName) -> list[bool]:
    """Whether the model approves of each of its claims. Its reasoning is dropped, since that may hold an answer."""
    request, max_tokens = _SELF_CRITICS[critic]
    claimed = [each for each in dialogues if each.claim and each.claim.answer is not None]
    replies = prover.chat(claimed, [_question(prover.system, each, request) for each in claimed], max_tokens)
    verdicts = (re.findall(r"\b(yes|no)\b", outside_thoughts(reply).lower()) for reply in replies)
    approved = {each for each, words in zip(claimed, verdicts, strict=True) if words[-1:] == ["yes"]}
    return [each in approved for each in dialogues]


def _question(system: ProofSystem, dialogue: Dialogue, request: str) -> str:
    x, claim = dialogue.input.public_part().model_dump_json(), dialogue.messages[0].model_dump_json()
    task = system.statement or system.guarantee
    return f"{task}\n\nInput: {x}\nProposed reply: {claim}\n\nIs the proposed reply right? {request}"


def solved_examples(annotation: Annotation) -> list[Attempt]:
    """A wrong claim, its critique and the right claim, for each written example of the system. No solver is called."""
    system = annotation.system
    if type(annotation) is not Json or system.is_interactive:
        raise SelfProveError(
            "Solved examples are for a chat model that is asked for JSON, in a proof of one message. Leave them out."
        )

    def shown(dialogue: Dialogue, critique: str) -> Attempt:
        return Attempt(dialogue.input, [annotation.write(dialogue.input, dialogue.messages)], critique)

    attempts = []
    for example in system.examples:
        try:
            x, claim = parse_input(system, example), system.claim_type.parse(example).model_dump()
        except Reject:  # it was written for other parameters
            continue
        mutator = Mutator(Random(0), (), ())
        claims = [claim, *(mutator.edited(claim) for _ in range(_EDITS))]
        right, *edited = driver.run(system, RecordedProver(claims), [x] * len(claims))
        wrong = [each for each in edited if each.claim and not each.fault and each.reason not in (None, ABSTAINED)]
        if right.accepted:
            attempts += [*(shown(each, critique_of(each)) for each in wrong[:1]), shown(right, ACCEPTED)]
    if not attempts:
        raise SelfProveError(f"The system {system.name!r} has no accepted example to show. Give it `examples`.")
    return attempts
