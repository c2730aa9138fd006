"""The sum-check prover as a straight-line program, which needs only two skills.

One is recall: a value is stored after its name, and read by writing the name again. The other is arithmetic in the
field: `~` negates the last value, `*` and `+` act on the last two, and `+` stores its result. There is no subtraction,
since a model learns it far later than negation and addition. The first turn for two variables modulo 7, with its
prompt on the first line:

    a0 1 a1 2 a2 3 a3 4 b0 5 b1 6 b2 0 b3 1 zero 0 sum
    a0 1 ~ 6 a1 2 + a'0 1 a1 2 + a0@2 3
    b0 5 ~ 2 b1 6 + b'0 1 b1 6 + b0@2 0
    a0 1 b0 5 * 5 zero 0 + s0@0 5
    ...
    a1@2 5 b1@2 2 * 3 s0@2 0 + g2 3
    g0 5 g1 2 + answer 0

`a'0` is the slope of the line through the first pair of entries, `a0@2` that line's value at 2, and `s0@2` the sum so
far at 2. The message is `g0`, `g1` and `g2`. A challenge is `r1 4`, after which lines such as
`a'0 1 r1 4 * 4 a0 1 + a4 5` fold each pair into a new entry. A training crop (a few consecutive lines) is preceded by
the stored values that it reads, so short rows teach both arithmetic and recall.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.annotation import Annotation, Words
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.systems.sumcheck.messages import Product, SumClaim

_MAX_MODULUS, _MAX_VARIABLES = 1024, 8
_TABLES = "abcdefhi"  # the tables' names, without g, which names the prover's polynomial
_ADD, _MULTIPLY, _NEGATE = "+", "*", "~"


class _Program:
    """Runs the operations, and writes down each with its result."""

    def __init__(self, modulus: int, memory: dict[str, int]) -> None:
        self.modulus, self.memory = modulus, memory
        self.blocks: list[Words] = []
        self._last = 0, 0

    def line(self, *steps: str) -> None:
        """Each step is a name to read, or an operator and perhaps the name under which to store its result."""
        self.blocks.append([])
        for step in steps:
            head, *stored = step.split()
            x, y = self._last
            results = {_ADD: x + y, _MULTIPLY: x * y, _NEGATE: -y}
            value = results[head] % self.modulus if head in results else self.memory[head]
            self.memory.update(dict.fromkeys(stored, value))
            self.blocks[-1] += [head, *stored, str(value)]
            self._last = y, value


class Steps(Annotation):
    """A table's entries keep counting up across rounds: if it starts with 16, pair k is folded into entry 16 + k."""

    legend = (
        "`a3 4` recalls that entry 3 of table a is 4. `~` negates the last value, `*` multiplies the last two, and `+` "
        "adds them and stores the sum under the name that follows. `g0`, `g1` and so on are the polynomial's values, "
        "and `r1` is the verifier's first challenge."
    )

    def check_range(self, bound: int) -> None:
        if self.system.modulus > _MAX_MODULUS or self.system.variables > _MAX_VARIABLES:
            raise SelfProveError(
                f"The steps annotation has a word for each value and each entry, so it takes a modulus up to "
                f"{_MAX_MODULUS} and {_MAX_VARIABLES} variables. Lower system.parameters."
            )

    def vocabulary(self) -> Words:
        system = self.system
        memory = self._inputs(Product(tables=[[0] * 2**system.variables] * system.degree))
        for turn in range(system.variables):
            memory |= {f"r{turn}": 0} if turn else {}
            self._turn(memory, turn)
        return ["sum", _ADD, _MULTIPLY, _NEGATE, *map(str, range(system.modulus)), *memory]

    @property
    def max_tokens(self) -> int:
        # For each pair: a table's line and its factors, the sums, and the fold of two entries a table.
        tables, pairs = self.system.degree, 2 ** (self.system.variables - 1)
        return pairs * (tables * (9 + 5 * tables) + (tables + 1) * (4 * tables + 3) + 11 * tables) + 7

    def prompt(self, x: Product) -> Words:
        self.system.admit(x)
        return [*(word for name, value in self._inputs(x).items() for word in (name, str(value))), "sum"]

    def challenge(self, message: Any, expects: type[Message]) -> Words:
        return [f"r{message.variable}", str(message.value)]

    def write(self, x: Product, messages: Sequence[Any]) -> list[Words]:
        memory = self._inputs(x) | {f"r{point.variable}": point.value for point in messages[1::2]}
        return [self._turn(memory, turn) for turn in range(len(messages) // 2 + 1)][-1]

    def read(self, x: Product, words: Words, expects: type[Message]) -> dict[str, Any]:
        stored = {
            name: value for marker, name, value in zip(words, words[1:], words[2:], strict=False) if marker == _ADD
        }
        names = [f"g{point}" for point in range(self.system.degree + 1)] + ["answer"] * (expects is SumClaim)
        if not all(stored.get(name, "").isdigit() for name in names):
            raise Reject("the output does not hold a whole polynomial")
        values = [stored[name] for name in names]
        return {"answer": values[-1], "proof": {"values": values[:-1]}} if expects is SumClaim else {"values": values}

    def recap(self, earlier: Words, crop: Words) -> Words:
        names = {word for word in crop if word[0].isalpha()}
        stored = {name: value for name, value in pairwise(earlier) if name in names}
        # Sorted by value, so that a model has to find a value by its name and not by its position.
        pairs = sorted((value, name) for name, value in stored.items() if value.isdigit())
        return [word for value, name in pairs for word in (name, value)]

    def _inputs(self, x: Product) -> dict[str, int]:
        tables = zip(_TABLES, x.tables, strict=False)
        return {f"{name}{index}": value for name, table in tables for index, value in enumerate(table)} | {"zero": 0}

    def _turn(self, memory: dict[str, int], turn: int) -> list[Words]:
        """The lines of one round: fold the tables at the last challenge, then sum their products at each point."""
        program, size = _Program(self.system.modulus, memory), 2**self.system.variables
        tables, points = _TABLES[: self.system.degree], range(self.system.degree + 1)
        pairs = range(size - (size >> turn), size - (size >> turn + 1))
        for k in pairs:
            for a in tables:
                for entry in (2 * k, 2 * k + 1) if turn else ():
                    old = entry - size
                    program.line(f"{a}'{old}", f"r{turn}", _MULTIPLY, f"{a}{2 * old}", f"+ {a}{entry}")
                steps = [_at(a, k, 0), _NEGATE, _at(a, k, 1), f"+ {a}'{k}"]
                for point in points[2:]:
                    steps += [_at(a, k, 1) if point == 2 else f"{a}'{k}", f"+ {_at(a, k, point)}"]
                program.line(*steps)
            for point in points:
                factors = [_at("a", k, point), *(step for a in tables[1:] for step in (_at(a, k, point), _MULTIPLY))]
                before = "zero" if k == pairs[0] else f"s{k - 1}@{point}"
                program.line(*factors, before, f"+ g{point}" if k == pairs[-1] else f"+ s{k}@{point}")
        if not turn:
            program.line("g0", "g1", "+ answer")
        return program.blocks


def _at(table: str, pair: int, point: int) -> str:
    """The name of the value at `point` of the line through a pair of entries."""
    return f"{table}{2 * pair + point}" if point < 2 else f"{table}{pair}@{point}"
