"""Wall time of short commands, taken in turns so that a drift in the machine's speed falls on all alike.

python benchmarks/startup.py
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

PROVE = "selfprove prove 212 159"
IMPORTS = (
    "import torch, transformers",
    "import torch; from transformers import Qwen3ForCausalLM",  # the first leaves nearly all of transformers for later
)
COMMANDS = {
    text: [Path(sys.executable).with_name("selfprove"), *text.split()[1:]]
    for text in ("selfprove --help", "selfprove verify gcd 212 159 53 1 -1", PROVE)
} | {code: [sys.executable, "-c", code] for code in IMPORTS}


def seconds(command: list[Path | str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    turns = [{name: seconds(command) for name, command in COMMANDS.items()} for _ in range(7)]
    medians = {name: statistics.median(turn[name] for turn in turns) for name in COMMANDS}
    for name, median in medians.items():
        ratio = f"; prove takes {medians[PROVE] / median:.2f} times that" if name in IMPORTS else ""
        print(f"{name}: {median:.2f} s{ratio}")
