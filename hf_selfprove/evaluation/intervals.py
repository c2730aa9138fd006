"""Confidence intervals for rates over draws that repeat."""

import math
from collections import Counter
from collections.abc import Iterable

_Z = 1.959964  # 95%


def effective_size(inputs: Iterable[str]) -> float:
    """Kish's effective sample size, with all draws of one input counted as a single weighted observation.

    That is exact for greedy decoding, where repeats agree, and cautious for sampling.
    """
    counts = Counter(inputs).values()
    return sum(counts) ** 2 / sum(count**2 for count in counts)


def wilson(rate: float, size: float) -> tuple[float, float]:
    spread = _Z**2 / size
    centre = (rate + spread / 2) / (1 + spread)
    half = _Z * math.sqrt(rate * (1 - rate) / size + spread / (4 * size)) / (1 + spread)
    return max(0.0, min(rate, centre - half)), min(1.0, max(rate, centre + half))
