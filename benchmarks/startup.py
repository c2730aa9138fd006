"""CPU time of short commands, taken in turns so that a drift in the machine's speed falls on all alike.

    python benchmarks/startup.py [COMMIT]

`prove` is also timed as it was at COMMIT, which is by default the release 0.1.0.
"""

import os
import statistics
import sys
from pathlib import Path

from released import RELEASE, checkouts, python

PROVE = "prove 212 159"


def seconds(checkout: Path, command: str) -> float:
    before = os.times()
    python(checkout, "-m", "hf_selfprove", *command.split())
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def main(commit: str = RELEASE) -> None:
    with checkouts(commit) as versions:
        old, now = versions.values()
        runs = {command: (now, command) for command in ("--help", "verify gcd 212 159 53 1 -1", PROVE)}
        runs[earlier := f"{PROVE}, at {commit}"] = old, PROVE
        turns = [{name: seconds(*run) for name, run in runs.items()} for _ in range(6)][1:]  # the first compiles
    medians = {name: statistics.median(turn[name] for turn in turns) for name in runs}
    for name, median in medians.items():
        print(f"selfprove {name}: {median:.2f} s")
    print(f"prove is {medians[earlier] / medians[PROVE]:.1f} times as fast as it was")


if __name__ == "__main__":
    main(*sys.argv[1:])
