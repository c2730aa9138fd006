"""Verified inference for local and served models alike: inputs go in, and a record with a verdict comes out for each.

Where bf16 is faster, a batch first gets a "lossy" pass in bf16. Only the rows that it fails to prove are decoded again
at the model's own precision.
"""

import secrets
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, ClassVar, NamedTuple

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from hf_selfprove.config.metadata import Metadata
from hf_selfprove.data.claims import claim_columns, claim_in, items_of, parse_input
from hf_selfprove.errors import SelfProveError
from hf_selfprove.progress import LateBar
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.dialogue import Dialogue, Record, Terms, refusal
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proofs.system import (
    MAX_REPETITIONS,
    MAX_SOUNDNESS_ERROR,
    ProofSystem,
    RepeatedSystem,
    with_repetitions,
)
from hf_selfprove.proving.attempts import Retries, Tries, attempt_all
from hf_selfprove.proving.prover import WritingProver, dialogue_entries
from hf_selfprove.proving.streaming import SMALLEST_BATCH, attempt_concurrently, in_order, is_one_request, timed_batches
from hf_selfprove.settings import validated

_CHEAP_ATTEMPTS = 4  # by default, where a retry costs little time and no soundness
_LOSSY_ROWS = 128  # a smaller batch gets no lossy pass, since its time is mostly overhead, which bf16 does not cut
_LOSSY_SHARE = 0.6  # a lossy pass that proves a smaller share of its rows costs more than it saves


class Options(Retries):
    """The keyword options of `load` and of a call."""

    temperature: NonNegativeFloat = 0.0
    seed: int | None = None
    batch_size: PositiveInt | None = None
    max_tokens: int | None = Field(None, ge=1, le=1_000_000)
    max_soundness_error: NonNegativeFloat = MAX_SOUNDNESS_ERROR
    repetitions: int | None = Field(None, ge=1, le=MAX_REPETITIONS)
    show: bool = False
    constrain: bool | None = None
    reasoning_tokens: NonNegativeInt | None = None
    lossy: bool | None = None

    def applied(self, system: ProofSystem) -> ProofSystem:
        """The system with these `repetitions`. Raises `SelfProveError` if its error is above `max_soundness_error`."""
        if self.repetitions:
            if not isinstance(system, RepeatedSystem):
                raise SelfProveError(f"The verifier of {system.name!r} is run only once. Leave out repetitions.")
            system = with_repetitions(system, self.repetitions)
        system.total_soundness_error(self.chances, self.max_soundness_error)
        return system

    @property
    def chances(self) -> int:
        """How often a randomized verifier may judge one row. An explicit `lossy=True` adds a pass, which counts too."""
        return self.attempts + bool(self.lossy)


