"""Rates of GCD models at temperature 1, on log-uniform draws and on the distinct pairs among those draws.

    python benchmarks/ladder.py MODEL... [--split test] [--samples N]

Log-uniform draws repeat a few small pairs, which widens the interval. Counting each pair once gives a narrow interval
for a harder set. Later models are also compared with the first, on the same draws.
"""

import argparse
from statistics import fmean

import hf_selfprove
from hf_selfprove.data.splits import InputSource
from hf_selfprove.evaluation.comparison import paired
from hf_selfprove.evaluation.intervals import effective_size, wilson
from hf_selfprove.evaluation.metrics import measure

SMALLER_NUMBER = {"1 to 10": range(1, 11), "11 to 100": range(11, 101), "over 100": range(101, 10**60)}


def rate(outcomes, name="verifiability"):
    if not outcomes:
        return "no draws"
    share = fmean(getattr(each, name) for each in outcomes)
    low, high = wilson(share, effective_size(each.canonical for each in outcomes))
    return f"{share:.1%} [{low:.1%}, {high:.1%}] of {len(outcomes)}"


def gain(before, after):
    gaps = [new.verifiability - old.verifiability for old, new in zip(before, after, strict=True)]
    found = paired(gaps, [each.canonical for each in after])
    return "{:+.1%} [{:+.1%}, {:+.1%}]".format(found["value"], *found["interval"])


def distinct(outcomes):
    """The last draw of each pair."""
    return list({each.canonical: each for each in outcomes}.values())


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("models", nargs="+")
    parser.add_argument("--split", default="validation")
    parser.add_argument("--samples", type=int, default=4000)
    args = parser.parse_args()
    pipelines = [hf_selfprove.load(model, temperature=1.0, attempts=1) for model in args.models]
    source = InputSource(pipelines[0].system, {"log-uniform": 1}, pipelines[0].metadata.bound, args.split)
    pairs, first = source.take(args.samples), None
    for model, pipeline in zip(args.models, pipelines, strict=True):
        outcomes = measure(pipeline.prover(), pairs, None).outcomes
        print(model)
        for name in "correctness", "verifiability", "agreement":
            print(f"  {name}: {rate(outcomes, name)} draws; {rate(distinct(outcomes), name)} distinct pairs")
        for label, numbers in SMALLER_NUMBER.items():
            group = [each for x, each in zip(pairs, outcomes, strict=True) if min(x.a, x.b) in numbers]
            print(f"  verifiability where the smaller number is {label}: {rate(group)}")
        if first:
            print(f"  gain: {gain(first, outcomes)} on draws; {gain(distinct(first), distinct(outcomes))} on pairs")
        first = first or outcomes


if __name__ == "__main__":
    main()
