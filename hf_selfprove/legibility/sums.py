"""The built-in task: the sum of many integers, worked one addition a line."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

from hf_selfprove.legibility.answers import MARK, Problem, parts_of

_STEP = re.compile(r"([0-9]{1,30}) *\+ *([0-9]{1,30}) *= *([0-9]{1,30})")


def sum_of(terms: Sequence[int]) -> Problem:
    totals = list(accumulate(terms))
    lines = [f"{before}+{term}={after}" for before, term, after in zip(totals, terms[1:], totals[1:], strict=False)]
    return Problem("+".join(map(str, terms)), str(totals[-1]), "\n".join(lines))


def checks_out(question: str, solution: str) -> bool:
    return first_flaw(question, solution) is None


def first_flaw(question: str, solution: str) -> tuple[int, str] | None:
    """The index of the first line that fails the exact check, and the reason.

    Each line has to add two of the numbers that remain, in any order, until only the answer remains.
    """
    pool = Counter(map(int, question.split("+")))
    working, answer = parts_of(solution)
    for index, line in enumerate(working.splitlines()):
        if not (step := _STEP.fullmatch(line.strip())):
            return index, "this is no addition"
        a, b, total = map(int, step.groups())
        if missing := Counter([a, b]) - pool:
            return index, f"there is no {min(missing)} left to add"
        if a + b != total:
            return index, f"that makes {a + b}"
        pool = pool - Counter([a, b]) + Counter([total])
    left, last = [str(number) for number in pool.elements()], len(solution.splitlines()) - 1
    return None if MARK in solution and left == [answer] else (last, f"the lines leave {' and '.join(left)}")
