"""Algorithms as a textbook or an interview would have them. Each takes a list, a graph on 5 vertices and two texts."""

import bisect
import heapq
import math
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from functools import cache, lru_cache, reduce, total_ordering
from itertools import accumulate, chain, combinations, count, groupby, pairwise, permutations, product
from operator import itemgetter
from typing import NamedTuple

N = 5
CLOSING = {")": "(", "]": "["}
VOWELS = frozenset("aeiou")


def adjacency(edges):
    graph = defaultdict(list)
    for u, v, _ in edges:
        graph[u].append(v)
    return graph


def two_sum(xs, edges, s, t):
    seen = {}
    for i, value in enumerate(xs):
        if 9 - value in seen:
            return [seen[9 - value], i]
        seen[value] = i
    return []


def breadth_first(xs, edges, s, t):
    graph, depth, queue = adjacency(edges), {0: 0}, deque([0])
    while queue:
        u = queue.popleft()
        for v in graph[u]:
            if v not in depth:
                depth[v] = depth[u] + 1
                queue.append(v)
    return [depth.get(v, -1) for v in range(N)]


def depth_first_times(xs, edges, s, t):
    graph, finished, visited, clock = adjacency(edges), {}, set(), 0

    def visit(u):
        nonlocal clock
        visited.add(u)
        for v in graph[u]:
            if v not in visited:
                visit(v)
        clock += 1
        finished[u] = clock

    for root in range(N):
        if root not in visited:
            visit(root)
    return sorted(finished, key=finished.get, reverse=True)


class DisjointSets:
    def __init__(self, n):
        self.parent = list(range(n))
        self.count = n

    def find(self, u):
        if self.parent[u] != u:
            self.parent[u] = self.find(self.parent[u])
        return self.parent[u]

    def union(self, u, v):
        a, b = self.find(u), self.find(v)
        if a == b:
            return False
        self.parent[a] = b
        self.count -= 1
        return True


def kruskal(xs, edges, s, t):
    sets = DisjointSets(N)
    weights = [w for u, v, w in sorted(edges, key=lambda edge: edge[2]) if sets.union(u, v)]
    return [sets.count, *weights]


def prim(xs, edges, s, t):
    neighbours = {u: {} for u in range(N)}
    for u, v, w in edges:
        neighbours[u][v] = neighbours[v][u] = w
    done, total, heap = set(), 0, [(0, 0)]
    while heap:
        w, u = heapq.heappop(heap)
        if u not in done:
            done |= {u}
            total += w
            for v, weight in neighbours[u].items():
                heapq.heappush(heap, (weight, v))
    return [total, len(done)]


def floyd_warshall(xs, edges, s, t):
    far = {(u, v): 0 if u == v else math.inf for u, v in product(range(3), repeat=2)}
    far.update(((u, v), w) for u, v, w in edges if max(u, v) < 3)
    for k, u, v in product(range(3), range(3), range(3)):
        far[u, v] = min(far[u, v], far[u, k] + far[k, v])
    return [-1 if d == float("inf") else d for d in far.values()]


def strong_components(xs, edges, s, t):
    graph, index, low, stack, sizes = adjacency(edges), {}, {}, [], []

    def connect(u):
        index[u] = low[u] = len(index)
        stack.append(u)
        for v in graph[u]:
            if v not in index:
                connect(v)
                low[u] = min(low[u], low[v])
            elif v in stack:
                low[u] = min(low[u], index[v])
        if low[u] == index[u]:
            start = stack.index(u)
            sizes.append(len(stack) - start)
            del stack[start:]

    for u in range(N):
        if u not in index:
            connect(u)
    return sizes


def colouring(xs, edges, s, t):
    around = [set() for _ in range(N)]
    for u, v, _ in edges:
        around[u].add(v + 6)
        around[v].add(u + 6)
    colour, waiting, order = {}, set(range(N)), []
    while waiting:
        u = waiting.pop()
        colour[u] = min(set(range(N)) - {colour[v - 6] for v in around[u] if v - 6 in colour})
        order.extend(around[u])
    return list(colour.values()) + order


def merge_sort(xs, edges, s, t):
    if len(xs) <= 1:
        return xs
    middle = len(xs) // 2
    left, right = merge_sort(xs[:middle], edges, s, t), merge_sort(xs[middle:], edges, s, t)
    merged = []
    while left and right:
        merged.append((left if left[0] <= right[0] else right).pop(0))
    return merged + left + right


def quicksort(xs, edges, s, t):
    def ordered(items):
        if not items:
            return []
        pivot, *rest = items
        return [*ordered([k for k in rest if k < pivot]), pivot, *ordered([k for k in rest if k >= pivot])]

    return ordered(xs)


def heapsort(xs, edges, s, t):
    heap = [(value % 3, -value) for value in xs]
    heapq.heapify(heap)
    heapq.heapreplace(heap, (1, 0))
    return [second for _, second in heap] + [heapq.heappop(heap)[1] for _ in xs]


