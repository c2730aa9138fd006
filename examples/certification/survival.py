"""How many faulty models pass a test set of independent draws, by formula and by simulation."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure


def expected_survivors(rates: Sequence[float], sizes: Sequence[int]) -> list[float]:
    """For each size of test set, how many of the models with these error rates should pass it."""
    return [sum((1 - rate) ** size for rate in rates) for size in sizes]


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


def plot_survivors(populations: Mapping[str, np.ndarray], sizes: Sequence[int], path: str | Path) -> None:
    """Faulty models that pass a uniform test set, against its size. A population is `wrong[model, input]`."""
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    panel: Any = figure.subplots()
    for index, (name, wrong) in enumerate(populations.items()):
        panel.plot(sizes, expected_survivors(wrong.mean(axis=1), sizes), f"C{index}-", label=f"{name}: formula")
        panel.plot(sizes, simulated_survivors(wrong, sizes), f"C{index}o", label=f"{name}: drawn test sets")
    panel.set(xscale="log", xlabel="Size of the test set", ylabel="Faulty models that pass")
    panel.legend(frameon=False)
    figure.savefig(path)
