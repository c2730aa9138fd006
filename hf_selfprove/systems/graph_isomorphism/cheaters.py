"""A prover that denies an isomorphism, for testing the verifier."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

from hf_selfprove.proofs.dialogue import Dialogue


class DenyingCheater:
    """Says no, and then looks for the coin in the order of the edges."""

    def reply(self, dialogues: Sequence[Dialogue]) -> list[object]:
        return [{"graph": self._guess(d.input, d.messages[-1])} if d.messages else {"answer": "no"} for d in dialogues]

    def _guess(self, x: Any, challenge: Any) -> str:
        def pattern(edges: list[list[int]]) -> list[bool]:
            return [bool(set(e) & set(f)) for e, f in combinations(edges, 2)]

        return "first" if pattern(challenge.edges) == pattern(x.first) else "second"
