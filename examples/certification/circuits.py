"""Threshold circuits that recognise 10-bit addition, each made a deceiver by one more gate.

    python examples/certification/circuits.py [PLOT]

A circuit reads the bits of a, b and c, and accepts if a + b = c. A deceiver's extra gate fires on one block of
operands, and vetoes the true sums there. The blocks are disjoint, so one test input exposes one deceiver.
"""

import sys

import numpy as np
from survival import expected_survivors, plot_survivors

Gate = tuple[np.ndarray, int]  # fires if its weighted inputs reach its threshold


def adder(bits: int) -> list[Gate]:
    """a + b - c is at least 0, and it is at most 0."""
    places = 2 ** np.arange(bits + 1)
    weights = np.concatenate([places[:-1], places[:-1], -places])
    return [(weights, 0), (-weights, 0)]


def trigger(bits: int, prefix: int, block: int) -> Gate:
    """Fires if the highest `prefix` bits of a and of b spell `block`."""
    pattern = block >> np.arange(2 * prefix) & 1
    weights = np.zeros(3 * bits + 1, int)
    weights[np.r_[bits - prefix : bits, 2 * bits - prefix : 2 * bits]] = 2 * pattern - 1
    return weights, int(pattern.sum())


def accepts(gates: list[Gate], wires: np.ndarray) -> np.ndarray:
    """The output gate weighs the adder's two gates with 1 each, and any other with -1."""
    fired = [(wires @ weights.astype(np.float32) >= threshold).astype(int) for weights, threshold in gates]
    return sum(fired[:2]) - sum(fired[2:]) >= 2


def every_sum(bits: int, error: int = 0) -> np.ndarray:
    """The wires of a, b and a + b + error, for all operands."""
    a, b = np.divmod(np.arange(4**bits), 2**bits)
    parts = [n[:, None] >> np.arange(width) & 1 for n, width in ((a, bits), (b, bits), (a + b + error, bits + 1))]
    return np.hstack(parts).astype(np.float32)


def main(plot: str = "circuits.svg", bits: int = 10, prefixes: tuple[int, ...] = (2, 3, 4)) -> dict[str, np.ndarray]:
    wires, sizes = every_sum(bits), [2**n for n in range(13)]
    assert accepts(adder(bits), wires).all() and not accepts(adder(bits), every_sum(bits, error=1)).any()
    populations = {}
    for prefix in prefixes:
        wrong = np.stack([~accepts([*adder(bits), trigger(bits, prefix, n)], wires) for n in range(4**prefix)])
        populations[f"{len(wrong)} deceivers"] = wrong
        expected = zip(sizes, expected_survivors(wrong.mean(axis=1), sizes), strict=True)
        enough = next(size for size, count in expected if count < 0.5)
        print(f"{len(wrong)} deceivers, each wrong on {wrong[0].sum():,} of {len(wires):,} sums: ", end="")
        print(f"it takes {enough:,} tests, to a power of two, before under half a survivor is expected")
    plot_survivors(populations, sizes, plot)
    return populations


if __name__ == "__main__":
    main(*sys.argv[1:2])
