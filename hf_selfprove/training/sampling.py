"""A recipe's dataset: the honest prover's transcripts, or those of any other prover that the verifier accepts."""

import logging
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from os.path import expanduser
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm.auto import tqdm

from hf_selfprove.config.recipe import Recipe
from hf_selfprove.data.columns import row_table
from hf_selfprove.data.inputs import FileInputs, Inputs
from hf_selfprove.data.rows import Row, dialogue_row, replayed_dialogue
from hf_selfprove.data.saving import save_tables, save_transcripts, split_sizes
from hf_selfprove.data.user_datasets import UserRows, input_source
from hf_selfprove.encoding.codec import TRUNCATED, Codec, as_text
from hf_selfprove.encoding.instructions import Json
from hf_selfprove.errors import SelfProveError
from hf_selfprove.hub import is_path
from hf_selfprove.launch import stopping
from hf_selfprove.models.hardware import default_device
from hf_selfprove.models.start import start_config
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proofs.provers import Guesser, HonestProver, RecordedProver
from hf_selfprove.proofs.workers import reusing_workers
from hf_selfprove.proving.architectures import context_length
from hf_selfprove.proving.attempts import Retries, Tries, attempt_all
from hf_selfprove.proving.loading import load
from hf_selfprove.proving.resuming import Entry, Journal, is_unfinished, model_settings, open_journal
from hf_selfprove.proving.sharing import attempt_share, gathered
from hf_selfprove.proving.streaming import SMALLEST_BATCH, attempt_concurrently, is_one_request, timed_batches
from hf_selfprove.proving.verified import Verifying
from hf_selfprove.publishing.cards import write_card
from hf_selfprove.training.mistakes import Mistakes, sampler_of
from hf_selfprove.training.recipes import format_of, naming_keys
from hf_selfprove.writing import check_folder, whole_folder

if TYPE_CHECKING:
    from accelerate import PartialState

logger = logging.getLogger(__name__)

GUESS = "guess"


@dataclass
class Kept:
    """`rows` and `missed`, the inputs that got no row, stay empty where rows are streamed to a file."""

    rows: list[Row] = field(default_factory=list)
    missed: list[Message] = field(default_factory=list)
    tried: int = 0
    at_once: int = 0
    """Inputs on which the first attempt was accepted."""
    reasons: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)

    def count(self, entry: Entry, row: Row | str) -> None:
        self.tried += 1
        self.at_once += bool(entry.get("at_once"))
        if isinstance(row, str):
            (self.faults if "fault" in entry else self.reasons)[row] += 1

    def __str__(self) -> str:
        lost = self.reasons + self.faults
        return (
            f"kept {self.tried - lost.total():,} of {self.tried:,} inputs "
            f"({self.at_once / self.tried:.1%} at the first attempt)"
            + (f"; of the rest, most often: {lost.most_common(1)[0][0]}" if lost else "")
        )


@reusing_workers()
def keep_accepted(
    codec: Codec, prover: Any, inputs: Sequence[Message], attempts: int, key: str, state: "PartialState | None" = None
) -> Kept:
    """The first accepted transcript of each input, in the format of `codec`. The processes of `state` share them."""
    results, kept, retries = [], Kept(), resampling(codec, attempts)
    for index, tries in attempt_share(codec.system, prover, inputs, key, retries, state, "Sampling"):
        entry = _entry(codec, prover, tries)
        results.append((index, entry, _row(codec, inputs[index], entry)))
    for index, entry, row in sorted(gathered(results, state)):
        kept.count(entry, row)
        if isinstance(row, str):
            kept.missed.append(inputs[index])
        else:
            kept.rows.append(row)
    return kept


def resampling(codec: Codec, attempts: int) -> Retries:
    codec.system.total_soundness_error(attempts)  # or lies would be kept
    return Retries(attempts=attempts, retry="resample")  # a transcript has to be of the input as it is


