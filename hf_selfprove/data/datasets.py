"""Rows as `datasets` objects: streamed, materialised, or made on demand."""

import os
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from datasets import Dataset, IterableDataset

from hf_selfprove.config.metadata import Metadata
from hf_selfprove.config.recipe import DataSection, metadata_for
from hf_selfprove.data.columns import fitting_tables
from hf_selfprove.data.inputs import Inputs, recipe_inputs
from hf_selfprove.data.rows import IndexedRows, Row, Rows, crop_rows, prompt_rows, transcript_rows
from hf_selfprove.errors import SelfProveError, unknown
from hf_selfprove.systems import Source

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_MOST_ROWS = 10**9  # their indices take 8 GB


def make_dataset(
    system: Source,
    kind: str = "transcripts",
    *,
    tokenizer: "PreTrainedTokenizerBase | None" = None,
    split: str = "train",
    samples: int | None = None,
    bound: int | None = None,
    distribution: str | Mapping[str, float] | None = None,
    inputs: str | os.PathLike[str] | None = None,
    seed: int = 0,
) -> Dataset | IterableDataset:
    """Honest transcripts for `SFTTrainer`, or prompts for `GRPOTrainer`, from one hash split.

    With `samples` the result is a `Dataset`, and without it an endless `IterableDataset`. A prover's
    `tokenizer` supplies the format and the range; without one they are the system's defaults. `inputs`
    names a file or a dataset to draw from, in place of the system's sampler.

    >>> make_dataset("gcd", samples=2).column_names
    ['input', 'answer', 'proof', 'prompt', 'completion', 'input_ids', 'labels']
    """
    metadata = metadata_for(system, tokenizer, bound=bound, distribution=distribution, samples=samples)
    source = recipe_inputs(metadata, DataSection(inputs=None if inputs is None else os.fspath(inputs)), split, seed)
    rows = indexed_rows(metadata, metadata.new_tokenizer() if tokenizer is None else tokenizer, kind, source)
    if samples is None:
        return IterableDataset.from_generator(_endless, gen_kwargs={"rows": rows})
    return Dataset(fitting_tables(source.system, [[rows[index] for index in range(samples)]])[0][0])


def indexed_rows(
    metadata: Metadata, tokenizer: "PreTrainedTokenizerBase", kind: str, source: Inputs, crop: int | None = None
) -> IndexedRows:
    codec = metadata.codec(tokenizer)
    makers = {
        "transcripts": partial(crop_rows, codec, crop) if crop else partial(transcript_rows, codec),
        "prompts": partial(prompt_rows, codec, tokenizer.decode),
    }
    if kind not in makers:
        raise unknown("kind of dataset", kind, makers)
    return IndexedRows(source, makers[kind])


def lazy_dataset(rows: Rows, length: int) -> Dataset:
    """The first `length` rows, made when they are read. Read them in order: a jump costs a chunk."""
    if length > _MOST_ROWS:
        raise SelfProveError(
            f"The run would take {length:,} distinct rows, and the limit is {_MOST_ROWS:,}. Set data.samples to fewer, "
            "which are then repeated."
        )
    indices = pa.table({"index": np.arange(length)})
    # Without a fingerprint, `datasets` would hash the whole table and the generator to make one.
    dataset = Dataset(indices, fingerprint="selfprove")
    dataset.set_transform(partial(_columns, rows))
    return dataset


def _endless(rows: IndexedRows) -> Iterator[Row]:
    for index in count():
        yield rows[index]


def _columns(rows: Rows, batch: Mapping[str, list[int]]) -> dict[str, list[Any]]:
    made = [rows[index] for index in batch["index"]]
    return {**batch, **{name: [row[name] for row in made] for name in made[0]}}
