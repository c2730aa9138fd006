"""Files and folders that appear whole or not at all."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hf_selfprove.errors import SelfProveError

DRAFT = ".selfprove-"
"""Begins the name of what is being written, which a kill may leave behind."""


@contextmanager
def whole_folder(path: Path) -> Iterator[Path]:
    """A folder to fill, which becomes `path` if the block ends well. `path` must be new or empty."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise SelfProveError(f"{path} already holds something. Choose a new or empty folder.")
    with _draft(path) as draft:
        draft.mkdir()
        yield draft


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """A file to write, which replaces `path` if the block ends well."""
    if path.is_dir():
        raise SelfProveError(f"{path} is a folder. Give the name of a file.")
    with _draft(path) as draft:
        yield draft


def write_text(path: Path, text: str) -> None:
    with whole_file(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, data: object) -> None:
    write_text(path, json.dumps(data, indent=2) + "\n")


@contextmanager
def _draft(path: Path) -> Iterator[Path]:
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    # Beside its target, because a rename is atomic only within one file system.
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=DRAFT) as scratch:
        draft = Path(scratch, path.name)
        yield draft
        draft.replace(path)
