"""Spending a budget of time or of inputs on the search for failures."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice
from random import Random
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from hf_selfprove.data.splits import InputSource
from hf_selfprove.errors import SelfProveError
from hf_selfprove.evaluation.audit.probes import Probes
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.faults import blame, source_files
from hf_selfprove.proofs.messages import Message
from hf_selfprove.proving.records import WritingProver

MAX_INPUTS = 1_000_000  # all are held in memory
DOMAIN, DRAWS, EDGES, RARE, NEAR = "in turn", "draws", "edge cases", "rare strata", "near failures"
LISTED = "the listed inputs"
_SHOWN = 300  # characters of the input in a fault
_SHARES = {NEAR: 0.25, EDGES: 0.125, RARE: 0.125}  # of a batch, at most; draws fill the rest
_FIRST, _LARGEST = 8, 1024  # batches
_FASTEST = 2000  # inputs a second; a domain that is out of reach even so is not listed


class Finding(NamedTuple):
    input: Message
    source: str
    strata: dict[str, str]
    claimed: Any
    reason: str | None
    wrong: bool | None
    """Whether an answer was claimed, and is wrong. None if the system cannot tell."""

    @property
    def failed(self) -> bool:
        return bool(self.reason or self.wrong)


@dataclass
class Findings:
    """Inputs go by their JSON."""

    tried: dict[str, Finding] = field(default_factory=dict)
    draws: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """By distribution, with repeats. They alone are free of the search's bias."""
    exhaustive: bool = False
    set_aside: dict[str, str] = field(default_factory=dict)
    """Why each input that has no verdict has none: a server's fault, or an error in the system's own code."""
    interrupted: bool = False

    def first_fault(self) -> str:
        return f"The first fault: {next(iter(self.set_aside.values())).rstrip('.')}."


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
                InputSource(system, dict.fromkeys(system.samplers(), 1.0), bound, "train")  # refuses what it must
                rows = rows if len(rows) <= budget.reach else []
                self._probes = Probes(prover.annotation, bound, self._rng)
                self._edges = iter(self._probes.edge_cases())
            elif len(rows) > budget.reach:
                raise SelfProveError(
                    f"The domain of {system.name!r} is out of reach. Give it a sampler, or use --file."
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
        if not found.tried:
            raise SelfProveError(f"Nothing was measured. {found.first_fault()}")
        found.exhaustive = self._is_listed and not self._untried and not found.set_aside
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
                if not batch.keys() & self._found.tried.keys():  # the samplers have nothing new, or the server is gone
                    break
                self._budget.spend(len(batch), time.monotonic() - start)
                bar.update(len(batch))

    def _mixed(self, probes: Probes, size: int) -> dict[str, tuple[Message, str]]:
        batch: dict[str, tuple[Message, str]] = {}

        def fresh(inputs: Iterable[Message]) -> Iterator[tuple[str, Message]]:
            for key, x in ((x.model_dump_json(), x) for x in inputs):
                is_new = key not in batch and key not in self._found.tried and key not in self._found.set_aside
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
                if dialogue.fault:
                    found.set_aside[key] = str(dialogue.reason)
                else:
                    found.tried[key] = self._finding(x, source, dialogue)
            except Exception as error:  # an invented input may be one that the system's author never thought of
                culprit = f"On the input {key[:_SHOWN]}, the system {system.name!r}"
                found.set_aside[key] = str(blame(error, source_files(type(system)), culprit))
            self._untried.pop(key, None)

    def _finding(self, x: Message, source: str, dialogue: Dialogue) -> Finding:
        claimed = dialogue.claim.model_dump()["answer"] if dialogue.claim else None
        strata = dict(self._prover.system.strata(x))
        finding = Finding(x, source, strata, claimed, dialogue.reason, self._is_wrong(dialogue))
        self._strata.update(strata.items())
        if finding.failed:
            self._failures[bool(finding.wrong)].append(x)
        return finding

    def _is_wrong(self, dialogue: Dialogue) -> bool | None:
        system, claim = self._prover.system, dialogue.claim
        if claim and claim.answer is not None:
            right = system.rightness(dialogue.input, claim)
            return None if right is None else not right
        return False if system.defines("is_right") or (system.defines("solve") and not system.many_answers) else None
