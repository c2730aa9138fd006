"""Solvers for the tracer's tests: any body as a system, random programs, and the algorithms of `textbook`."""

import json
import textwrap
from itertools import permutations
from random import Random

from hf_selfprove import Claim, Message, ProofSystem
from hf_selfprove.systems import get_system
from hf_selfprove.tracing.annotation import Trace

HEAD = """\
import bisect
import heapq
import math
from collections import Counter, defaultdict, deque
from enum import Enum
from functools import cache
from typing import Literal

from hf_selfprove import Claim, Message, ProofSystem, Reject

STEPS = ((0, 1), (1, 0), (-1, -1))
TABLE = [3, 1, 4, 1, 5]
LARGE, NAMES = (997, 50_000), {{0: 1}}
Colour = Enum("Colour", {{"RED": 200, "GREEN": 404}})


class Given(Message):
    a: int
    b: int
    xs: list[int]
    rows: list[list[int]]
    pairs: tuple[tuple[int, int], ...]


class Answer(Claim):
    answer: {answer}


def draw(rng, bound):
    number = lambda: rng.randint(-bound, bound)
    some = lambda make: [make() for _ in range(rng.randint(1, 4))]
    return Given(
        a=number(),
        b=rng.randint(-9, 9),
        xs=some(number),
        rows=some(lambda: some(number)),
        pairs=some(lambda: (rng.randint(0, 2), rng.randint(0, 2))),
    )


def clamp(value, low=-50, *, high=50):
    if value < low:
        return low
    return high if value > high else value


def push(items, value):
    items.append(value)
    value += 1
    return value, len(items)


@cache
def square(n):
    return n * n


@cache
def again(n):
    return again(n - 1) if n > 0 else 0


class Program(ProofSystem[Given, Answer]):
    bounds = 1, 99, 10**30
    offset: int = 7

    def verify(self, x, claim, coins): ...

    def samplers(self):
        return {{"any": draw}}

    def shifted(self, value):
        return value + self.offset

    def prove(self, x):
        a, b, xs = x.a, x.b, list(x.xs)
"""
FIRST_LINE = HEAD.count("\n") + 1


def write_program(folder, body, answer="list[int]"):
    path = folder / f"program{len(list(folder.glob('*.py')))}.py"
    path.write_text(HEAD.format(answer=answer) + textwrap.indent(textwrap.dedent(body).strip(), " " * 8) + "\n")
    return path


def program(folder, body, answer="list[int]"):
    return get_system(write_program(folder, body, answer))


def fitted(system, inputs):
    """By way of JSON, as a saved model has it."""
    layout = Trace.fitted(system, inputs)["layout"]
    return Trace(system=system, layout=json.loads(layout.model_dump_json()))


def scratchpad(annotation, x):
    return [word for _, words in annotation.lines(x) for word in words]


def claim_of(system, x):
    result = system.prove(x.private_copy())
    return result if isinstance(result, Claim) else next(result)


def assert_reads_back(system, inputs):
    annotation = fitted(system, inputs)
    vocabulary = annotation.vocabulary()
    assert len(set(vocabulary)) == len(annotation.layout.words) + 1 == len(" ".join(vocabulary).split())
    for x in inputs:
        read = annotation.read(x, scratchpad(annotation, x), system.claim_type)
        assert system.claim_type.parse(read) == claim_of(system, x)
    return annotation


