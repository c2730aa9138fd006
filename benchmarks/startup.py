"""Wall time of the commands that load no model: python benchmarks/startup.py"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

SELFPROVE = Path(sys.executable).with_name("selfprove")


def seconds(arguments: str) -> float:
    start = time.perf_counter()
    subprocess.run([SELFPROVE, *arguments.split()], check=True, capture_output=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    for arguments in ("--help", "verify gcd 212 159 53 1 -1"):
        print(f"selfprove {arguments}: median {statistics.median(seconds(arguments) for _ in range(11)):.2f} s")
