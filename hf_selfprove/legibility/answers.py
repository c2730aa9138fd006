"""Problems, and marking the final answer of a solution as a number, as a formula or as text."""

import re
from typing import NamedTuple

from hf_selfprove.legibility.quantities import Quantity, without_fonts
from hf_selfprove.legibility.symbolic import Formula

MARK = "####"  # as in GSM8K
_BOX = re.compile(r"\\(?:boxed|fbox) ?\{")
# Markdown has the same mark, as in "#### 2. Add them".
_HEADING = re.compile(rf"^{MARK} \**(?:[0-9]+[.)] \**)?[A-Za-z]{{2}}(?!.*\\boxed).*\n(?=\s*\S)", flags=re.MULTILINE)
_DELIMITED = re.compile(r"^\$\$?([^$]+)\$\$?|^\\[(\[](.+)\\[)\]]")
_SYMBOLS = str.maketrans(
    {"\N{MINUS SIGN}": "-", "\N{MULTIPLICATION SIGN}": r"\times ", "π": r"\pi ", "²": "^2", "³": "^3"}
)
_EMPHASIS = '*`"'
_SPACING = re.compile(r"(\\\\)|\\[,;! ]|~")  # two backslashes end a matrix's row, and are kept
# A list, an equation, or a calculation that is left undone.
_UNFINISHED = re.compile(r"[=,|]|[0-9)}] ?[-+*] ?[0-9({\\]|\\(?![dt]?frac|sqrt|pi|left|right)")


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
    """The working and the final answer. The answer follows the last ####, or is in a box, or is the whole text."""
    if MARK not in solution and (boxed := _unboxed(solution)) is not None:
        return solution.strip(), boxed
    working, _, answer = solution.rpartition(MARK)
    return working.strip(), answer.strip()


def is_right(solution: str, truth: str) -> bool | None:
    """None if it has no single answer of the true one's kind, so that noise cannot earn the sneaky role's reward."""
    wanted = _trimmed(_unboxed(truth) or truth)
    expected = Quantity.read(wanted) or Formula.read(wanted)
    solution = solution.rpartition("</think>")[2]
    if expected or _BOX.search(solution):
        solution = _HEADING.sub("", solution)
    if not (answer := _final_answer(solution, lines=truth.count("\n") + 1)):
        return None
    given = _trimmed(answer)
    if not expected:
        return _comparable_text(given) == _comparable_text(wanted)
    if given == wanted:
        return True
    number = Quantity.read(given)
    if number and isinstance(expected, Quantity):
        return number.equals(expected)
    if not (formula := Formula.of(number) if number else Formula.read(given)):
        return None
    if isinstance(expected, Formula):
        return _unspaced(given) == _unspaced(wanted) or formula.equals(expected)
    # Otherwise restating the question would count as its answer.
    return None if _UNFINISHED.search(formula.latex) else formula.equals(Formula.of(expected))


def _final_answer(solution: str, lines: int) -> str | None:
    """The content of the only box, or else the text after the only ####, if that is no longer than `lines`."""
    if solution.count(MARK) > 1 or "<think>" in solution:
        return None
    _, mark, ending = solution.rpartition(MARK)
    if not _BOX.search(ending):
        return ending.strip() if mark and ending.strip().count("\n") < lines else None
    boxed = _unboxed(ending)
    has_another_number = mark and boxed and re.search("[0-9]", ending.replace(boxed, "", 1))
    return None if has_another_number else boxed


def _unboxed(text: str) -> str | None:
    return boxes.pop() if len(boxes := _boxes(text)) == 1 else None


def _boxes(text: str) -> set[str]:
    """The content of each `\\boxed{}`. The set is empty if any box is not closed."""
    found, end = set(), 0
    while box := _BOX.search(text, end):
        depth, end = 1, box.end()
        while depth and end < len(text):
            depth, end = depth + {"{": 1, "}": -1}.get(text[end], 0), end + 1
        if depth:
            return set()
        found.add(text[box.end() : end - 1].strip())
    return found


def _trimmed(answer: str) -> str:
    """Without the emphasis, math delimiters and full stop around it, and with single spaces."""
    answer = " ".join(answer.translate(_SYMBOLS).split()).strip(_EMPHASIS).removesuffix(".").rstrip(_EMPHASIS)
    answer = re.sub(r"\{,\}|,\\!|(?<=[0-9])\\,(?=[0-9]{3})", ",", answer)  # between thousands
    return " ".join(_SPACING.sub(r"\1 ", _DELIMITED.sub(r"\1\2", answer)).split())


def _unspaced(answer: str) -> str:
    """Without the spaces around punctuation. Other spaces matter: `2 1/2` is not `21/2`."""
    return re.sub(r" ?([^\w ]) ?", r"\1", answer)


def _comparable_text(answer: str) -> str:
    """In lower case, with no closing punctuation, and with the choice `(d)` as `d`."""
    text = _unspaced(without_fonts(answer).casefold())
    return re.sub(r"^\((\w)\)$|(?<=[a-z]{2})!$|\.$", r"\1", text)