class Generator:
    """Its programs end, raise nothing and keep their numbers small."""

    def __init__(self, seed):
        self.rng, self.loops = Random(seed), 0

    def pick(self, depth, leaves, *forms):
        """In a form, {e} is a number, {t} a test, {v} a variable and {l} a list, each drawn anew."""
        form = self.rng.choice(leaves if depth <= 0 or self.rng.random() < 0.25 else forms)
        makers = {"e": self.number, "t": self.test, "l": self.items, "v": lambda _: self.rng.choice("abc")}
        first, *rest = form.split("{")
        return first + "".join(makers[part[0]](depth - 1) + part[2:] for part in rest)

    def number(self, depth):
        leaves = "a", "b", "c", "x.a", "len(xs)", "xs[-1]", "x.rows[0][-1]", str(self.rng.randint(-12, 30))
        return self.pick(
            depth,
            leaves,
            *("({e} + {e})", "({e} - {e})", "({e} * {e})", "({e} // ({e} or 3))", "({e} % ({e} or -7))", "(-{e})"),
            *("({e} // 10)", "({e} % 2)", "min({e}, {e})", "max({e}, {e}, {e})", "abs({e})", "({e} if {t} else {e})"),
            *("xs[{e} % len(xs)]", "grid[{e} % 2][{e} % 3]", "TABLE[{e} % 5]", "STEPS[{e} % 3][1]", "int({t})"),
            *("clamp({e})", "clamp({e}, 0, high=9)", "self.shifted({e})", "sum({l})", "max({l})", "({e} + {t})"),
            *("xs.count({e})", "xs.index(xs[-1])", "({e} and {e})", "divmod({e}, 37)[1]", "len({l})"),
        )

    def test(self, depth):
        return self.pick(
            depth,
            ("(a < b)", "(c == 0)", "(xs[0] >= c)", "bool(b)"),
            *("({e} <= {e})", "({e} != {e})", "({e} < {e} < {e})", "({t} and {t})", "({t} or {t})", "(not {e})"),
            *("({e} in {l})", "({e} not in {l})", "((b, 1) in x.pairs)", "any(k > {e} for k in xs)", "all({l})"),
        )

    def items(self, depth):
        return self.pick(
            depth,
            ("xs", "x.xs", "grid[1]", "x.rows[-1]"),
            *("xs[::-1]", "xs[:2]", "[{e}, {e}]", "([{e}] * 2)", "({l} + {l})", "list(range(1, 4))", "xs.copy()"),
            "([k + {e} for k in x.xs if k % 2] or [0])",
        )

    def block(self, depth, in_loop=False):
        return "\n".join(self.statement(depth, in_loop) for _ in range(self.rng.randint(1, 3)))

    def statement(self, depth, in_loop):
        simple = [
            *("{v} = {e} % 1000", "{v} += {e} % 20", "{v} -= {e} % 20", "{v} //= 3", "{v}, {v} = {v}, {e} % 50"),
            *("a, b, c = b, c, a", "{v}, {v} = divmod({e} % 999, {e} or 5)", "xs[{e} % len(xs)] = {e} % 99"),
            *(
                "xs[0], xs[-1] = xs[-1], xs[0]",
                "grid[{e} % 2][{e} % 3] += {e} % 9",
                "grid[0] = grid[1]",
                "xs.reverse()",
            ),
            *("if len(xs) < 6:\n    {v}, {v} = push(xs, {e} % 30)", "if len(xs) > 1:\n    {v} = xs.pop()"),
            *["if {t}:\n    break", "if {t}:\n    continue"] * in_loop,
        ]
        if depth <= 0 or self.rng.random() < 0.5:
            return self.pick(3, simple, *simple)
        self.loops += 1
        heads = [
            *("if {t}:", "for {v} in range({e} % 3):", "for {v} in reversed(range(1, 6, 2)):", "for {v} in x.xs:"),
            *("for {v}, {v} in enumerate(x.rows[0], 1):", "for {v}, ({v}, {v}) in zip(x.xs, x.pairs):"),
            f"n{self.loops} = 0\nwhile n{self.loops} < 2 and {{t}}:\n    n{self.loops} += 1",
        ]
        head = self.pick(2, heads, *heads)
        text = f"{head}\n{textwrap.indent(self.block(depth - 1, in_loop or not head.startswith('if')), '    ')}"
        return text + f"\nelse:\n{textwrap.indent(self.block(depth - 1, in_loop), '    ')}" * (self.rng.random() < 0.3)

    def body(self):
        start = "c, grid = 0, [[0] * 3 for _ in range(2)]"
        return "\n".join([start, self.block(2), self.block(2), "yield Answer(answer=[a, b, c] + xs + grid[0])"])