@lru_cache(maxsize=None)  # noqa: UP033
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def memoised(xs, edges, s, t):
    @cache
    def common(i, j):
        if i == len(s) or j == len(t):
            return 0
        return 1 + common(i + 1, j + 1) if s[i] == t[j] else max(common(i + 1, j), common(i, j + 1))

    return [common(0, 0), fibonacci(xs[0] + 15)]


def is_even(n):
    return n == 0 or is_odd(n - 1)


def is_odd(n):
    return n != 0 and is_even(n - 1)


def heights(xs, edges, s, t):
    graph = adjacency([(min(u, v), max(u, v), w) for u, v, w in edges])

    def height(u):
        return 1 + max((height(v) for v in graph[u]), default=0)

    return [*map(height, range(2)), int(is_even(xs[0]))]


def subset_sum(xs, edges, s, t):
    chosen = []

    def search(i, rest):
        if rest == 0:
            return True
        for j in range(i, len(xs)):
            chosen.append(j)
            if xs[j] <= rest and search(j + 1, rest - xs[j]):
                return True
            chosen.pop()
        return False

    search(0, 10)
    return chosen


def brute_force(xs, edges, s, t):
    best = max(permutations(xs[:3]), key=lambda order: sum(abs(a - b) for a, b in pairwise(order)))
    return [*best, sum(a < b for a, b in combinations(xs, 2)), *accumulate(xs), *accumulate(xs, max)]


def patience(xs, edges, s, t):
    tails, kept = [], []
    for value in xs:
        place = bisect.bisect_left(tails, value)
        tails[place : place + 1] = [value]
        bisect.insort(kept, value)
    kept.remove(xs[0])
    kept.insert(-1, 0)
    kept.sort(key=lambda value: (value % 2, -value))
    return tails + kept


def intervals(xs, edges, s, t):
    merged = []
    for low, high in sorted(sorted(edge[:2]) for edge in edges):
        if merged and low <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], high)
        else:
            merged.append([low, high])
    columns = [sum(column) for column in zip(*merged, strict=True)]
    return [*columns, min(edges, key=itemgetter(2))[0], next((u for u, v, _ in edges if u > v), -1)]


def number_theory(xs, edges, s, t):
    a, b = xs[0], xs[-1] - 4
    bits = [a & 1, a >> 1, 1 << a % 4, a & b, a | b, a ^ b, ~a, (a > 2) & (b > 2)]
    digits = int(str(a * 7 + 100)[::-1]) + int(str(b))
    return [*map(int, bits), math.gcd(a, b), math.isqrt(a), pow(3, a, 7), 2 ** len(xs), math.prod(xs[:2]), digits]


def anagrams(xs, edges, s, t):
    counts, groups = Counter(s), defaultdict(int)
    for word in (s + " " + t + " " + s[::-1]).split():
        groups["".join(sorted(word))] += 1
    (letter, most), *_ = counts.most_common(2)
    del counts[letter]
    return [ord(letter), most, counts["a"], int(Counter(t) == counts), *groups.values()]


def brackets(xs, edges, s, t):
    stack = []
    for letter in ("([])"[value % 4] for value in xs):
        if letter not in CLOSING:
            stack.append(letter)
        elif not stack or stack.pop() != CLOSING[letter]:
            return [0]
    return [1, len(stack)]


def run_lengths(xs, edges, s, t):
    code, i = "", 0
    while i < len(s):
        j = i
        while j < len(s) and s[j] == s[i]:
            j += 1
        before = code
        code += s[i].upper()
        code += str(j - i)
        i = j
    return [len(before), *(ord(letter) for letter in code)]


def text_searches(xs, edges, s, t):
    rest = iter(s)
    tests = t in s, all(letter in rest for letter in t), s.startswith(t[:1]), s.endswith("ab"), s < t, s == s[::-1]
    vowels = sum(letter in VOWELS for letter in s) + sum(letter in "ab" for letter in t) + s.count("a")
    return [*map(int, tests), s.find(t[:2]), vowels, len(set(s) & set(t)), len("-".join(s) * 2)]


def sliding_window(xs, edges, s, t):
    window, start, best = {}, 0, 0
    for end, letter in enumerate(s):
        window[letter] = window.setdefault(letter, 0) + 1
        while len(window) > 2:
            window[s[start]] -= 1
            if not window[s[start]]:
                window.pop(s[start])
            start += 1
        best = max(best, end - start + 1)
    return [best]


def visited_states(xs, edges, s, t):
    state, seen = list(xs[:3]), {}
    while (key := tuple(state)) not in seen:
        seen[key] = len(seen)
        state = [(b + 1) % 2 for b in state[1:] + state[:1]]
    return [len(seen), seen[key]]


