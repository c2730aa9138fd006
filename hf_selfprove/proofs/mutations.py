"""Changes to a message, as plain data, that know nothing of its system."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import permutations
from random import Random
from typing import Any

from hf_selfprove.proofs.fields import plain

Path = tuple[str | int, ...]
# A linear identity survives these, which is how a missing sign or divisibility test shows.
_MAPS: list[Callable[[Fraction], Fraction]] = [
    *(lambda n: -n, lambda n: 2 * n, lambda n: 0 * n, lambda n: n / 2),
    *(lambda n: n + 1, lambda n: n - 1),
]
_JUNK: list[Any] = [
    *(None, "", "text", True, 0.5, -1, 0, 10**30, -(10**30), "1/0", "1/3"),
    *([], [[]], [None], [-1], [10**30], {}),
]
_FRACTION = re.compile(r"-?[0-9]+(/[1-9][0-9]*|\.[0-9]+)")
_REKEYED = 6  # keys of a dict, in all their pairs


def numbers_in(data: Any) -> list[Any]:
    return [value for path in paths(data) if _is_number(value := at(data, path))]


def texts_in(data: Any) -> list[str]:
    """Its strings and its keys, but for the names of its own fields."""
    found = [text for path in paths(data) for text in (at(data, path), *path[1:][-1:]) if isinstance(text, str)]
    return sorted(text for text in set(found) if not _is_number(text))


def paths(data: Any, path: Path = ()) -> Iterator[Path]:
    """Of every part but the whole."""
    if not isinstance(data, dict | list):
        return
    for key in data if isinstance(data, dict) else range(len(data)):
        yield (*path, key)
        yield from paths(data[key], (*path, key))


def at(data: Any, path: Path) -> Any:
    return at(data[path[0]], path[1:]) if path else data


def put(data: Any, path: Path, value: Any) -> Any:
    if not path:
        return value
    copy = data.copy()
    copy[path[0]] = put(data[path[0]], path[1:], value)
    return copy


def mapped(data: Any, change: Callable[[Fraction], Any]) -> Any:
    if isinstance(data, dict):
        return {key: mapped(value, change) for key, value in data.items()}
    if isinstance(data, list):
        return [mapped(value, change) for value in data]
    return plain(change(Fraction(data))) if _is_number(data) else data


def blanked(claim: dict[str, Any]) -> Iterator[Any]:
    """As it is, and then with each part of its proof set to zeros, which say too little to contradict an input."""
    yield claim
    if not isinstance(claim["proof"], dict):
        return
    for key, part in claim["proof"].items():
        if (zeros := mapped(part, lambda _: 0)) != part:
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
    """Those in the input, which a lie is often made of."""
    texts: Sequence[str] = ()
    """Likewise, such as the names in a roster."""

    def systematic(self, claim: dict[str, Any]) -> Iterator[Any]:
        for change in _MAPS:
            yield mapped(claim, change)
            yield claim | {"answer": mapped(claim["answer"], change)}
        for answer in *self.symbols, False, True:
            yield claim | {"answer": answer}
            yield {"answer": answer}
        places = [path for path in paths(claim) if isinstance(at(claim, path), dict)]
        if any(path[0] == "answer" for path in places):
            for path in places[:_REKEYED]:
                yield from (put(claim, path, other) for other in self._rekeyed(at(claim, path)))

    def _rekeyed(self, data: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """With an entry dropped, renamed or added, and with one's value copied, swapped or moved to another."""
        keys, new = list(data)[:_REKEYED], [text for text in self.texts if text not in data][:2]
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
        """After one to three edits, the first of them within `first`."""
        for _ in range(self.rng.randint(1, 3)):
            places = [path for path in paths(data) if path[: len(first)] == first]
            path, first = self.rng.choice(places or [()]), ()
            data = put(data, path, self._other(at(data, path)))
        return data

    def reinvented(self, data: Any) -> Any:
        """Of the same shape, with every number drawn anew."""
        return mapped(data, lambda _: self._number())

    def _number(self) -> Any:
        return self.rng.choice(self.numbers if self.numbers and self.rng.random() < 0.4 else (0, 1, -1))

    def _other(self, value: Any) -> Any:
        rng = self.rng
        if isinstance(value, bool):
            return not value
        if _is_number(value) or value is None:
            return self._number() if rng.random() < 0.5 else mapped(value, rng.choice(_MAPS))
        if value in self.symbols:
            return rng.choice([*self.symbols, self._number()])
        if isinstance(value, str) and self.texts and rng.random() < 0.7:
            return rng.choice(self.texts)
        if isinstance(value, dict) or rng.random() < 0.2:
            return mapped(value, rng.choice(_MAPS))
        items, place = list(value), rng.randint(0, max(0, len(value) - 1))
        extra = items[place : place + 1] or (["a"] if isinstance(value, str) else [self._number()])
        shorter = items[:0], items[:place], items[:place] + items[place + 1 :]
        items = rng.choice([*shorter, items[::-1], items + extra, extra * len(items), rng.sample(items, len(items))])
        return "".join(items) if isinstance(value, str) else items


def _is_number(value: Any) -> bool:
    return type(value) is int or (isinstance(value, str) and bool(_FRACTION.fullmatch(value)))
