"""Means with their 95% intervals. Each value is of a distinct problem."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from statistics import NormalDist, fmean, stdev

from hf_selfprove.config.study import Figure
from hf_selfprove.evaluation.intervals import wilson


def rate(outcomes: Iterable[bool]) -> Figure | None:
    if not (found := list(outcomes)):
        return None
    return Figure(value=fmean(found), interval=wilson(fmean(found), len(found)), samples=len(found))


def mean(values: Iterable[float], is_rate: bool = False) -> Figure | None:
    if len(found := list(values)) < 2:
        return None
    centre, half = fmean(found), NormalDist().inv_cdf(0.975) * stdev(found) / math.sqrt(len(found))
    return Figure(value=centre, interval=(centre - half, centre + half), samples=len(found), is_rate=is_rate)


def ranking(higher: Sequence[float], lower: Sequence[float]) -> Figure | None:
    """The share of all pairs that are in order, a tie counting half. It varies no more than a rate of the fewer."""
    if not (higher and lower):
        return None
    ordered, size = sorted(lower), min(len(higher), len(lower))
    share = fmean(bisect_left(ordered, each) + bisect_right(ordered, each) for each in higher) / (2 * len(lower))
    return Figure(value=share, interval=wilson(share, size), samples=size)
