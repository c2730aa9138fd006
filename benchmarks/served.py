"""Rows a second from a served model, one request at a time and 16 at a time, against a mock with a fixed delay.

python benchmarks/served.py
"""

import sys
import time
from pathlib import Path
from typing import Any

import hf_selfprove

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # so `served` is the tests' mock, and not this file

from served import Reply, bezout, mock_server

DELAY, ROWS = 0.2, 256


def main() -> None:
    def slow(request: dict[str, Any]) -> Reply:
        time.sleep(DELAY)
        return bezout(request)

    rows, rates = [{"a": 1000 + n, "b": 360} for n in range(ROWS)], {}
    with mock_server(slow) as url:
        for concurrency in 1, 16:
            prover = hf_selfprove.load("mock", system="gcd", base_url=url, concurrency=concurrency)
            prover(rows[0])  # the client's first request loads modules
            start = time.perf_counter()
            verified = sum(record["verified"] for record in prover(rows))
            rates[concurrency] = verified / (time.perf_counter() - start)
    print(f"{rates[1]:.1f} and {rates[16]:.1f} verified rows a second: {rates[16] / rates[1]:.1f} times")


if __name__ == "__main__":
    main()
