"""Rows as `datasets` objects: streamed, materialised, or made on demand."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from datasets import Dataset, IterableDataset

from hf_selfprove.config.codecs import codec_of, new_tokenizer
from hf_selfprove.config.formats import metadata_for
from hf_selfprove.data.columns import fitting_tables
from hf_selfprove.data.inputs import FileInputs, Inputs
from hf_selfprove.data.rows import IndexedRows, Row, Rows, crop_rows, prompt_rows, transcript_rows
from hf_selfprove.data.user_datasets import given_inputs, input_source
from hf_selfprove.encoding.chat import PLAIN_TEMPLATE
from hf_selfprove.encoding.codec import Codec
from hf_selfprove.errors import unknown
from hf_selfprove.systems import Source

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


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
) -> Dataset | IterableDataset:
    """Honest transcripts for a stock `SFTTrainer`, or prompts for a stock `GRPOTrainer`, from one hash split.

    Args:
        system: A name, a Python file, a class or an object.
        kind: `transcripts` or `prompts`.
        tokenizer: The model's own. A prover's supplies its format and its range. Any other chat model is asked for
            JSON, in TRL's conversational rows. Without one, rows are in the system's default format.
        split: `train`, `validation` or `test`.
        samples: How many rows. Without it there is no end to them.
        bound: The size of the largest input.
        distribution: A sampler of the system, or samplers with their weights.
        inputs: A list, a `Dataset`, a file, a folder or a Hub dataset to draw from, in place of a sampler.
        seed: Of the draws.

    Returns:
        A `Dataset` with `samples`, and otherwise an `IterableDataset`.

    >>> make_dataset("gcd", samples=2).column_names
    ['input', 'answer', 'proof', 'prompt', 'completion', 'input_ids', 'labels']
    """
    metadata, built = metadata_for(system, tokenizer, bound=bound, distribution=distribution, samples=samples)
    if tokenizer is not None and not (tokenizer.chat_template or metadata.encoding == "scratch"):
        tokenizer.chat_template = PLAIN_TEMPLATE  # a trainer could not render the rows of a base model without one
    codec = codec_of(metadata, built, new_tokenizer(metadata, built) if tokenizer is None else tokenizer)
    if inputs is None or isinstance(inputs, str | os.PathLike):
        source = input_source(metadata, codec.annotation, split, seed, os.fspath(inputs) if inputs else None)
    else:
        source = FileInputs.among(built, "`inputs=`", given_inputs(built, inputs, "inputs"), split, seed)
    rows = indexed_rows(codec, kind, source)
    if samples is None:
        # `datasets` pickles the system for a cache key that goes unused, and warns at each class of a script.
        with warnings.catch_warnings(action="ignore"):
            return IterableDataset.from_generator(_endless, gen_kwargs={"rows": rows})
    return Dataset(fitting_tables(source.system, [[rows[index] for index in range(samples)]])[0][0])


def indexed_rows(codec: Codec, kind: str, source: Inputs, crop: int | None = None) -> IndexedRows:
    makers = {
        "transcripts": partial(crop_rows, codec, crop) if crop else partial(transcript_rows, codec),
        "prompts": partial(prompt_rows, codec),
    }
    if kind not in makers:
        raise unknown("kind of dataset", kind, makers)
    return IndexedRows(source, makers[kind])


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

    def __getitems__(self, indices: list[int]) -> list[Row]:
        return [self[index] for index in indices]

    def __iter__(self) -> Iterator[Row]:
        return map(self.__getitem__, range(self._length))


def _endless(rows: IndexedRows) -> Iterator[Row]:
    for index in count():
        yield rows[index]
