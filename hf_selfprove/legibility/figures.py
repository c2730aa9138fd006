"""Means over held-out problems, with their 95% intervals."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, stdev

from hf_selfprove.config.study import Figure
from hf_selfprove.evaluation.intervals import wilson


@dataclass(frozen=True)
class Figures:
    worth: float
    """Of one problem, in independent ones. It is below 1 where some are the same sum in another order."""

    def rate(self, outcomes: Iterable[bool]) -> Figure | None:
        return self._share(fmean(found), len(found)) if (found := list(outcomes)) else None

    def mean(self, values: Iterable[float], is_rate: bool = False) -> Figure | None:
        if len(found := list(values)) < 2:
            return None
        centre, half = fmean(found), NormalDist().inv_cdf(0.975) * stdev(found) / math.sqrt(len(found) * self.worth)
        return Figure(value=centre, interval=(centre - half, centre + half), samples=len(found), is_rate=is_rate)

    def ranking(self, higher: Sequence[float], lower: Sequence[float]) -> Figure | None:
        """The share of all pairs that are in order, a tie counting half. It varies no more than a rate of the fewer."""
        if not (higher and lower):
            return None
        ordered = sorted(lower)
        share = fmean(bisect_left(ordered, each) + bisect_right(ordered, each) for each in higher) / (2 * len(lower))
        return self._share(share, min(len(higher), len(lower)))

    def _share(self, share: float, samples: int) -> Figure:
        return Figure(value=share, interval=wilson(share, samples * self.worth), samples=samples)
