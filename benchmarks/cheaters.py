"""How often the best known cheaters get a wrong answer accepted, beside each system's stated soundness error.

python benchmarks/cheaters.py
"""

from collections.abc import Sequence
from itertools import combinations, islice
from math import prod
from typing import Any

from hf_selfprove.data.splits import InputSource
from hf_selfprove.evaluation.intervals import wilson
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.messages import Message
from hf_selfprove.proofs.provers import HonestProver
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.systems.graph_isomorphism.system import GraphIsomorphism, Graphs, Shuffled
from hf_selfprove.systems.sumcheck.system import SumCheck, interpolate

INPUTS, TRIES = 200, 100


class SumCheater:
    """The best there is: each false polynomial meets the true one at as many points as the degree allows."""

    def __init__(self, system: SumCheck) -> None:
        self.system, p = system, system.modulus
        choices = combinations(range(p), system.degree)
        errors = ([prod(t - root for root in roots) for t in range(system.degree + 1)] for roots in choices)
        error = next(error for error in errors if (error[0] + error[1]) % p)
        self.error = [value * pow(error[0] + error[1], -1, p) for value in error]  # adds 1 to the sum

    def reply(self, dialogues: Sequence[Dialogue]) -> list[object]:
        return [self._lie(dialogue) for dialogue in dialogues]

    def _lie(self, dialogue: Dialogue) -> dict[str, Any]:
        p, truth = self.system.modulus, HonestProver(self.system).replies(dialogue)[-1]
        gap = prod(interpolate(self.error, point.value, p) for point in dialogue.messages[1::2])
        values = getattr(truth, "proof", truth).values
        lie = {"values": [(value + gap * error) % p for value, error in zip(values, self.error, strict=True)]}
        return lie if dialogue.messages else {"answer": (truth.answer + 1) % p, "proof": lie}


class DenyingCheater:
    """Says no, and then looks for the coin in the order of the edges."""

    def reply(self, dialogues: Sequence[Dialogue]) -> list[object]:
        return [{"graph": self._guess(d.input, d.messages[-1])} if d.messages else {"answer": "no"} for d in dialogues]

    def _guess(self, x: Graphs, challenge: Shuffled) -> str:
        def pattern(edges: list[list[int]]) -> list[bool]:
            return [bool(set(e) & set(f)) for e, f in combinations(edges, 2)]

        return "first" if pattern(challenge.edges) == pattern(x.first) else "second"


def measure(system: ProofSystem, cheater: driver.Prover, inputs: list[Message]) -> None:
    dialogues = driver.run(system, cheater, inputs * TRIES, seeded_coins=True)
    wins = sum(dialogue.accepted for dialogue in dialogues)
    low, high = wilson(wins / len(dialogues), len(dialogues))  # the coins decide, so repeated inputs are independent
    print(
        f"{system.name}, {system.runs} repetition(s): {wins:,} of {len(dialogues):,}, "
        f"{wins / len(dialogues):.3%} [{low:.3%}, {high:.3%}]; stated {system.soundness_error:.3%}"
    )


def main() -> None:
    for sums in (SumCheck(repetitions=1), SumCheck()):
        measure(sums, SumCheater(sums), InputSource(sums, {"uniform": 1}, sums.modulus - 1, "validation").take(INPUTS))
    for graphs in (GraphIsomorphism(repetitions=1), GraphIsomorphism()):
        pairs = InputSource(graphs, {"same-degrees": 1}, 8, "validation").stream()
        measure(graphs, DenyingCheater(), list(islice((x for x in pairs if graphs.solve(x) == "yes"), INPUTS)))


if __name__ == "__main__":
    main()
