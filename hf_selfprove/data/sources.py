"""The rows of a file, a folder or a Hub dataset that a recipe names. Those that cannot be used are counted aloud."""

import logging
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable
from os.path import expanduser
from pathlib import Path
from typing import TypeVar

import yaml
from fsspec.utils import glob_translate
from huggingface_hub.repocard import metadata_load
from tqdm.auto import tqdm

from hf_selfprove.config.saved import DatasetFile
from hf_selfprove.data.claims import parse_input, with_proofs
from hf_selfprove.data.files import read_rows
from hf_selfprove.data.files.opening import COMPRESSED
from hf_selfprove.data.files.row import FileRow
from hf_selfprove.errors import SelfProveError, first_line, unknown
from hf_selfprove.hub import locate
from hf_selfprove.proofs.messages import Message, NoReply, Reject
from hf_selfprove.proofs.system import ProofSystem

logger = logging.getLogger(__name__)

T = TypeVar("T")
_SUFFIXES = (".parquet", ".jsonl", ".ndjson", ".json", ".csv", ".tsv")
_UNREAD = (".zst", ".zip")  # they are refused by name, so that their rows are not missed
_NOT_ROWS = {DatasetFile.file, "dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"}
_TRAIN = re.compile(r"(?<![a-z])train(ing)?(?![a-z])")
_SHOWN_REASONS = 5


def find_files(
    system: ProofSystem | None, name: str, revision: str | None = None, train_only: bool = False
) -> list[Path]:
    """The files of one configuration: `name` may end in `:CONFIGURATION`, and otherwise it is the card's default.

    With `train_only`, those of the train split, as on the Hub, or else all. It is the hash that holds inputs out.
    """
    if Path(expanduser(name)).is_file():
        return [Path(expanduser(name))]
    name, configuration = split_configuration(name)
    splits = _configured_splits(locate("dataset", name, revision, ["README.md"]), name, configuration)
    patterns = splits["train"] if train_only and "train" in splits else [each for s in splits.values() for each in s]
    form = None if system is None else system.file_format
    suffixes = (*_SUFFIXES, form.suffix) if form else _SUFFIXES
    endings = [suffix + packed for suffix in suffixes for packed in ("", *COMPRESSED, *_UNREAD)]
    for stem in ["*train*"] * (train_only and "train" not in splits) + ["*"]:
        fetched = [re.sub(r"\*\*/?", "*", each) for each in patterns] or [stem + ending for ending in endings]
        folder = locate("dataset", name, revision, ["README.md", *fetched])
        listed = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}
        files = [
            path
            for place, path in listed.items()
            if place.lower().endswith(tuple(endings)) or place in patterns
            if path.name not in _NOT_ROWS and not re.search(r"(^|/)(\.|tokenizer)", place)
            if not patterns or any(re.match(glob_translate(each), place) for each in patterns)
            if stem == "*" or _TRAIN.search(place)
        ]
        if files:
            return files
    raise SelfProveError(f"{name} has no Parquet, JSON or CSV file. Save the rows as one, such as with `to_parquet`.")


def split_configuration(name: str) -> tuple[str, str | None]:
    """`openai/gsm8k:main` as the dataset and its configuration."""
    match = None if Path(expanduser(name)).exists() else re.fullmatch(r"(.{2,}):([^/\\:]+)", name)
    return (match[1], match[2]) if match else (name, None)


def _configured_splits(folder: Path, name: str, chosen: str | None) -> dict[str, list[str]]:
    """The patterns of each split's files, by the `configs` of the dataset's card. Nothing, if it has none."""
    try:
        card = metadata_load(folder / "README.md") if (folder / "README.md").is_file() else None
        configs = {str(config.get("config_name", "default")): config for config in (card or {}).get("configs") or ()}
        if chosen is not None and chosen not in configs:
            raise unknown("configuration", chosen, configs)
        if not configs:
            return {}
        defaults = [key for key, config in configs.items() if key == "default" or config.get("default")] or [*configs]
        if chosen is None and len(defaults) > 1:
            raise SelfProveError(
                f"{name} has the configurations {', '.join(configs)}, and none is the one default. Choose one after "
                f"a colon, as in {name}:{defaults[0]}."
            )
        config = configs[chosen or defaults[0]]
        files = config.get("data_files") or "**"
        if isinstance(files, list) and isinstance(files[0], dict):
            files = {entry["split"]: entry["path"] for entry in files}
        return {
            split: [posixpath.normpath(posixpath.join(config.get("data_dir") or "", each)) for each in _listed(paths)]
            for split, paths in (files if isinstance(files, dict) else {"": files}).items()
        }
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise SelfProveError(
            f"The card of {name} has malformed `configs` ({first_line(error)}). Mend its README.md, or name one file."
        ) from None


def _listed(paths: str | list[str]) -> list[str]:
    return [paths] if isinstance(paths, str) else paths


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
        except NoReply as fault:  # leaving the row out would pass off a fault as a verdict
            raise SelfProveError(f"{file}, {row.locate(fault)}") from None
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
