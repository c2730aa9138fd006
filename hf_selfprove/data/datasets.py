"""Rows as `datasets` objects: streamed, materialised, indexed, or saved as Parquet."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Dataset, IterableDataset
from tqdm.auto import tqdm

from hf_selfprove.config.metadata import Metadata
from hf_selfprove.config.recipe import metadata_for
from hf_selfprove.data.rows import IndexedRows, Row, crop_rows, prompt_rows, transcript_rows
from hf_selfprove.data.splits import SPLITS, InputSource
from hf_selfprove.errors import SelfProveError, unknown

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_ROW_GROUP = 4096


def make_dataset(
    system: str,
    kind: str = "transcripts",
    *,
    tokenizer: "PreTrainedTokenizerBase | None" = None,
    split: str = "train",
    samples: int | None = None,
    bound: int | None = None,
    distribution: str | Mapping[str, float] | None = None,
    seed: int = 0,
) -> Dataset | IterableDataset:
    """Honest transcripts for `SFTTrainer`, or prompts for `GRPOTrainer`, from one hash split.

    With `samples` the result is a `Dataset`, and without it an endless `IterableDataset`. A prover's
    `tokenizer` supplies the format and the range; without one they are the system's defaults.

    >>> make_dataset("gcd", samples=2).column_names
    ['input', 'answer', 'proof', 'input_ids', 'labels']
    """
    metadata = metadata_for(system, tokenizer, bound=bound, distribution=distribution, samples=samples)
    rows = indexed_rows(metadata, metadata.new_tokenizer() if tokenizer is None else tokenizer, kind, split, seed)
    if samples is None:
        return IterableDataset.from_generator(_endless, gen_kwargs={"rows": rows})
    return Dataset.from_list([rows[index] for index in range(samples)])


def indexed_rows(
    metadata: Metadata, tokenizer: "PreTrainedTokenizerBase", kind: str, split: str, seed: int, crop: int | None = None
) -> IndexedRows:
    codec = metadata.codec(tokenizer)
    if crop and not (codec.annotation.window and metadata.encoding == "scratch"):
        raise SelfProveError(
            f"Transcripts in the annotation {metadata.annotation!r} and the {metadata.encoding} encoding cannot be "
            "learned from crops. Set data.crop to null."
        )
    makers = {
        "transcripts": partial(crop_rows, codec, crop) if crop else partial(transcript_rows, codec),
        "prompts": partial(prompt_rows, codec, tokenizer.decode),
    }
    if kind not in makers:
        raise unknown("kind of dataset", kind, makers)
    return IndexedRows(InputSource(codec.system, metadata.distribution, metadata.bound, split, seed), makers[kind])


def lazy_dataset(rows: IndexedRows, length: int) -> Dataset:
    """The first `length` rows, made when they are read. Read them in order: a jump costs a chunk."""
    indices = pa.table({"index": np.arange(length)})
    # Without a fingerprint, `datasets` would hash the whole table and the generator to make one.
    dataset = Dataset(indices, fingerprint="selfprove")
    dataset.set_transform(partial(_columns, rows))
    return dataset


def save_dataset(
    metadata: Metadata, tokenizer: "PreTrainedTokenizerBase", output: Path, samples: int, seed: int
) -> None:
    """Write `samples` training transcripts, and a twentieth as many of each other split. All or nothing."""
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise SelfProveError(f"{output} already holds something. Choose a new or empty folder with --output.")
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=f".{output.name}-") as scratch:
        folder = Path(scratch, "dataset")
        (folder / "data").mkdir(parents=True)
        for split in SPLITS:
            rows = indexed_rows(metadata, tokenizer, "transcripts", split, seed)
            length = samples if split == "train" else max(1, samples // 20)
            _write_parquet(rows, length, folder / "data" / f"{split}-00000-of-00001.parquet")
        (folder / "selfprove.json").write_text(json.dumps(metadata.model_dump(), indent=2) + "\n", encoding="utf-8")
        tokenizer.save_pretrained(folder / "tokenizer")
        folder.replace(output)


def _write_parquet(rows: IndexedRows, length: int, path: Path) -> None:
    schema = pa.Table.from_pylist([rows[0]]).schema
    with pq.ParquetWriter(path, schema) as writer, tqdm(total=length, desc=rows.source.split, disable=None) as bar:
        for start in range(0, length, _ROW_GROUP):
            group = [rows[index] for index in range(start, min(length, start + _ROW_GROUP))]
            writer.write_table(pa.Table.from_pylist(group, schema))
            bar.update(len(group))


def _endless(rows: IndexedRows) -> Iterator[Row]:
    for index in count():
        yield rows[index]


def _columns(rows: IndexedRows, batch: Mapping[str, list[int]]) -> dict[str, list[Any]]:
    made = [rows[index] for index in batch["index"]]
    return {**batch, **{name: [row[name] for row in made] for name in made[0]}}