def _entry(codec: Codec, prover: Any, tries: Tries) -> Entry:
    """What the best attempt wrote, with the prover's own scratchpad if that is in this format."""
    dialogue, ours, theirs = tries.best, codec.annotation, getattr(prover, "annotation", None)
    entry = {"input": dialogue.input.model_dump(), "at_once": tries.dialogues[0].accepted}
    if dialogue.fault:
        return entry | {"reason": dialogue.reason, "fault": True}
    if dialogue.accepted and not dialogue.conversation.is_whole:  # a reward function may accept what is cut off
        return entry | {"reason": TRUNCATED}
    if type(theirs) is type(ours) and (isinstance(ours, Json) or ours.model_dump() == prover.annotation.model_dump()):
        entry["written"] = list(dialogue.conversation.turns[::2])
    return _with_verdict(codec, entry, dialogue)


def _with_verdict(codec: Codec, entry: Entry, dialogue: Dialogue) -> Entry:
    """An accepted entry gets the `turns` of its transcript. A rejected one gets a `reason`, and keeps its claim."""
    if not dialogue.accepted:
        return entry | {"reason": dialogue.reason, "claim": dialogue.claim and dialogue.claim.model_dump()}
    try:
        texts = entry.get("written") or list(map(as_text, codec.script(dialogue).turns[::2]))
    except Reject as rejection:
        return entry | {"reason": f"in the recipe's format, {rejection}"}
    return {"input": entry["input"], "at_once": entry.get("at_once"), "turns": texts, "coins": dialogue.key}


def _row(codec: Codec, x: Message, entry: Entry) -> Row | str:
    """The verifier judges the texts again, so a kept entry is not taken on trust. A text says why there is no row."""
    if not isinstance(entry.get("turns"), list):
        return str(entry.get("reason"))
    texts, coins = list(map(str, entry["turns"])), str(entry.get("coins"))
    try:
        row = dialogue_row(codec, replayed_dialogue(codec, x, texts, coins), texts)
    except Reject as rejection:
        return f"in the recipe's format, {rejection}"
    return row | {"turns": texts, "coins": coins} if codec.system.is_interactive else row


@dataclass
class _Sampler:
    """Asks a prover a chunk of inputs at a time, unless the journal has its reply."""

    codec: Codec
    prover: Any
    retries: Retries
    journal: Journal
    chunk: int
    concurrency: int | None

    def rows(self, source: Inputs, size: int, first: int, kept: Kept) -> Iterator[list[Row]]:
        """`first` is the journal's number for the first input. Each input is counted in `kept`."""
        inputs = enumerate(source.take(size) if isinstance(source, FileInputs) else islice(source.stream(), size))
        with tqdm(total=size, desc="Sampling", leave=False, disable=None) as bar:
            while chunk := dict(islice(inputs, self.chunk)):
                entries, rows = self._entries(chunk, first, f"data/{source.seed}/{source.split}"), []
                with reusing_workers():
                    for place, x in chunk.items():
                        kept.count(entries[place], row := _row(self.codec, x, entries[place]))
                        rows += [] if isinstance(row, str) else [row]
                yield rows
                bar.update(len(chunk))

    def _entries(self, chunk: dict[int, Message], first: int, key: str) -> dict[int, Entry]:
        entries = {place: entry for place, x in chunk.items() if (entry := self._kept(first + place, x))}
        asked = {place: x for place, x in chunk.items() if place not in entries}
        for place, tries in self._attempted(asked, key):
            entries[place] = _entry(self.codec, self.prover, tries)
            if not tries.best.fault:
                self.journal.add(first + place, entries[place])
        _stop_if_asked()
        return entries

    def _kept(self, index: int, x: Message) -> Entry | None:
        """A kept rejection is judged again here, and a kept transcript by `_row`."""
        entry = self.journal.kept(index, x)
        if not (entry and entry.get("claim")):
            return entry
        if self.codec.system.is_interactive:  # its claim alone cannot be judged, so it is asked again
            return None
        (dialogue,) = driver.run(self.codec.system, RecordedProver([entry["claim"]]), [x])
        return _with_verdict(self.codec, entry, dialogue) | ({"fault": True} if dialogue.fault else {})

    def _attempted(self, asked: dict[int, Message], key: str) -> Iterator[tuple[int, Tries]]:
        """The attempts on each input, as soon as they are over."""
        system, prover, retries = self.codec.system, self.prover, self.retries
        if self.concurrency and is_one_request(system, retries):
            yield from attempt_concurrently(system, prover, asked.items(), key, retries, self.concurrency, True)
            return
        for places in timed_batches(asked, SMALLEST_BATCH, self.chunk):
            inputs, keys = [asked[place] for place in places], [f"{key}/{place}" for place in places]
            yield from zip(places, attempt_all(system, prover, inputs, keys, retries, seeded_coins=True), strict=True)
            _stop_if_asked()


