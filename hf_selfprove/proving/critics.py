"""Critics, which decide whether an input is tried again and what the prover is told. None can verify an answer."""

import re
from collections.abc import Sequence
from random import Random
from typing import Any, Literal

from hf_selfprove.proofs.dialogue import REJECTED, Dialogue, critique_of
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proving.records import ChatProver

CriticName = Literal["reason", "verdict", "self", "self-reasoning"]
REFINE = " Look for the mistake in that reply, and then write a better one."
_REQUESTS = {  # with the most tokens in the reply
    "self": ("Answer with one word, yes or no.", 8),
    "self-reasoning": ("Check it step by step. Then end your reply with one word, yes or no.", 512),
}


def criticise(prover: Any, dialogues: Sequence[Dialogue], critic: CriticName, noise: float) -> list[str | None]:
    """A critique of each dialogue, or None to let it stand. `noise` is the chance that a verdict is turned round."""
    passed = _opinions(prover, dialogues, critic) if critic in _REQUESTS else [each.accepted for each in dialogues]
    critiques: list[str | None] = []
    for dialogue, passes in zip(dialogues, passed, strict=True):
        if passes != (noise > 0 and Random(f"critic/{dialogue.key}").random() < noise):
            critiques.append(None)
        else:
            critiques.append(critique_of(dialogue) if critic == "reason" else REJECTED)
    return critiques


def _opinions(prover: ChatProver, dialogues: Sequence[Dialogue], critic: CriticName) -> list[bool]:
    """Only the last yes or no leaves this function, since the model's reasoning may hold an answer."""
    request, max_tokens = _REQUESTS[critic]
    claimed = [each for each in dialogues if each.claim and each.claim.answer is not None]
    replies = prover.chat(claimed, [_question(prover.system, each, request) for each in claimed], max_tokens)
    verdicts = (re.findall(r"\b(yes|no)\b", reply.rpartition("</think>")[2].lower()) for reply in replies)
    approved = {each for each, words in zip(claimed, verdicts, strict=True) if words[-1:] == ["yes"]}
    return [each in approved for each in dialogues]


def _question(system: ProofSystem, dialogue: Dialogue, request: str) -> str:
    x, claim = dialogue.input.model_dump_json(), dialogue.messages[0].model_dump_json()
    task = system.statement or system.guarantee
    return f"{task}\n\nInput: {x}\nProposed reply: {claim}\n\nIs the proposed reply right? {request}"
