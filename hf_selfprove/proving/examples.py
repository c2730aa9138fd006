"""Solved examples for a chat model's context: a wrong claim, its critique, and then the right claim."""

from random import Random

from hf_selfprove.data.claims import parse_input
from hf_selfprove.encoding.instructions import Json
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.annotation import Annotation
from hf_selfprove.proofs.dialogue import Attempt, Dialogue, critique_of
from hf_selfprove.proofs.messages import ABSTAINED, Reject
from hf_selfprove.proofs.mutations import Mutator
from hf_selfprove.proofs.provers import RecordedProver

ACCEPTED = "That was accepted. Here is the next task."
_EDITS = 50


def solved_examples(annotation: Annotation) -> list[Attempt]:
    """They are the system's written examples, with edits. No solver is called, and no working is computed."""
    system = annotation.system
    if not isinstance(annotation, Json) or system.is_interactive:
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
        wrong = [each for each in edited if each.claim and each.reason not in (None, ABSTAINED)]
        if right.accepted:
            attempts += [*(shown(each, critique_of(each)) for each in wrong[:1]), shown(right, ACCEPTED)]
    if not attempts:
        raise SelfProveError(f"The system {system.name!r} has no accepted example to show. Give it `examples`.")
    return attempts
