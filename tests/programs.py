"""Solvers for the tracer's tests: any body as a system, and random programs of the subset."""

import textwrap
from random import Random

from hf_selfprove.systems import get_system

HEAD = """\
import math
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
