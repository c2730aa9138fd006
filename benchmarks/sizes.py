"""A traced example's rate at each size up to its bound, on test inputs that neither its sampler nor `varied` makes.

python benchmarks/sizes.py MODEL examples/NAME.py [validation]
"""

import sys
from itertools import permutations
from pathlib import Path
from random import Random

import hf_selfprove
from hf_selfprove.data.splits import split_of

SAMPLES, DRAWS = 100, 6000  # for each size


def edges(rng, n, most):
    pairs = list(permutations(range(n), 2))
    return rng.sample(pairs, rng.randint(0, min(most, len(pairs))))


def values(low, high):
    """Half of the lists have single digits, as people type them."""

    def draw(rng, n):
        limits = rng.choice([(low, high), (max(low, -9), 9)])
        return {"values": [rng.randint(*limits) for _ in range(n)]}

    return draw


def texts(rng, n):
    a, b = ("".join(rng.choices("acgt", k=length)) for length in rng.sample([n, rng.randint(0, n)], 2))
    return {"a": a, "b": b}


EXAMPLES = {
    "dijkstra": (6, lambda rng, n: {"n": n, "edges": [(*edge, rng.randint(1, 9)) for edge in edges(rng, n, 2 * n)]}),
    "topological_order": (6, lambda rng, n: {"n": n, "edges": edges(rng, n, n)}),
    "edit_distance": (5, texts),
    "matching": (
        7,
        lambda rng, n: {"neighbours": [sorted(rng.sample(range(n), rng.randint(0, min(3, n)))) for _ in range(n)]},
    ),
    "euclid": (4, lambda rng, digits: {name: rng.randrange(10**digits) for name in "ab"}),
    "max_subarray": (16, values(-999, 999)),
    "increasing_subsequence": (24, values(0, 999)),
    "sorting": (12, values(0, 99)),
}


def main(model, system, split="test"):
    prover, rng = hf_selfprove.load(model, system=system, attempts=1), Random(0)
    bound, draw = EXAMPLES[Path(system).stem]
    print("size  verified")
    for size in range(1, bound + 1):
        drawn = (prover.system.input_type.parse(draw(rng, size)) for _ in range(DRAWS))
        inputs = {x.model_dump_json(): x for x in drawn if split_of(prover.system, x) == split}
        records = prover([*inputs.values()][:SAMPLES]) if inputs else []
        print(f"{size:>4}  {sum(record['verified'] for record in records)} of {len(records)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
