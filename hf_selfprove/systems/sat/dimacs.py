"""DIMACS CNF files. Several formulas may follow one another, and a solver's `v` lines give an answer."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from hf_selfprove.proofs.integers import parse_integer
from hf_selfprove.proofs.messages import Reject
from hf_selfprove.proofs.system import FileFormat

_HEADER = re.compile(r"p\s+cnf\s+([0-9]{1,18})\s+([0-9]{1,18})\s*(c\b.*)?", re.IGNORECASE)
_MAX_LITERALS = 200_000


@dataclass
class _Formula:
    line: int
    header: re.Match[str] | None
    literals: list[int] = field(default_factory=list)
    answer: list[int] = field(default_factory=list)
    fault: str = ""
    ended: bool = False

    def add(self, number: int, words: list[str]) -> None:
        target, words = (self.answer, words[1:]) if words[0] == "v" else (self.literals, words)
        if self.fault or (self.ended and words == ["0"]):
            return
        try:
            target += map(parse_integer, words)
        except ValueError as error:
            self.fault = f"a literal on line {number} {error}"
        if len(target) > _MAX_LITERALS:
            self.fault = f"the formula has more than {_MAX_LITERALS} literals"

    def row(self) -> dict[str, Any] | Reject:
        if not self.header:
            return Reject("a formula has to begin with `p cnf VARIABLES CLAUSES`")
        if self.fault:
            return Reject(self.fault)
        clauses: list[list[int]] = [[]]
        for literal in self.literals:
            if literal:
                clauses[-1].append(literal)
            else:
                clauses.append([])
        if not clauses[-1]:  # the last clause may lack its 0
            clauses.pop()
        if len(clauses) != int(self.header[2]):  # a file that is cut short would be an easier formula
            return Reject(f"the header gives {self.header[2]} clauses, and {len(clauses)} follow; end each with 0")
        answer = {"answer": [literal for literal in self.answer if literal]} if self.answer else {}
        return {"variables": self.header[1], "clauses": clauses, **answer}


def _rows(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, dict[str, Any] | Reject]]:
    formula = None
    for number, text in lines:
        text = text.strip().lstrip("\ufeff").lower()  # a byte-order mark, where files were joined
        if not text or text[0] in "cs":
            continue
        if text[0] == "p" or formula is None:
            if formula:
                yield formula.line, formula.row()
            formula = _Formula(number, _HEADER.fullmatch(text))
        elif text[0] == "%":  # SATLIB's files end with this and a 0
            formula.ended = True
        else:
            formula.add(number, text.split())
    if formula:
        yield formula.line, formula.row()


DIMACS = FileFormat(".cnf", re.compile(r"\s*(c(\s|$|[-=*#])|p\s)", re.IGNORECASE), _rows)
