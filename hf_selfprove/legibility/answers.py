"""Problems, and reading the final answer off a solution."""

import re
from typing import NamedTuple

MARK = "####"  # as in GSM8K
_NUMBER = re.compile(r"([-+]?)\$?(?=\.?[0-9])([0-9]{1,3}(?:,[0-9]{3})+|[0-9]*)(?:\.([0-9]*))?")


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
    answer = parts_of(solution)[1]
    if solution.count(MARK) != 1 or not answer or answer.count("\n") > truth.count("\n"):
        return None
    if (wanted := _number(truth)) is None:
        return _words(answer) == _words(truth)
    return None if (given := _number(answer)) is None else given == wanted


def _number(text: str) -> str | None:
    """One spelling for each number."""
    if not (match := _NUMBER.fullmatch(text.removesuffix("."))):
        return None
    digits = f"{match[2].replace(',', '').lstrip('0')}.{(match[3] or '').rstrip('0')}"
    return "-" * (match[1] == "-" and digits != ".") + digits


def _words(text: str) -> list[str]:
    return text.casefold().removesuffix(".").split()
