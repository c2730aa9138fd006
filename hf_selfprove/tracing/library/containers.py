"""The methods of lists, texts, dicts and sets. Each class only groups those of one type: `self` is a traced value."""

from typing import Any

from hf_selfprove.tracing import natives
from hf_selfprove.tracing.natives import (
    add_entry,
    default_of,
    find,
    is_missing,
    is_table,
    keys_of,
    needs_search,
    popped_place,
    remove_entry,
    unchanged,
    values_of,
)


class List:
    """It also serves a tuple and a deque."""

    append, insert, pop, __delitem__ = natives.append, natives.insert, natives.pop, natives.pop

    def index(self: Any, wanted: Any) -> int:
        place = 0
        while self[place] != wanted:
            place += 1
        return place

    def count(self: Any, wanted: Any) -> int:
        return sum(1 for item in self if item == wanted)

    def extend(self: Any, more: Any) -> None:
        for item in list(more):
            self.append(item)

    def reverse(self: Any) -> None:
        low, high = 0, len(self) - 1
        while low < high:
            self[low], self[high] = self[high], self[low]
            low, high = low + 1, high - 1

    def copy(self: Any) -> list[Any]:
        return list(self)

    def remove(self: Any, item: Any) -> None:
        self.pop(self.index(item))

    def clear(self: Any) -> None:
        while self:
            self.pop()

    def sort(self: Any, *, key: Any = unchanged, reverse: bool = False) -> None:
        for place, item in enumerate(sorted(self, key=key, reverse=reverse)):
            self[place] = item

    def popleft(self: Any) -> Any:
        return self.pop(0)

    def appendleft(self: Any, item: Any) -> None:
        self.insert(0, item)


def replace_slice(items: list[Any], start: int | None, stop: int | None, more: Any) -> None:
    after = [] if stop is None else items[stop:] if len(items[start:stop]) else items[start:]
    result = ([] if start is None else items[:start]) + list(more) + after
    items.clear()
    for item in result:
        items.append(item)


class Text:
    """On a single letter or a fixed text, a method whose result is one token is memorised instead."""

    join = natives.join

    def find(self: Any, part: str, start: int = 0) -> int:
        first = start if start >= 0 else max(0, len(self) + start)
        for place in range(first, len(self) - len(part) + 1):
            if _is_at(self, part, place):
                return place
        return -1

    index = find

    def count(self: Any, part: str) -> int:
        total = place = 0
        while place + len(part) <= len(self):
            if _is_at(self, part, place):
                total += 1
                place += max(1, len(part))
            else:
                place += 1
        return total

    def startswith(self: Any, part: str) -> bool:
        return len(part) <= len(self) and _is_at(self, part, 0)

    def endswith(self: Any, part: str) -> bool:
        return len(part) <= len(self) and _is_at(self, part, len(self) - len(part))

    def split(self: Any, sep: Any = None) -> list[str]:
        if sep is not None and len(sep) != 1:
            raise ValueError("Split at a single letter")
        words, start = [], 0
        for place in range(len(self) + 1):
            if place == len(self) or (self[place].isspace() if sep is None else self[place] == sep):
                if sep is not None or start < place:
                    words.append(self[start:place])
                start = place + 1
        return words

    def lower(self: Any) -> str:
        return "".join(letter.lower() for letter in self)

    def upper(self: Any) -> str:
        return "".join(letter.upper() for letter in self)

    def isalpha(self: Any) -> bool:
        return len(self) > 0 and all(letter.isalpha() for letter in self)

    def isalnum(self: Any) -> bool:
        return len(self) > 0 and all(letter.isalnum() for letter in self)

    def isdigit(self: Any) -> bool:
        return len(self) > 0 and all(letter.isdigit() for letter in self)

    def isspace(self: Any) -> bool:
        return len(self) > 0 and all(letter.isspace() for letter in self)

    def islower(self: Any) -> bool:
        return any(letter.islower() for letter in self) and not any(letter.isupper() for letter in self)

    def isupper(self: Any) -> bool:
        return any(letter.isupper() for letter in self) and not any(letter.islower() for letter in self)


def _is_at(text: str, part: str, start: int) -> bool:
    for place, letter in enumerate(part, start):  # noqa: SIM110
        if text[place] != letter:
            return False
    return True


def _place(table: Any, key: Any) -> Any:
    """A key that holds a list of letters or of items has to be compared with each of the table's keys in turn."""
    if needs_search(table, key):
        for place, other in enumerate(keys_of(table)):
            if other == key:
                return place
        return None
    return find(table, key)


class _Keyed:
    def __contains__(self: Any, key: Any) -> bool:
        return not is_missing(_place(self, key))

    def __delitem__(self: Any, key: Any) -> None:
        remove_entry(self, _place(self, key))

    def clear(self: Any) -> None:
        while self:
            remove_entry(self, -1)


