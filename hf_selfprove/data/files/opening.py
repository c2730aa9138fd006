"""Opening a user's file: decompressing it, and naming the kinds that are not read."""

import bz2
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO

from hf_selfprove.errors import SelfProveError, first_line

COMPRESSED = (".gz", ".bz2", ".xz")
MAX_INFLATION = 256
"""How many times its size on disk a file may hold. Tables seldom pass 20, and a bomb begins at 1,000."""
_CHUNK = 1 << 16
_DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    rb"\x1f\x8b": partial(zlib.decompressobj, wbits=31),
    rb"BZh[1-9][1\x17]": bz2.BZ2Decompressor,
    rb"\xfd7zXZ\0": lzma.LZMADecompressor,
}
_AS_TABLE, _UNPACK = "Save it as CSV, JSON or Parquet", "Unpack it first"
_AS_ROWS = "Write the problem as a row of CSV or JSON"
_KINDS = {
    rb"(?s)\APK\x03\x04.*(xl/|spreadsheet)|\A\xd0\xcf\x11\xe0": ("a spreadsheet (xlsx, xls or ods)", "Save it as CSV"),
    rb"\APK\x03\x04": ("a zip archive", _UNPACK),
    rb"(?s)\A.{257}ustar": ("a tar archive", _UNPACK),
    rb"\A(7z\xbc\xaf|Rar!)": ("a 7z or RAR archive", _UNPACK),
    rb"\A\x28\xb5\x2f\xfd": ("compressed with zstd", "Unpack it, or use gzip, xz or bzip2"),
    rb"\A(\xff\xfe|\xfe\xff)": ("UTF-16 text", "Save it in UTF-8"),
    rb"\A(ARROW1|\xff\xff\xff\xff)": ("an Arrow file", _AS_TABLE),
    rb"\ASQLite format": ("an SQLite database", _AS_TABLE),
    rb"\A(\x93NUMPY|\x80[\x02-\x05])": ("a NumPy array or a pickle", _AS_TABLE),
    rb"(?i)\A\s*(%PDF|<\?xml|<!doctype|<html)": ("a PDF, XML or HTML document", _AS_TABLE),
    rb"\Aversion https://git-lfs": ("a Git LFS pointer", "Fetch its content with `git lfs pull`"),
    rb"(?m)^ROWS\s+[NLGE] ": ("a linear program in MPS format", _AS_ROWS),
    rb"(?im)^ *(subject to|such that|s\.t\.|max(imi[sz]e)?:|min(imi[sz]e)?:)(\s|$)": ("in LP format", _AS_ROWS),
    rb"(?m)^ *\((set-logic|declare-fun|declare-const) ": ("an SMT-LIB script", _AS_ROWS),
    rb"\A\* #variable=": ("a pseudo-Boolean problem (OPB)", _AS_ROWS),
    rb"(?m)^(p wcnf |h -?[0-9])": ("a MaxSAT problem (WCNF)", _AS_ROWS),
    rb"(?m)^p cnf ": ("a formula in DIMACS CNF", "Give it to the system `sat`"),
    rb"(?m)^p (edge|col|sp) ": ("a graph in DIMACS format", _AS_ROWS),
    rb"(?m)^(s (UN)?SATISFIABLE|(UN)?SAT)\r?$": (
        "a SAT solver's result",
        "Give the formula as the file, and this as `certificate=`",
    ),
    # Binary DRAT; VeriPB; and the text of DRAT, LRAT and FRAT, whose lines are integers that end with 0.
    rb"\A[ad][^\0]+\0([ad]|\Z)|\Apseudo-Boolean proof|\A(([0-9]+ )?[adfo] )?(-?[0-9]+ +)*0 *\r?\n": (
        "a proof of unsatisfiability (such as DRAT or LRAT)",
        "Check it with a tool such as drat-trim or cake_lpr",
    ),
}


@contextmanager
def opened(path: str, name: str) -> Iterator["io.BufferedReader[Any]"]:
    """The bytes of a file or, for `-`, of standard input. `peek` shows how they begin."""
    try:
        raw = io.FileIO(sys.stdin.fileno(), closefd=False) if path == "-" else io.FileIO(path)
        with io.BufferedReader(raw, _CHUNK) as file:
            kind = next((kind for magic, kind in _DECOMPRESSORS.items() if re.match(magic, file.peek())), None)
            yield io.BufferedReader(_Stream(_inflated(file, kind, name)), _CHUNK) if kind else file
    except OSError as error:
        raise SelfProveError(f"Cannot read {name}: {error.strerror or error}. Check the path.") from None


def unread_kind(head: bytes, name: str) -> SelfProveError | None:
    """For a file that could not be read, and begins with `head`: the error that names its kind, if that is known."""
    for pattern, (kind, fix) in _KINDS.items():
        if re.search(pattern, head):
            return SelfProveError(f"{name} is {kind}, which is not read here. {fix}.")
    return None


def _inflated(file: BinaryIO, new: Callable[[], Any], name: str) -> Iterator[bytes]:
    """`lzma.open` and `bz2.open` set no limit, and pass over a damaged stream that follows a whole one."""
    stream = new()
    try:
        while data := file.read(_CHUNK):
            inflated, room = bytearray(), MAX_INFLATION * _CHUNK
            while data := data.lstrip(b"\0") if stream.eof else data:  # zeros may pad a stream
                stream = new() if stream.eof else stream
                inflated += stream.decompress(data, room - len(inflated))
                data = stream.unused_data
                if len(inflated) == room:
                    raise SelfProveError(
                        f"{name} inflates to over {MAX_INFLATION} times its size, as a decompression bomb does. "
                        "If you trust it, decompress it first."
                    )
            yield bytes(inflated)
        if not stream.eof:
            raise EOFError("it is cut short")
    except (EOFError, MemoryError, OSError, lzma.LZMAError, zlib.error) as error:
        raise SelfProveError(f"Cannot decompress {name}: {first_line(error)}. Fetch or compress it again.") from None


class _Stream(io.RawIOBase):
    """Chunks of bytes as a file."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._chunk = filter(None, chunks), io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if size := self._chunk.readinto(buffer):
            return size
        self._chunk = io.BytesIO(next(self._chunks, b""))
        return self._chunk.readinto(buffer)
