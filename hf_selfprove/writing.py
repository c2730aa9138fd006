"""Files and folders that appear whole or not at all, with the permissions of those that they replace."""

import json
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from zlib import crc32

from hf_selfprove.errors import SelfProveError

DRAFT = ".selfprove-"
"""Begins the name of a temporary folder in which something is being written. A killed process may leave it."""


@contextmanager
def whole_folder(path: Path, overwrite: bool = False) -> Iterator[Path]:
    """A folder to fill, which becomes `path` if the block raises nothing."""
    with _draft(path, lambda: check_folder(path, overwrite)) as draft:
        draft.mkdir()
        yield draft


def whole_file(path: Path, overwrite: bool = True) -> AbstractContextManager[Path]:
    """A file to write, which becomes `path` unless the block raises. Pass `overwrite` if the user chose the path."""
    return _draft(path, lambda: check_file(path, overwrite))


def check_writable(folder: Path) -> None:
    """Refuse a folder that cannot be written to, or made. Call this before slow work whose result goes there."""
    with _explaining_errors(folder):
        existing = next(each for each in (folder, *folder.resolve().parents) if each.exists())
        # Only trying shows it: permissions say nothing of a read-only mount, and do not bind root.
        tempfile.TemporaryDirectory(dir=existing, prefix=DRAFT).cleanup()


@contextmanager
def _explaining_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SelfProveError(
            f"Cannot write in {folder}: {error.strerror}. Choose a folder that you may write to."
        ) from None


def check_folder(path: Path, overwrite: bool = False) -> None:
    """Refuse a path that holds something, unless `overwrite`, or that is a read-only folder."""
    if path.exists() and not (path.is_dir() and (overwrite or not any(path.iterdir()))):
        raise SelfProveError(f"{path} already holds something. Choose a new or empty folder.")
    if path.exists():
        check_writable(path)


def check_file(path: Path, overwrite: bool) -> None:
    if path.exists() and not path.is_file():
        raise SelfProveError(f"{path} is a {'folder' if path.is_dir() else 'device or a pipe'}. Name a file.")
    if path.exists() and not overwrite:
        raise SelfProveError(f"{path} already exists. Choose another name, or replace it with `overwrite=`.")


def write_text(path: Path, text: str) -> None:
    with whole_file(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, data: object) -> None:
    write_text(path, json.dumps(data, indent=2) + "\n")


def remove_drafts(path: Path) -> None:
    """Remove the drafts of `path` that a killed process has left. No other process may be writing `path`."""
    for draft in path.resolve().parent.glob(f"{_prefix(path.resolve())}*"):
        shutil.rmtree(draft, ignore_errors=True)


def _prefix(path: Path) -> str:
    return f"{DRAFT}{crc32(os.fsencode(path.name)):08x}-"


@contextmanager
def _draft(path: Path, check: Callable[[], None]) -> Iterator[Path]:
    """A temporary path, which is renamed to `path` if the block raises nothing."""
    check()
    path = path.resolve()
    with _explaining_errors(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        # The draft is made beside its target, because a rename is atomic only within one file system.
        temporary = tempfile.TemporaryDirectory(dir=path.parent, prefix=_prefix(path))
    with temporary as scratch:
        draft = Path(scratch, path.name)
        yield draft
        check()  # something may have appeared in the meantime
        if path.exists():
            _copy_permissions(path, draft)
        if path.is_dir() and any(path.iterdir()):
            path.rename(f"{draft}.old")
        draft.replace(path)


def _copy_permissions(old: Path, new: Path) -> None:
    shutil.copystat(old, new)  # with any access control list
    os.utime(new)
    if (group := old.stat().st_gid) != new.stat().st_gid:
        try:
            os.chown(new, -1, group)
        except OSError:  # our own group must not get the rights that the old group had
            new.chmod(new.stat().st_mode & ~stat.S_IRWXG)
