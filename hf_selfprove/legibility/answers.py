"""Problems, and reading the final answer off a solution."""

import re
from fractions import Fraction
from typing import NamedTuple

MARK = "####"  # as in GSM8K
_DIGITS = r"[0-9]{1,3}(?:,[0-9]{3}){1,100}|[0-9]{0,300}"
# A sign, a currency, the digits, decimals or a denominator, and a unit.
_NUMBER = re.compile(rf"([-+]?)[$€£]?(?=\.?[0-9])({_DIGITS})(\.[0-9]{{0,300}}|/[1-9][0-9]{{0,299}})?(?: ?%| [a-z ]+)?")
_HEADING = re.compile(rf"^{MARK} [A-Za-z].*\n", flags=re.MULTILINE)


class Problem(NamedTuple):
    question: str
    answer: str
    working: str = ""

    @property
    def solution(self) -> str:
        return solution_of(self.working, self.answer)


def solution_of(working: str, answer: str) -> str:
    return f"{working}\n{MARK} {answer}".lstrip()


def parts_of(solution: str) -> tuple[str, str]:
    """The working, and what follows the last mark. Without a mark, all is answer."""
    working, _, answer = solution.rpartition(MARK)
    return working.strip(), answer.strip()


def is_right(solution: str, truth: str) -> bool | None:
    """None if it gives no one answer of the right kind. A sneaky prover must not earn its reward with such noise."""
    wanted = _number(truth)
    solution = solution if wanted is None else _HEADING.sub("", solution)  # Markdown has the same mark
    answer = parts_of(solution)[1]
    if solution.count(MARK) != 1 or not answer or answer.count("\n") > truth.count("\n"):
        return None
    if wanted is None:
        return _plain(answer) == _plain(truth)
    return None if (given := _number(answer)) is None else given == wanted


def _number(text: str) -> Fraction | None:
    match = _NUMBER.fullmatch(_plain(text))
    return Fraction(f"{match[1]}0{match[2].replace(',', '')}{match[3] or ''}") if match else None


def _plain(text: str) -> str:
    return " ".join(text.casefold().split()).lstrip('*`"').rstrip('*`".!')
