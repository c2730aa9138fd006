"""Users' files of inputs or claims, as a stream of rows.

A bad row becomes a `Reject` and the rest go on. Where it is unclear what the rows are, the file is refused.
"""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

from hf_selfprove.data.files import delimited, json_text
from hf_selfprove.data.files.opening import COMPRESSED, opened
from hf_selfprove.data.files.row import MAX_LINE, Columns, FileRow, Line, UnknownFormat
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.system import FileFormat, ProofSystem

# How a JSON document begins, and how a line of JSON lines does.
_DOCUMENT = re.compile(r"\s*(\[\s*[\[\]{]|\[\s*$|\{\s*$)")
_RECORD = re.compile(r"""\s*(\{\s*(["'}]|\w+\s*:|$)|\[\s*["\d-][^\]]*\]\s*$)""")
# Files that a SAT solver's user may give by mistake. They are recognised only to explain the error.
_SOLVER_FILES = {
    rb"(?m)^(p wcnf |h -?[0-9])": "a MaxSAT problem (WCNF), which is not read here. Write it as a row of CSV or JSON",
    rb"(?m)^p cnf ": "a formula in DIMACS CNF. Give it to the system `sat`",
    rb"(?m)^(s (UN)?SATISFIABLE|(UN)?SAT)\r?$": (
        "a SAT solver's result. Give the formula as the file, and this as `certificate=`"
    ),
    # Binary DRAT; VeriPB; and the text of DRAT, LRAT and FRAT, whose lines are integers that end with 0.
    rb"\A[ad][^\0]+\0([ad]|\Z)|\Apseudo-Boolean proof|\A(([0-9]+ )?[adfo] )?(-?[0-9]+ +)*0 *\r?\n": (
        "a proof of unsatisfiability, which is not read here. Check it with a tool such as drat-trim or cake_lpr"
    ),
}
_NOT_TEXT = (
    "is neither UTF-8 text nor Parquet. Save a spreadsheet, or text in another encoding, as CSV in UTF-8. "
    "Unpack an archive, or use gzip, xz or bzip2."
)


def read_rows(
    path: str, columns: Sequence[str], system: ProofSystem | None, certificate: str | None = None
) -> Iterator[FileRow]:
    """The rows of a table, JSON, Parquet or the system's own format, told apart by content.

    `-` is standard input. Without a system, every column is text. `certificate` is a solver's result file.
    """
    wanted = Columns.of(columns, system)
    own_format = None if system is None else system.file_format
    if certificate is None:
        return _read(path, lambda pieces, name: _text_rows(pieces, wanted, own_format, name))
    if not (own_format and (certified := own_format.certified)):
        raise SelfProveError("This system reads no solver's result file. Leave out `certificate=`, and add columns.")
    if path == certificate == "-":
        raise SelfProveError("Standard input cannot hold both the file and its certificate. Save one of them.")
    inputs = replace(wanted, required=wanted.required - {"answer"})
    rows = _read(path, lambda pieces, name: _text_rows(pieces, inputs, own_format, name))

    def with_certificates(pieces: Iterator[Line], name: str) -> Iterator[FileRow]:
        pairs = certified(((row.number, row.data) for row in rows), _whole_lines(pieces, name))
        return (FileRow(number, data) for number, data in pairs)

    return _read(certificate, with_certificates, may_be_parquet=False)


def _read(
    path: str, text_rows: Callable[[Iterator[Line], str], Iterator[FileRow]], may_be_parquet: bool = True
) -> Iterator[FileRow]:
    name = "Standard input" if path == "-" else path
    with opened(path, name) as file:
        head = file.peek()[:4096]
        try:
            if may_be_parquet and head.startswith(b"PAR1"):
                from hf_selfprove.data.files import parquet  # pyarrow is slow to import

                yield from parquet.rows(file, name)
            else:
                yield from text_rows(_pieces(io.TextIOWrapper(file, encoding="utf-8-sig", newline="")), name)
        except (UnicodeError, UnknownFormat) as error:
            kinds = (f"is {kind}." for pattern, kind in _SOLVER_FILES.items() if re.search(pattern, head))
            cause = next(kinds, _NOT_TEXT if isinstance(error, UnicodeError) else error)
            raise SelfProveError(f"{name} {cause}") from None


def _text_rows(pieces: Iterator[Line], columns: Columns, own_format: FileFormat | None, name: str) -> Iterator[FileRow]:
    """Choose the reader from the first lines: the system's own format, a JSON document, JSON lines, or a table."""
    first = next((piece for piece in pieces if piece[1].strip()), None)
    if first is None:
        raise SelfProveError(f"{name} is empty. It needs rows of {', '.join(columns.names)}.")
    if own_format and _is_in_format(own_format, name, first[1]):
        parsed = own_format.rows(_whole_lines(chain([first], pieces), name))
        return (FileRow(number, data) for number, data in parsed)
    opening = [first, *islice(pieces, 1)]
    # A JSON record that continues on the next line makes the file a document, and not JSON lines.
    is_wrapped = _RECORD.match(first[1]) and first[1].rstrip().endswith(",") and opening[-1][1].lstrip()[:1] == '"'
    if _DOCUMENT.match(first[1]) or is_wrapped:
        return json_text.document_rows(chain(opening, pieces), columns, name)
    lines = _first_pieces(chain(opening, pieces))
    head = list(islice(lines, delimited.LOOKAHEAD))
    # Below a header, a line that begins with a list or a dict may be a row of the table.
    has_header = columns.nested and columns.are_named_in(re.findall(r"\w+", head[0][1].lower()))
    second = "" if len(head) < 2 or has_header else head[1][1]
    if not _RECORD.match(head[0][1]) and _DOCUMENT.match(second):
        raise SelfProveError(f"{name}, line {head[0][0]}: JSON allows no comment or code fence. Remove the line.")
    if _RECORD.match(head[0][1]) or _RECORD.match(second):
        return json_text.line_rows(chain(head, lines), columns)
    return delimited.rows(head, lines, columns, name)


def _is_in_format(own_format: FileFormat, name: str, first_line: str) -> bool:
    suffixes = tuple(own_format.suffix + compression for compression in ("", *COMPRESSED))
    return name.lower().endswith(suffixes) or bool(own_format.opening.match(first_line))


def _pieces(file: io.TextIOWrapper) -> Iterator[Line]:
    """Numbered lines with their line ends. A line past the limit comes in several pieces, to bound the memory."""
    number = 1
    while text := file.readline(MAX_LINE + 1):
        if "\0" in text:
            raise UnicodeError
        yield number, text
        number += text[-1] in "\r\n"


def _first_pieces(pieces: Iterator[Line]) -> Iterator[Line]:
    """The first piece of each line, which is enough to show that it is past the limit."""
    latest = 0
    for piece in pieces:
        if piece[0] != latest:
            yield piece
        latest = piece[0]


def _whole_lines(pieces: Iterator[Line], name: str) -> Iterator[Line]:
    """Lines without their ends, for a format in which one line that is too long spoils the whole file."""
    for number, text in pieces:
        if len(text) > MAX_LINE:
            raise SelfProveError(f"{name}, line {number}: it is longer than {MAX_LINE} characters. Break it up.")
        yield number, text.rstrip("\r\n")
