"""95% confidence intervals for rates and means, including rates over inputs that were drawn more than once."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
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


def by_input(values: Iterable[float], inputs: Iterable[str]) -> list[list[float]]:
    """The values of each distinct input."""
    groups = defaultdict(list)
    for value, x in zip(values, inputs, strict=True):
        groups[x].append(value)
    return list(groups.values())


def bounded_mean(
    values: Sequence[float], inputs: Sequence[str], limits: tuple[float, float], padding: int = 2
) -> tuple[float, float]:
    """An interval for the mean of `values`, which lie within `limits`, at the effective size of their `inputs`.

    It is the normal interval after `padding` imaginary observations are added at each limit, so it does not collapse
    where few values differ. For a rate, that is the interval of Agresti and Coull (1998). For the difference of two
    paired rates, with a padding of 1, it is that of Bonett and Price (2012).
    """
    size = effective_size(inputs)
    groups = by_input(values, inputs)
    points = [*map(fmean, groups), *limits]
    weights = [*(size * len(group) / len(values) for group in groups), padding, padding]
    centre = fmean(points, weights)
    variance = fmean([(point - centre) ** 2 for point in points], weights)
    half, found = _Z * math.sqrt(variance / sum(weights)), fmean(values)
    return max(limits[0], min(found, centre - half)), min(limits[1], max(found, centre + half))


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
