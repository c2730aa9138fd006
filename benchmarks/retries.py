"""Verifiability against attempts, against tokens and against the critic's accuracy, for each way of retrying.

    python benchmarks/retries.py MODEL [--samples N] [--attempts K] [--strategy retry=context,critic=verdict ...]

The draws are held out. The first attempt is greedy, and the same for every strategy. A strategy
may have its own `attempts`. With `critic=random` the verdict is the verifier's, and the critique that of another input.
"""

import argparse
from random import Random
from typing import Any
from unittest.mock import patch

import numpy as np

import hf_selfprove
from hf_selfprove.data.splits import InputSource
from hf_selfprove.evaluation.metrics import evaluate
from hf_selfprove.proving.attempts import Retries
from hf_selfprove.proving.critics import criticise
from hf_selfprove.proving.decoding import Continuation, decode

STRATEGIES = ["retry=reorder", "retry=resample", "retry=context"]
STRATEGIES += ["retry=context,critic=verdict", "retry=context,critic=random"]
STRATEGIES += [f"retry={retry},critic_noise={noise}" for retry in ("resample", "context") for noise in (0.1, 0.25, 0.5)]
BUDGETS = (1.5, 2, 3, 4)  # times the tokens of one attempt, read and written
_DECODED: dict[Any, list[int]] = {}


def decode_once(model: Any, rows: list[Continuation], **options: Any) -> None:
    """Strategies share many of their rows, whose tokens depend on nothing but these arguments."""
    if any(row.constraint for row in rows):  # a cached row could not follow one
        raise SystemExit("This benchmark is for a prover that writes its own scratchpad, and no constrained JSON.")
    keys = {row: (tuple(row.context), row.seed if options["temperature"] else 0, repr(options)) for row in rows}
    new = {key: row for row, key in keys.items() if key not in _DECODED}
    decode(model, list(new.values()), **options)
    _DECODED.update({key: row.written for key, row in new.items()})
    for row, key in keys.items():
        row.written = _DECODED[key]


def criticise_at_random(*arguments: Any) -> list[str | None]:
    critiques = criticise(*arguments)
    others = [critique for critique in critiques if critique]
    Random(0).shuffle(others)
    return [critique and others.pop() for critique in critiques]


def describe(result: dict[str, Any]) -> str:
    curve = result["by_attempt"]
    rates = [point["verifiability"] for point in curve]
    tokens = np.array([point["tokens_read"] + point["tokens_written"] for point in curve])
    costs = tokens / tokens[0]
    columns = rates, *zip(*(point["interval"] for point in curve), strict=True)
    within = (
        "{}x {:.1%} [{:.1%}, {:.1%}]".format(budget, *(np.interp(budget, costs, column) for column in columns))
        for budget in BUDGETS
        if budget <= costs[-1]
    )
    return (
        f"  by attempt: {', '.join(f'{rate:.1%}' for rate in rates)}; "
        f"the last in [{curve[-1]['interval'][0]:.1%}, {curve[-1]['interval'][1]:.1%}]\n"
        f"  cost: {', '.join(f'{cost:.2f}' for cost in costs)} times {tokens[0]:.0f} tokens\n"
        f"  at equal tokens, interpolated: {', '.join(within) or 'none'}\n"
        f"  critic right on {result['critic_accuracy']:.1%}; the answer it lets stand is verified on "
        f"{curve[-1]['standing']:.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("model")
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--attempts", type=int, default=4)
    parser.add_argument("--split", default="validation")
    parser.add_argument("--strategy", action="append")
    args = parser.parse_args()
    pipeline = hf_selfprove.load(args.model)
    metadata = pipeline.metadata
    inputs = InputSource(pipeline.system, metadata.distribution, metadata.bound, args.split).take(args.samples)
    print(f"{args.samples} draws, {len(set(map(pipeline.system.canonical, inputs)))} distinct")
    for strategy in args.strategy or STRATEGIES:
        options = dict(pair.split("=") for pair in strategy.replace("critic=random", "critic=reason").split(","))
        retries = Retries(**{"attempts": args.attempts} | options)
        retries.check(metadata, pipeline.system)
        critic = criticise_at_random if "critic=random" in strategy else criticise
        with (
            patch("hf_selfprove.proving.torch_backend.decode", decode_once),
            patch("hf_selfprove.proving.attempts.criticise", critic),
        ):
            print(f"{strategy}\n{describe(evaluate(pipeline.prover(), inputs, None, retries=retries))}", flush=True)


if __name__ == "__main__":
    main()
