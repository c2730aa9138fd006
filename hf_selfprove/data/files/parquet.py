"""Reading Parquet files a batch at a time, with a guard against decompression bombs."""

import io
import math
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hf_selfprove.data.files.opening import require_no_bomb, seekable
from hf_selfprove.data.files.row import FileRow, folded, require_few_columns
from hf_selfprove.errors import SelfProveError, first_line
from hf_selfprove.proofs.messages import Reject
from hf_selfprove.proofs.values import Rounded

_BATCH = 256  # rows
_MAX_BATCH = 64 << 20  # bytes
_MANTISSA_BITS = {16: 11, 32: 24, 64: 53}


def rows(file: BinaryIO, name: str) -> Iterator[FileRow]:
    try:
        for number, (cells, floats) in enumerate(_records(file, name), start=1):
            if all(cell is None for cell in cells.values()):
                continue
            try:
                data: Any = folded(cells | {key: _exact(cells[key], kind) for key, kind in floats.items()})
            except Reject as rejection:
                data = rejection
            yield FileRow(number, data, cells, "row")
    except MemoryError:
        raise SelfProveError(f"{name} inflates past the memory that is left. Save smaller row groups.") from None
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise SelfProveError(f"{name} is not a whole Parquet file: {first_line(error)}. Save it again.") from None


def _records(file: BinaryIO, name: str) -> Iterator[tuple[dict[str, Any], dict[str, pa.DataType]]]:
    """Each row, with the types of the columns that hold floats. Sizes are checked before they are allocated."""
    file = seekable(file)  # the metadata is at the end
    size, metadata = file.seek(0, io.SEEK_END), pq.read_metadata(file)
    schema = metadata.schema.to_arrow_schema()
    require_few_columns(schema.names, name)
    if len(set(schema.names)) < len(schema.names):
        raise SelfProveError(f"{name} has two columns of one name. Rename one.")
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [(group.column(place), leaf.length) for group in groups for place, leaf in enumerate(metadata.schema)]
    inflated = sum(chunk.total_uncompressed_size + chunk.num_values * max(1, width) for chunk, width in chunks)
    require_no_bomb(inflated, size, name)

    # One long string can stand for any number of cells. Read as a dictionary array, it is held once, and its inflated
    # size can be measured. Arrow cannot read a delta-encoded column that way. There, no cell is longer than its
    # column chunk, which bounds how many rows are safe to read at once.
    texts = [chunk for chunk, _ in chunks if chunk.physical_type == "BYTE_ARRAY"]
    deltas = [chunk for chunk in texts if any(encoding.startswith("DELTA") for encoding in chunk.encodings)]
    as_dictionaries = {chunk.path_in_schema for chunk in texts} - {chunk.path_in_schema for chunk in deltas}
    safe_counts = [1 + _MAX_BATCH // (1 + chunk.total_uncompressed_size) for chunk in deltas]
    table = pq.ParquetFile(file, metadata=metadata, read_dictionary=as_dictionaries, pre_buffer=False)
    floats = {field.name: field.type for field in schema if _has_floats(field.type)}
    for group in range(metadata.num_row_groups):
        # Each read copies the dictionary, so a large row group is read in at most 32 parts where that is safe.
        count = min([max(_BATCH, metadata.row_group(group).num_rows // 32), *safe_counts])
        parts = table.iter_batches(count, [group], use_threads=False)
        for batch in (part.slice(start, _BATCH) for part in parts for start in range(0, len(part), _BATCH)):
            if sum(map(_inflated_size, batch.columns)) > _MAX_BATCH:
                raise SelfProveError(
                    f"{name} inflates to over {_MAX_BATCH >> 20} MB within {_BATCH} rows, as a decompression bomb "
                    "does. Leave out the columns with the longest cells."
                )
            yield from ((cells, floats) for cells in batch.to_pylist(maps_as_pydicts="strict"))


def _inflated_size(array: pa.Array) -> int:
    if pa.types.is_dictionary(array.type):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices), min_count=0).as_py()
    if pa.types.is_struct(array.type):
        return sum(map(_inflated_size, array.flatten()))
    if pa.types.is_map(array.type):
        return _inflated_size(array.values[array.offsets[0].as_py() : array.offsets[-1].as_py()])
    return _inflated_size(pc.list_flatten(array)) if array.type.num_fields else array.nbytes


def _has_floats(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or any(_has_floats(kind.field(index).type) for index in range(kind.num_fields))


def _exact(value: Any, kind: pa.DataType) -> Any:
    """`value` with its floats as decimals, since one blank cell turns a column of integers into floats in pandas.

    A float that is too large to be exact becomes text such as 9.01E+15, which only a `float` field takes.
    """
    if pa.types.is_map(kind) and value is not None:
        return {key: _exact(item, kind.item_type) for key, item in value.items()}
    if isinstance(value, dict):
        return {field.name: _exact(value[field.name], field.type) for field in kind}
    if isinstance(value, list):
        return [_exact(item, kind.value_type) for item in value]
    if not isinstance(value, float):
        return value
    if abs(value) >= 2 ** _MANTISSA_BITS[kind.bit_width]:
        return Rounded.of(f"{value:.2E}", value)
    # The shortest digits that give this float at its own width, which are those that were typed.
    return None if math.isnan(value) else Decimal(str(np.dtype(f"float{kind.bit_width}").type(value)))
