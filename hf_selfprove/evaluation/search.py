"""An audit's search: spending a budget of time or of inputs on finding those on which a prover fails.

Up to a quarter of a batch is near failures: one number moved, one value changed or one item dropped, half of them from
wrong answers. Up to an eighth is edge cases: the system's own and its examples, its smallest sizes, fields at their
extremes, and empty, repeated and reversed lists. Up to an eighth is from rare strata. The samplers fill it in turn.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, cycle, islice, zip_longest
from random import Random
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from hf_selfprove.data.claims import parse_input
from hf_selfprove.data.splits import InputSource, split_by
from hf_selfprove.errors import SelfProveError
from hf_selfprove.evaluation.metrics import knows_answers
from hf_selfprove.proofs import driver, guard
from hf_selfprove.proofs.annotation import Annotation
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.messages import Message, NoReply
from hf_selfprove.proofs.mutations import Path, at, paths, put
from hf_selfprove.proving.prover import WritingProver

MAX_INPUTS = 1_000_000  # all are held in memory
DOMAIN, DRAWS, EDGES, RARE, NEAR = "in turn", "draws", "edge cases", "rare strata", "near failures"
LISTED = "the listed inputs"
_SHARES = {NEAR: 0.25, EDGES: 0.125, RARE: 0.125}  # of a batch, at most; draws fill the rest
_FIRST, _LARGEST = 8, 1024  # batches
_FASTEST = 2000  # inputs a second; a domain that is out of reach even so is not listed
_SEEN = 200  # draws that show which values each field takes
_BASES = 4  # of those, the ones that are pushed to extremes
_OVERSAMPLING = 8


class Finding(NamedTuple):
    input: Message
    source: str
    split: str
    strata: dict[str, str]
    claimed: Any
    reason: str | None
    wrong: bool | None
    """Whether an answer was claimed, and is wrong. None if the system cannot tell."""
    fault: str | None = None
    """Why there is no verdict: the server has failed, or the system's own code has."""

    @property
    def failed(self) -> bool:
        return bool(self.reason or self.wrong or self.fault)


@dataclass
class Findings:
    """The key of an input is its JSON."""

    tried: dict[str, Finding] = field(default_factory=dict)
    draws: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """By distribution, with repeats. They alone are free of the search's bias."""
    exhaustive: bool = False
    interrupted: bool = False


class Budget:
    """A count of inputs, or else seconds, in which the batches so far show how many more inputs fit."""

    def __init__(self, seconds: float, samples: int | None) -> None:
        self._left, self._end = samples or MAX_INPUTS, math.inf if samples else time.monotonic() + seconds
        self.reach = samples or min(MAX_INPUTS, round(seconds * _FASTEST))
        self._batch, self._rate, self._quickest = _FIRST, 0.0, math.inf

    @property
    def room(self) -> int:
        seconds = self._end - time.monotonic()
        if seconds == math.inf:
            return self._left
        if not self._rate:
            return _FIRST
        return 0 if seconds < self._quickest else min(self._left, int(seconds * self._rate))

    @property
    def batch(self) -> int:
        return min(self._batch, self.room)

    def spend(self, inputs: int, seconds: float) -> None:
        self._left, self._batch = self._left - inputs, min(_LARGEST, 4 * self._batch)
        self._rate, self._quickest = inputs / max(seconds, 1e-6), min(self._quickest, seconds)


