"""Python's built-in functions, and those of its standard library that solvers use."""

from typing import Any

from hf_selfprove.tracing.natives import long_division, unchanged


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


def min_by(items: Any, key: Any, default: Any = None) -> Any:
    best, least = default, None
    for item in items:
        mark = key(item)
        if least is None or mark < least:
            best, least = item, mark
    return best


def max_by(items: Any, key: Any, default: Any = None) -> Any:
    best, most = default, None
    for item in items:
        mark = key(item)
        if most is None or mark > most:
            best, most = item, mark
    return best


def sorted_(items: Any, *, key: Any = unchanged, reverse: bool = False) -> list[Any]:
    """An insertion sort. Like Python's, it keeps equal items in their order."""
    ordered: list[Any] = []
    for item in items:
        ordered.append(item)
        gap = len(ordered) - 1
        while gap > 0:
            before = gap - 1
            other = ordered[before]
            if not (key(other) < key(item) if reverse else key(item) < key(other)):
                break
            ordered[gap] = other
            ordered[before] = item
            gap = before
    return ordered


def same_items(left: Any, right: Any) -> bool:
    if len(left) != len(right):
        return False
    for a, b in zip(left, right, strict=True):  # noqa: SIM110
        if a != b:
            return False
    return True


def precedes(left: Any, right: Any) -> Any:
    for a, b in zip(left, right, strict=False):
        if a != b:
            return a < b
    return len(left) < len(right)


def next_(items: Any, default: Any = None) -> Any:
    for item in items:
        return item
    return default


def map_(function: Any, items: Any, others: Any = None) -> Any:
    if others is None:
        return (function(item) for item in items)
    return (function(item, other) for item, other in zip(items, others, strict=False))


def filter_(function: Any, items: Any) -> Any:
    return (item for item in items if (item if function is None else function(item)))


def itemgetter(place: Any) -> Any:
    return lambda item: item[place]


def pairwise(items: Any) -> Any:
    kept = list(items)
    return ((kept[place - 1], kept[place]) for place in range(1, len(kept)))


def accumulate(items: Any, func: Any = None, *, initial: Any = None) -> list[Any]:
    totals = [] if initial is None else [initial]
    for item in items:
        if not totals:
            totals.append(item)
        else:
            totals.append(totals[-1] + item if func is None else func(totals[-1], item))
    return totals


def groupby(items: Any, key: Any = unchanged) -> list[Any]:
    groups: list[Any] = []
    for item in items:
        mark = key(item)
        if not groups or groups[-1][0] != mark:
            groups.append((mark, []))
        groups[-1][1].append(item)
    return groups


def chain(first: Any, second: Any = (), third: Any = ()) -> Any:
    yield from first
    yield from second
    yield from third


def flattened(rows: Any) -> Any:
    return (item for row in rows for item in row)


def count(start: int = 0, step: int = 1) -> Any:
    while True:
        yield start
        start += step


def reduce(function: Any, items: Any, initial: Any = None) -> Any:
    total = initial
    for item in items:
        total = item if total is None else function(total, item)
    return total


def prod(items: Any, *, start: int = 1) -> int:
    total = start
    for item in items:
        total *= item
    return total


def gcd(a: int, b: int) -> int:
    while b:
        a, b = b, a % b
    return abs(a)


def isqrt(n: int) -> int:
    root = n
    while root > 0 and (better := (root + n // root) // 2) < root:
        root = better
    return root


def power(base: int, exp: int, mod: Any = None) -> int:
    if exp < 0:
        raise ValueError("Keep the exponent at 0 or above")
    result = 1
    for _ in range(exp):
        result = result * base if mod is None else result * base % mod
    return result if mod is None else result % mod


def bitwise(a: int, b: int, by_ones: tuple[int, int, int]) -> int:
    """`by_ones` has the result's bit for none, one and two set bits. What remains at the end is the signs."""
    result, unit = 0, 1
    while not (-1 <= a <= 0 and -1 <= b <= 0):
        a, left = divmod(a, 2)
        b, right = divmod(b, 2)
        if by_ones[left + right]:
            result += unit
        unit += unit
    return result - unit if by_ones[-a - b] else result


def text_of(n: int) -> str:
    rest = abs(n)
    digits: list[str] = []
    while rest or not digits:
        rest, digit = divmod(rest, 10)
        digits.append("0123456789"[digit])
    if n < 0:
        digits.append("-")
    return "".join(reversed(digits))


def number_of(text: str) -> int:
    n = 0
    for letter in text:
        if letter.isdigit():
            n = 10 * n + int(letter)
    return -n if "-" in text else n


def bisect_left(items: list[Any], wanted: Any, lo: int = 0, hi: Any = None, *, key: Any = unchanged) -> int:
    place, end = lo, len(items) if hi is None else hi
    while place < end and key(items[place]) < wanted:
        place += 1
    return place


def bisect_right(items: list[Any], wanted: Any, lo: int = 0, hi: Any = None, *, key: Any = unchanged) -> int:
    place, end = lo, len(items) if hi is None else hi
    while place < end and not wanted < key(items[place]):
        place += 1
    return place


def insort(items: list[Any], item: Any, *, key: Any = unchanged) -> None:
    items.insert(bisect_right(items, key(item), key=key), item)


def heappush(heap: list[Any], item: Any) -> None:
    place = len(heap)
    heap.append(item)
    while place > 0:
        above, _ = long_division(place - 1, 2)
        parent = heap[above]
        if not item < parent:
            break
        heap[place] = parent
        heap[above] = item
        place = above


def heappop(heap: list[Any]) -> Any:
    least = heap[0]
    last = heap.pop()
    if heap:
        _sink(heap, 0, last)
    return least


def heapreplace(heap: list[Any], item: Any) -> Any:
    least = heap[0]
    _sink(heap, 0, item)
    return least


def heapify(heap: list[Any]) -> None:
    for place in reversed(range(len(heap) // 2)):
        _sink(heap, place, heap[place])


def _sink(heap: list[Any], place: int, item: Any) -> None:
    """Ties are broken as `heapq` breaks them, so that the list ends up the same."""
    while (below := place + place + 1) < len(heap):
        child = heap[below]
        if (right := below + 1) < len(heap) and not child < (other := heap[right]):
            below, child = right, other
        if item < child:
            break
        heap[place] = child
        place = below
    heap[place] = item
