"""The rows of a file, a folder or a Hub dataset that a recipe names. A warning counts those that cannot be used."""

import glob
import logging
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from os.path import expanduser
from pathlib import Path
from typing import TypeVar

import yaml
from huggingface_hub.repocard import metadata_load
from tqdm.auto import tqdm

from hf_selfprove.config.saved import DatasetFile
from hf_selfprove.data.files.opening import COMPRESSED
from hf_selfprove.data.files.row import FileRow
from hf_selfprove.data.rows import RUN_OF_FAULTS
from hf_selfprove.errors import SelfProveError, first_line, unknown
from hf_selfprove.hub import locate
from hf_selfprove.proofs.faults import SystemFault
from hf_selfprove.proofs.messages import NoReply, Reject
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proofs.workers import reusing_workers

logger = logging.getLogger(__name__)

T = TypeVar("T")
_SUFFIXES = (".parquet", ".jsonl", ".ndjson", ".json", ".csv", ".tsv")
_UNREAD = (".zst", ".zip")  # they are refused by name, so that their rows are not missed
_NOT_ROWS = re.compile(rf"/(tokenizer[^/]*(/[^/]*)?|{DatasetFile.file}|state\.json)$")
_SHOWN_REASONS = 5


def find_files(
    system: ProofSystem | type[ProofSystem] | None, name: str, revision: str | None = None, train_only: bool = False
) -> list[Path]:
    """The files of one configuration: `name` may end in `:CONFIGURATION`, and otherwise it is the card's default.

    With `train_only`, those of the train split, as on the Hub, or else all. Inputs are held out by their hash.
    """
    if Path(expanduser(name)).is_file():
        return [Path(expanduser(name))]
    from datasets.data_files import DataFilesList, get_data_patterns  # slow to import, and one file does without

    name, configuration = split_configuration(name)
    splits = _configured_splits(locate("dataset", name, revision, ["README.md"]), name, configuration)
    patterns = splits["train"] if train_only and "train" in splits else [each for s in splits.values() for each in s]
    suffixes = (*_SUFFIXES, system.file_format.suffix) if system and system.file_format else _SUFFIXES
    endings = tuple(suffix + packed for suffix in suffixes for packed in ("", *COMPRESSED, *_UNREAD))
    # For the Hub's client, one star matches across folders.
    fetched = [re.sub(r"\*\*/?", "*", each) for each in patterns] or [f"*{ending}" for ending in endings]
    root = locate("dataset", name, revision, ["README.md", *fetched]).resolve().as_posix()
    folder, found = glob.escape(root), set[str]()
    with suppress(FileNotFoundError):
        found = set(DataFilesList.from_patterns(patterns or ["**"], folder))
        if train_only and "train" not in splits:  # then the names of the files tell
            train = DataFilesList.from_patterns(get_data_patterns(folder).get("train", []), folder)
            found = found.intersection(train) or found
    files = sorted(
        Path(path)
        for path in found
        if path.lower().endswith(endings) or path.endswith(tuple(patterns))
        if not _NOT_ROWS.search(path.removeprefix(root))
    )
    if not files:
        raise SelfProveError(
            f"{name} has no Parquet, JSON or CSV file. Save the rows as one, such as with `to_parquet`."
        )
    return files


def split_configuration(name: str) -> tuple[str, str | None]:
    """`openai/gsm8k:main` as the dataset and its configuration."""
    match = None if Path(expanduser(name)).exists() else re.fullmatch(r"(.{2,}):([^/\\:]+)", name)
    return (match[1], match[2]) if match else (name, None)


def _configured_splits(folder: Path, name: str, chosen: str | None) -> dict[str, list[str]]:
    """The patterns of each split's files, by the `configs` of the dataset's card. Nothing, if it has none."""
    from datasets.data_files import sanitize_patterns
    from datasets.utils.metadata import MetadataConfigs

    try:
        card = metadata_load(folder / "README.md") if (folder / "README.md").is_file() else None
        configs = MetadataConfigs.from_dataset_card_data(card or {})
        if chosen is not None and chosen not in configs:
            raise unknown("configuration", chosen, map(str, configs))
        if not configs:
            return {}
        if (chosen := chosen or configs.get_default_config_name()) is None:
            raise SelfProveError(
                f"{name} has the configurations {', '.join(configs)}, and none is the default. Choose one after "
                f"a colon, as in {name}:{next(iter(configs))}."
            )
        config = configs[chosen]
        files = config.get("data_files") or "**"
        splits = {
            # Patterns that the card gives no split are left to be told apart by the files' names.
            split if isinstance(files[0], dict) else "": [
                posixpath.normpath(posixpath.join(config.get("data_dir") or "", each)) for each in patterns
            ]
            for split, patterns in sanitize_patterns(files).items()
        }
        if any(re.search(r"^/|^\.\.|:", each) for patterns in splits.values() for each in patterns):
            raise ValueError("a path leads out of the dataset")
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise SelfProveError(
            f"The card of {name} has malformed `configs` ({first_line(error)}). Mend its README.md, or name one file."
        ) from None
    return splits


@reusing_workers()
def kept_rows(
    name: str,
    rows: Iterable[tuple[str, FileRow]],
    make: Callable[[FileRow], list[T]],
    most: int | None = None,
    quiet: bool = False,
) -> list[T]:
    """What `make` gives for the first `most` rows that are not rejected, and on which the system does not fail."""
    made: list[T] = []
    used = faults = 0
    dropped: Counter[str] = Counter()
    first: dict[str, str] = {}
    for file, row in tqdm(rows, desc="Checking", unit=" rows", leave=False, disable=None):
        try:
            made += make(row)
        except NoReply as fault:
            if (faults := faults + 1) == RUN_OF_FAULTS:
                raise SystemFault(
                    f"The system failed on {faults} rows in a row. At {file}, {row.locate(fault)}"
                ) from None
            dropped["fault"] += 1
            first.setdefault("fault", f"{file}, {row.locate(fault)}")
            continue
        except Reject as rejection:
            reason = str(rejection).partition(":")[0]  # what follows is the row's own value
            dropped[reason] += 1
            first.setdefault(reason, f"{file}, {row.locate(rejection)}")
            continue
        faults = 0
        if (used := used + 1) == most:
            break
    counts = "".join(f"\n  {n} such as {first[reason]}" for reason, n in dropped.most_common(_SHOWN_REASONS))
    if not used:
        raise SelfProveError(f"{name} has no row to train on. Check its rows against the recipe.{counts}")
    if dropped and not quiet:
        logger.warning("Left out %d of %d rows of %s:%s", dropped.total(), dropped.total() + used, name, counts)
    return made