class Search:
    """`rows` are the caller's own inputs, which then are the whole domain. The prover has to be greedy."""

    def __init__(
        self, prover: WritingProver, bound: int, budget: Budget, seed: int = 0, rows: Sequence[Message] | None = None
    ) -> None:
        self._prover, self._bound, self._budget, self._seed = prover, bound, budget, seed
        self._rng, self._found, system = Random(f"audit/{seed}"), Findings(), prover.system
        self._strata: Counter[tuple[str, str]] = Counter()
        self._failures: dict[bool, list[Message]] = {True: [], False: []}  # by whether the answer is wrong
        self._probes = None
        if rows is None:
            rows = list(islice(system.domain(bound), budget.reach + 1))
            if system.samplers() or not rows:
                InputSource(system, dict.fromkeys(system.samplers(), 1.0), bound, "train")  # raises if it cannot draw
                rows = rows if len(rows) <= budget.reach else []
                self._probes = Probes(prover.annotation, bound, self._rng)
                self._edges = iter(self._probes.edge_cases())
            elif len(rows) > budget.reach:
                raise SelfProveError(
                    f"The domain of {system.name!r} is out of reach. Give it a sampler, or pass `inputs=`."
                )
        self._untried = {x.model_dump_json(): x for x in self._rng.sample(rows, len(rows))}
        self._is_listed = bool(rows)

    def run(self) -> Findings:
        """A Ctrl-C ends the search, and keeps what it has found."""
        found = self._found
        try:
            self._search()
        except KeyboardInterrupt:
            if not found.tried:
                raise
            found.interrupted = True
        if all(finding.fault for finding in found.tried.values()):
            cause = str(next(iter(found.tried.values())).fault)
            raise SelfProveError(f"Nothing was measured. The first fault: {cause.rstrip('.')}.")
        found.exhaustive = self._is_listed and not self._untried
        if not self._probes:  # they were shuffled, so those that were tried are a fair sample
            found.draws[LISTED] = list(found.tried)
        return found

    def _search(self) -> None:
        with tqdm(desc="Auditing", unit=" inputs", leave=False, disable=None) as bar:
            while (size := self._budget.batch) and (self._untried or not self._is_listed):
                start, batch = time.monotonic(), {}
                if self._probes and not 0 < len(self._untried) <= self._budget.room:
                    batch = self._mixed(self._probes, size)
                batch = batch or {key: (x, DOMAIN) for key, x in islice(self._untried.items(), size)}
                self._try(batch)
                if all(self._found.tried[key].fault for key in batch):  # nothing is new, or the server is gone
                    break
                self._budget.spend(len(batch), time.monotonic() - start)
                bar.update(len(batch))

    def _mixed(self, probes: "Probes", size: int) -> dict[str, tuple[Message, str]]:
        batch: dict[str, tuple[Message, str]] = {}

        def fresh(inputs: Iterable[Message]) -> Iterator[tuple[str, Message]]:
            for key, x in ((x.model_dump_json(), x) for x in inputs):
                is_new = key not in batch and key not in self._found.tried
                if is_new and (key in self._untried or not self._is_listed):
                    yield key, x

        counts = {source: int(share * size) for source, share in _SHARES.items()}
        half, (wrong, others) = counts[NEAR] // 2, self._failures.values()
        for source, count, inputs in [
            (NEAR, half, probes.near(half, wrong)),  # they are rarer than bad proofs, and worse
            (NEAR, half, probes.near(half, others or wrong)),
            (EDGES, counts[EDGES], self._edges),
            (RARE, counts[RARE], probes.rare(counts[RARE], self._strata)),
        ]:
            for key, x in islice(fresh(inputs), count):
                batch[key] = x, source
        system = self._prover.system
        for name, sampler in islice(cycle(system.samplers().items()), 20 * _LARGEST):
            if len(batch) == size:
                break
            x = system.input_type.parse(sampler(self._rng, self._bound))
            self._found.draws[name].append(x.model_dump_json())
            batch |= {key: (x, DRAWS) for key, x in fresh([x])}
        return batch

    def _try(self, batch: dict[str, tuple[Message, str]]) -> None:
        system, found = self._prover.system, self._found
        keys = [f"audit/{self._seed}/{key}" for key in batch]
        dialogues = driver.run(system, self._prover, [x for x, _ in batch.values()], keys, seeded_coins=True)
        for (key, (x, source)), dialogue in zip(batch.items(), dialogues, strict=True):
            try:
                found.tried[key] = self._finding(x, source, dialogue)
            except NoReply as fault:  # an invented input may be one that the system's author never thought of
                found.tried[key] = Finding(x, source, "none", {}, None, None, None, str(fault))
            self._untried.pop(key, None)

    def _finding(self, x: Message, source: str, dialogue: Dialogue) -> Finding:
        system = self._prover.system
        split, strata = split_by(guard.canonical_of(system, x)), guard.strata_of(system, x)
        if dialogue.fault:
            return Finding(x, source, split, strata, None, None, None, dialogue.reason)
        claimed = None if dialogue.claim is None else dialogue.claim.model_dump()["answer"]
        finding = Finding(x, source, split, strata, claimed, dialogue.reason, self._is_wrong(dialogue))
        self._strata.update(strata.items())
        if finding.failed:
            self._failures[bool(finding.wrong)].append(x)
        return finding

    def _is_wrong(self, dialogue: Dialogue) -> bool | None:
        system, claim = self._prover.system, dialogue.claim
        if claim is not None and claim.answer is not None:
            right = guard.is_right(system, dialogue.input, claim)
            return None if right is None else not right
        return False if knows_answers(system) else None


