"""Training rows from a dataset or a file that the user brings. Each passes the verifier on the way in."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from hf_selfprove.config.recipe import DataSection
from hf_selfprove.config.saved import DatasetFile
from hf_selfprove.data.claims import claim_columns, parse_input, with_proofs
from hf_selfprove.data.files import read_rows
from hf_selfprove.data.files.row import FileRow
from hf_selfprove.data.rows import Row, crops, honest_dialogue, labelled
from hf_selfprove.data.splits import split_of
from hf_selfprove.encoding.codec import Block, Codec
from hf_selfprove.errors import SelfProveError
from hf_selfprove.hub import locate
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proofs.provers import RecordedProver
from hf_selfprove.proofs.system import ProofSystem

logger = logging.getLogger(__name__)

_SUFFIXES = (".parquet", ".jsonl", ".json", ".csv", ".tsv")
_NOT_ROWS = {DatasetFile.file, "dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"}
_TRAIN = re.compile(r"(?<![a-z])train(ing)?(?![a-z])")
_HELD_OUT = "the input is in the validation or the test split"
_SHOWN_REASONS = 5


@dataclass
class Epochs:
    """A finite table repeated without end, in a new order each time round."""

    rows: Sequence[Row]
    seed: int
    _order: tuple[int, Any] = field(default=(-1, None), init=False)

    def __getitem__(self, index: int) -> Row:
        epoch, offset = divmod(index, len(self.rows))
        if self._order[0] != epoch:
            self._order = epoch, np.random.default_rng([self.seed, epoch]).permutation(len(self.rows))
        row = self.rows[self._order[1][offset]]
        return {name: cell.tolist() if isinstance(cell, np.ndarray) else cell for name, cell in row.items()}


def dataset_record(data: DataSection) -> DatasetFile | None:
    """What `selfprove data` saved with the recipe's dataset. No rows are fetched."""
    if not data.name_or_path or Path(data.name_or_path).expanduser().is_file():
        return None
    return DatasetFile.read(locate("dataset", data.name_or_path, data.revision, [DatasetFile.file, "README.md"]))


def brought_transcripts(data: DataSection, codec: Codec, seed: int) -> Epochs:
    system = codec.system
    if system.is_interactive:
        logger.info("A recorded dialogue proves nothing, so each row's is held again, with the honest prover.")
    keys = (f"brought/{seed}/{number}" for number in count())

    def make(x: Message, row: FileRow) -> list[Row]:
        blocks = _held_again(codec, x, row, next(keys)) if system.is_interactive else _checked_transcript(codec, x, row)
        pieces = map(labelled, crops(codec, blocks, data.crop) if data.crop else [blocks])
        return [{name: np.array(ids, np.int32) for name, ids in piece.items()} for piece in pieces]

    columns = list(system.input_type.model_fields) if system.is_interactive else claim_columns(system)
    return Epochs(_usable_rows(data, system, columns, make), seed)


def brought_prompts(data: DataSection, system: ProofSystem, make: Callable[[Message], list[Row]], seed: int) -> Epochs:
    """Only the inputs are read, so the rows need no answers."""
    return Epochs(_usable_rows(data, system, list(system.input_type.model_fields), lambda x, _: make(x)), seed)


def _held_again(codec: Codec, x: Message, row: FileRow, key: str) -> list[Block]:
    """The transcript of a live run on the row's input. An answer that the row gives has to be the one proved."""
    assert isinstance(row.data, Mapping)
    codec.annotation.prompt(x)  # refuses an input that is too large, before any work on it
    dialogue = honest_dialogue(codec.system, x, key)
    claim, answer = dialogue.messages[0].model_dump(), row.data.get("answer", _cell(row, "answer"))
    if answer not in (None, "") and codec.system.claim_type.parse(claim | {"answer": answer}) != dialogue.claim:
        raise Reject("the answer is wrong")
    return codec.transcript(dialogue)


