"""Verified inference, whoever runs the model: rows go in, and records come out."""

import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, ClassVar

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from hf_selfprove.config.metadata import Metadata
from hf_selfprove.data.claims import items_of, parse_input
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.dialogue import Dialogue, Record, Terms, refusal
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proofs.system import (
    MAX_REPETITIONS,
    MAX_SOUNDNESS_ERROR,
    ProofSystem,
    RepeatedSystem,
    with_repetitions,
)
from hf_selfprove.proving.attempts import Retries, attempt_all
from hf_selfprove.proving.prover import WritingProver, dialogue_entries
from hf_selfprove.settings import validated


class Options(Retries):
    temperature: NonNegativeFloat = 0.0
    seed: int | None = None
    batch_size: PositiveInt | None = None
    max_tokens: int | None = Field(None, ge=1, le=1_000_000)
    max_soundness_error: NonNegativeFloat = MAX_SOUNDNESS_ERROR
    repetitions: int | None = Field(None, ge=1, le=MAX_REPETITIONS)
    show: bool = False
    constrain: bool | None = None
    reasoning_tokens: NonNegativeInt | None = None

    def applied(self, system: ProofSystem) -> tuple[ProofSystem, float]:
        """The system as these options have it run, and the soundness error that they allow."""
        if self.repetitions:
            if not isinstance(system, RepeatedSystem):
                raise SelfProveError(f"The verifier of {system.name!r} is run only once. Leave out repetitions.")
            system = with_repetitions(system, self.repetitions)
        return system, system.total_soundness_error(self.attempts, self.max_soundness_error)


class Verifying:
    """What `load` returns. A subclass supplies the prover."""

    chunk: ClassVar[int] = 1024
    """Rows held in memory at a time."""
    recall: Callable[..., Any] | None = None
    """In a job that can resume, a served model's requests go through this, so that no reply is paid for twice."""

    metadata: Metadata
    system: ProofSystem
    is_tuned: bool
    """Whether the model is a prover, and not just a chat model that is given instructions."""
    _defaults: dict[str, Any]

    def __call__(self, inputs: Any, **options: Any) -> Record | list[Record] | Iterator[Record]:
        """A record for one input; a list of records for a list or a Dataset; an iterator for any other stream."""
        chosen = self._options(options)
        is_indexed = hasattr(inputs, "__getitem__") and hasattr(inputs, "__len__")
        if isinstance(inputs, Mapping | Message | str | bytes) or not (is_indexed or isinstance(inputs, Iterable)):
            return next(self._stream([(0, inputs)], chosen))
        records = self._stream(enumerate(items_of(inputs)), chosen)
        return list(records) if hasattr(inputs, "__len__") else records

    def numbered(self, rows: Iterable[tuple[int, object]]) -> Iterator[Record]:
        """The records of rows that come with their places in a job, from which their samples follow."""
        return self._stream(rows, self._options({}))

    def prover(self, **given: Any) -> WritingProver:
        """The model as a prover, with the options that it was loaded with, and any that are `given`."""
        options = self._options(given)
        return self._prover(options.applied(self.system)[0], options)

    def retries(self, **given: Any) -> Retries:
        return self._options(given)

    def _prover(self, system: ProofSystem, options: Options) -> WritingProver:
        raise NotImplementedError

    def _options(self, given: dict[str, Any]) -> Options:
        options = validated(Options, self._defaults | given)
        options.applied(self.system)
        options.check(self.metadata)
        return options

    def _stream(self, rows: Iterable[tuple[int, object]], options: Options) -> Iterator[Record]:
        seed = secrets.randbits(64) if options.seed is None else options.seed
        prover, numbered = self._prover(options.applied(self.system)[0], options), iter(rows)
        while chunk := list(islice(numbered, max(self.chunk, options.batch_size or 0))):
            yield from _records(prover, chunk, seed, options)


def _records(prover: WritingProver, rows: Sequence[tuple[int, object]], seed: int, options: Options) -> list[Record]:
    """One record a row, in order. A row that the model cannot be asked is refused with no attempt."""
    records: dict[int, Record] = {}
    asked: dict[int, Message] = {}
    terms = Terms.of(prover.system, options.attempts)
    for index, row in rows:
        x = None
        try:
            x = parse_input(prover.system, row)
            prover.annotation.prompt(x)
            asked[index] = x
        except Reject as rejection:
            records[index] = refusal(rejection, terms, x) | _tokens([]) | ({"dialogue": []} if options.show else {})
    keys = [f"{seed}/{index}" for index in asked]
    outcomes = attempt_all(prover.system, prover, list(asked.values()), keys, options)
    for index, tries in zip(asked, outcomes, strict=True):
        records[index] = tries.best.record(len(tries.dialogues), terms) | _tokens(tries.dialogues)
        if options.show:
            records[index]["dialogue"] = dialogue_entries(prover, tries.best)
    return [records[index] for index, _ in rows]


def _tokens(attempts: Sequence[Dialogue]) -> dict[str, int]:
    runs = [each for dialogue in attempts for each in dialogue.repetitions]
    return {"tokens_read": sum(d.tokens_read for d in runs), "tokens_written": sum(d.tokens_written for d in runs)}
