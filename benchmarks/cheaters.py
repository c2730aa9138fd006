"""How often the best known cheaters get a wrong answer accepted, beside each system's stated soundness error.

python benchmarks/cheaters.py
"""

from itertools import islice

from hf_selfprove.data.splits import InputSource
from hf_selfprove.evaluation.intervals import wilson
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.messages import Message
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.systems.graph_isomorphism.system import DenyingCheater, GraphIsomorphism
from hf_selfprove.systems.sumcheck.system import SumCheater, SumCheck

INPUTS, TRIES = 200, 100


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
