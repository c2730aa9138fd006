"""Rows as `datasets` objects: streamed, materialised, or made on demand."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from datasets import Dataset, IterableDataset
from datasets.iterable_dataset import ExamplesIterable

from hf_selfprove.config.codecs import annotation_of, codec_of, new_tokenizer
from hf_selfprove.config.formats import metadata_for
from hf_selfprove.data.columns import row_table
from hf_selfprove.data.inputs import FileInputs, Inputs
from hf_selfprove.data.rows import IndexedRows, Row, Rows, crop_rows, honest_dialogue, prompt_rows, transcript_rows
from hf_selfprove.data.splits import InputSource
from hf_selfprove.data.tables import TokenTable
from hf_selfprove.data.user_datasets import Epochs, UserRows, given_inputs, input_source
from hf_selfprove.encoding.chat import PLAIN_TEMPLATE
from hf_selfprove.encoding.codec import Codec, completion_text
from hf_selfprove.errors import SelfProveError, unknown
from hf_selfprove.proofs.messages import Message
from hf_selfprove.proofs.prompts import as_messages
from hf_selfprove.proofs.reward import RewardSystem
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.systems import Source

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_KINDS = ("transcripts", "prompts")


def make_dataset(
    system: Source,
    kind: str = "transcripts",
    *,
    tokenizer: "PreTrainedTokenizerBase | None" = None,
    split: str = "train",
    samples: int | None = None,
    bound: int | None = None,
    distribution: str | Mapping[str, float] | None = None,
    inputs: str | os.PathLike[str] | Iterable[Any] | None = None,
    seed: int = 0,
    annotation: str | None = None,
    annotation_options: Mapping[str, Any] | None = None,
) -> Dataset | IterableDataset:
    """Honest transcripts for a stock `SFTTrainer`, or prompts for a stock `GRPOTrainer`, from one hash split.

    Args:
        system: A name, a Python file, a class or an object.
        kind: `transcripts` or `prompts`.
        tokenizer: The model's own. A prover's supplies its format and its range. Any other chat model is asked for
            JSON, in TRL's conversational rows, and its transcripts are in `readable-trace` if the system has `prove`
            and no annotations of its own. Without one, rows are in the system's default format.
        split: `train`, `validation` or `test`.
        samples: How many rows. Without it there is no end to them.
        bound: The size of the largest input.
        distribution: A sampler of the system, or samplers with their weights.
        inputs: A list, a `Dataset`, a file, a folder or a Hub dataset to draw from, in place of a sampler. A row's own
            `prompt` is kept, and for a `RewardSystem` its `completion` is the transcript.
        seed: Of the draws.
        annotation: Another format than the default, such as `json` for transcripts with no scratchpad.
        annotation_options: Its options, such as `limit`.

    Returns:
        A `Dataset` with `samples`, and otherwise an `IterableDataset`.

    >>> make_dataset("gcd", samples=2).column_names
    ['input', 'answer', 'proof', 'prompt', 'completion', 'input_ids', 'labels']
    """
    name = os.fspath(inputs) if isinstance(inputs, str | os.PathLike) else None
    metadata, built = metadata_for(
        system,
        tokenizer,
        partial(_typical_inputs, name or inputs) if kind == "transcripts" else None,
        bound=bound,
        distribution=distribution,
        samples=samples,
        annotation=annotation,
        annotation_options=annotation_options and dict(annotation_options),
    )
    if tokenizer is not None and not (tokenizer.chat_template or metadata.encoding == "scratch"):
        tokenizer.chat_template = PLAIN_TEMPLATE  # a trainer could not render the rows of a base model without one
    if kind not in _KINDS:
        raise unknown("kind of dataset", kind, _KINDS)
    if isinstance(built, RewardSystem) and inputs is None:
        raise SelfProveError("A reward function has no sampler, so give your rows as `inputs=`.")
    if isinstance(built, RewardSystem) and kind == "transcripts":
        accepted = UserRows(built, name or inputs, argument="`inputs=`").usable(
            lambda x, _: [honest_dialogue(built, x, "").input]
        )
        source: Inputs = FileInputs.among(built, name or "`inputs=`", accepted, split, seed)
    elif inputs is None or name:
        source = input_source(metadata, annotation_of(metadata, built), split, seed, name)
    else:
        source = FileInputs.among(built, "`inputs=`", given_inputs(built, inputs, "inputs"), split, seed)
    if isinstance(built, RewardSystem) and tokenizer is None:
        rows = IndexedRows(source, partial(_chat_rows, kind))
    else:
        codec = codec_of(metadata, built, new_tokenizer(metadata, built) if tokenizer is None else tokenizer)
        rows = indexed_rows(codec, kind, source)
    if samples is None:
        # `from_generator` would pickle the system for a cache key that goes unused, and fail on a local class.
        return IterableDataset(ExamplesIterable(_endless, {"rows": rows}))
    made = [rows[index] for index in range(samples)]
    try:
        return Dataset(row_table(built, made, as_text=False))
    except OverflowError:
        return Dataset(row_table(built, made, as_text=True))


def _typical_inputs(given: Any, system: ProofSystem, bound: int, distribution: dict[str, float]) -> Iterable[Message]:
    if given is None:
        return InputSource(system, distribution, bound, "train").stream()
    if isinstance(given, str):
        return UserRows(system, given).usable(lambda x, _: [x], quiet=True)
    return given_inputs(system, given, "inputs")


def indexed_rows(codec: Codec, kind: str, source: Inputs, crop: int | None = None) -> IndexedRows:
    if kind == "prompts":
        return IndexedRows(source, partial(prompt_rows, codec))
    return IndexedRows(source, partial(crop_rows, codec, crop) if crop else partial(transcript_rows, codec))


def _chat_rows(kind: str, x: Any, key: str) -> list[Row]:
    """A user's row in TRL's conversational form, which suits any tokenizer."""
    row = {"input": x.model_dump(), "prompt": as_messages(x.prompt)}
    if kind == "transcripts":
        row["completion"] = [{"role": "assistant", "content": completion_text(x.columns["completion"])}]
    return [row]


class LazyDataset(Dataset):
    """The first `length` of `rows`, made when they are read. Read them in order: a jump costs a chunk.

    TRL takes only a `datasets.Dataset`. This one has no table, since a planned run may allow for a billion rows.
    """

    def __init__(self, rows: Rows, length: int) -> None:
        super().__init__(pa.table({"index": [0]}), fingerprint="selfprove")
        self.rows, self._length = rows, length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, key: int | slice) -> Row:
        """A slice gives columns, as in any `Dataset`."""
        if isinstance(index := range(self._length)[key], int):
            return {"index": index, **self.rows[index]}
        rows = [self[each] for each in index]
        return {name: [row[name] for row in rows] for name in (rows[0] if rows else ())}

    def __getitems__(self, indices: list[int]) -> list[Row] | TokenTable:
        if isinstance(self.rows, Epochs) and isinstance(self.rows.rows, TokenTable):
            return self.rows.rows.select(self.rows.places(indices))
        return [self[index] for index in indices]

    def __iter__(self) -> Iterator[Row]:
        return map(self.__getitem__, range(self._length))


def _endless(rows: IndexedRows) -> Iterator[tuple[int, Row]]:
    for index in count():
        yield index, rows[index]
