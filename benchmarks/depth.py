"""For each cut-off T of sweeps/cutoff: the share of inputs within T steps of Euclid, and how the deeper ones fare.

python benchmarks/depth.py SWEEP_FOLDER
"""

import sys
from collections import Counter, defaultdict
from pathlib import Path

from hf_selfprove.publishing.runs import read_runs


def main(folder: str) -> None:
    draws: dict[int, Counter[bool]] = defaultdict(Counter)
    proved: dict[int, Counter[bool]] = defaultdict(Counter)
    for run in read_runs({folder: Path(folder)}):
        cutoff = run.metadata.options.get("cutoff", 0)
        sampled = next(result for result in run.results if result.temperature)
        for depth, rates in sampled.breakdown["depth"].items():
            draws[cutoff][int(depth) <= cutoff] += rates.samples
            proved[cutoff][int(depth) <= cutoff] += round(rates.samples * rates.verifiability)
    print("T  depth <= T  verifiability  within T  deeper   (temperature 1, all seeds)")
    for cutoff, counts in sorted(draws.items()):
        within, deeper = (proved[cutoff][side] / max(1, counts[side]) for side in (True, False))
        share, rate = counts[True] / counts.total(), proved[cutoff].total() / counts.total()
        print(f"{cutoff}  {share:10.1%}  {rate:13.1%}  {within:8.1%}  {deeper:6.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
