"""Transcripts saved as a Parquet dataset, a group of rows at a time."""

import logging
import signal
from collections import Counter, deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack, closing
from multiprocessing import get_start_method
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from tqdm.auto import tqdm

from hf_selfprove.config.metadata import Metadata
from hf_selfprove.config.saved import DatasetFile
from hf_selfprove.data.columns import row_table
from hf_selfprove.data.datasets import indexed_rows
from hf_selfprove.data.rows import IndexedRows, Row
from hf_selfprove.data.splits import SPLITS, InputSource
from hf_selfprove.data.tables import digest_of
from hf_selfprove.encoding.codec import Codec

logger = logging.getLogger(__name__)

TOKENIZER = "tokenizer"
_ROW_GROUP = 2048
_worker_rows: IndexedRows


def split_file(split: str) -> str:
    return f"data/{split}-00000-of-00001.parquet"


def split_sizes(samples: int) -> dict[Any, int]:
    return {split: samples if split == "train" else max(1, samples // 20) for split in SPLITS}


def save_tables(
    folder: Path,
    metadata: Metadata,
    codec: Codec,
    tables: Callable[[bool], Generator[tuple[Any, pa.Table], None, None]],
    **facts: Any,
) -> None:
    """`tables(as_text)` yields each table with its split. It is called again if an integer overflows 64 bits.

    `facts` are the other fields of a `DatasetFile`.
    """
    (folder / "data").mkdir()

    def write(as_text: bool) -> None:
        writers: dict[Any, pq.ParquetWriter] = {}
        counts: Counter[Any] = Counter()
        with ExitStack() as opened:
            for split, table in opened.enter_context(closing(tables(as_text))):
                if split not in writers:
                    writers[split] = opened.enter_context(pq.ParquetWriter(folder / split_file(split), table.schema))
                writers[split].write_table(table, row_group_size=_ROW_GROUP)
                counts[split] += len(table)
        digest = digest_of(folder / split_file("train")) if counts["train"] else None
        integers: Any = "string" if as_text else "int64"
        DatasetFile(format=metadata, rows=counts, integers=integers, train_sha256=digest, **facts).write(folder)

    try:
        write(as_text=False)
    except OverflowError:
        logger.info("Some integers need more than 64 bits, so all are saved as decimal strings.")
        write(as_text=True)
    codec.encoding.tokenizer.save_pretrained(folder / TOKENIZER)


def save_rows(folder: Path, metadata: Metadata, codec: Codec, rows: dict[Any, list[Row]], **facts: Any) -> None:
    """Write the splits that have rows."""

    def tables(as_text: bool) -> Generator[tuple[Any, pa.Table], None, None]:
        return ((split, row_table(codec.system, some, as_text)) for split, some in rows.items() if some)

    save_tables(folder, metadata, codec, tables, **facts)


def save_transcripts(folder: Path, metadata: Metadata, codec: Codec, samples: int, seed: int, workers: int) -> None:
    """Write `samples` of the honest prover's transcripts for training, and a twentieth as many of each other split."""
    if metadata.verifier and not metadata.verifier.package and get_start_method() != "fork":
        workers = 1  # a new interpreter could not import the system

    def tables(as_text: bool) -> Generator[tuple[Any, pa.Table], None, None]:
        for split, length in split_sizes(samples).items():
            source = InputSource(codec.system, metadata.distribution, metadata.bound, split, seed)
            rows = indexed_rows(codec, "transcripts", source)
            groups = [range(start, min(length, start + _ROW_GROUP)) for start in range(0, length, _ROW_GROUP)]
            with (
                closing(_tables(rows, groups, as_text, min(workers, len(groups)))) as made,
                tqdm(total=length, desc=split, disable=None) as bar,
            ):
                for table in made:
                    yield split, table
                    bar.update(len(table))

    save_tables(folder, metadata, codec, tables, seed=seed)


def _tables(rows: IndexedRows, groups: list[range], as_text: bool, workers: int) -> Generator[pa.Table, None, None]:
    """In order. A row is a function of its index, so it does not matter who makes it."""
    if workers == 1:
        yield from (_table(rows, group, as_text) for group in groups)
        return
    with ProcessPoolExecutor(workers, initializer=_start_worker, initargs=(rows,)) as pool:
        ahead: deque[Future[pa.Table]] = deque()  # `map` would let finished tables pile up
        for group in groups:
            ahead.append(pool.submit(_worker_table, group, as_text))
            if len(ahead) > 2 * workers:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)


def _start_worker(rows: IndexedRows) -> None:
    global _worker_rows
    _worker_rows = rows
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process answers a Ctrl-C


def _worker_table(group: range, as_text: bool) -> pa.Table:
    return _table(_worker_rows, group, as_text)


def _table(rows: IndexedRows, group: range, as_text: bool) -> pa.Table:
    return row_table(rows.source.system, [rows[index] for index in group], as_text)