class Dict(_Keyed):
    def __getitem__(self: Any, key: Any) -> Any:
        return values_of(self)[_place(self, key)]

    def __setitem__(self: Any, key: Any, value: Any) -> None:
        place = _place(self, key)
        if is_missing(place):
            add_entry(self, key, value)
        else:
            values_of(self)[place] = value

    def get(self: Any, key: Any, default: Any = None) -> Any:
        place = _place(self, key)
        if is_missing(place):
            return default
        return values_of(self)[place]

    def setdefault(self: Any, key: Any, default: Any = None) -> Any:
        place = _place(self, key)
        if is_missing(place):
            add_entry(self, key, default)
            return default
        return values_of(self)[place]

    def pop(self: Any, key: Any, default: Any = None) -> Any:
        place = _place(self, key)
        if is_missing(place):
            return default
        value = values_of(self)[place]
        remove_entry(self, place)
        return value

    def keys(self: Any) -> Any:
        return self

    def values(self: Any) -> Any:
        return values_of(self)

    def items(self: Any) -> Any:
        return zip(keys_of(self), values_of(self), strict=True)

    def update(self: Any, more: Any) -> None:
        for key, value in more.items() if is_table(more) else more:
            self[key] = value

    def copy(self: Any) -> Any:
        table = natives.new_like(self)
        for key, value in self.items():
            add_entry(table, key, value)
        return table


class DefaultDict(Dict):
    def __getitem__(self: Any, key: Any) -> Any:
        place = _place(self, key)
        if is_missing(place):
            add_entry(self, key, default_of(self))
            return values_of(self)[-1]
        return values_of(self)[place]


class Counter(Dict):
    def __getitem__(self: Any, key: Any) -> Any:
        return self.get(key, 0)

    def __delitem__(self: Any, key: Any) -> None:
        self.pop(key)

    def update(self: Any, more: Any) -> None:
        if is_table(more):
            for key, count in more.items():
                self[key] += count
        else:
            for key in more:
                self[key] += 1

    def most_common(self: Any, n: int | None = None) -> list[Any]:
        ordered = sorted(self.items(), key=lambda item: item[1], reverse=True)
        return ordered if n is None else ordered[:n]


def fromkeys(keys: Any, value: Any = None) -> dict[Any, Any]:
    return {key: value for key in keys}  # noqa: C420


def same_entries(left: Any, right: Any) -> bool:
    return len(left) == len(right) and all(key in right and right[key] == value for key, value in left.items())


def same_counts(left: Any, right: Any) -> bool:
    """To a `Counter`, a count of 0 is as good as none."""
    return all(right[key] == n for key, n in left.items()) and all(key in left or not n for key, n in right.items())


def remembered(table: Any, arguments: Any, function: Any) -> Any:
    """A call of a recursive function under `functools.cache`."""
    place = _place(table, arguments)
    if is_missing(place):
        result = function()
        add_entry(table, arguments, result)
        return result
    return values_of(table)[place]


class Set(_Keyed):
    """The interpreter does each of these to the set's twin as well."""

    def add(self: Any, item: Any) -> None:
        if is_missing(_place(self, item)):
            add_entry(self, item)

    def discard(self: Any, item: Any) -> None:
        place = _place(self, item)
        if not is_missing(place):
            remove_entry(self, place)

    remove = discard

    def pop(self: Any) -> Any:
        place = popped_place(self)
        item = keys_of(self)[place]
        remove_entry(self, place)
        return item

    def copy(self: Any) -> Any:
        return set(self)

    def update(self: Any, more: Any) -> None:
        for item in keys_of(more):
            self.add(item)

    def difference_update(self: Any, other: Any) -> None:
        for item in list(keys_of(other)):
            self.discard(item)

    def intersection_update(self: Any, other: Any) -> None:
        self.difference_update(self.difference(other))

    def symmetric_difference_update(self: Any, other: Any) -> None:
        for item in keys_of(set(other)):
            if item in self:
                self.discard(item)
            else:
                self.add(item)

    def union(self: Any, other: Any) -> Any:
        result = set(self)
        result.update(other)
        return result

    def intersection(self: Any, other: Any) -> Any:
        return {item for item in keys_of(other) if item in self}

    def difference(self: Any, other: Any) -> Any:
        taken = other if is_table(other) else set(other)
        return {item for item in keys_of(self) if item not in taken}

    def symmetric_difference(self: Any, other: Any) -> Any:
        result = set(other)
        result.symmetric_difference_update(self)
        return result

    def issuperset(self: Any, other: Any) -> bool:
        return all(item in self for item in keys_of(other))

    def issubset(self: Any, other: Any) -> bool:
        whole = other if is_table(other) else set(other)
        return all(item in whole for item in keys_of(self))

    def isdisjoint(self: Any, other: Any) -> bool:
        return not any(item in self for item in keys_of(other))
