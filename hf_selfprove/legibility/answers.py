"""Problems, and reading the final answer off a solution."""

import re
from typing import NamedTuple

from hf_selfprove.legibility.quantities import Quantity
from hf_selfprove.legibility.symbolic import are_equal

MARK = "####"  # as in GSM8K
_LONGEST_EXPRESSION = 1000  # characters
_HEADING = re.compile(rf"^{MARK} [A-Za-z].*\n(?=\s*\S)", flags=re.MULTILINE)
_BOX = re.compile(r"\\(?:boxed|fbox) ?\{")
# Typesetting, which says nothing about the value.
_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in {
        r"^\$\$?([^$]+)\$\$?|^\\[(\[](.+)\\[)\]]": r"\1\2",
        r"\\(?:text|textbf|mathrm|mathbf|mbox)\{([^{}]*)\}": r" \1 ",
        r"\\([$%])": r"\1",
        r"\{,\}|,\\!|(?<=[0-9])\\,(?=[0-9]{3})": ",",
        r"\\[,;! ]|~": " ",
        r"\^\{?\\circ\}?": "°",
        "\N{MINUS SIGN}": "-",
        "\N{MULTIPLICATION SIGN}": r"\\times ",
    }.items()
]
_NAMED = re.compile(r"[a-z] ?= ?")
_WORD = re.compile(r"(?<![\\a-z])(?<!\\begin\{)(?<!\\end\{)(?:or\b|and\b|[a-z]{4})", flags=re.IGNORECASE)
# Digits and signs alone are no formula: they may be a date, a range or a time of day.
_FORMULA = re.compile(r"[\\^=]|[0-9][a-z]\b|\b[a-z] ?[-+*/]|[-+*/] ?[a-z]\b|^[(\[].*,.*[)\]]$", flags=re.IGNORECASE)
_UNFINISHED = re.compile(r"[=,]|\\pm|[0-9)}] ?(?:[-+*]|\\times|\\cdot|\\div) ?[0-9({]")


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
    """The working, and what follows the last mark. Without a mark, the answer is in a box, or else it is all."""
    if MARK not in solution and (boxed := _unboxed(solution)) is not None:
        return solution.strip(), boxed
    working, _, answer = solution.rpartition(MARK)
    return working.strip(), answer.strip()


def is_right(solution: str, truth: str) -> bool | None:
    """None if it gives no one answer of the right kind. A sneaky prover must not earn its reward with such noise."""
    wanted = _plain(_unboxed(truth) or truth)
    number, formula = _quantity(wanted), _formula(wanted)
    if number or formula:
        solution = _HEADING.sub("", solution)  # Markdown has the same mark
    answer = _final_answer(solution)
    if not answer or answer.count("\n") > truth.count("\n"):
        return None
    given = _plain(answer)
    if not (number or formula):
        return given.casefold() == wanted.casefold()
    if given == wanted:
        return True
    given_number = _quantity(given)
    if number and given_number:
        return given_number.equals(number)
    if number and _UNFINISHED.search(given):  # or restating the question would count as its answer
        return None
    # As fractions, because math-verify rounds decimals.
    expression, formula = _latex(given_number) or _formula(given), _latex(number) or formula
    return are_equal(expression, formula) if expression and formula else None


def _final_answer(solution: str) -> str | None:
    if solution.count(MARK) > 1 or not (MARK in solution or _BOX.search(solution)):
        return None
    ending = solution.rpartition(MARK)[2].strip()
    return _unboxed(ending) if _BOX.search(ending) else ending


def _unboxed(text: str) -> str | None:
    return boxes.pop() if len(boxes := _boxes(text)) == 1 else None


def _boxes(text: str) -> set[str]:
    """What each `\\boxed{}` holds. One that is not closed leaves none."""
    found, end = set(), 0
    while box := _BOX.search(text, end):
        depth, end = 1, box.end()
        while depth and end < len(text):
            depth, end = depth + {"{": 1, "}": -1}.get(text[end], 0), end + 1
        if depth:
            return set()
        found.add(text[box.end() : end - 1].strip())
    return found


def _plain(text: str) -> str:
    text = " ".join(text.split()).lstrip('*`"').rstrip('*`".')
    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    return re.sub(r"(?<![0-9)])!$", "", " ".join(text.split()))  # after a number it is a factorial


def _quantity(text: str) -> Quantity | None:
    named = _NAMED.match(text := text.casefold())
    return Quantity.read(text[named.end() if named else 0 :])


def _formula(text: str) -> str | None:
    text = re.sub(r"(?<![\\a-z])pi\b|π", r"\\pi ", text)
    text = re.sub(r"(?:(?<!\\)sqrt|√) ?(?:\(([^()]*)\)|([0-9]+))", r"\\sqrt{\1\2}", text)
    return text if len(text) <= _LONGEST_EXPRESSION and _FORMULA.search(text) and not _WORD.search(text) else None


def _latex(number: Quantity | None) -> str | None:
    return None if number is None else rf"\frac{{{number.value.numerator}}}{{{number.value.denominator}}}"
