"""Users' files of inputs or claims, as a stream of rows. A bad row becomes a `Reject` and the rest go on."""

import io
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from hf_selfprove.data.files import delimited, json_text
from hf_selfprove.data.files.row import MAX_LINE, FileRow, Line
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.system import FileFormat, ProofSystem
from hf_selfprove.settings import record_type

_DOCUMENT = re.compile(r"\s*(\[\s*[\[\]{]|\[\s*$|\{\s*$)")
_LIST = re.compile(r"\s*\[[\s\[]*[-\d\]]")
_RECORD = re.compile(r"""\s*(\{\s*(["'}]|\w+\s*:|$)|\[\s*["\d-][^\]]*\]\s*$)""")


def read_rows(
    path: str, columns: Sequence[str], system: ProofSystem | None, certificate: str | None = None
) -> Iterator[FileRow]:
    """The rows of a table, JSON, Parquet or the system's own format, told apart by content.

    `-` is standard input. Without a system, every column is text.
    """
    if certificate:
        raise SelfProveError("This file takes no certificate. Put the answers in its rows.")
    name = "Standard input" if path == "-" else path
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            if file.peek(4).startswith(b"PAR1"):
                from hf_selfprove.data.files import parquet  # pyarrow is slow to import

                yield from parquet.rows(file, name)
            else:
                pieces = _pieces(io.TextIOWrapper(file, encoding="utf-8-sig"), name)
                yield from _text_rows(pieces, columns, system, name)
    except UnicodeDecodeError:
        raise _not_text(name) from None
    except OSError as error:
        raise SelfProveError(f"Cannot read {name}: {error.strerror or error}. Check the path.") from None


def _text_rows(
    pieces: Iterator[Line], columns: Sequence[str], system: ProofSystem | None, name: str
) -> Iterator[FileRow]:
    first = next((piece for piece in pieces if piece[1].strip()), None)
    if first is None:
        raise SelfProveError(f"{name} is empty. It needs rows of {', '.join(columns)}.")
    if system and (form := system.file_format) and (name.lower().endswith(form.suffix) or form.opening.match(first[1])):
        return _own_rows(form, _lines(chain([first], pieces)), name)
    opening = [first, *islice(pieces, 1)]
    is_wrapped = _RECORD.match(first[1]) and first[1].rstrip().endswith(",") and opening[-1][1].lstrip()[:1] == '"'
    if _DOCUMENT.match(first[1]) or is_wrapped:
        return json_text.document_rows(chain(opening, pieces), columns)
    lines = _lines(chain(opening, pieces))
    head = list(islice(lines, delimited.LOOKAHEAD))
    # Below a header, a line that begins with a list of numbers is a row of the table.
    has_header = set(columns) <= set(re.findall(r"\w+", head[0][1].lower()))
    second = "" if len(head) < 2 or (has_header and _LIST.match(head[1][1])) else head[1][1]
    if not _RECORD.match(head[0][1]) and _DOCUMENT.match(second):
        raise SelfProveError(f"{name}, line {head[0][0]}: JSON allows no comment or code fence. Remove the line.")
    if _RECORD.match(head[0][1]) or _RECORD.match(second):
        return json_text.line_rows(chain(head, lines), columns)
    texts, optional = (_text_columns(system), _optional_columns(system)) if system else (set(columns), set())
    return delimited.rows(head, lines, columns, texts, optional, name)


def _own_rows(form: FileFormat, lines: Iterator[Line], name: str) -> Iterator[FileRow]:
    def whole_lines() -> Iterator[Line]:
        for number, text in lines:
            if len(text) > MAX_LINE:
                raise SelfProveError(f"{name}, line {number}: it is longer than {MAX_LINE} characters. Break it up.")
            yield number, text

    return (FileRow(number, data) for number, data in form.rows(whole_lines()))


def _text_columns(system: ProofSystem) -> set[str]:
    kinds = system.input_type, system.claim_type, record_type(system.claim_type, "proof")
    fields = (item for kind in kinds if kind for item in kind.model_fields.items())
    return {name for name, field in fields if _is_text(field.annotation)}


def _is_text(kind: Any) -> bool:
    """Through `Annotated`, None, aliases and `NewType`."""
    if get_origin(kind) in (Annotated, Union, UnionType):
        return any(map(_is_text, get_args(kind)))
    inner = getattr(kind, "__supertype__", None) or getattr(kind, "__value__", None)
    return _is_text(inner) if inner else kind is str


def _optional_columns(system: ProofSystem) -> set[str]:
    """Only a proof's. A misspelt column of the input must not give way to a default, which is another question."""
    proof = record_type(system.claim_type, "proof")
    return {name for name, field in proof.model_fields.items() if not field.is_required()} if proof else set()


def _pieces(file: io.TextIOWrapper, name: str) -> Iterator[Line]:
    """Lines with their ends. One past the limit comes in several pieces, so that memory stays bounded."""
    number = 1
    while text := file.readline(MAX_LINE + 1):
        if "\0" in text:
            raise _not_text(name)
        yield number, text
        number += text[-1] == "\n"


def _lines(pieces: Iterator[Line]) -> Iterator[Line]:
    """The first piece of each line, which is enough to show that it is past the limit."""
    latest = 0
    for number, text in pieces:
        if number != latest:
            yield number, text.removesuffix("\n")
        latest = number


def _not_text(name: str) -> SelfProveError:
    return SelfProveError(f"{name} is neither UTF-8 text nor Parquet. Save it as CSV or JSON, in UTF-8.")
