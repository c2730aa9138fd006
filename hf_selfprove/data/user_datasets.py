"""Training rows from a dataset or a file that the user brings. Each passes the verifier on the way in.

The exception is a large dataset that `selfprove data` has saved, whose rows passed it then: see `UserRows.saved_table`.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from itertools import count, islice
from os.path import expanduser
from pathlib import Path
from random import Random
from typing import Any, Self, TypeVar

import numpy as np

from hf_selfprove.config.metadata import Metadata
from hf_selfprove.config.saved import DatasetFile
from hf_selfprove.config.settings import TaskSettings, TranscriptSettings
from hf_selfprove.config.verifier_provenance import Origin
from hf_selfprove.data.claims import claim_columns, input_rows, parse_input, with_proofs
from hf_selfprove.data.files import read_rows
from hf_selfprove.data.files.row import FileRow
from hf_selfprove.data.inputs import FileInputs, Inputs
from hf_selfprove.data.rows import (
    Row,
    after_mistakes,
    completed_dialogue,
    crops,
    fitting,
    honest_dialogue,
    judged,
    labelled,
    replayed_dialogue,
    rollout_rows,
)
from hf_selfprove.data.sources import find_files, kept_rows, split_configuration
from hf_selfprove.data.splits import InputSource, split_of
from hf_selfprove.data.tables import TokenTable, digest_of
from hf_selfprove.encoding.codec import TRUNCATED, Block, Codec, as_text, completion_text, read_text
from hf_selfprove.errors import SelfProveError
from hf_selfprove.hub import locate
from hf_selfprove.proofs.annotation import Annotation
from hf_selfprove.proofs.dialogue import Attempt, Dialogue, critique_of
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proofs.provers import RecordedProver
from hf_selfprove.proofs.reward import DatasetRow, Reply
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.systems import saved_parameters

T = TypeVar("T")
_MISTAKES = 16
_CHECKED_AGAIN = 512  # rows of a saved dataset


@dataclass
class Epochs:
    """A finite table repeated without end, in a new order each time round."""

    rows: Sequence[Row] | TokenTable
    seed: int
    _order: tuple[int, Any] = field(default=(-1, None), init=False)

    def __getitem__(self, index: int) -> Row:
        epoch, offset = divmod(index, len(self.rows))
        row = self.rows[self._order_of(epoch)[offset]]
        return {name: cell.tolist() if isinstance(cell, np.ndarray) else cell for name, cell in row.items()}

    def places(self, indices: Sequence[int]) -> np.ndarray:
        """Where in `rows` each of these is."""
        epochs, places = np.divmod(indices, len(self.rows))
        for epoch in np.unique(epochs).tolist():
            places[epochs == epoch] = self._order_of(epoch)[places[epochs == epoch]]
        return places

    def _order_of(self, epoch: int) -> np.ndarray:
        if self._order[0] != epoch:
            self._order = epoch, np.random.default_rng([self.seed, epoch]).permutation(len(self.rows))
        return self._order[1]


def dataset_record(dataset: Any, revision: str | None) -> DatasetFile | None:
    """What `selfprove data` saved with a dataset that is given by name. No rows are fetched."""
    if not isinstance(dataset, str) or Path(expanduser(dataset)).is_file():
        return None
    name, _ = split_configuration(dataset)
    return DatasetFile.read(locate("dataset", name, revision, [DatasetFile.file, "README.md"]))


@dataclass(frozen=True)
class UserRows:
    system: ProofSystem
    source: Any
    """The name of a file, a folder or a Hub dataset, or the caller's rows."""
    revision: str | None = None
    argument: str = "train_dataset"
    """What messages call rows that have no name."""

    @classmethod
    def of(cls, system: ProofSystem, source: Any, revision: str | None) -> Self | None:
        return None if source is None else cls(system, source, revision)

    @property
    def name(self) -> str | None:
        return self.source if isinstance(self.source, str) else None

    def transcripts(self, codec: Codec, settings: TranscriptSettings, seed: int, room: int) -> Epochs:
        """A row's mistakes are kept as far as they fit in `room` tokens."""
        if not (settings.crop or settings.mistakes) and (table := self.saved_table(codec)):
            return Epochs(table.select(slice(settings.samples)), seed)
        system = self.system
        keys = (f"brought/{seed}/{number}" for number in count())  # they seed the verifier's coins

        def make(x: Message, row: FileRow) -> list[Row]:
            if system.is_interactive:
                blocks = _dialogue_blocks(codec, x, row, next(keys))
            else:
                blocks = _claim_blocks(codec, x, row, in_memory=not self.name)
            if settings.crop:
                pieces = list(map(labelled, crops(codec, blocks, settings.crop)))
            else:
                plain, mistakes = labelled(blocks), [] if settings.mistakes else _mistakes(codec, x, row)
                pieces = [after_mistakes(codec, x, plain, fitting(codec, x, plain, mistakes, room))]
            kept = {"input": x} if settings.mistakes else {}
            return [kept | {name: np.array(ids, np.int32) for name, ids in piece.items()} for piece in pieces]

        return Epochs(self._of_train_split(make, settings.samples, has_claims=not system.is_interactive), seed)

    def saved_table(self, codec: Codec) -> TokenTable | None:
        """The tokens that `selfprove data` saved, if checking each row again would give just those.

        That takes a local folder with an unchanged file, the very verifier that accepted its rows, and a sample of them
        that still gives the same tokens.
        """
        folder, origin = Path(expanduser(self.name or "")), Origin.of(type(self.system))
        record = DatasetFile.read(folder) if self.name else None
        if not (record and record.rows.get("train", 0) > _CHECKED_AGAIN and (origin.is_built_in or origin.sha256)):
            return None
        if (record.format.verifier, record.format.parameters) != (origin, saved_parameters(self.system)):
            return None
        file, *others = find_files(self.system, str(folder), train_only=True)
        if others or record.prover or digest_of(file) != record.train_sha256:
            return None
        table = TokenTable.read(file, len(codec.encoding.tokenizer))
        rows = read_rows(str(file), claim_columns(self.system), self.system)
        for row, saved in zip(islice(rows, _CHECKED_AGAIN), table, strict=False):
            try:
                x = parse_input(self.system, row.data)
                blocks = (
                    _dialogue_blocks(codec, x, row, "") if self.system.is_interactive else _claim_blocks(codec, x, row)
                )
                if labelled(blocks) != saved or _cell(row, "mistakes") or split_of(self.system, x) != "train":
                    return None
            except Reject:
                return None
        return table

    def prompts(self, codec: Codec, samples: int | None, seed: int) -> Epochs:
        """Only the inputs are read, so the rows need no answers."""
        return Epochs(self._of_train_split(lambda x, row: rollout_rows(codec, x, cells=row.cells), samples), seed)

    def inputs(self, annotation: Annotation, split: str, seed: int) -> FileInputs:
        def keep(x: Message, row: FileRow) -> list[Message]:
            annotation.prompt(x)  # refuses an input that is too large
            return [x]

        inputs = self.usable(keep, quiet=split != "train")
        return FileInputs.among(self.system, self.name or self.argument, inputs, split, seed)

    def _of_train_split(
        self, make: Callable[[Message, FileRow], list[Row]], most: int | None, has_claims: bool = False
    ) -> list[Row]:
        def unless_held_out(x: Message, row: FileRow) -> list[Row]:
            if split_of(self.system, x) != "train":
                raise Reject("the input is in the validation or the test split")
            return make(x, row)

        return self.usable(unless_held_out, has_claims, train_only=True, most=most)

    def usable(
        self, make: Callable[..., list[T]], has_claims: bool = False, train_only: bool = False, **options: Any
    ) -> list[T]:
        """What `make` gives for each input and its row. `options` are those of `kept_rows`."""
        system = self.system
        if self.name:
            columns = claim_columns(system) if has_claims else list(system.input_type.model_fields)
            files = find_files(system, self.name, self.revision, train_only=train_only)
            tables = ((path.name, read_rows(str(path), columns, system)) for path in files)
        else:
            tables = ((self.argument, rows) for rows in [input_rows(system, self.source)])
        rows = ((file, row) for file, table in tables for row in with_proofs(system, table))
        name = self.name or self.argument
        return kept_rows(name, rows, lambda row: make(parse_input(system, row.data), row), **options)