class Probes:
    """The inputs that are tried beside plain draws: edge cases, rare strata, and the neighbours of failures.

    It knows nothing of a system but its messages, its samplers and its optional `edge_cases`.
    """

    def __init__(self, annotation: Annotation, bound: int, rng: Random) -> None:
        self._annotation, self._system, self._bound, self._rng = annotation, annotation.system, bound, rng
        self._samplers = list(self._system.samplers().values())
        self._seen = [self._draw(bound).model_dump() for _ in range(_SEEN)]
        self._values: dict[Path, list[Any]] = defaultdict(list)
        for data in self._seen:
            for path in _leaves(data):
                self._values[_field(path)].append(at(data, path))
        self._ranges = {
            field: (min(numbers), max(numbers))
            for field, values in self._values.items()
            if (numbers := [value for value in values if type(value) is int])
        }

    def edge_cases(self) -> list[Message]:
        system, least = self._system, self._system.bounds[0]
        small = [self._draw(bound) for bound in range(least, min(self._bound, least + 3)) for _ in range(_BASES)]
        extreme = chain.from_iterable(map(self._extremes, self._seen[:_BASES]))
        cases = list(self._usable(chain(system.examples, system.edge_cases(self._bound), small, extreme)))
        self._rng.shuffle(cases)  # a slow model gets through only the first
        return cases

    def rare(self, count: int, tried: Counter[tuple[str, str]]) -> Iterator[Message]:
        """Draws from each stratum in turn, beginning with those that have been `tried` least."""
        members = defaultdict(list)
        for x in (self._draw(self._bound) for _ in range(count * _OVERSAMPLING)):
            with suppress(NoReply):  # the fault is reported if the input is tried
                for stratum in guard.strata_of(self._system, x).items():
                    members[stratum].append(x)
        turns = zip_longest(*(members[stratum] for stratum in sorted(members, key=tried.__getitem__)))
        return (x for turn in turns for x in turn if x is not None)

    def near(self, count: int, failures: Sequence[Message]) -> Iterator[Message]:
        edits = (self._edited(self._rng.choice(failures).model_dump()) for _ in range(count * _OVERSAMPLING))
        return self._usable(edits if failures else ())

    def _draw(self, bound: int) -> Message:
        return self._system.input_type.parse(self._rng.choice(self._samplers)(self._rng, bound))

    def _usable(self, rows: Iterable[object]) -> Iterator[Message]:
        for row in rows:
            try:
                x = parse_input(self._system, row)
                self._annotation.prompt(x)
                size = self._system.size(x) or 0
            except Exception:  # an edited row need not be a valid input
                continue
            if size <= self._bound:
                yield x

    def _extremes(self, data: Any) -> Iterator[Any]:
        for place, ends in self._ranges.items():
            for end in ends:
                changed = data
                for path in (path for path in _leaves(data) if _field(path) == place):
                    changed = put(changed, path, end)
                yield changed
        for name, items in data.items():
            if isinstance(items, list | str):
                for other in items[:0], items[:1], items[:1] * len(items), items[::-1]:
                    yield data | {name: other}

    def _edited(self, data: Any) -> Any:
        """One small step in a number, one other value, or one item less."""
        rng, lists = self._rng, [path for path in paths(data) if isinstance(path[-1], int)]
        if lists and rng.random() < 0.2:
            *parent, index = rng.choice(lists)
            items = at(data, tuple(parent))
            return put(data, tuple(parent), items[:index] + items[index + 1 :])  # type: ignore[operator]
        if not (leaves := _leaves(data)):
            return data
        value, field = at(data, path := rng.choice(leaves)), _field(path)
        if type(value) is not int or field not in self._ranges:
            return put(data, path, rng.choice(self._values[field] or [value]))
        low, high = self._ranges[field]
        step = 1 if rng.random() < 0.5 else 2 ** rng.randint(0, (high - low).bit_length() // 2)
        moved = value + rng.choice((-step, step))
        if self._system.defines("size"):  # which bounds it more exactly than the draws do
            return put(data, path, moved)
        return put(data, path, min(max(moved, min(low, value)), max(high, value)))


def _leaves(data: Any) -> list[Path]:
    return [path for path in paths(data) if not isinstance(at(data, path), dict | list)]


def _field(path: Path) -> Path:
    """The items of a list share one range of values."""
    return tuple(key for key in path if isinstance(key, str))
