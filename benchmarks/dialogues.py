"""Sum-check dialogues a second, against 0.1.0. Each has five repetitions of four rounds.

python benchmarks/dialogues.py [COUNT]
"""

import sys

from released import checkouts, python

TIMED = """
import random, sys, time, hf_selfprove
prover, rng = hf_selfprove.load("builtin:sumcheck"), random.Random(0)
inputs = [{"tables": [rng.choices(range(31), k=16) for _ in range(2)]} for _ in range(int(sys.argv[1]))]
start = time.perf_counter()
verified = sum(record["verified"] for record in prover(inputs))
print(len(inputs) / (time.perf_counter() - start), verified)
"""


def main(count: str = "50") -> None:
    with checkouts() as versions:
        results = {name: python(checkout, "-c", TIMED, count).split() for name, checkout in versions.items()}
    for name, (speed, verified) in results.items():
        ratio = float(speed) / float(results["0.1.0"][0])
        print(f"{name}: {float(speed):.2f} a second, {ratio:.2f} times; {verified} of {count} verified")


if __name__ == "__main__":
    main(*sys.argv[1:])