def input_source(
    metadata: Metadata,
    annotation: Annotation,
    split: str,
    seed: int = 0,
    inputs: str | None = None,
    dataset: UserRows | None = None,
) -> Inputs:
    """The file of `inputs`, or else the system's samplers, or if it has none the inputs of the training `dataset`."""
    system = annotation.system
    if inputs:
        return UserRows(system, inputs).inputs(annotation, split, seed)
    if dataset and not system.samplers():
        return dataset.inputs(annotation, split, seed)
    return InputSource(system, metadata.distribution, metadata.bound, split, seed)


def typical_inputs(
    settings: TaskSettings, dataset: Any, system: ProofSystem, bound: int, distribution: dict[str, float]
) -> Iterable[Message]:
    """What a format is fitted to: the caller's inputs, or else draws from the samplers."""
    return own_inputs(settings, dataset, system) or InputSource(system, distribution, bound, "train").stream()


def own_inputs(settings: TaskSettings, dataset: Any, system: ProofSystem) -> list[Message]:
    """Those of `settings.inputs` or else of the training dataset, if there is either, in a fixed random order."""
    source, revision = (settings.inputs, None) if settings.inputs else (dataset, settings.dataset_revision)
    inputs = [] if source is None else UserRows(system, source, revision).usable(lambda x, _: [x], quiet=True)
    return Random(0).sample(inputs, len(inputs))