class WideGenerator(Generator):
    """It adds dicts, sets, queues, texts, infinity and recursion. `Generator`'s own programs stay as 0.2.0 saw them."""

    def pick(self, depth, leaves, *forms):
        return super().pick(depth, leaves, *forms).replace("«", "{").replace("»", "}")

    def either(self, inherited, depth, *forms):
        """In a form, « and » stand for braces."""
        return self.pick(depth, forms, *forms) if depth > 0 and self.rng.random() < 0.45 else inherited(depth)

    def number(self, depth):
        return self.either(
            super().number,
            depth,
            *("d.get({e} % 4, {e})", "counts[{e} % 3]", "len(groups[{e} % 2])", "d.setdefault({e} % 5, 1)", "len(s)"),
            *("cells.get(({e} % 2, {e} % 2), -1)", "d.pop({e} % 4, 0)", "min({e}, math.inf)", "sum(d.values())"),
            *("max({l}, key=lambda k: k % 5)", "ord(text[{e} % len(text)])", "text.count('ab')", "({e} & {e})"),
            *("min(heap, default=(0, 0))[1]", "bisect.bisect_left(sorted({l}), {e})", "queue[0]", "({e} >> 1)"),
            *("down({e} % 4, {e} % 9)", "walk({l}, 0)", "max(s, default=0)", "next((k for k in {l} if k % 2), 0)"),
        )

    def test(self, depth):
        return self.either(
            super().test,
            depth,
            *("({e} % 4 in d)", "({e} % 5 not in s)", "(({e}, {e}) < ({e}, {e}))", "({l} == {l})", "({l} <= {l})"),
            *("(text < 'b')", "('ba' in text)", "(s <= set({l}))", "({e} < float('inf'))", "(Counter({l}) == counts)"),
        )

    def items(self, depth):
        return self.either(
            super().items,
            depth,
            *("sorted({l})", "sorted({l}, key=abs, reverse=True)", "[0, *d]", "list(queue)", "[1, *s]"),
            *("list(set({l}))", "[k + v for k, v in «k: {e} for k in x.xs».items()]", "list(map(abs, {l}))"),
        )

    def statement(self, depth, in_loop):
        return self.either(
            lambda _: super(WideGenerator, self).statement(depth, in_loop),
            3,
            *("d[{e} % 4] = {e} % 50", "counts[{e} % 3] += 1", "groups[{e} % 2].append({e} % 9)", "s.add({e} % 5)"),
            *("cells[{e} % 2, {e} % 2] = {e} % 20", "s.discard({e} % 5)", "s ^= «{e} % 5, 9»", "xs.sort()"),
            *("heapq.heappush(heap, ({e} % 7, {e} % 3))", "if heap:\n    {v}, {v} = heapq.heappop(heap)"),
            *("queue.append({e} % 9)\n{v} = queue.popleft()", "text += 'abc'[{e} % 3]", "text = text[::-1]"),
            *("if 1 in d:\n    del d[1]", "for k in sorted(s):\n    {v} += k", "{v}, *_ = {l}"),
        )

    def body(self):
        start = """\
            d, s, cells, counts, groups = {0: b}, {2}, {}, Counter(), defaultdict(list)
            heap, queue, text = [], deque([b]), 'ab'
            def down(n, m):
                if n == 0:
                    return m
                return (m + down(n - 1, m + n)) % 17 - down(n // 2 - n % 2 * (n // 2), n) * n
            def walk(items, i):
                total = 0
                for k in items[i : i + 2] if i < 2 else []:
                    total += k % 5 + walk(items, i + 1)
                return total - i
            """
        state = "[*d.values(), *s, *cells.values(), *counts, *queue, *map(ord, text), *(k for k, _ in heap)]"
        return textwrap.dedent(start) + super().body().removesuffix(")") + f" + {state})"


class Problem(Message):
    xs: list[int]
    edges: list[tuple[int, int, int]]
    s: str
    t: str


class Numbers(Claim):
    answer: list[int]


def random_problem(rng, bound):
    arcs = rng.sample(list(permutations(range(5), 2)), rng.randint(2, 6))
    s, t = ("".join(rng.choices("abc", k=rng.randint(1, longest))) for longest in (5, 3))
    return Problem(
        xs=rng.choices(range(10), k=rng.randint(3, 5)), edges=[(*a, rng.randint(1, 5)) for a in arcs], s=s, t=t
    )


def system_of(algorithm):
    """For a function of `textbook`."""

    class Textbook(ProofSystem[Problem, Numbers]):
        def verify(self, x, claim, coins): ...

        def samplers(self):
            return {"any": random_problem}

        def prove(self, x):
            return Numbers(answer=algorithm(x.xs, x.edges, x.s, x.t))

    return Textbook()
