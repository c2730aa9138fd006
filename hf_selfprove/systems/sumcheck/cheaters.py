"""A prover that argues for a wrong sum, for testing the verifier."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from math import prod
from typing import Any

from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.provers import HonestProver
from hf_selfprove.systems.sumcheck.system import interpolate


@dataclass
class SumCheater:
    """The best there is: each false polynomial meets the true one at as many points as the degree allows.

    If it `remembers`, one of those is the point that the verifier last picked in that round.
    """

    system: Any
    remembers: bool = False
    _seen: dict[tuple[str, int], int] = field(default_factory=dict)

    def reply(self, dialogues: Sequence[Dialogue]) -> list[object]:
        return [self._lie(dialogue) for dialogue in dialogues]

    def _lie(self, dialogue: Dialogue) -> dict[str, Any]:
        truths: list[Any] = HonestProver(self.system).replies(dialogue)
        p, turn, name, gap = self.system.modulus, len(truths) - 1, repr(dialogue.input), 1
        if dialogue.messages:
            told, truth = (_values(message) for message in (dialogue.messages[-2], truths[-2]))
            point = self._seen[name, turn - 1] = dialogue.messages[-1].model_dump()["value"]
            gap = interpolate(told, point, p) - interpolate(truth, point, p)
        error = self._error(self._seen.get((name, turn), 0) if self.remembers else 0)
        lie = {"values": [(value + gap * off) % p for value, off in zip(_values(truths[-1]), error, strict=True)]}
        return lie if dialogue.messages else {"answer": (truths[0].answer + 1) % p, "proof": lie}

    def _error(self, root: int) -> list[int]:
        """A polynomial that adds 1 to the sum, and is 0 at `root` if one can be."""
        p, degree = self.system.modulus, self.system.degree
        for first in root, 0:
            others = list(islice((point for point in range(p) if point != first), degree))
            for roots in ([first, *others[:skip], *others[skip + 1 :]] for skip in reversed(range(degree))):
                error = [prod(t - each for each in roots) for t in range(degree + 1)]
                if (total := error[0] + error[1]) % p:
                    return [value * pow(total, -1, p) for value in error]
        raise AssertionError("a polynomial that is 0 at 0 and not at 1 has a sum")


def _values(message: Any) -> list[int]:
    return getattr(message, "proof", message).values