def given_inputs(system: ProofSystem, source: Any, argument: str) -> list[Message]:
    """All inputs of a file or of the caller's rows. None is passed over, or a rate would be of the easier ones."""
    if not isinstance(source, os.PathLike | Sized):
        raise SelfProveError(f"`{argument}=` has no length, and may have no end. Give a Dataset or a list.")
    inputs = []
    for row in input_rows(system, source):
        try:
            inputs.append(parse_input(system, row.data))
        except Reject as rejection:
            raise SelfProveError(f"`{argument}=`, {row.locate(rejection)}. Mend that row, or leave it out.") from None
    return inputs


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


def _claim_blocks(codec: Codec, x: Message, row: FileRow, in_memory: bool = False) -> list[Block]:
    """The row's own `completion`, or its claim as the annotation writes it, or else the honest transcript."""
    assert isinstance(row.data, Mapping)
    completion, claimed = _cell(row, "completion"), None
    if isinstance(x, DatasetRow):  # its `answer` is a reference, and no claim
        completed_dialogue(codec.system, x, completion)
        codec.turn(text := completion_text(completion))  # refuses one that the model could not write
        return codec.tokens(codec.script(Dialogue(x, Reply, [Reply.of(text)])))
    codec.annotation.prompt(x)  # refuses an input that is too large, before any work on it
    if not (completion or "answer" in row.data) and codec.system.defines("prove"):
        completion = as_text(codec.script(honest_dialogue(codec.system, x, "")).turns[0])
    elif row.data.get("answer") not in (None, "") or not completion:
        claimed = judged(codec.system, RecordedProver([row.data]), x)
        if not claimed.accepted:
            raise Reject(claimed.reason)
        completion = completion or as_text(codec.script(claimed).turns[0])
    completion = completion_text(completion)
    try:
        return codec.tokens(codec.script(replayed_dialogue(codec, x, [completion], ""), [completion]))
    except Reject:
        if claimed and as_text((script := codec.script(claimed)).turns[0]) == completion:
            return codec.tokens(script)  # the annotation leaves out the proof, as `answer-only` does
        # A row of `make_dataset` does not say its format, which may be another. Its claim has been accepted.
        if not (in_memory and row.data.keys() >= {"input_ids", "answer", "completion"}):
            raise
        return _claim_blocks(codec, x, FileRow(row.number, row.data))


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
        dialogue = judged(codec.system, RecordedProver([reply]), x)
        if dialogue.accepted:
            raise Reject("the verifier accepts one of the mistakes")
        attempts.append(Attempt(x, [blocks], critique_of(dialogue)))
    return attempts


def _cell(row: FileRow, column: str) -> object:
    """A column that the file need not have."""
    return next((cell for name, cell in row.cells.items() if name.strip().lower() == column), None)