class Verifying:
    """The base class of the pipelines that `load` returns. A subclass supplies the prover."""

    chunk: ClassVar[int] = 1024
    """The most rows that go to the prover together."""
    concurrency: int | None = None
    """How many requests a server gets at a time. A local model takes batches instead."""

    metadata: Metadata
    system: ProofSystem
    is_tuned: bool
    """Whether the model was trained for this system. If not, it is a chat model that is given instructions."""
    is_small = False
    """Whether it is a small local model that was trained from scratch, so that another attempt costs little."""
    _defaults: dict[str, Any]

    def __call__(self, inputs: Any, **options: Any) -> Record | list[Record] | Iterator[Record]:
        """A record for one input; a list of records for a list or a Dataset; an iterator for any other stream."""
        chosen = self.call_options(**options)
        is_indexed = hasattr(inputs, "__getitem__") and hasattr(inputs, "__len__")
        if isinstance(inputs, Mapping | Message | str | bytes) or not (is_indexed or isinstance(inputs, Iterable)):
            return self._prove_all([inputs], chosen)[0]
        if hasattr(inputs, "__len__"):
            return self._prove_all(items_of(inputs), chosen)
        return in_order(self._prove_stream(enumerate(inputs), chosen, smallest=self.chunk))

    def verify(self, claim: Mapping[str, Any]) -> Record:
        """Judge a claim of your own: `input`, `answer` and `proof`. The model answers any challenges to it."""
        prover = self.prover()
        terms = Terms.of(prover.system)
        try:
            x = parse_input(prover.system, claim)
            if prover.system.rounds > 1:
                prover.annotation.prompt(x)
        except Reject as rejection:
            return refusal(rejection, terms) | {"dialogue": []}
        made = claim_in(prover.system, x, claim, claim_columns(prover.system))
        (dialogue,) = driver.run(prover.system, _UserClaimProver(made, prover), [x])
        return dialogue.record(1, terms) | {"dialogue": dialogue_entries(dialogue)}

    def as_finished(self, rows: Iterable[tuple[int, object]]) -> Iterator[dict[int, Record]]:
        """The records of numbered rows, in groups that are small enough to be saved every few seconds."""
        return self._prove_stream(rows, self.call_options(), smallest=min(SMALLEST_BATCH, self.chunk))

    def prover(self, **given: Any) -> WritingProver:
        """The model as a prover. Options that are `given` override those that it was loaded with."""
        options = self.options(**given)
        return self._prover(options.applied(self.system), options)

    def options(self, /, **given: Any) -> Options:
        """The options that the model was loaded with, overridden by any that are `given`."""
        options = validated(Options, self._defaults | given)
        options.applied(self.system)
        options.check(self.metadata, self.system)
        return options

    def call_options(self, /, **given: Any) -> Options:
        """`options`, with the attempts that a call makes by default. What measures a model gets none of those."""
        options = self.options(**given)
        if "attempts" in options.model_fields_set or not self.is_small or self.system.soundness_error:
            return options
        # Late retries sample, and a greedy call should still give the same record every time.
        seed = 0 if options.seed is None and not options.temperature else options.seed
        return options.model_copy(update={"attempts": _CHEAP_ATTEMPTS, "seed": seed})

    def _prover(self, system: ProofSystem, options: Options, lossy: bool = False) -> WritingProver:
        """With `lossy`, it computes in bf16."""
        raise NotImplementedError

    def _is_lossy_faster(self) -> bool:
        return False

    def _prove_all(self, rows: Iterable[object], options: Options) -> list[Record]:
        numbered, size = enumerate(rows), max(self.chunk, options.batch_size or 0)
        batches = iter(lambda: list(islice(numbered, size)), [])
        return list(in_order(self._prove_batches(batches, options)))

    def _prove_stream(
        self, rows: Iterable[tuple[int, object]], options: Options, smallest: int
    ) -> Iterator[dict[int, Record]]:
        """Yield records by row number, in the groups in which they finish. A row's number seeds its sampling."""
        if self.concurrency and is_one_request(self.system, options):
            prover = self._prover(options.applied(self.system), options)
            return _prove_concurrently(prover, rows, options, self.concurrency)
        smallest = max(smallest, options.batch_size or 0)
        batches = timed_batches(rows, smallest, self.chunk, needs_model=lambda row: not isinstance(row[1], Reject))
        return self._prove_batches(batches, options)

    def _prove_batches(
        self, batches: Iterable[list[tuple[int, object]]], options: Options
    ) -> Iterator[dict[int, Record]]:
        seed, system = _seed(options), options.applied(self.system)
        prover = self._prover(system, options)
        # By default, bf16 is used only where it changes neither the soundness error nor a sampling distribution.
        may_be_lossy = options.lossy is None and not (system.soundness_error or options.temperature)
        for batch in batches:
            is_lossy = options.lossy or (may_be_lossy and len(batch) >= _LOSSY_ROWS and self._is_lossy_faster())
            lossy = self._prover(system, options, lossy=True) if is_lossy else None
            records, share = _prove_batch(prover, lossy, batch, seed, options)
            may_be_lossy &= share >= _LOSSY_SHARE
            yield records


