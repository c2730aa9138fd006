"""Python's built-in functions and list methods in traceable Python, so that they are traced like any helper.

Saved models depend on this code: its variable names and the order of its syntax nodes are part of their tokens.
"""

from typing import Any

long_division = divmod
"""Within this file, the interpreter runs it as `Machine.divide`, which takes no negative numbers."""


def divmod_(a: int, b: int) -> tuple[int, int]:
    if b < 0:
        quotient, rest = _by_positive(-a, -b)
        return quotient, -rest
    return _by_positive(a, b)


def _by_positive(a: int, b: int) -> tuple[int, int]:
    if a < 0:
        quotient, rest = long_division(-a - 1, b)
        return -quotient - 1, b - 1 - rest
    return long_division(a, b)


def abs_(a: int) -> int:
    return -a if a < 0 else a + 0


def smaller(a: int, b: int) -> int:
    return b if b < a else a


def larger(a: int, b: int) -> int:
    return b if b > a else a


def min_(items: Any, default: Any = None) -> Any:
    least = None
    for item in items:
        if least is None or item < least:
            least = item
    return default if least is None else least


def max_(items: Any, default: Any = None) -> Any:
    most = None
    for item in items:
        if most is None or item > most:
            most = item
    return default if most is None else most


def sum_(items: Any, start: int = 0) -> int:
    total = start
    for item in items:
        total += item
    return total


def any_(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def all_(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def contains(items: Any, wanted: Any) -> bool:
    for item in items:  # noqa: SIM110
        if item == wanted:
            return True
    return False


def index(items: list[Any], wanted: Any) -> int:
    place = 0
    while items[place] != wanted:
        place += 1
    return place


def count(items: list[Any], wanted: Any) -> int:
    return sum(1 for item in items if item == wanted)


def extend(items: list[Any], more: Any) -> None:
    for item in list(more):
        items.append(item)


def reverse(items: list[Any]) -> None:
    low, high = 0, len(items) - 1
    while low < high:
        items[low], items[high] = items[high], items[low]
        low, high = low + 1, high - 1


def copy(items: list[Any]) -> list[Any]:
    return list(items)


FUNCTIONS = {divmod: divmod_, abs: abs_, min: min_, max: max_, sum: sum_, any: any_, all: all_}
METHODS = {method.__name__: method for method in (index, count, extend, reverse, copy)}
