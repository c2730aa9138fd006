"""The change in verifiability between two models on the same held-out draws, with its 95% interval.

python benchmarks/gain.py BEFORE AFTER [--samples N] [--temperature T] [--distribution D] [--split S]
"""

import argparse
import math
from collections import Counter

import hf_selfprove
from hf_selfprove.data.splits import InputSource


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs=2)
    parser.add_argument("--samples", type=int, default=10_000)
    parser.add_argument("--temperature", type=float, default=1.0)
    parser.add_argument("--distribution", default="log-uniform")
    parser.add_argument("--split", default="validation")
    args = parser.parse_args()
    provers = [hf_selfprove.load(name, temperature=args.temperature, seed=0) for name in args.models]
    system = provers[0].codec.system
    inputs = InputSource(system, {args.distribution: 1}, provers[0].metadata.bound, args.split).take(args.samples)
    before, after = ([record["verified"] for record in prover(inputs)] for prover in provers)
    gain = (sum(after) - sum(before)) / len(inputs)
    # All draws of one input make one cluster, so a gain that rests on a few common inputs gets a wide interval.
    residuals: Counter[str] = Counter()
    for x, old, new in zip(inputs, before, after, strict=True):
        residuals[system.canonical(x)] += new - old - gain
    half = 1.96 * math.hypot(*residuals.values()) / len(inputs)
    low, high = 100 * (gain - half), 100 * (gain + half)
    print(
        f"{sum(before) / len(inputs):.1%} to {sum(after) / len(inputs):.1%} on {len(inputs):,} draws "
        f"({len(residuals):,} distinct): {100 * gain:+.1f} points [{low:+.1f}, {high:+.1f}]"
    )


if __name__ == "__main__":
    main()
