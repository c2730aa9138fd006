"""Putting an input to the model in another order. A confident mistake survives sampling, but seldom that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.messages import Reject
from hf_selfprove.proofs.system import ProofSystem


@dataclass
class Reordering:
    """A prover for systems of one message. The verifier still gets the input as it was given."""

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
            each.memory, each.tokens_read, each.tokens_written = twin.memory, twin.tokens_read, twin.tokens_written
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
