"""Reads DIMACS CNF files and SAT solvers' results. A file may hold several formulas, each followed by its result."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.messages import Reject
from hf_selfprove.proofs.system import FileFormat
from hf_selfprove.proofs.values import parse_integer

Lines = Iterable[tuple[int, str]]
Rows = Iterator[tuple[int, dict[str, Any] | Reject]]
_HEADER = re.compile(r"p\s+cnf\s+([0-9]{1,18})\s+([0-9]{1,18})\s*(c\b.*)?", re.IGNORECASE)
_STATUS = re.compile(r"(?:s\s+)?(sat|satisfiable|unsat|unsatisfiable|indet|indeterminate|unknown)")
_MAX_LITERALS = 200_000
_UNSAT_PROOF = "a proof of unsatisfiability (such as DRAT or LRAT)"
_OTHER_KINDS = {  # lines of related formats, which get an error that names the format
    r"p\s+wcnf|h\s": "a MaxSAT problem (WCNF)",
    r"[ae](\s+[0-9]+)*\s+0$": "a quantified formula (QDIMACS)",
    r"p\s+(edge|col|sp)\s": "a graph in DIMACS format",
    r"([0-9]+\s+)?d\s+-?[0-9]|[of]\s+[0-9]+\s.*0$|pseudo-boolean proof": _UNSAT_PROOF,
}
_OTHER_KIND = re.compile("|".join(_OTHER_KINDS))


@dataclass
class _Formula:
    line: int
    header: re.Match[str] | None
    literals: list[int] = field(default_factory=list)
    answer: list[int] = field(default_factory=list)
    status: str = ""
    """A solver's verdict, such as "sat". Literals after it are the assignment, even without a `v` (MiniSat)."""
    fault: str = ""
    ended: bool = False

    def add(self, number: int, text: str) -> None:
        if status := _STATUS.fullmatch(text):
            self.status = status[1]
        self.ended |= text[0] == "%"  # SATLIB's files end with this and a 0
        if self.fault or status or text[0] in "%s" or (self.ended and text == "0"):
            return
        target = self.answer if self.status or text[0] == "v" else self.literals
        try:
            target += map(parse_integer, text.removeprefix("v").split())
        except ValueError as error:
            self.fault = f"a literal on line {number} {error}"
        if len(target) > _MAX_LITERALS:
            self.fault = f"the formula has more than {_MAX_LITERALS} literals"
        elif target is self.answer and 0 in target[:-1]:
            self.fault = f"line {number} goes on after the 0 that ends the assignment; give one assignment"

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


def _statements(lines: Lines, source: str) -> Iterator[tuple[int, str]]:
    """The lines that are not comments, in lower case."""
    for number, text in lines:
        text = text.strip().lstrip("\ufeff").lower()  # a byte-order mark, where files were joined
        if _OTHER_KIND.match(text):
            raise _not_read(source, number, next(kind for sign, kind in _OTHER_KINDS.items() if re.match(sign, text)))
        if text and text[0] != "c":
            yield number, text


def _not_read(source: str, number: int, kind: str) -> SelfProveError:
    return SelfProveError(
        f"Line {number} of the {source} belongs to {kind}, which is not read here. Give a formula in DIMACS CNF, "
        "and an assignment that satisfies it."
    )


def _rows(lines: Lines) -> Rows:
    formula = None
    for number, text in _statements(lines, "file"):
        if formula is None and _STATUS.fullmatch(text):
            raise SelfProveError(
                "The file is a SAT solver's result. Give the formula as the file, and this as `certificate=`."
            )
        if text[0] == "p" or formula is None:
            if formula:
                yield formula.line, formula.row()
            formula = _Formula(number, _HEADER.fullmatch(text))
        else:
            formula.add(number, text)
    if formula:
        yield formula.line, formula.row()


def _certified(rows: Rows, lines: Lines) -> Rows:
    """Add a solver's result to the formula's row.

    It may be in the SAT Competition's format (`s` and `v` lines), in MiniSat's, or one line of literals.
    """
    formulas, result, bare = list(islice(rows, 2)), _Formula(0, None), 0
    if len(formulas) != 1:
        raise SelfProveError("A certificate is for one formula, and the file has none or several. Give it one.")
    for number, text in _statements(lines, "certificate"):
        if text[0] == "p":
            raise SelfProveError("The certificate is a formula. Give that as the file, and the solver's result here.")
        if not result.status and text[0] in "-0123456789":
            if (bare := bare + 1) > 1 or "0" in text.split()[:-1] or text == "0":
                raise _not_read("certificate", number, _UNSAT_PROOF)
            text = f"v {text}"
        result.add(number, text)
    if result.fault or not (result.status or result.answer):
        fault = result.fault or "it has neither a status nor an assignment"
        raise SelfProveError(f"The certificate is not a SAT solver's result: {fault}. Give the solver's result file.")
    ((line, row),) = formulas
    if isinstance(row, Reject):
        yield line, row
    elif result.status.startswith("unsat"):
        yield line, Reject("the solver says that the formula is unsatisfiable, which cannot be verified here")
    elif not result.answer:
        yield line, Reject("the certificate gives no assignment")
    else:
        yield line, row | {"answer": [literal for literal in result.answer if literal]}


DIMACS = FileFormat(".cnf", re.compile(r"\s*(c(\s|$|[-=*#])|p\s)", re.IGNORECASE), _rows, _certified)
