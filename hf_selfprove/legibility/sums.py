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
    """The exact check: each line adds two numbers that are still to be added, in any order, and the answer is left."""
    pool = Counter(map(int, question.split("+")))
    working, answer = parts_of(solution)
    for line in working.splitlines():
        if not (step := _STEP.fullmatch(line.strip())):
            return False
        a, b, total = map(int, step.groups())
        if a + b != total or not Counter([a, b]) <= pool:
            return False
        pool = pool - Counter([a, b]) + Counter([total])
    return MARK in solution and [str(number) for number in pool.elements()] == [answer]
