"""Dataset rows: whole transcripts, crops of them, and prompts."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from random import Random
from typing import Any, Protocol

from hf_selfprove.data.inputs import FileInputs, Inputs
from hf_selfprove.encoding.codec import TOO_LONG, Block, Codec, completion_text
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.dialogue import Attempt, Dialogue
from hf_selfprove.proofs.faults import SystemFault
from hf_selfprove.proofs.messages import ABSTAINED, Message, NoReply, Reject, Unfit
from hf_selfprove.proofs.provers import HonestProver, RecordedProver
from hf_selfprove.proofs.reward import DatasetRow, Reply
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proofs.workers import reusing_workers

logger = logging.getLogger(__name__)

Row = dict[str, Any]
NO_LOSS = -100
RUN_OF_FAULTS = 8
"""Inputs in a row on which the system fails, after which training stops."""
_CHUNK = 512


class Rows(Protocol):
    def __getitem__(self, index: int, /) -> Row: ...


@dataclass
class IndexedRows:
    """An endless table in which each row is a function of its index, so that resuming skips at no cost.

    Rows are made a chunk at a time, because one transcript can give several.
    """

    source: Inputs
    make: Callable[[Message, str], list[Row]]
    """The rows of one input. The text is a key for seeding the verifier's coins."""
    _latest: tuple[int, list[Row]] = field(default=(-1, []), init=False)
    _inputs_a_chunk: int = field(default=0, init=False)
    """How many of a file's inputs the first chunk took. Each later chunk begins so many further on."""
    _has_warned: bool = field(default=False, init=False)

    def __getitem__(self, index: int) -> Row:
        chunk, offset = divmod(index, _CHUNK)
        if self._latest[0] != chunk:
            self._latest = chunk, self._chunk(chunk)
        return self._latest[1][offset]

    def _chunk(self, chunk: int) -> list[Row]:
        key, is_file = f"{self.source.seed}/{self.source.split}/{chunk}", isinstance(self.source, FileInputs)
        if is_file and chunk and not self._inputs_a_chunk:
            self._chunk(0)
        rows, taken = self._made(self.source.draws(chunk * self._inputs_a_chunk if is_file else chunk), key)
        if chunk == 0:
            self._inputs_a_chunk = taken
        # A file's inputs keep their order, so that none comes twice before all have come. Crops have to be mixed.
        if not is_file or taken < len(rows):
            Random(f"order/{key}").shuffle(rows)
        return rows

    def of_variation(self, x: Message, key: str) -> list[Row]:
        """No one asked for this input, so it is no error if the format cannot hold it."""
        try:
            return self.make(x, key)
        except (Reject, SelfProveError):
            return []

    @reusing_workers()
    def _made(self, draws: Iterator[tuple[Message, bool]], key: str) -> tuple[list[Row], int]:
        """A chunk's rows, and how many inputs they took."""
        rows: list[Row] = []
        taken = faults = unfit = 0
        while len(rows) < _CHUNK:
            taken += 1
            x, is_variation = next(draws)
            if is_variation:
                rows += self.of_variation(x, f"{key}/{len(rows)}")
                if not rows and taken > _CHUNK:
                    raise SelfProveError("No varied input fits the model's format. Name a sampler in `distribution=`.")
                continue
            try:
                rows += self.make(x, f"{key}/{len(rows)}")
                faults = 0
            except NoReply as fault:
                if (faults := faults + 1) == RUN_OF_FAULTS:
                    raise SystemFault(f"The system failed on {faults} inputs in a row. The last: {fault}") from None
                if not self._has_warned:
                    logger.warning("An input is left out: %s", fault)
                self._has_warned = True
            except Reject as rejection:
                if isinstance(rejection, Unfit) and (unfit := unfit + 1) < _CHUNK // 4:
                    continue
                raise SelfProveError(
                    f"A drawn input cannot be learned: {rejection}. Lower `bound=`, or see `annotation_options=`."
                ) from None
        return rows, taken


def transcript_rows(codec: Codec, x: Message, key: str) -> list[Row]:
    return [dialogue_row(codec, honest_dialogue(codec.system, x, key))]


def dialogue_row(codec: Codec, dialogue: Dialogue, texts: Sequence[str] = ()) -> Row:
    script = codec.script(dialogue, texts)
    blocks = codec.tokens(script)
    turns = (turn for by_prover, turn in groupby(blocks, attrgetter("by_prover")) if by_prover)
    if any(sum(len(block.ids) for block in turn) > codec.max_tokens for turn in turns):
        raise Reject(TOO_LONG)
    assert dialogue.claim
    claim = dialogue.claim.answer_and_proof()
    return {"input": dialogue.input.model_dump(), **claim, **codec.columns(script), **labelled(blocks)}


def crop_rows(codec: Codec, size: int, x: Message, key: str) -> list[Row]:
    blocks = codec.transcript(honest_dialogue(codec.system, x, key))
    return [{"input": x.model_dump(), **labelled(crop)} for crop in crops(codec, blocks, size)]


