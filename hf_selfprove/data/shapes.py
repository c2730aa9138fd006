"""What a sampler's draws have in common: the range of each field, and the sizes that tie fields together.

A graph's `n`, for example, limits the ends of its edges, and a matrix has as many rows as each row has items. An input
can be made smaller only by changing all of those at once.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from hf_selfprove.proofs.mutations import Path

Field = tuple[str | int, ...]
"""A path in which `ANY` stands for every item of a list, so that they share one range."""
ANY = "*"
_LONGEST_TUPLE = 3  # a list that always has the same few items, such as an edge, has a field for each
_DROPPED = object()


@dataclass
class Size:
    """A number or a length, and what depends on it."""

    fields: list[Field]
    """The numbers that always equal it, and the containers that are always this long."""
    indices: dict[Field, int]
    """The numbers that never exceed it, each with its first value: 0 or 1."""


class Shape:
    """`draws` are inputs as plain data."""

    def __init__(self, draws: Sequence[dict[str, Any]]) -> None:
        self._records = _records(draws, ())
        self.values: dict[Field, list[Any]] = defaultdict(list)
        """All that each field has held, other than containers."""
        for data in draws:
            for field, _, value in self.parts(data):
                if not isinstance(value, list | dict):
                    self.values[field].append(value)
        self.ranges = {
            field: (min(numbers), max(numbers))
            for field, values in self.values.items()
            if (numbers := [value for value in values if type(value) is int])
        }
        self.texts = {field for field, values in self.values.items() if _is_free_text(values)}
        """The fields whose letters may change. Any other text is a name from a list."""
        measures = [self._measures(data) for data in draws]
        self.sizes: list[Size] = []
        for field in dict.fromkeys(field for each in measures for field in each):
            is_known = any(field in size.fields for size in self.sizes)
            if not is_known and (size := self._size(field, measures)):
                self.sizes.append(size)
        # Ends of edges may also stay below the number of edges. They belong to the least size that limits them.
        taken = {field for size in self.sizes for field in size.fields}
        for size in sorted(self.sizes, key=lambda size: sum(self.measure(data, size) for data in draws)):
            size.indices = {field: first for field, first in size.indices.items() if field not in taken}
            taken |= size.indices.keys()

    def parts(self, data: Any, field: Field = (), path: Path = ()) -> Iterator[tuple[Field, Path, Any]]:
        """Every nested value, with its field and its path."""
        yield field, path, data
        for key, item in _items(data):
            yield from self.parts(item, self._inner(field, key), (*path, key))

    def is_text(self, field: Field, value: Any) -> bool:
        return field in self.texts and isinstance(value, str)

    def _inner(self, field: Field, key: str | int) -> Field:
        return (*field, key if field in self._records else ANY)

    def _measures(self, data: Any) -> dict[Field, list[int]]:
        """The numbers in each field, or the lengths of its containers and texts."""
        measures = defaultdict(list)
        for field, _, value in self.parts(data):
            if type(value) is int:
                measures[field].append(value)
            elif field not in self._records and (isinstance(value, list | dict) or self.is_text(field, value)):
                measures[field].append(len(value))
        return measures

    def _size(self, field: Field, measures: list[dict[Field, list[int]]]) -> Size | None:
        is_number = field in self.ranges
        if is_number and ANY in field:
            return None
        if any(len(set(each.get(field, ()))) != 1 for each in measures):  # such as rows of different lengths
            return None if is_number else Size([field], {})
        size = Size([], {})
        for other in dict.fromkeys(other for each in measures for other in each):
            pairs = [(abs(n), each[field][0]) for each in measures for n in each.get(other, ())]
            gap = min(limit - n for n, limit in pairs)
            if all(n == limit for n, limit in pairs):
                size.fields.append(other)
            elif other in self.ranges and gap in (0, 1, 2):  # the lesser end of an edge has a gap of 2
                size.indices[other] = int(gap == 0)
        return size if not is_number or size.indices or size.fields[1:] else None

    def measure(self, data: Any, size: Size) -> int:
        return max(self._measures(data).get(size.fields[0], [0]))

    def resized(self, data: Any, size: Size, limit: int, field: Field = ()) -> Any:
        """`data` with `size` cut to `limit`. An item of a list that points beyond that is dropped."""
        if type(data) is int and field in size.fields:
            return limit
        if type(data) is int and field in size.indices and abs(data) >= limit + size.indices[field]:
            return _DROPPED if ANY in field else data % max(1, limit) + size.indices[field]
        length = limit if field in size.fields else None
        if not isinstance(data, list | dict):
            return data[:length] if isinstance(data, str) else data
        items = [(key, self.resized(item, size, limit, self._inner(field, key))) for key, item in _items(data)]
        kept = [(key, item) for key, item in items if item is not _DROPPED]
        if field in self._records and len(kept) < len(items):
            return _DROPPED
        return dict(kept[:length]) if isinstance(data, dict) else [item for _, item in kept[:length]]


def _items(data: Any) -> list[tuple[Any, Any]]:
    return list(data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ())


def _is_free_text(values: Sequence[Any]) -> bool:
    texts = {value for value in values if isinstance(value, str)}
    return len(texts) > 2 * len(set("".join(texts)))


def _records(values: Sequence[Any], field: Field) -> set[Field]:
    """The fields, from `field` down, whose containers have fixed parts: messages, and short tuples."""
    containers = [dict(_items(value)) for value in values if isinstance(value, list | dict)]
    if not containers:
        return set()
    keys = containers[0].keys()
    is_message = all(isinstance(key, str) and key.isidentifier() for key in keys)
    is_tuple = ANY in field and len(keys) <= _LONGEST_TUPLE
    if keys and (is_message or is_tuple) and all(each.keys() == keys for each in containers):
        return {field}.union(*(_records([each[key] for each in containers], (*field, key)) for key in keys))
    return _records([item for each in containers for item in each.values()], (*field, ANY))
