"""Parquet files, a batch at a time."""

import io
import math
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from hf_selfprove.data.files.row import FileRow, folded
from hf_selfprove.errors import SelfProveError, first_line
from hf_selfprove.proofs.messages import Reject

_BATCH = 1024
_MANTISSA_BITS = {16: 11, 32: 24, 64: 53}


def rows(file: BinaryIO, name: str) -> Iterator[FileRow]:
    try:
        # The index is at the end, which a pipe cannot seek to.
        table = pq.ParquetFile(file if file.seekable() else io.BytesIO(file.read()), pre_buffer=False)
        floats = {field.name: field.type for field in table.schema_arrow if _has_floats(field.type)}
        records = (record for batch in table.iter_batches(_BATCH, use_threads=False) for record in batch.to_pylist())
        for number, cells in enumerate(records, start=1):
            if all(cell is None for cell in cells.values()):
                continue
            try:
                data: Any = folded(cells | {key: _exact(cells[key], kind) for key, kind in floats.items()})
            except Reject as rejection:
                data = rejection
            yield FileRow(number, data, cells, "row")
    except (pa.ArrowException, OSError, ValueError) as error:
        raise SelfProveError(f"{name} is not a whole Parquet file: {first_line(error)}. Save it again.") from None


def _has_floats(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or any(_has_floats(kind.field(index).type) for index in range(kind.num_fields))


def _exact(value: Any, kind: pa.DataType) -> Any:
    """One blank cell turns a column of integers into floats. Those too large to be exact are marked by an exponent."""
    if isinstance(value, dict):
        return {field.name: _exact(value[field.name], field.type) for field in kind}
    if isinstance(value, list) and not pa.types.is_map(kind):
        return [_exact(item, kind.value_type) for item in value]
    if not isinstance(value, float):
        return value
    if abs(value) >= 2 ** _MANTISSA_BITS[kind.bit_width]:
        return f"{value:.2E}"
    return None if math.isnan(value) else Decimal(repr(value))
