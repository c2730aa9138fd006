"""The rows of a file, a folder or a Hub dataset that a recipe names. Those that cannot be used are counted aloud."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable
from os.path import expanduser
from pathlib import Path
from typing import TypeVar

from tqdm.auto import tqdm

from hf_selfprove.config.saved import DatasetFile
from hf_selfprove.data.claims import parse_input, with_proofs
from hf_selfprove.data.files import read_rows
from hf_selfprove.data.files.row import FileRow
from hf_selfprove.errors import SelfProveError
from hf_selfprove.hub import locate
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proofs.system import ProofSystem

logger = logging.getLogger(__name__)

T = TypeVar("T")
_SUFFIXES = (".parquet", ".jsonl", ".json", ".csv", ".tsv")
_NOT_ROWS = {DatasetFile.file, "dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"}
_TRAIN = re.compile(r"(?<![a-z])train(ing)?(?![a-z])")
_SHOWN_REASONS = 5


def find_files(
    system: ProofSystem | None, name: str, revision: str | None = None, train_only: bool = False
) -> list[Path]:
    """With `train_only`, those named `train`, as on the Hub, or else all. It is the hash that holds inputs out."""
    if Path(expanduser(name)).is_file():
        return [Path(expanduser(name))]
    suffixes = _SUFFIXES + ((system.file_format.suffix,) if system and system.file_format else ())
    for stem in ["*train*"] * train_only + ["*"]:
        folder = locate("dataset", name, revision, ["README.md", *(stem + suffix for suffix in suffixes)])
        files = [
            path
            for path in sorted(folder.rglob("*"))
            if path.suffix in suffixes and path.name not in _NOT_ROWS
            if not any(part.startswith((".", "tokenizer")) for part in path.relative_to(folder).parts)
            if stem == "*" or _TRAIN.search(path.relative_to(folder).as_posix())
        ]
        if files:
            return files
    raise SelfProveError(f"{name} has no Parquet, JSON or CSV file. Save the rows as one, such as with `to_parquet`.")


def usable_rows(
    system: ProofSystem,
    name: str,
    files: list[Path],
    columns: list[str],
    make: Callable[[Message, FileRow], list[T]],
    most: int | None = None,
    quiet: bool = False,
) -> list[T]:
    """`kept_rows` for the rows of `files`, each with its input."""
    rows = ((path.name, row) for path in files for row in with_proofs(system, read_rows(str(path), columns, system)))
    return kept_rows(name, rows, lambda row: make(parse_input(system, row.data), row), most, quiet)


def kept_rows(
    name: str,
    rows: Iterable[tuple[str, FileRow]],
    make: Callable[[FileRow], list[T]],
    most: int | None = None,
    quiet: bool = False,
) -> list[T]:
    """What `make` gives for the first `most` rows for which it raises no `Reject`."""
    made: list[T] = []
    used = 0
    dropped: Counter[str] = Counter()
    first: dict[str, str] = {}
    for file, row in tqdm(rows, desc="Checking", unit=" rows", leave=False, disable=None):
        try:
            made += make(row)
        except Reject as rejection:
            reason = str(rejection).partition(":")[0]  # what follows is the row's own value
            dropped[reason] += 1
            first.setdefault(reason, f"{file}, {row.locate(rejection)}")
            continue
        if (used := used + 1) == most:
            break
    counts = "".join(f"\n  {n} such as {first[reason]}" for reason, n in dropped.most_common(_SHOWN_REASONS))
    if not used:
        raise SelfProveError(f"{name} has no row to train on. Check its rows against the recipe.{counts}")
    if dropped and not quiet:
        logger.warning("Left out %d of %d rows of %s:%s", dropped.total(), dropped.total() + used, name, counts)
    return made