class _UserClaimProver(NamedTuple):
    """A prover that makes the user's claim, and leaves the challenges to the model."""

    claim: object
    model: WritingProver

    def reply(self, dialogues: Sequence[Dialogue]) -> Sequence[object]:
        if dialogues[0].messages:
            return self.model.reply(dialogues)
        if self.model.system.rounds > 1:
            self.model.reply(dialogues)  # the model's later turns build on the scratchpad of its first
        return [self.claim]


def _prove_concurrently(
    prover: WritingProver, rows: Iterable[tuple[int, object]], options: Options, concurrency: int
) -> Iterator[dict[int, Record]]:
    terms, refused = Terms.of(prover.system, options.chances), dict[int, Record]()
    inputs = _parse_inputs(prover, rows, terms, options, refused)
    finished = attempt_concurrently(prover.system, prover, inputs, str(_seed(options)), options, concurrency)
    with LateBar(desc="Asking", unit=" rows") as bar:
        for index, tries in finished:
            bar.update()
            yield {index: refused.pop(index) if index in refused else _record(prover, tries, terms, options)}


def _prove_batch(
    prover: WritingProver,
    lossy: WritingProver | None,
    rows: Sequence[tuple[int, object]],
    seed: int,
    options: Options,
) -> tuple[dict[int, Record], float]:
    """The record of each row, and the share of the rows that needed no more than the `lossy` prover.

    The rows that `lossy` fails to prove start again with `prover`.
    """
    terms, records = Terms.of(prover.system, options.chances), dict[int, Record]()
    asked = {index: x for index, x in _parse_inputs(prover, rows, terms, options, records) if x is not None}

    def attempted(writer: WritingProver, indices: Collection[int], retries: Retries) -> dict[int, Tries]:
        inputs, keys = [asked[index] for index in indices], [f"{seed}/{index}" for index in indices]
        return dict(zip(indices, attempt_all(prover.system, writer, inputs, keys, retries), strict=True))

    drafts = attempted(lossy, asked, Retries(examples=options.examples)) if lossy else {}
    settled = {index: tries for index, tries in drafts.items() if tries.best.accepted or tries.best.fault}
    redone = attempted(prover, [index for index in asked if index not in settled], options)
    for index, tries in (settled | redone).items():
        wasted = drafts[index].dialogues if index in drafts and index in redone else []
        records[index] = _record(prover, tries, terms, options, wasted)
    return records, len(settled) / len(drafts) if drafts else 1.0


def _parse_inputs(
    prover: WritingProver,
    rows: Iterable[tuple[int, object]],
    terms: Terms,
    options: Options,
    refused: dict[int, Record],
) -> Iterator[tuple[int, Message | None]]:
    """Parse each row. One that is malformed or too large for the model gives None, and a record in `refused`."""
    for index, row in rows:
        x = None
        try:
            x = parse_input(prover.system, row)
            prover.annotation.prompt(x)  # raises if the input is too large
        except Reject as rejection:
            refused[index] = refusal(rejection, terms, x) | _token_counts([])
            if options.show:
                refused[index]["dialogue"] = []
            x = None
        yield index, x


def _record(
    prover: WritingProver, tries: Tries, terms: Terms, options: Options, wasted: Sequence[Dialogue] = ()
) -> Record:
    """The record of the best attempt. The token counts cover all attempts, and the `wasted` ones of a lossy pass."""
    record = tries.best.record(len(tries.dialogues), terms) | _token_counts([*wasted, *tries.dialogues])
    if name := getattr(prover, "passed_to", {}).get(tries.best):
        record["passed_to"] = name
    if options.show:
        record["dialogue"] = dialogue_entries(tries.best)
    return record


def _seed(options: Options) -> int:
    return secrets.randbits(64) if options.seed is None else options.seed


def _token_counts(attempts: Sequence[Dialogue]) -> dict[str, int]:
    runs = [each for dialogue in attempts for each in dialogue.repetitions]
    return {"tokens_read": sum(d.tokens_read for d in runs), "tokens_written": sum(d.tokens_written for d in runs)}
