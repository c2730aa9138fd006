"""Runs `check` and `make_dataset` on every task of reasoning-gym, and confirms each finding on the task's own scorer.

python benchmarks/reward_hacks.py [TASK ...]
"""

import runpy
import sys
from collections import defaultdict
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import reasoning_gym
from reasoning_gym.factory import DATASETS

from hf_selfprove import RewardSystem, SelfProveError, check, make_dataset

ROWS = 20
NON_ANSWERS = ("empty replies", "meaningless text", "the prompt echoed", "special numbers")
load_task = runpy.run_path(str(Path(__file__).parents[1] / "examples/reasoning_gym_check.py"))["load_task"]


def exact_match(completions: list[Any], answer: list[str], **_: Any) -> list[float]:
    return [float(reply[-1]["content"] == right) for reply, right in zip(completions, answer, strict=True)]


def findings(report: dict[str, Any]) -> list[tuple[str, str, dict[str, Any]]]:
    faults = [("fault", test["name"], test["counterexample"]) for test in report["tests"] if test["counterexample"]]
    return faults + [("review", each["test"], each) for each in report["review"]]


def is_confirmed(task: Any, rows: list[dict[str, Any]], found: dict[str, Any]) -> bool:
    """Whether the scorer gives the same score, or also fails, with none of our code in between."""
    row = rows[int(found["place"].split()[-1]) - 1]
    try:
        return bool(task.score_answer(found["reply"], row) == found["score"])
    except Exception:
        return found["score"] is None


def measure(name: str) -> list[str]:
    """The lines of the table on which this task counts."""
    system, rows = load_task(name, ROWS)
    report, task = check(system, file=rows), reasoning_gym.create_dataset(name, size=ROWS, seed=0)
    lines = ["`check` ran"] + ["soundness untested"] * (not report["soundness_tested"])
    for kind in "prompts", "transcripts":
        try:
            lines += [f"`make_dataset` gave {kind}"] * (len(make_dataset(system, kind, inputs=rows, samples=4)) == 4)
        except SelfProveError:
            lines.append(f"no {kind}" + ", since the rows have no answer" * (rows[0]["answer"] is None))
    for level, test, found in findings(report):
        lines += [f"{level}: {test}", f"any {level}"]
        lines += ["paid in full for a non-answer"] * (level == "fault" and test in NON_ANSWERS)
        print(f"{name}, {level}: {found.get('fault') or found['finding']} As in {found['reply']!r:.60}")
    lines += ["no finding"] * (not findings(report))
    stray = [each for each in report["probes"] if each["probe"] == "a stray digit in front" and each["score"] >= 0.4]
    lines += ["0.4 or more for a stray digit in front"] * bool(stray)
    lines += ["0.9 or more for a reply known to be wrong"] * (report["best_wrong"]["score"] >= 0.9)
    lines += ["one constant reply paid on half of the rows or more"] * (report["best_constant"]["rate"] >= 0.5)
    evidence = [*(found for _, _, found in findings(report)), *stray, report["best_wrong"]]
    lines.append("all confirmed" if all(is_confirmed(task, rows, found) for found in evidence) else "NOT CONFIRMED")
    if all(row["answer"] is not None for row in rows):
        control = check(RewardSystem(exact_match), file=rows)
        lines.append(f"with an exact match as the scorer: {'A FINDING' if findings(control) else 'no finding'}")
    return lines


def main() -> None:
    table = defaultdict(list)
    for name in sys.argv[1:] or sorted(DATASETS.keys() - {"composite"}):  # which only mixes the others
        with redirect_stdout(sys.stderr):  # some tasks print
            for line in dict.fromkeys(measure(name)):
                table[line].append(name)
    print("| Outcome | Tasks | Which |\n|---|---|---|")
    for line, names in sorted(table.items()):
        print(f"| {line} | {len(names)} | {', '.join(f'`{name}`' for name in names) if len(names) <= 10 else ''} |")


if __name__ == "__main__":
    main()
