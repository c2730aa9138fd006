"""The paired comparison of two models that were measured on the same rows."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from hf_selfprove.evaluation.intervals import bounded_mean, by_input
from hf_selfprove.evaluation.metrics import Measurement, score_limits
from hf_selfprove.proofs.system import ProofSystem


def differences(
    system: ProofSystem, first: Measurement, second: Measurement, rows: Sequence[int] | None = None
) -> dict[str, Any]:
    """By how much `first` is ahead of `second`, on all rows or on the given ones."""
    chosen = range(len(first.outcomes)) if rows is None else rows
    inputs = [first.outcomes[row].canonical for row in chosen]
    pairs = [(first.outcomes[row], second.outcomes[row]) for row in chosen]
    gaps = [ours.verifiability - theirs.verifiability for ours, theirs in pairs]
    found: dict[str, Any] = {"verifiability": paired(gaps, inputs) | mcnemar(gaps, inputs)}
    if limits := score_limits(system, [*first.outcomes, *second.outcomes]):
        score_gaps = [(ours.score or 0.0) - (theirs.score or 0.0) for ours, theirs in pairs]
        found["score"] = paired(score_gaps, inputs, limits[1] - limits[0])
    if first.pass_at:
        found["pass_at"] = {
            k: paired([estimates[row] - second.pass_at[k][row] for row in chosen], inputs)
            for k, estimates in first.pass_at.items()
        }
    return found


def paired(gaps: Sequence[float], inputs: Sequence[str], widest: float = 1.0) -> dict[str, Any]:
    """The mean of the rows' differences, which are at most `widest` either way, and its interval."""
    return {"value": fmean(gaps), "interval": bounded_mean(gaps, inputs, (-widest, widest), padding=1)}


def mcnemar(gaps: Sequence[int], inputs: Sequence[str]) -> dict[str, Any]:
    """The discordant counts, and the two-sided p-value of McNemar's exact test.

    The draws of one input are not independent, so it counts once, for the model that is accepted on more of them.
    """
    totals = [sum(group) for group in by_input(gaps, inputs)]
    wins, losses = sum(total > 0 for total in totals), sum(total < 0 for total in totals)
    ways = tail = 1  # the binomial coefficient, and the sum of those so far
    for count in range(min(wins, losses)):
        ways = ways * (wins + losses - count) // (count + 1)
        tail += ways
    return {"wins": wins, "losses": losses, "p_value": min(1.0, 2 * tail / 2 ** (wins + losses))}
