"""How likely a faulty model is to pass a test set of independent draws."""

from collections.abc import Sequence

import numpy as np


def miss_chance(rate: float, size: int) -> float:
    """The chance that `size` draws all miss a set of inputs that has the probability `rate`."""
    return float((1 - rate) ** size)


def expected_survivors(rates: Sequence[float], sizes: Sequence[int]) -> list[float]:
    """For each size of test set, how many of the models with these error rates should pass it."""
    return [sum(miss_chance(rate, size) for rate in rates) for size in sizes]


def simulated_survivors(wrong: np.ndarray, sizes: Sequence[int], trials: int = 200, seed: int = 0) -> list[float]:
    """The same, as a mean over uniform test sets that are really drawn. `wrong[model, input]` marks each error."""
    rng, passed = np.random.default_rng(seed), np.zeros(len(sizes))
    harmful = np.logical_or.reduce(wrong)
    for _ in range(trials):
        draws = rng.integers(wrong.shape[1], size=max(sizes))
        hits = np.flatnonzero(harmful[draws])
        first = np.where(wrong[:, draws[hits]], hits, max(sizes)).min(axis=1, initial=max(sizes))
        passed += (first[:, None] >= np.array(sizes)).sum(axis=0)
    return list(map(float, passed / trials))
