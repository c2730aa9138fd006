"""Evaluations and systems, printed for a person."""

import json
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from hf_selfprove.systems import get_system, system_names


def print_evaluation(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result))
        return
    console = Console(markup=False, highlight=False)
    source = result.get("file") or f"{result['split']} split, {result['distribution']} up to {result['bound']}"
    decoding = f"temperature {result['temperature']:g}" if result["temperature"] else "greedy"
    console.print(f"{source}: {result['samples']} samples, {result['distinct_inputs']} distinct, {decoding}\n")
    for name in result["intervals"]:
        console.print(f"  {name:<14} {_rate(result, name)}")
    if (constant := result["constant_answer_correctness"]) is not None:
        console.print(f"\nBrackets are 95% intervals. The best constant answer is right on {constant:.1%}.")
    if result["reasons"]:
        console.print(_table(["reason for rejection", "samples"], [[k, str(n)] for k, n in result["reasons"].items()]))
    for name, groups in result["breakdown"].items():
        rows = [
            [label, str(group["samples"]), _rate(group, "verifiability"), _rate(group, "correctness")]
            for label, group in groups.items()
        ]
        console.print(_table([name, "samples", "verifiability", "correctness"], rows))


def print_systems() -> None:
    for system in map(get_system, system_names()):
        print(f"{system.name}: {system.guarantee}")
        print(f"  input:           {', '.join(system.input_type.model_fields)}")
        if parameters := system.model_dump(exclude={"repetitions"}):
            print(f"  parameters:      {', '.join(f'{key}={value}' for key, value in parameters.items())}")
        print(f"  rounds:          {system.rounds}")
        print(f"  repetitions:     {system.runs}")
        print(f"  soundness error: {system.soundness_error:g}")
        print(f"  distributions:   {', '.join(system.samplers())}")
        print(f"  annotations:     {', '.join(system.annotations())}")


def _rate(rates: dict[str, Any], name: str) -> str:
    if rates[name] is None:
        return "not measurable"
    low, high = rates["intervals"][name]
    return f"{rates[name]:7.2%} [{low:.2%}, {high:.2%}]"


def _table(columns: list[str], rows: list[list[str]]) -> Table:
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    return table
