"""For each cut-off T of sweeps/cutoff: the share of inputs whose Euclid ends within T steps, and how the rest fare.

    python benchmarks/depth.py SWEEP_FOLDER

Steps count as the annotation writes them, so a pair with a < b spends one on the swap.
"""

import sys
from collections import Counter
from pathlib import Path

import hf_selfprove
from hf_selfprove.data.splits import InputSource
from hf_selfprove.systems.gcd.system import euclid


def main(folder: str) -> None:
    print("T  depth <= T  verifiability  within T  deeper   (2,000 validation draws a seed, temperature 1)")
    for setting in sorted(Path(folder).glob("cutoff=[1-9]*")):
        draws, proved = Counter(), Counter()
        for weights in setting.glob("seed-*/model.safetensors"):
            prover = hf_selfprove.load(weights.parent, temperature=1.0, seed=0, attempts=1)
            cutoff = prover.metadata.options["cutoff"]
            pairs = InputSource(prover.system, {"log-uniform": 1}, prover.metadata.bound, "validation").take(2000)
            for x, record in zip(pairs, prover(pairs), strict=True):
                is_within = len(list(euclid(x.a, x.b))) - 2 <= cutoff
                draws[is_within] += 1
                proved[is_within] += record["verified"]
        if draws:
            within, deeper = (proved[side] / max(1, draws[side]) for side in (True, False))
            share, rate = draws[True] / draws.total(), proved.total() / draws.total()
            print(f"{cutoff}  {share:10.1%}  {rate:13.1%}  {within:8.1%}  {deeper:6.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
