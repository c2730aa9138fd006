"""Means with their 95% intervals. Each value is of a distinct problem."""

import math
from collections.abc import Iterable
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


def balanced(first: Figure | None, second: Figure | None) -> Figure | None:
    """The mean of two rates. Taking the means of their bounds is cautious."""
    if not (first and second):
        return None
    low, high = map(fmean, zip(first.interval, second.interval, strict=True))
    return Figure(value=(first.value + second.value) / 2, interval=(low, high), samples=first.samples + second.samples)