def set_algebra(xs, edges, s, t):
    a, b = set(xs), {w for *_, w in edges}
    c = a.copy()
    c -= {1, 2}
    c ^= b
    c &= a | {7}
    a.discard(xs[0])
    tests = a <= b, a > c, a == c, a.isdisjoint(b), dict.fromkeys(xs, 0) == dict(zip(b, xs, strict=False))
    return [*map(int, tests), *sorted(a ^ b), *c, *filter(None, a.union(xs))]


class Job(NamedTuple):
    start: int
    end: int
    value: int = 1

    @property
    def length(self):
        return self.end - self.start


def weighted_scheduling(xs, edges, s, t):
    jobs = sorted((Job(min(u, v), max(u, v) + 1, value=w) for u, v, w in edges), key=lambda job: job.end)
    best = [0]
    for i, job in enumerate(jobs):
        before = bisect.bisect_right(jobs, job.start, hi=i, key=lambda job: job.end)
        best.append(max(best[-1], best[before] + job.value))
    start, end, value = max(jobs, default=Job(0, 0))._replace(start=1)
    return [best[-1], start, end, value, sum(job.length for job in jobs)]


@dataclass(frozen=True, order=True)
class Point:
    row: int
    column: int

    def __add__(self, other):
        return Point(self.row + other.row, self.column + other.column)

    def neighbours(self):
        for step in DIRECTIONS:
            other = self + step
            if not (0 <= other.row < 3 and 0 <= other.column < 3):
                continue
            yield other


DIRECTIONS = Point(0, 1), Point(1, 0), Point(0, -1), Point(-1, 0)


def flood_fill(xs, edges, s, t):
    walls, seen = {Point(u % 3, v % 3) for u, v, _ in edges[:3]}, set()

    def visit(point):
        seen.add(point)
        for other in point.neighbours():
            if other not in seen and other not in walls:
                visit(other)

    visit(Point(0, 0))
    return [len(seen), max(seen).row, *(point.column for point in seen)]


@dataclass(order=True)
class Node:
    weight: int
    letter: str | None = field(default=None, compare=False)
    children: list = field(default_factory=list, compare=False)

    def depths(self, depth=0):
        if not self.children:
            yield depth
            return
        for child in self.children:
            yield from child.depths(depth + 1)


def huffman_lengths(xs, edges, s, t):
    heap = [Node(weight, letter) for letter, weight in Counter(s + t + "a").items()]
    heapq.heapify(heap)
    while len(heap) > 1:
        left, right = heapq.heappop(heap), heapq.heappop(heap)
        heapq.heappush(heap, Node(left.weight + right.weight, children=[left, right]))
    return list(heap[0].depths())


@total_ordering
class Fraction:
    def __init__(self, top, bottom):
        self.top, self.bottom = top, bottom

    def __eq__(self, other):
        return self.top * other.bottom == other.top * self.bottom

    def __lt__(self, other):
        return self.top * other.bottom < other.top * self.bottom

    @classmethod
    def half(cls):
        return cls(1, 2)


@dataclass
class Stack:
    items: list = field(default_factory=list)
    pushed: int = field(init=False)
    LIMIT = 4

    def __post_init__(self):
        self.pushed = len(self.items)

    def __len__(self):
        return len(self.items)

    def __iter__(self):
        return reversed(self.items)

    def __contains__(self, item):
        return item in self.items

    def __getitem__(self, depth):
        return self.items[-1 - depth]

    def __setitem__(self, depth, item):
        self.items[-1 - depth] = self.clamped(item)

    @staticmethod
    def clamped(item):
        return min(item, 5)


def special_methods(xs, edges, s, t):
    stack, half = Stack([1]), Fraction.half()
    for value in xs:
        while stack and stack[0] > value:
            stack.items.pop()
        if value not in stack and len(stack) < stack.LIMIT:
            stack.items.append(value)
            stack[0] += 1
    tests = [(each < half, each <= half, each > half, each >= half, each != half) for each in map(Fraction, xs, xs[1:])]
    return [stack.pushed, *stack, *map(int, chain.from_iterable(tests)), int(stack == Stack([1]))]


def run_length_code(xs, edges, s, t):
    code = "".join(f"{len(list(run))}{letter}" for letter, run in groupby(chain(s, t)))
    return [len(code), *map(ord, code), reduce(lambda a, b: max(a, b), xs)]


def lazy_generators(xs, edges, s, t):
    taken = set()

    def free_numbers():
        for n in count(1):
            if n > 30:
                break
            if n not in taken:
                yield n
        else:
            yield -1

    numbers, result = free_numbers(), []
    for value in xs:
        taken.add(value)
        result.append(next(numbers))
    return result


ALL = [
    value for value in list(globals().values()) if "edges" in getattr(getattr(value, "__code__", 0), "co_varnames", ())
]
ALL.remove(adjacency)
