"""95% confidence intervals for rates and means, including rates over inputs that were drawn more than once."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev

from hf_selfprove.config.study import Figure

_Z = 1.959964  # the normal quantile for a two-sided 95% interval


def effective_size(inputs: Iterable[str]) -> float:
    """Kish's effective sample size, with all draws of one input counted as a single weighted observation.

    That is exact for greedy decoding, where repeats agree, and conservative for sampling.
    """
    counts = Counter(inputs).values()
    return sum(counts) ** 2 / sum(count**2 for count in counts)


def wilson(share: float, size: float) -> tuple[float, float]:
    """Wilson's score interval for a `share` of successes in `size` trials."""
    spread = _Z**2 / size
    centre = (share + spread / 2) / (1 + spread)
    half = _Z * math.sqrt(share * (1 - share) / size + spread / (4 * size)) / (1 + spread)
    return max(0.0, min(share, centre - half)), min(1.0, max(share, centre + half))


def rate(outcomes: Iterable[bool]) -> Figure | None:
    return _share(fmean(found), len(found)) if (found := list(outcomes)) else None


def mean(values: Iterable[float], is_rate: bool = False) -> Figure | None:
    if len(found := list(values)) < 2:
        return None
    centre, half = fmean(found), _Z * stdev(found) / math.sqrt(len(found))
    return Figure(value=centre, interval=(centre - half, centre + half), samples=len(found), is_rate=is_rate)


def ranking(higher: Sequence[float], lower: Sequence[float]) -> Figure | None:
    """The AUC: the share of pairs in which the score from `higher` is the greater, with a tie counting half.

    The interval is that of a rate over the smaller group, whose variance is an upper bound.
    """
    if not (higher and lower):
        return None
    ordered = sorted(lower)
    share = fmean(bisect_left(ordered, each) + bisect_right(ordered, each) for each in higher) / (2 * len(lower))
    return _share(share, min(len(higher), len(lower)))


def _share(share: float, samples: int) -> Figure:
    return Figure(value=share, interval=wilson(share, samples), samples=samples)
