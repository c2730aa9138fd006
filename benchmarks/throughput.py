"""Transcripts to Parquet, claims verified a second, and peak memory at ten times the rows.

python benchmarks/throughput.py [data] [verify] [prove]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from hf_selfprove.data.splits import InputSource
from hf_selfprove.systems.gcd.system import Gcd


def measure(*args: object) -> tuple[float, float]:
    """Seconds, start-up included, and the peak memory in MB of the command's largest process."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "hf_selfprove", *map(str, args)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1):
        raise SystemExit(f"Failed: {' '.join(command)}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def compare(label: str, rows: int, command: Callable[[int], list[object]]) -> None:
    (_, small), (seconds, large) = (measure(*command(count)) for count in (rows // 10, rows))
    print(
        f"{label}: {rows:,} rows in {seconds:.1f} s, {rows / seconds:,.0f} a second; "
        f"{large:.0f} MB against {small:.0f} MB for a tenth ({large / small - 1:+.0%})"
    )


def claims(path: Path, rows: int) -> Path:
    system = Gcd()
    with path.open("w", encoding="utf-8") as file:
        if path.suffix == ".csv":
            print("a,b,answer,u,v", file=file)
        for x in islice(InputSource(system, {"log-uniform": 1}, 9999, "train").stream(), rows):
            claim = next(system.prove(x)).model_dump()
            cells = [x.a, x.b, claim["answer"], *claim["proof"].values()]
            record = {"input": x.model_dump(), **claim}
            print(",".join(map(str, cells)) if path.suffix == ".csv" else json.dumps(record), file=file)
    return path


def main(parts: list[str]) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if "data" in parts:
            recipe = ["gcd/tl", "--set", "data.bound=9999"]
            compare("data", 1_000_000, lambda n: ["data", *recipe, "--samples", n, "--output", folder / str(n)])
        for file in (folder / "claims.jsonl", folder / "claims.csv") if "verify" in parts else ():
            command = ["verify", "gcd", "--json", "--file"]
            compare(f"verify {file.name}", 500_000, lambda n, file=file, command=command: [*command, claims(file, n)])
        if "prove" in parts:
            compare("prove", 10_240, lambda n: ["prove", "--json", "--file", claims(folder / "pairs.csv", n)])


if __name__ == "__main__":
    main(sys.argv[1:] or ["data", "verify", "prove"])
