"""Mutations of a message that has been dumped to plain data. They make wrong claims and new inputs for any system."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import permutations
from random import Random
from typing import Any

from hf_selfprove.proofs.fields import plain

Path = tuple[str | int, ...]
"""The keys and indices that lead to one part of nested data."""
# Scaling all of a claim's numbers keeps a linear identity true, which exposes a missing sign or divisibility test.
_NUMBER_CHANGES: list[Callable[[Fraction], Fraction]] = [
    lambda n: -n,
    lambda n: 2 * n,
    lambda n: 0 * n,
    lambda n: n / 2,
    lambda n: n + 1,
    lambda n: n - 1,
]
_JUNK: list[Any] = [None, "", "text", True, 0.5, -1, 0, 10**30, -(10**30), "1/0", "1/3"]
_JUNK += [[], [[]], [None], [-1], [10**30], {}]
_FRACTION = re.compile(r"-?[0-9]+(/[1-9][0-9]*|\.[0-9]+)")
_MAX_KEYS = 6  # how many dicts of a claim, and how many keys of each, are mutated systematically


def numbers_in(data: Any) -> list[Any]:
    return [value for path in paths(data) if _is_number(value := at(data, path))]


def texts_in(data: Any) -> list[str]:
    """The strings and the dict keys in a message, without the names of its top-level fields."""
    found = [at(data, path) for path in paths(data)] + [path[-1] for path in paths(data) if len(path) > 1]
    return sorted({text for text in found if isinstance(text, str) and not _is_number(text)})


def paths(data: Any, path: Path = ()) -> Iterator[Path]:
    """The path of every nested value, at any depth."""
    if not isinstance(data, dict | list):
        return
    for key in data if isinstance(data, dict) else range(len(data)):
        yield (*path, key)
        yield from paths(data[key], (*path, key))


def leaves_of(data: Any) -> list[Path]:
    return [path for path in paths(data) if not isinstance(at(data, path), dict | list)]


def at(data: Any, path: Path) -> Any:
    return at(data[path[0]], path[1:]) if path else data


def put(data: Any, path: Path, value: Any) -> Any:
    """A copy of `data` with `value` at `path`."""
    if not path:
        return value
    copy = data.copy()
    copy[path[0]] = put(data[path[0]], path[1:], value)
    return copy


def map_numbers(data: Any, change: Callable[[Fraction], Any]) -> Any:
    if isinstance(data, dict):
        return {key: map_numbers(value, change) for key, value in data.items()}
    if isinstance(data, list):
        return [map_numbers(value, change) for value in data]
    if type(data) is float:
        changed = Fraction(change(Fraction(data)))
        return float(changed) if abs(changed) <= sys.float_info.max else data
    return plain(change(Fraction(data))) if _is_number(data) else data


def with_zeroed_proofs(claim: dict[str, Any]) -> Iterator[Any]:
    """The claim, and then a copy for each part of its proof, with that part set to zeros, which fit many inputs."""
    yield claim
    if not isinstance(claim["proof"], dict):
        return
    for key, part in claim["proof"].items():
        if (zeros := map_numbers(part, lambda _: 0)) != part:
            yield put(claim, ("proof", key), zeros)


def malformed(data: dict[str, Any], rng: Random) -> Iterator[Any]:
    """Wrong types, missing fields, and values of the right type that are far out of range."""
    yield from _JUNK
    yield from ({key: value for key, value in data.items() if key != lost} for lost in data)
    places = list(paths(data))
    for path in rng.sample(places, min(len(places), 8)):
        yield from (put(data, path, junk) for junk in _JUNK)


@dataclass
class Mutator:
    rng: Random
    symbols: Sequence[str]
    """The values of the system's enums."""
    numbers: Sequence[Any]
    """The numbers in the input. A wrong claim that passes often reuses them."""
    texts: Sequence[str] = ()
    """The strings in the input, such as the names in a roster."""

    def systematic(self, claim: dict[str, Any]) -> Iterator[Any]:
        """A fixed set of mutations, with no random choice."""
        for change in _NUMBER_CHANGES:
            yield map_numbers(claim, change)
            yield claim | {"answer": map_numbers(claim["answer"], change)}
        for answer in *self.symbols, False, True:
            yield claim | {"answer": answer}
            yield {"answer": answer}
        places = [path for path in paths(claim) if isinstance(at(claim, path), dict)]
        if any(path[0] == "answer" for path in places):
            for path in places[:_MAX_KEYS]:
                yield from (put(claim, path, other) for other in self._dict_mutations(at(claim, path)))

    def _dict_mutations(self, data: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """The dict with one entry dropped, renamed or added, or with a value copied, swapped or moved between keys."""
        keys, new = list(data)[:_MAX_KEYS], [text for text in self.texts if text not in data][:2]
        for key in keys:
            rest = {other: value for other, value in data.items() if other != key}
            yield rest
            yield from (base | {name: data[key]} for name in (*new, "another") for base in (rest, data))
        for first, second in permutations(keys, 2):
            yield data | {second: data[first]}
            yield data | {first: data[second], second: data[first]}
            if isinstance(data[first], list) and isinstance(data[second], list):
                yield data | {first: data[first][1:], second: data[second] + data[first][:1]}

    def edited(self, data: Any, first: Path = ()) -> Any:
        """A copy with one to three random edits. The first edit is at or below the path `first`."""
        for _ in range(self.rng.randint(1, 3)):
            places = [path for path in paths(data) if path[: len(first)] == first]
            path, first = self.rng.choice(places or [()]), ()
            data = put(data, path, self._mutated_value(at(data, path)))
        return data

    def with_random_numbers(self, data: Any) -> Any:
        """A copy with every number replaced by a random one."""
        return map_numbers(data, lambda _: self._random_number())

    def _random_number(self) -> Any:
        return self.rng.choice(self.numbers if self.numbers and self.rng.random() < 0.4 else (0, 1, -1))

    def _mutated_value(self, value: Any) -> Any:
        rng = self.rng
        if isinstance(value, bool):
            return not value
        if _is_number(value) or value is None:
            return self._random_number() if rng.random() < 0.5 else map_numbers(value, rng.choice(_NUMBER_CHANGES))
        if value in self.symbols:
            return rng.choice([*self.symbols, self._random_number()])
        if isinstance(value, str) and self.texts and rng.random() < 0.7:
            return rng.choice(self.texts)
        if isinstance(value, dict) or rng.random() < 0.2:
            return map_numbers(value, rng.choice(_NUMBER_CHANGES))
        items, place = list(value), rng.randint(0, max(0, len(value) - 1))
        extra = items[place : place + 1] or (["a"] if isinstance(value, str) else [self._random_number()])
        shorter = [[], items[:place], items[:place] + items[place + 1 :]]
        longer, repeated, shuffled = items + extra, extra * len(items), rng.sample(items, len(items))
        items = rng.choice([*shorter, items[::-1], longer, repeated, shuffled])
        return "".join(items) if isinstance(value, str) else items


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) or (isinstance(value, str) and bool(_FRACTION.fullmatch(value)))
