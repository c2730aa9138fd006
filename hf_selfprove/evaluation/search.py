"""An audit's search for inputs on which a prover fails, within a budget of time or of inputs.

If the whole domain fits in the budget, it is tried in random order. Otherwise up to a quarter of each batch is small
edits of earlier failures, up to an eighth is edge cases, up to an eighth is from rare strata, and the rest is drawn.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice
from random import Random
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from hf_selfprove.data.splits import InputSource, split_by
from hf_selfprove.errors import SelfProveError
from hf_selfprove.evaluation.probes import Probes
from hf_selfprove.proofs import driver, guard
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.messages import Message, NoReply
from hf_selfprove.proofs.system import knows_answers
from hf_selfprove.proving.prover import WritingProver

MAX_INPUTS = 1_000_000  # all are held in memory
DOMAIN, DRAWS, EDGES, RARE, NEAR = "in turn", "draws", "edge cases", "rare strata", "near failures"
LISTED = "the listed inputs"
_SHARES = {NEAR: 0.25, EDGES: 0.125, RARE: 0.125}  # the largest share of a batch from each source
_FIRST_BATCH, _LARGEST_BATCH = 8, 1024
_MAX_RATE = 2000  # inputs a second. A domain that is too large even at this rate is not enumerated


class Finding(NamedTuple):
    """The result on one input. `source` says which part of the search chose it, and `reason` why it was rejected."""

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
    """All results of a search. Inputs are keyed by their JSON."""

    tried: dict[str, Finding] = field(default_factory=dict)
    draws: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """The random draws of each distribution, with repeats. Only these give unbiased estimates of rates."""
    exhaustive: bool = False
    interrupted: bool = False


class Budget:
    """A number of inputs, or else of seconds. The last batch's speed then predicts how many more inputs fit."""

    def __init__(self, seconds: float, samples: int | None) -> None:
        self._left = samples or MAX_INPUTS
        self._end = math.inf if samples else time.monotonic() + seconds
        self.max_inputs = samples or min(MAX_INPUTS, round(seconds * _MAX_RATE))
        self._batch, self._rate, self._quickest = _FIRST_BATCH, 0.0, math.inf

    @property
    def remaining(self) -> int:
        seconds = self._end - time.monotonic()
        if seconds == math.inf:
            return self._left
        if not self._rate:
            return _FIRST_BATCH
        return 0 if seconds < self._quickest else min(self._left, int(seconds * self._rate))

    @property
    def batch(self) -> int:
        return min(self._batch, self.remaining)

    def spend(self, inputs: int, seconds: float) -> None:
        self._left, self._batch = self._left - inputs, min(_LARGEST_BATCH, 4 * self._batch)
        self._rate, self._quickest = inputs / max(seconds, 1e-6), min(self._quickest, seconds)


class Search:
    """If the caller gives `rows`, only those are tried. The prover has to decode greedily."""

    def __init__(
        self, prover: WritingProver, bound: int, budget: Budget, seed: int = 0, rows: Sequence[Message] | None = None
    ) -> None:
        self._prover, self._bound, self._budget, self._seed = prover, bound, budget, seed
        self._rng, self._found, system = Random(f"audit/{seed}"), Findings(), prover.system
        self._strata: Counter[tuple[str, str]] = Counter()
        self._failures: dict[bool, list[Message]] = {True: [], False: []}  # by whether the answer is wrong
        self._probes = None
        if rows is None:
            rows = list(islice(system.domain(bound), budget.max_inputs + 1))
            if system.samplers() or not rows:
                InputSource(system, dict.fromkeys(system.samplers(), 1.0), bound, "train")  # raises if it cannot draw
                rows = rows if len(rows) <= budget.max_inputs else []
                self._probes = Probes(prover.annotation, bound, self._rng)
                self._edges = iter(self._probes.edge_cases())
            elif len(rows) > budget.max_inputs:
                raise SelfProveError(
                    f"The domain of {system.name!r} is out of reach. Give it a sampler, or pass `inputs=`."
                )
        self._untried = {x.model_dump_json(): x for x in self._rng.sample(rows, len(rows))}
        self._is_enumerated = bool(rows)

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
        found.exhaustive = self._is_enumerated and not self._untried
        if not self._probes:  # the enumerated inputs were shuffled, so those that were tried are a fair sample
            found.draws[LISTED] = list(found.tried)
        return found

    def _search(self) -> None:
        with tqdm(desc="Auditing", unit=" inputs", leave=False, disable=None) as bar:
            while (size := self._budget.batch) and (self._untried or not self._is_enumerated):
                start, batch = time.monotonic(), {}
                if self._probes and not 0 < len(self._untried) <= self._budget.remaining:
                    batch = self._mixed_batch(self._probes, size)
                batch = batch or {key: (x, DOMAIN) for key, x in islice(self._untried.items(), size)}
                self._try(batch)
                if all(self._found.tried[key].fault for key in batch):  # the batch is empty, or the server is down
                    break
                self._budget.spend(len(batch), time.monotonic() - start)
                bar.update(len(batch))

    def _mixed_batch(self, probes: Probes, size: int) -> dict[str, tuple[Message, str]]:
        batch: dict[str, tuple[Message, str]] = {}

        def fresh(inputs: Iterable[Message]) -> Iterator[tuple[str, Message]]:
            for key, x in ((x.model_dump_json(), x) for x in inputs):
                is_new = key not in batch and key not in self._found.tried
                if is_new and (key in self._untried or not self._is_enumerated):
                    yield key, x

        counts = {source: int(share * size) for source, share in _SHARES.items()}
        half, wrong, others = counts[NEAR] // 2, self._failures[True], self._failures[False]
        for source, count, inputs in [
            (NEAR, half, probes.near(half, wrong)),  # wrong answers are rarer than bad proofs, and worse
            (NEAR, half, probes.near(half, others or wrong)),
            (EDGES, counts[EDGES], self._edges),
            (RARE, counts[RARE], probes.rare(counts[RARE], self._strata)),
        ]:
            for key, x in islice(fresh(inputs), count):
                batch[key] = x, source
        system = self._prover.system
        for name, sampler in islice(cycle(system.samplers().items()), 20 * _LARGEST_BATCH):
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
