"""Training rows from a dataset or a file that the user brings. Each passes the verifier on the way in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from os.path import expanduser
from pathlib import Path
from typing import Any

import numpy as np

from hf_selfprove.config.recipe import DataSection
from hf_selfprove.config.saved import DatasetFile
from hf_selfprove.data.claims import claim_columns
from hf_selfprove.data.files.row import FileRow
from hf_selfprove.data.rows import Row, after_mistakes, crops, fitting, honest_dialogue, labelled, replayed_dialogue
from hf_selfprove.data.sources import find_files, usable_rows
from hf_selfprove.data.splits import split_of
from hf_selfprove.encoding.codec import TRUNCATED, Block, Codec, as_text, read_text
from hf_selfprove.hub import locate
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.dialogue import Attempt, Dialogue, critique_of
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proofs.provers import RecordedProver
from hf_selfprove.proofs.system import ProofSystem

_MISTAKES = 16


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
    if not data.name_or_path or Path(expanduser(data.name_or_path)).is_file():
        return None
    return DatasetFile.read(locate("dataset", data.name_or_path, data.revision, [DatasetFile.file, "README.md"]))


def brought_transcripts(data: DataSection, codec: Codec, seed: int, room: int) -> Epochs:
    """A row's mistakes are kept as far as they fit in `room` tokens."""
    system = codec.system
    keys = (f"brought/{seed}/{number}" for number in count())

    def make(x: Message, row: FileRow) -> list[Row]:
        blocks = _dialogue_blocks(codec, x, row, next(keys)) if system.is_interactive else _claim_blocks(codec, x, row)
        if data.crop:
            pieces = list(map(labelled, crops(codec, blocks, data.crop)))
        else:
            plain, mistakes = labelled(blocks), [] if data.mistakes else _mistakes(codec, x, row)
            pieces = [after_mistakes(codec, x, plain, fitting(codec, x, plain, mistakes, room))]
        kept = {"input": x.model_dump()} if data.mistakes else {}
        return [kept | {name: np.array(ids, np.int32) for name, ids in piece.items()} for piece in pieces]

    columns = list(system.input_type.model_fields) if system.is_interactive else claim_columns(system)
    return Epochs(_train_rows(data, system, columns, make), seed)


def brought_prompts(data: DataSection, system: ProofSystem, make: Callable[[Message], list[Row]], seed: int) -> Epochs:
    """Only the inputs are read, so the rows need no answers."""
    return Epochs(_train_rows(data, system, list(system.input_type.model_fields), lambda x, _: make(x)), seed)


def _dialogue_blocks(codec: Codec, x: Message, row: FileRow, key: str) -> list[Block]:
    """The row's own `turns`, replayed against its `coins`; or else a live run of the honest prover on its input."""
    assert isinstance(row.data, Mapping)
    codec.annotation.prompt(x)  # refuses an input that is too large, before any work on it
    turns, coins = _cell(row, "turns"), _cell(row, "coins")
    if not (isinstance(turns, list) and all(isinstance(text, str) for text in [*turns, coins])):
        turns = []
    dialogue = replayed_dialogue(codec, x, turns, str(coins)) if turns else honest_dialogue(codec.system, x, key)
    claim, answer = dialogue.messages[0].model_dump(), row.data.get("answer", _cell(row, "answer"))
    if answer not in (None, "") and codec.system.claim_type.parse(claim | {"answer": answer}) != dialogue.claim:
        raise Reject("the answer is wrong")
    return codec.tokens(codec.script(dialogue, turns))


def _claim_blocks(codec: Codec, x: Message, row: FileRow) -> list[Block]:
    """The tokens to learn: the row's own `completion`, or else its claim as the annotation writes it."""
    assert isinstance(row.data, Mapping)
    completion = _cell(row, "completion")
    if row.data.get("answer") not in (None, "") or not completion:
        (claimed,) = driver.run(codec.system, RecordedProver([row.data]), [x])
        if not claimed.accepted:
            raise Reject(claimed.reason)
        completion = completion or as_text(codec.script(claimed).turns[0])
    if not isinstance(completion, str):
        raise Reject("the completion is not text")
    codec.annotation.prompt(x)
    return codec.tokens(codec.script(replayed_dialogue(codec, x, [completion], ""), [completion]))


def _mistakes(codec: Codec, x: Message, row: FileRow) -> list[Attempt]:
    """The row's rejected attempts. Their critiques are the verifier's, made afresh."""
    texts = _cell(row, "mistakes") or []
    if not (isinstance(texts, list) and len(texts) <= _MISTAKES and all(isinstance(text, str) for text in texts)):
        raise Reject(f"the mistakes are not a list of at most {_MISTAKES} texts")
    if texts and codec.system.is_interactive:
        raise Reject("a recorded mistake cannot be put to a verifier that asks questions")
    attempts = []
    for text in texts:
        blocks = codec.annotation.blocks(text) or [[]]
        is_cut = sum(map(len, codec.encoding.turn(blocks))) > codec.max_tokens
        reply = Reject(TRUNCATED) if is_cut else read_text(codec.annotation, Dialogue(x, codec.system.claim_type), text)
        (dialogue,) = driver.run(codec.system, RecordedProver([reply]), [x])
        if dialogue.accepted:
            raise Reject("the verifier accepts one of the mistakes")
        attempts.append(Attempt(x, [blocks], critique_of(dialogue)))
    return attempts


def _cell(row: FileRow, column: str) -> object:
    """A column that the file need not have."""
    return next((cell for name, cell in row.cells.items() if name.strip().lower() == column), None)


def _train_rows(
    data: DataSection, system: ProofSystem, columns: list[str], make: Callable[[Message, FileRow], list[Row]]
) -> list[Row]:
    def unless_held_out(x: Message, row: FileRow) -> list[Row]:
        if split_of(system, x) != "train":
            raise Reject("the input is in the validation or the test split")
        return make(x, row)

    assert data.name_or_path
    files = find_files(system, data.name_or_path, data.revision, train_only=True)
    return usable_rows(system, data.name_or_path, files, columns, unless_held_out, data.samples)
