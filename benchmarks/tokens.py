"""Training tokens until gcd/quickstart proves 99%, against the same recipe of 0.1.0.

    python benchmarks/tokens.py [SEEDS]

A run is saved at every tenth of its steps. The count is that of the first checkpoint from which on all prove 99% of
1,000 log-uniform test pairs up to 9,999, greedy.
"""

import json
import sys
import tempfile
from itertools import product
from pathlib import Path

from released import checkouts, python

import hf_selfprove

SETTINGS = ["eval_strategy='no'", "save_steps=0.1", "save_total_limit=20", "include_num_input_tokens_seen=non_padding"]


def main(seeds: str = "2") -> None:
    with checkouts() as versions:
        for seed, (name, checkout) in product(range(int(seeds)), reversed(versions.items())):
            with tempfile.TemporaryDirectory() as folder:
                flags = [word for each in (*SETTINGS, f"seed={seed}") for word in ("--set", f"trainer.{each}")]
                python(checkout, "-m", "hf_selfprove", "train", "gcd/quickstart", "--output", folder, *flags)
                for saved in sorted(Path(folder).glob("checkpoint-*"), key=lambda path: -int(path.name.split("-")[1])):
                    tokens = json.loads((saved / "trainer_state.json").read_text())["num_input_tokens_seen"]
                    result = hf_selfprove.evaluate(saved, samples=1000, split="test", distribution="log-uniform")
                    print(f"{name}, seed {seed}: {result['verifiability']:.1%} at {tokens / 1e6:.2f}M", flush=True)
                    if result["verifiability"] < 0.99:
                        break


if __name__ == "__main__":
    main(*sys.argv[1:])
