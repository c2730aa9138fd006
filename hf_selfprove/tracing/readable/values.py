"""Values as short texts that are the same in every process, and the changes of containers, cell by cell."""

import re
from array import array
from collections import deque
from collections.abc import Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from types import SimpleNamespace
from typing import Any

from hf_selfprove.proofs.messages import Claim
from hf_selfprove.tracing.readable.state import HIDDEN, State, attributes

_SEQUENCES, _SETS = (list, tuple, deque, bytearray, array), (set, frozenset)
_PRINTED = (bool, int, float, complex, Fraction, Decimal, range, date, time, timedelta, type(None))
_MAX_CELLS = 2  # a list of which more have changed, as by sorting, is written whole
_MAX_DEPTH = 50
# In a text, these must not be taken for markup or for the start of the claim: <think>, <|im_end|>, \boxed{, {"answer":
_MARKUP = re.compile(r"""<(?=[/|]?\w+\|?>)|(?<=\\boxed)\{|\{(?=\s*["']?\w+["']?\s*:)""")


class TooLong(BaseException):
    """Stops a run whose scratchpad does not fit. As a `BaseException`, it passes a solver's `except Exception`."""


class Values:
    """Writes the values of one run. A container is known by its identity, so each change is written once."""

    def __init__(self, state: State, room: int) -> None:
        self._state, self._room = state, room
        self._known: dict[int, tuple[object, Any]] = {}  # by id, each container and its cells as they were last shown

    def text(self, value: Any, within: tuple[int, ...] = ()) -> str | None:
        """None for what is no data, such as a function, an iterator or a library's object. No `__repr__` is called."""
        if isinstance(value, Enum):
            return value.name
        if name := self._state.name_of(value):
            return name
        if _is_array(value) and not value.shape:
            return self.text(value.item())
        if isinstance(value, str | bytes):
            quoted = str.__repr__(value) if isinstance(value, str) else bytes.__repr__(value)
            return _MARKUP.sub(lambda found: f"\\x{ord(found[0]):x}", quoted)
        if isinstance(value, _PRINTED):
            return self._number(value)
        if id(value) in within or len(within) > _MAX_DEPTH:
            return HIDDEN
        if _size(value) > self._room:
            raise TooLong
        if isinstance(value, Claim) or (cells := self._cells(value)) is None:  # the claim ends the turn anyway
            return None
        self._known[id(value)] = value, cells
        if len(text := self._container(value, cells, (*within, id(value)))) > self._room:
            raise TooLong
        return text

    def _number(self, value: Any) -> str:
        kind = next(kind for kind in _PRINTED if isinstance(value, kind))
        try:
            return (kind.__repr__(value) if kind in (bool, int, float) else str(value)).replace(", ", ",")
        except ValueError:  # Python refuses to print an integer of thousands of digits
            raise TooLong from None

    def _item(self, value: object, within: tuple[int, ...] = ()) -> str:
        return self.text(value, within) or type(value).__name__

    def _container(self, value: object, cells: Any, within: tuple[int, ...]) -> str:
        if isinstance(cells, set):
            members = sorted((self._item(each, within) for each in cells), key=lambda text: (len(text), text))
            return "{" + ",".join(members) + "}" if members else "set()"
        if isinstance(cells, list):
            items = ",".join(self._item(each, within) for each in cells)
            return f"({items}{',' * (len(cells) == 1)})" if isinstance(value, tuple) else f"[{items}]"
        if isinstance(value, dict):
            return "{" + ",".join(f"{self._item(k, within)}:{self._item(v, within)}" for k, v in cells.items()) + "}"
        return f"{type(value).__name__}({','.join(f'{k}={self._item(v, within)}' for k, v in cells.items())})"

    def _cells(self, value: Any) -> list[Any] | set[Any] | dict[Any, Any] | None:
        """A shallow copy of what a container or an object of the user's holds."""
        if isinstance(value, dict):
            return dict(value.items())
        if isinstance(value, (*_SEQUENCES, *_SETS)):
            return set(value) if isinstance(value, _SETS) else list(value)
        if _is_array(value):
            return value.tolist()
        is_record = isinstance(value, SimpleNamespace) or self._state.is_own_definition(type(value))
        return attributes(value) if is_record and not isinstance(value, type) else None

    def take_in(self, value: object) -> None:
        """Follow the changes of a value that the prompt shows. It may be larger than the scratchpad."""
        room, self._room = self._room, 10**9
        self.text(value)
        self._room = room

    def is_followed(self, value: object) -> bool:
        """Whether it is a mutable container that has been shown, so that `changes` covers it."""
        return id(value) in self._known and not isinstance(value, tuple | frozenset)

    def changes(self, path: str, value: object, paths: dict[int, str]) -> Iterator[str]:
        """What has changed in the containers under `path` since they were last written.

        `paths` gains the path of each, by its id. Those that it already has are passed over.
        """
        waiting = deque([(path, value)])
        while waiting:
            path, value = waiting.popleft()
            if id(value) in paths or id(value) not in self._known:
                continue
            paths[id(value)] = path
            before, now = self._known[id(value)][1], self._cells(value)
            yield from self._differences(path, value, before, now)
            self._known[id(value)] = value, now
            if isinstance(now, list | dict):
                cells = now.items() if isinstance(now, dict) else enumerate(now)
                waiting += ((self._cell(path, value, key), each) for key, each in cells if id(each) in self._known)

    def _cell(self, path: str, owner: object, key: Any) -> str:
        if isinstance(owner, dict):
            return f"{path}[{self._item(key)}]"
        return f"{path}.{key}" if isinstance(key, str) else f"{path}[{key}]"

    def _differences(self, path: str, value: object, before: Any, now: Any) -> Iterator[str]:
        if isinstance(now, set):
            for sign, members in (("-", before - now), ("|", now - before)):
                if members:
                    yield f"{path}{sign}={self._item(members)}"
        elif isinstance(now, dict):
            yield from (f"del {self._cell(path, value, key)}" for key in before if key not in now)
            for key, each in now.items():
                if key not in before or not _is_same(before[key], each):
                    yield f"{self._cell(path, value, key)}={self._item(each)}"
        elif _is_array(value):
            cells = list(_array_differences(path, before, now))
            for place, each in cells if len(cells) <= _MAX_CELLS else [(path, now)]:
                yield f"{place}={self._item(each)}"
        else:
            yield from self._list_differences(path, before, now)

    def _list_differences(self, path: str, before: list[Any], now: list[Any]) -> list[str]:
        changed = [i for i, (old, new) in enumerate(zip(before, now, strict=False)) if not _is_same(old, new)]
        if len(now) == len(before) and len(changed) <= _MAX_CELLS:
            return [f"{path}[{i}]={self._item(now[i])}" for i in changed]
        if len(now) > len(before) and not changed:
            return [f"{path}+={self._item(now[len(before) :])}"]
        if now and len(now) == len(before) - 1:
            if not changed:
                return [f"del {path}[-1]"]
            if all(map(_is_same, before[changed[0] + 1 :], now[changed[0] :])):
                return [f"del {path}[{changed[0]}]"]
        return [f"{path}={self._item(now)}"]


def _size(value: Any) -> int:
    if _is_array(value):
        return value.size
    return len(value) if isinstance(value, (*_SEQUENCES, *_SETS, dict)) else 0


def _is_array(value: object) -> bool:
    """An array or a scalar of NumPy, which need not be imported to tell."""
    return type(value).__module__ == "numpy" and hasattr(value, "tolist")


def _array_differences(path: str, before: Any, now: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        for index, pair in enumerate(zip(before, now, strict=True)):
            yield from _array_differences(f"{path}[{index}]", *pair)
    elif not _is_same(before, now):
        yield path, now


def _is_same(old: Any, new: Any) -> bool:
    if old is new or type(old) is not type(new):
        return old is new
    if type(old) is tuple:
        return len(old) == len(new) and all(map(_is_same, old, new))
    return isinstance(old, (str, bytes, *_PRINTED)) and (old == new or (old != old and new != new))
