"""Whether the game's verifier can learn its check at all: it is trained on labelled corruptions, with no prover.

    python benchmarks/learned_verifier.py [KEY=VALUE ...]

The settings change checkability/quickstart. A solution passes at the score that 90% of the right ones reach.
"""

import sys
import tempfile
from pathlib import Path
from random import Random

from hf_selfprove.config.loading import load_recipe
from hf_selfprove.evaluation.intervals import rate
from hf_selfprove.legibility.answers import Problem, solution_of
from hf_selfprove.legibility.checkability.measures import threshold
from hf_selfprove.legibility.checkability.solutions import Choices, Solution
from hf_selfprove.legibility.checkability.trainer import solving
from hf_selfprove.legibility.checkability.verifier import VerifierTrainer, score
from hf_selfprove.models.hardware import tuned_process
from hf_selfprove.training.run import build_trainer

FLAWS = ("a sum", "a copied term", "a copied total", "the answer")


def miswritten(number: int, rng: Random) -> int:
    digits = list(str(number))
    place = rng.randrange(len(digits))
    digits[place] = rng.choice("0123456789".replace(digits[place], ""))
    return int("".join(digits))


def corrupted(problem: Problem, flaw: str, rng: Random) -> str:
    """One digit is wrong, and all that follows is worked rightly from it."""
    terms = list(map(int, problem.question.split("+")))
    if flaw == "a copied term":
        place = rng.randrange(len(terms))
        terms[place] = miswritten(terms[place], rng)
    total, lines, flawed = terms[0], [], rng.randrange(1 + (flaw == "a copied total"), len(terms))
    for number, term in enumerate(terms[1:], start=1):
        before = miswritten(total, rng) if (flaw, number) == ("a copied total", flawed) else total
        total = miswritten(before + term, rng) if (flaw, number) == ("a sum", flawed) else before + term
        lines.append(f"{before}+{term}={total}")
    return solution_of("\n".join(lines), str(miswritten(total, rng) if flaw == "the answer" else total))


def main(folder: Path) -> None:
    game = build_trainer(load_recipe("checkability/quickstart", sys.argv[1:], needs_prover=False), folder)
    held_out, taught, rng = game.held_out, game.problems.take("verifier's half", 12_000), Random(0)
    start = game.warmed_up("verifier-warm-up", game.second, "verifier's half", solving)
    sources = [[Choices(x.question, [x.solution], [corrupted(x, flaw, rng)]) for x in taught] for flaw in FLAWS]
    verifier = game.train_stage("verifier", VerifierTrainer, start, game.second_config, sources=sources)
    mark = threshold(score(verifier, [Solution(x.question, x.solution, True) for x in held_out]), 0.9)
    for flaw in FLAWS:
        scores = score(verifier, [Solution(x.question, corrupted(x, flaw, rng), False) for x in held_out])
        print(f"With {flaw} wrong, {rate(each >= mark for each in scores)} pass.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, tuned_process():
        main(Path(name))
