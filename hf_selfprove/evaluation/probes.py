"""The inputs that an audit tries besides random draws: edge cases, rare strata, and the neighbours of failures."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, zip_longest
from random import Random
from typing import Any

from hf_selfprove.data.claims import parse_input
from hf_selfprove.proofs import guard
from hf_selfprove.proofs.annotation import Annotation
from hf_selfprove.proofs.messages import Message, NoReply
from hf_selfprove.proofs.mutations import Path, at, leaves_of, paths, put

_SEEN = 200  # draws from which the range of each field is estimated
_BASES = 4  # draws that edge cases are made from
_OVERSAMPLING = 8  # candidates for each input that is wanted, since many are invalid or already tried


class Probes:
    """Makes such inputs for any system, from nothing but its input type, its samplers and its optional `edge_cases`."""

    def __init__(self, annotation: Annotation, bound: int, rng: Random) -> None:
        self._annotation, self._system, self._bound, self._rng = annotation, annotation.system, bound, rng
        self._samplers = list(self._system.samplers().values())
        self._seen = [self._draw(bound).model_dump() for _ in range(_SEEN)]
        self._values: dict[Path, list[Any]] = defaultdict(list)
        for data in self._seen:
            for path in leaves_of(data):
                self._values[_field(path)].append(at(data, path))
        self._ranges = {
            field: (min(numbers), max(numbers))
            for field, values in self._values.items()
            if (numbers := [value for value in values if type(value) is int])
        }

    def edge_cases(self) -> list[Message]:
        system, least = self._system, self._system.bounds[0]
        small = [self._draw(bound) for bound in range(least, min(self._bound, least + 3)) for _ in range(_BASES)]
        extreme = chain.from_iterable(map(self._extremes, self._seen[:_BASES]))
        cases = list(self._usable(chain(system.examples, system.edge_cases(self._bound), small, extreme)))
        self._rng.shuffle(cases)  # a slow model has time for only the first few
        return cases

    def rare(self, count: int, tried: Counter[tuple[str, str]]) -> Iterator[Message]:
        """Draws from each stratum in turn, beginning with those that have been `tried` least."""
        members = defaultdict(list)
        for x in (self._draw(self._bound) for _ in range(count * _OVERSAMPLING)):
            with suppress(NoReply):  # the fault is reported if the input is tried
                for stratum in guard.strata_of(self._system, x).items():
                    members[stratum].append(x)
        turns = zip_longest(*(members[stratum] for stratum in sorted(members, key=tried.__getitem__)))
        return (x for turn in turns for x in turn if x is not None)

    def near(self, count: int, failures: Sequence[Message]) -> Iterator[Message]:
        edits = (self._edited(self._rng.choice(failures).model_dump()) for _ in range(count * _OVERSAMPLING))
        return self._usable(edits if failures else ())

    def _draw(self, bound: int) -> Message:
        return self._system.input_type.parse(self._rng.choice(self._samplers)(self._rng, bound))

    def _usable(self, rows: Iterable[object]) -> Iterator[Message]:
        """The rows that are valid inputs, fit the model's format, and are within the bound."""
        for row in rows:
            try:
                x = parse_input(self._system, row)
                self._annotation.prompt(x)
                size = self._system.size(x) or 0
            except Exception:  # an edited row need not be a valid input
                continue
            if size <= self._bound:
                yield x

    def _extremes(self, data: Any) -> Iterator[Any]:
        """Copies of `data` with one field at an end of its range, or one list emptied, cut, repeated or reversed."""
        for place, ends in self._ranges.items():
            for end in ends:
                changed = data
                for path in (path for path in leaves_of(data) if _field(path) == place):
                    changed = put(changed, path, end)
                yield changed
        for name, items in data.items():
            if isinstance(items, list | str):
                for other in items[:0], items[:1], items[:1] * len(items), items[::-1]:
                    yield data | {name: other}

    def _edited(self, data: Any) -> Any:
        """One small step in a number, one other value, or one item less."""
        rng, lists = self._rng, [path for path in paths(data) if isinstance(path[-1], int)]
        if lists and rng.random() < 0.2:
            *parent, index = rng.choice(lists)
            items = at(data, tuple(parent))
            return put(data, tuple(parent), items[:index] + items[index + 1 :])  # type: ignore[operator]
        if not (leaves := leaves_of(data)):
            return data
        value, field = at(data, path := rng.choice(leaves)), _field(path)
        if type(value) is not int or field not in self._ranges:
            return put(data, path, rng.choice(self._values[field] or [value]))
        low, high = self._ranges[field]
        step = 1 if rng.random() < 0.5 else 2 ** rng.randint(0, (high - low).bit_length() // 2)
        moved = value + rng.choice((-step, step))
        if self._system.defines("size"):  # then `_usable` enforces the bound, more exactly than the draws' range
            return put(data, path, moved)
        return put(data, path, min(max(moved, min(low, value)), max(high, value)))


def _field(path: Path) -> Path:
    """A path without its list indices, so that all items of a list share one range of values."""
    return tuple(key for key in path if isinstance(key, str))
