"""Opening a user's file, which may be compressed."""

import bz2
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from hf_selfprove.errors import SelfProveError, first_line

COMPRESSED = (".gz", ".bz2", ".xz")
_OPENERS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9][1\x17]": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
}
_MAX_INFLATION = 256  # times the size on disk; tables seldom pass 20, and a decompression bomb begins at 1,000
_ALLOWANCE = 8 << 20  # bytes to which even the smallest file may inflate
_READ_AHEAD = 64 << 20  # bytes, so that a bomb is refused before its first line is parsed


@contextmanager
def opened(path: str, name: str) -> Iterator["io.BufferedReader[Any]"]:
    """Open a file or, for `-`, standard input, as bytes. Compression is detected from the content, and undone."""
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            opener = next((opener for magic, opener in _OPENERS.items() if re.match(magic, file.peek())), None)
            yield io.BufferedReader(_Inflated(seekable(file), opener, name), _READ_AHEAD) if opener else file
    except OSError as error:
        raise SelfProveError(f"Cannot read {name}: {error.strerror or error}. Check the path.") from None


def seekable(file: BinaryIO) -> BinaryIO:
    return file if file.seekable() else io.BytesIO(file.read())


def require_no_bomb(inflated: int, size: int, name: str) -> None:
    if inflated > _ALLOWANCE + _MAX_INFLATION * size:
        raise SelfProveError(
            f"{name} inflates to over {_MAX_INFLATION} times its size, as a decompression bomb does. If you trust it, "
            "save it as uncompressed text."
        )


class _Inflated(io.RawIOBase):
    """A compressed file's content, with the guard against decompression bombs that the standard library lacks."""

    def __init__(self, file: BinaryIO, opener: Callable[..., Any], name: str) -> None:
        self._file, self._content, self._name = file, opener(file), name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            size = self._content.readinto(buffer)
        except (EOFError, MemoryError, OSError, lzma.LZMAError, zlib.error) as error:
            cause = "it is cut short" if isinstance(error, EOFError) else first_line(error)
            raise SelfProveError(f"Cannot decompress {self._name}: {cause}. Fetch or compress it again.") from None
        require_no_bomb(self._content.tell(), self._file.tell(), self._name)
        return size