def crops(codec: Codec, blocks: Sequence[Block], size: int) -> list[list[Block]]:
    """Runs of `size` blocks that cover the transcript. A run's first block is context only."""
    blocks = codec.excerpts(blocks)
    last = max(0, len(blocks) - size)
    runs = {start: blocks[start : start + size] for start in [*range(0, last, size - 1), last]}
    return [[*codec.recap(blocks[:start], run), Block(run[0].ids, False), *run[1:]] for start, run in runs.items()]


def prompt_rows(codec: Codec, x: Message, key: str = "") -> list[Row]:
    """Needs no honest prover. TRL gives a rollout function the prompt alone, so for many rounds that is the input."""
    prompt = codec.encoding.columns(
        " ".join(codec.annotation.prompt(x)), [], codec.annotation.messages_before_prompt(x)
    )["prompt"]
    return [{"input": x.model_dump(), "prompt": prompt if codec.system.rounds == 1 else x.model_dump_json()}]


def rollout_rows(codec: Codec, x: Message, key: str = "", cells: Mapping[str, Any] | None = None) -> list[Row]:
    """For our RL trainers: the input itself, and the `columns` that further reward functions are given."""
    (row,) = prompt_rows(codec, x)
    return [row | {"message": x, "columns": {**row, **row["input"], **(cells or {})}}]


def judged(system: ProofSystem, prover: driver.Prover, x: Message, key: str | None = None) -> Dialogue:
    """For training data, in which a row with no verdict has no place. `key` seeds the coins."""
    (dialogue,) = driver.run(system, prover, [x], [key or ""], seeded_coins=key is not None)
    if dialogue.fault:
        raise NoReply(dialogue.reason)
    return dialogue


def honest_dialogue(system: ProofSystem, x: Message, key: str) -> Dialogue:
    """One repetition, which is all that a model sees at a time."""
    if isinstance(x, DatasetRow):
        return completed_dialogue(system, x, x.columns.get("completion"))
    system = system.once()
    # Seeding is slow, and without a challenge no coin can show in a transcript.
    dialogue = judged(system, HonestProver(system), x, key if system.rounds > 1 else None)
    if dialogue.reason not in (None, ABSTAINED):
        raise SystemFault(
            f"The verifier of {system.name!r} rejects its honest prover on {x.model_dump_json()[:300]}: "
            f"{dialogue.reason}. `selfprove check` tests the two."
        )
    return dialogue


def completed_dialogue(system: ProofSystem, x: DatasetRow, completion: Any) -> Dialogue:
    """A reward function has no solver, so a transcript is a row's own `completion`, if that is accepted."""
    if not completion:
        raise Reject("the row has no completion. Prompts are enough for RL, and for `selfprove data --prover`")
    dialogue = judged(system, RecordedProver([Reply.of(completion_text(completion))]), x)
    if not dialogue.accepted:
        raise Reject(dialogue.reason)
    return dialogue


def replayed_dialogue(codec: Codec, x: Message, texts: Sequence[str], key: str) -> Dialogue:
    """The dialogue in which the prover's turns are `texts`, by way of their tokens, against the coins of `key`."""

    class Recorded:
        def reply(self, dialogues: Sequence[Dialogue]) -> list[object]:
            turn = len(dialogues[0].messages) // 2
            if turn >= len(texts):
                raise Reject("the dialogue is cut short")
            return [codec.read(dialogues[0], codec.turn(texts[turn]))]

    dialogue = judged(codec.system.once(), Recorded(), x, key)
    if dialogue.reason not in (None, ABSTAINED):
        raise Reject(dialogue.reason)
    return dialogue


def fitting(codec: Codec, x: Message, row: Row, mistakes: Sequence[Attempt], room: int) -> Sequence[Attempt]:
    """As many of the latest mistakes as keep the row within `room` tokens."""
    while mistakes and len(after_mistakes(codec, x, row, mistakes)["input_ids"]) > room:
        mistakes = mistakes[1:]
    return mistakes


def after_mistakes(codec: Codec, x: Message, row: Row, mistakes: Sequence[Attempt]) -> Row:
    """The tokens of a whole transcript, with rejected attempts in its prompt, where no loss falls."""
    if not mistakes:
        return {name: row[name] for name in ("input_ids", "labels")}
    start, prompt = len(codec.prompt(x)), codec.prompt(x, mistakes)
    return {"input_ids": prompt + row["input_ids"][start:], "labels": [NO_LOSS] * len(prompt) + row["labels"][start:]}


def labelled(blocks: Sequence[Block]) -> Row:
    """Loss falls on the prover's tokens only."""
    input_ids: list[int] = []
    labels: list[int] = []
    for ids, by_prover in blocks:
        input_ids += ids
        labels += ids if by_prover else [NO_LOSS] * len(ids)
    return {"input_ids": input_ids, "labels": labels}
