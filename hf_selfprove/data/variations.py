"""The inputs that people type and samplers seldom draw: smaller, degenerate and patterned ones, for any system."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from random import Random
from typing import Any

from hf_selfprove.data.shapes import ANY, Field, Shape
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs import driver, guard
from hf_selfprove.proofs.distributions import VARIED
from hf_selfprove.proofs.messages import Message, NoReply
from hf_selfprove.proofs.mutations import at, put
from hf_selfprove.proofs.provers import HonestProver
from hf_selfprove.proofs.system import ProofSystem

_SEEN = 200  # draws from which the shape is learned
_MOST_EDGE_CASES = 5000
_TRIES = 8
_SLOWER, _LEAST_SECONDS = 20, 0.1  # how much longer than on a draw the solver may take, since an edit can make it loop


class Variations:
    """Edits the draws of `samplers`, and keeps their numbers between 0 and the ends of the drawn ranges."""

    def __init__(self, system: ProofSystem, samplers: Sequence[str], bound: int, is_for_training: bool) -> None:
        self._system, self._samplers, self._bound = system, samplers, bound
        self._is_for_training = is_for_training
        rng = Random("variations")
        draws = [self._draw(rng, bound) for _ in range(_SEEN)]
        self._shape = Shape([x.model_dump() for x in draws])
        self._drawn, self._too_small = draws[0], set[int]()
        self._seconds, start = None, time.process_time()
        self.is_solved(self._drawn)
        self._seconds = _LEAST_SECONDS + _SLOWER * (time.process_time() - start)
        cases = [example["input"] for example in system.examples]
        with suppress(Exception):  # `audit` reports an error in them
            cases.extend(islice(system.edge_cases(bound), _MOST_EDGE_CASES))
        self._edge_cases = [x.model_dump() for x in map(self._admitted, cases) if x]

    def draw(self, rng: Random) -> Message | None:
        """An input that `admit` takes, unless it has refused several in a row."""
        return next(filter(None, (self._admitted(self._varied(rng)) for _ in range(_TRIES))), None)

    def near(self, rng: Random, data: dict[str, Any]) -> Message | None:
        """The same, one small edit away from `data`."""
        return next(filter(None, (self._admitted(self._nudged(rng, data)) for _ in range(_TRIES))), None)

    def is_solved(self, x: Message) -> bool:
        """Whether the honest prover, if there is one, is accepted on `x` and agrees with `solve`."""
        system = self._system.once()

        def run() -> bool:
            (dialogue,) = driver.run(system, HonestProver(system), [x], [VARIED], seeded_coins=True)
            return bool(dialogue.accepted and dialogue.claim and guard.is_right(system, x, dialogue.claim) is not False)

        with suppress(NoReply):
            return not system.defines("prove") or guard.guarded(system, VARIED, x, run, self._seconds)
        return False

    def _admitted(self, data: Any) -> Message | None:
        with suppress(Exception):  # an edited input need not be valid, nor one that the system's author thought of
            x = self._system.input_type.parse(data)
            guard.guarded(self._system, VARIED, x, lambda: self._system.admit(x.private_copy()), self._seconds)
            return x if (self._system.size(x) or 0) <= self._bound else None
        return None

    def _draw(self, rng: Random, bound: int) -> Message:
        return self._system.input_type.parse(self._system.samplers()[rng.choice(self._samplers)](rng, bound))

    def _smaller_draw(self, rng: Random) -> Message | None:
        """None if the sampler fails or loops, since it need not have been written for so small a bound."""
        bound, own = _up_to(rng, min(self._system.bounds[0], self._bound), self._bound), Random(rng.random())
        if bound in self._too_small:
            return None
        try:
            return guard.guarded(self._system, VARIED, self._drawn, lambda: self._draw(own, bound), self._seconds)
        except guard.TooSlow:
            self._too_small.add(bound)
        except (NoReply, SelfProveError):
            pass
        return None

    def _varied(self, rng: Random) -> Any:
        if self._edge_cases and rng.random() < min(0.2, len(self._edge_cases) / 100):
            data = rng.choice(self._edge_cases)
            return self._nudged(rng, data) if rng.random() < 0.5 else data
        # An empty part beside whole ones takes its own way through a solver. The edits below give it so seldom that a
        # traced layout would have no tokens for that way.
        if self._is_for_training and len(self._shape.sizes) > 1 and rng.random() < 0.1:
            return self._shape.resized(self._draw(rng, self._bound).model_dump(), rng.choice(self._shape.sizes), 0)
        data = ((rng.random() < 0.3 and self._smaller_draw(rng)) or self._draw(rng, self._bound)).model_dump()
        edits: list[Callable[[Random, Any], Any]] = [self._shortened, self._patterned, self._special, self._repeated]
        chances = 0.6, 0.5, 0.5, 0.15
        for edit in [edit for edit, chance in zip(edits, chances, strict=True) if rng.random() < chance] or edits[:3]:
            data = edit(rng, data)
        return data

    def _shortened(self, rng: Random, data: Any) -> Any:
        for size in rng.sample(self._shape.sizes, rng.randint(min(1, len(self._shape.sizes)), len(self._shape.sizes))):
            if longest := self._shape.measure(data, size):
                limit = rng.randint(1, longest) if rng.random() < 0.95 else 0
                data = self._shape.resized(data, size, limit)
        return data

    def _patterned(self, rng: Random, data: Any) -> Any:
        """The items of some lists, or the letters of some texts, follow a pattern."""
        columns: dict[Field, list[Any]] = {}
        for field, path, value in self._shape.parts(data):
            if (ANY in field and not isinstance(value, list | dict)) or self._shape.is_text(field, value):
                columns.setdefault(field, []).append(path)
        for field in rng.sample(list(columns), rng.randint(min(1, len(columns)), len(columns))):
            values = [at(data, path) for path in columns[field]]
            if field not in self._shape.texts or (ANY in field and rng.random() < 0.5):
                values = _pattern(rng, values, self._range(data, field))
            else:
                values = ["".join(_pattern(rng, list(each))) if isinstance(each, str) else each for each in values]
            for path, value in zip(columns[field], values, strict=True):
                data = put(data, path, value)
        return data

    def _special(self, rng: Random, data: Any) -> Any:
        """One or two numbers become round, or close to another."""
        numbers = self._numbers(data)
        for field, path, _ in rng.sample(numbers, min(len(numbers), rng.randint(1, 2))):
            allowed = self._range(data, field)
            other = at(data, rng.choice(numbers)[1])
            related = [other, other + 1, other - 1, -other, other * rng.randint(2, 10), other // rng.randint(2, 10)]
            number = rng.choice(related) if rng.random() < 0.4 else _notable(rng, allowed)
            data = put(data, path, number) if number in allowed else data
        return data

    def _repeated(self, rng: Random, data: Any) -> Any:
        """One field equals another."""
        first, second = rng.choice(list(data)), rng.choice(list(data))
        is_alike = isinstance(data[first], list | str) and type(data[first]) is type(data[second])
        return data | {second: data[first]} if is_alike else data

    def _nudged(self, rng: Random, data: Any) -> Any:
        parts = [part for part in self._shape.parts(data) if part[0]]
        field, path, value = rng.choice(parts)
        if (isinstance(value, list) or self._shape.is_text(field, value)) and value and rng.random() < 0.5:
            place = rng.randrange(len(value))
            return put(data, path, value[:place] + value[place + 1 :])
        if type(value) is int and field in self._shape.ranges:
            moved = value + rng.choice((-1, 1)) * (1 if rng.random() < 0.5 else _up_to(rng, 1, max(1, abs(value) // 8)))
            return put(data, path, moved) if moved in self._range(data, field) else None
        values = self._shape.values.get(field)
        return put(data, path, rng.choice(values)) if values else None

    def _numbers(self, data: Any) -> list[tuple[Field, Any, int]]:
        """Without sizes, which cannot change alone."""
        sizes = {field for size in self._shape.sizes for field in size.fields}
        parts = self._shape.parts(data)
        return [part for part in parts if type(part[2]) is int and part[0] in self._shape.ranges.keys() - sizes]

    def _range(self, data: Any, field: Field) -> range:
        if field not in self._shape.ranges:
            return range(0)
        low, high = self._shape.ranges[field]
        if self._system.defines("size") and high < self._bound <= 2 * high:  # draws seldom reach the bound itself
            high = self._bound
        for size in (size for size in self._shape.sizes if field in size.indices):
            high = min(high, self._shape.measure(data, size) - 1 + size.indices[field])
            low = max(low, -high)
        return range(min(0, low), max(0, high) + 1)


def _up_to(rng: Random, least: int, most: int) -> int:
    """Uniform in a short range. In a long one, each number of digits is about as likely."""
    return rng.randint(least, max(least, most >> rng.randrange(max(1, most.bit_length() - 4))))


def _notable(rng: Random, allowed: range) -> int:
    """A number at or next to a round one, a power, an end of the range, or one with repeated or rising digits."""
    limit = max(1, allowed.stop - 1, -allowed.start)
    digits, base = rng.randint(1, len(str(limit))), rng.choice((2, 2, 3, 5, 10))
    powers = [base**n for n in range(limit.bit_length()) if base**n <= limit]
    number = rng.choice(
        [
            rng.randint(0, 12),
            rng.choice((allowed.start, allowed.stop - 1)),
            rng.choice(powers),
            rng.randint(1, 99) * 10 ** max(0, digits - 2),
            int((str(rng.randint(1, 99 if rng.random() < 0.3 else 9)) * digits)[:digits]),
            int((rng.choice(("1234567890", "9876543210")) * digits)[:digits]),
            _up_to(rng, 0, limit),
        ]
    )
    number += rng.choice((0, 0, 0, 0, 1, -1, -1, -2))
    return -number if allowed.start < 0 and rng.random() < 0.3 else number


def _pattern(rng: Random, items: list[Any], allowed: range = range(0)) -> list[Any]:
    """As many items, which are constant, periodic, in order or symmetric; numbers may also count, or be small."""
    count, kind = len(items), rng.randrange(8 if allowed else 5)
    if not items or len(set(map(type, items))) > 1 or items[0] is None:
        return items
    if kind == 0:
        return items[:1] * count
    if kind == 1:
        return (items[: rng.randint(2, 4)] * count)[:count]
    if kind == 2:
        return sorted(items, reverse=rng.random() < 0.3)
    if kind == 3:
        return rng.choices(items[:2], k=count)
    if kind == 4:
        return items[: count - count // 2] + items[: count // 2][::-1]
    small = range(max(allowed.start, -9), min(allowed.stop, 10))
    if kind == 5:
        return rng.choices([n for n in small if abs(n) <= 3] if rng.random() < 0.5 else small, k=count)
    if kind == 6:
        return [rng.choice((0, small[min(small.index(0) + 1, len(small) - 1)], allowed[0], allowed[-1]))] * count
    start, step = rng.choice((0, 1, rng.choice(small))), rng.choice((1, 1, 1, -1, 2))
    low, span = allowed.start, allowed.stop - allowed.start
    return [(start + step * place - low) % span + low for place in range(count)]