def _checked_transcript(codec: Codec, x: Message, row: FileRow) -> list[Block]:
    """The tokens to learn: the row's own `completion`, or else its claim as the annotation writes it."""
    assert isinstance(row.data, Mapping)
    completion = _cell(row, "completion")
    claimed = _accepted(codec.system, x, row.data) if "answer" in row.data or not completion else None
    if claimed and not completion:
        blocks = codec.transcript(claimed)
    elif isinstance(completion, str):
        blocks = codec.from_text(x, completion)
    else:
        raise Reject("the completion is not text")
    turn = [token for block in blocks[1:] for token in block.ids]
    if turn.index(codec.encoding.end) < len(turn) - 1:
        raise Reject("the completion goes on after an end token")
    if len(turn) > codec.max_tokens:
        raise Reject("the transcript is longer than the format lets a model write")
    _accepted(codec.system, x, codec.read(Dialogue(x, codec.system.claim_type), turn))
    return blocks


def _cell(row: FileRow, column: str) -> object:
    """A column that the file need not have."""
    return next((cell for name, cell in row.cells.items() if name.strip().lower() == column), None)


def _accepted(system: ProofSystem, x: Message, claim: object) -> Dialogue:
    (dialogue,) = driver.run(system, RecordedProver([claim]), [x])
    if not dialogue.accepted:
        raise Reject(dialogue.reason)
    return dialogue


def _usable_rows(
    data: DataSection, system: ProofSystem, columns: list[str], make: Callable[[Message, FileRow], list[Row]]
) -> list[Row]:
    """The training rows of the first `data.samples` usable ones. The rest are counted aloud, by reason."""
    made: list[Row] = []
    used = 0
    dropped: Counter[str] = Counter()
    first: dict[str, str] = {}
    for name, row in tqdm(_file_rows(data, system, columns), desc="Checking", unit=" rows", leave=False, disable=None):
        try:
            x = parse_input(system, row.data)
            if split_of(system, x) != "train":
                raise Reject(_HELD_OUT)
            made += make(x, row)
        except Reject as rejection:
            reason = str(rejection).partition(":")[0]  # what follows is the row's own value
            dropped[reason] += 1
            first.setdefault(reason, f"{name}, {row.locate(rejection)}")
            continue
        if (used := used + 1) == data.samples:
            break
    counts = "".join(f"\n  {n} such as {first[reason]}" for reason, n in dropped.most_common(_SHOWN_REASONS))
    if not made:
        raise SelfProveError(f"{data.name_or_path} has no row to train on. Check its rows against the recipe.{counts}")
    if dropped:
        logger.warning(
            "Left out %d of %d rows of %s:%s", dropped.total(), dropped.total() + used, data.name_or_path, counts
        )
    return made


def _file_rows(data: DataSection, system: ProofSystem, columns: list[str]) -> Iterator[tuple[str, FileRow]]:
    assert data.name_or_path
    for path in _train_files(data.name_or_path, data.revision):
        yield from ((path.name, row) for row in with_proofs(system, read_rows(str(path), columns)))


def _train_files(name: str, revision: str | None) -> list[Path]:
    """Those named `train`, as on the Hub, or else all. Either way it is the hash that holds inputs out."""
    if Path(name).expanduser().is_file():
        return [Path(name).expanduser()]
    for stem in "*train*", "*":
        folder = locate("dataset", name, revision, ["README.md", *(stem + suffix for suffix in _SUFFIXES)])
        files = [
            path
            for path in sorted(folder.rglob("*"))
            if path.suffix in _SUFFIXES and path.name not in _NOT_ROWS
            if not any(part.startswith((".", "tokenizer")) for part in path.relative_to(folder).parts)
            if stem == "*" or _TRAIN.search(path.relative_to(folder).as_posix())
        ]
        if files:
            return files
    raise SelfProveError(f"{name} has no Parquet, JSON or CSV file. Save the rows as one, such as with `to_parquet`.")