@naming_keys()
def write_dataset(
    recipe: Recipe,
    output: Path,
    samples: int,
    seed: int,
    workers: int,
    prover: str | None,
    attempts: int,
    **options: Any,
) -> Counter[str]:
    """`options` are those of `load`. Returns the faults, whose inputs have no rows until the call is repeated."""
    if recipe.train_dataset and Path(expanduser(recipe.train_dataset)).resolve() == output.resolve():
        recipe = replace(recipe, train_dataset=None)
    (metadata, codec), wanted = format_of(recipe, is_sampled=bool(prover)), recipe.own_settings()
    system, faults, sizes = codec.system, Counter[str](), split_sizes(samples)
    mistakes = _mistakes(recipe, codec) if wanted.mistakes else None
    if metadata.distribution and not (prover or mistakes):
        with whole_folder(output) as draft:
            save_transcripts(draft, metadata, codec, samples, seed, workers)
            write_card(draft, system=system)
        return faults
    check_folder(output, overwrite := is_unfinished(output))
    dataset = UserRows.of(system, recipe.train_dataset, wanted.dataset_revision)
    sources = {split: input_source(metadata, codec.annotation, split, seed, wanted.inputs, dataset) for split in sizes}
    retries, pipeline = resampling(codec, attempts), None
    settings: dict[str, Any] = {"model": prover}
    if prover not in (None, GUESS):
        pipeline = load(prover, system=codec.system, **options)
        settings = model_settings(prover, pipeline, options)
    settings |= {"samples": samples, "seed": seed, "attempts": attempts} | metadata.model_dump()

    def tables(as_text: bool) -> Generator[tuple[Any, Any], None, None]:
        faults.clear()
        for number, (split, source) in enumerate(sources.items()):
            if split != "train" and not getattr(source, "rows", True):  # a small file may have none held out
                continue
            kept = Kept()
            for part, rows in enumerate(sampler.rows(source, sizes[split], number * samples, kept)):
                rows = mistakes.added(rows, f"mistakes/{seed}/{split}/{part}") if mistakes else rows
                _stop_if_asked()
                if rows:
                    yield split, row_table(codec.system, rows, as_text)
            logger.info("%s: %s.", split.capitalize(), kept)
            faults.update(kept.faults)
            if split == "train" and kept.tried == (kept.reasons + kept.faults).total():
                if not kept.faults:
                    journal.clear()  # nothing is left to resume, and any remedy makes it another job
                raise SelfProveError(
                    f"There is nothing to save: {kept}. Try more `attempts=`, a stronger prover, or easier inputs."
                )
        journal.has_faults = bool(faults)

    with open_journal(output, codec.system, settings) as journal, whole_folder(output, overwrite) as draft:
        writer = pipeline.prover() if pipeline else (Guesser if prover else HonestProver)(codec.system)
        limits = pipeline or Verifying
        sampler = _Sampler(codec, writer, retries, journal, limits.chunk, limits.concurrency)
        name = Path(prover).name if prover and is_path(prover) else prover
        save_tables(draft, metadata, codec, tables, seed=seed, prover=name, attempts=attempts)
        write_card(draft, system=system)
    return faults


def _mistakes(recipe: Recipe, codec: Codec) -> Mistakes:
    if codec.system.is_interactive:
        raise SelfProveError(
            "Mistakes in an interactive proof cannot be saved. `selfprove train` makes them as it goes."
        )
    model, settings = str(recipe.model), recipe.own_settings()
    room = context_length(start_config(model, settings.model_revision))
    return Mistakes(sampler_of(model, settings.model_revision, default_device()), codec, settings.mistakes, room)


def _stop_if_asked() -> None:
    if stopping.is_set():
        raise KeyboardInterrupt
