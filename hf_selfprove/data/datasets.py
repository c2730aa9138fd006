"""Rows as `datasets` objects: streamed, materialised, or made on demand."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from datasets import Dataset, IterableDataset

from hf_selfprove.config.codecs import codec_of, new_tokenizer
from hf_selfprove.config.formats import metadata_for
from hf_selfprove.config.metadata import Metadata
from hf_selfprove.config.recipe import DataSection
from hf_selfprove.data.columns import fitting_tables
from hf_selfprove.data.inputs import FileInputs, Inputs, recipe_inputs
from hf_selfprove.data.rows import IndexedRows, Row, Rows, crop_rows, prompt_rows, transcript_rows
from hf_selfprove.data.user_datasets import given_inputs
from hf_selfprove.encoding.chat import PLAIN_TEMPLATE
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
    if inputs is None or isinstance(inputs, str | os.PathLike):
        source = recipe_inputs(metadata, built, DataSection(inputs=os.fspath(inputs) if inputs else None), split, seed)
    else:
        source = FileInputs.among(built, "`inputs=`", given_inputs(built, inputs, "inputs"), split, seed)
    rows = indexed_rows(metadata, new_tokenizer(metadata, built) if tokenizer is None else tokenizer, kind, source)
    if samples is None:
        with _quiet_fingerprint():
            return IterableDataset.from_generator(_endless, gen_kwargs={"rows": rows})
    return Dataset(fitting_tables(source.system, [[rows[index] for index in range(samples)]])[0][0])


def indexed_rows(
    metadata: Metadata, tokenizer: "PreTrainedTokenizerBase", kind: str, source: Inputs, crop: int | None = None
) -> IndexedRows:
    codec = codec_of(metadata, source.system, tokenizer)
    makers = {
        "transcripts": partial(crop_rows, codec, crop) if crop else partial(transcript_rows, codec),
        "prompts": partial(prompt_rows, codec),
    }
    if kind not in makers:
        raise unknown("kind of dataset", kind, makers)
    return IndexedRows(source, makers[kind])


def lazy_dataset(rows: Rows, length: int) -> Dataset:
    """The first `length` rows, made when they are read. Read them in order: a jump costs a chunk."""
    if length > _MOST_ROWS:
        raise SelfProveError(
            f"The run would take {length:,} distinct rows, and the limit is {_MOST_ROWS:,}. Set `samples=` to fewer, "
            "which are then repeated."
        )
    indices = pa.table({"index": np.arange(length)})
    # Without a fingerprint, `datasets` would hash the whole table and the generator to make one.
    dataset = Dataset(indices, fingerprint="selfprove")
    with _quiet_fingerprint():
        dataset.set_transform(partial(_columns, rows))
    return dataset


def _quiet_fingerprint() -> warnings.catch_warnings:
    """`datasets` pickles the system for a cache key that goes unused, and warns at each class of a script."""
    return warnings.catch_warnings(action="ignore")


def _endless(rows: IndexedRows) -> Iterator[Row]:
    for index in count():
        yield rows[index]


def _columns(rows: Rows, batch: Mapping[str, list[int]]) -> dict[str, list[Any]]:
    made = [rows[index] for index in batch["index"]]
    return {**batch, **{name: [row[name] for row in made] for name in made[0]}}
