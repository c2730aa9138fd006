"""Keeping the finished rows of a job in the folder `OUTPUT.partial`, so that the same command resumes it.

The folder holds the rows, the job's settings, and the hash of any incomplete output that the job has written. Anyone
may have edited it since, so a kept row only saves a request to the model: its claim is verified again.
"""

import hashlib
import json
import logging
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from hf_selfprove.config.verifier_provenance import Origin
from hf_selfprove.data.claims import parse_input
from hf_selfprove.errors import SelfProveError
from hf_selfprove.hub import is_hub_id, locate_model
from hf_selfprove.launch import stopping
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.dialogue import Record, Terms, refusal
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proofs.prompts import identity, row_prompt
from hf_selfprove.proofs.provers import RecordedProver
from hf_selfprove.proofs.reward import DatasetRow
from hf_selfprove.proofs.system import ProofSystem, parameters_of
from hf_selfprove.proving.streaming import in_order
from hf_selfprove.proving.verified import Verifying
from hf_selfprove.writing import remove_drafts, write_json

logger = logging.getLogger(__name__)

Entry = dict[str, Any]
_JOB, _ROWS, _WRITTEN, _LOCK = "job.json", "rows.jsonl", "output.json", ".lock"
_FROM_THE_MODEL = ("attempts", "tokens_read", "tokens_written", "passed_to", "dialogue")  # no verifier knows these
_MODEL_FILES = ("*.safetensors", "*config.json", "tokenizer.json", "*.jinja")


class Journal:
    """An append-only file of JSON lines, each with its row's number. Only their offsets are held in memory."""

    def __init__(self, folder: Path, file: BinaryIO, system: ProofSystem) -> None:
        self._folder, self._file, self._system = folder, file, system
        self._offsets: dict[int, int] = {}
        self._digests: dict[int, str] = {}
        self.tries = Counter[int]()
        """How many lines each row had when the journal was opened."""
        self.has_faults = False
        """Whether some row got no verdict because the verifier or the server failed."""
        self.only_counts_tries = False
        """True for an interactive proof, which cannot be verified later. Its rows are all asked again."""
        offset = file.seek(0)
        for line in file:
            if not line.endswith(b"\n"):  # a kill or a full disk cut it short
                break
            with suppress(ValueError, LookupError, TypeError):
                self._offsets[index := json.loads(line)["row"]] = offset
                self.tries[index] += 1
            offset += len(line)
        file.truncate(offset)
        self._unused = set(self._offsets)

    def __len__(self) -> int:
        return len(self._offsets)

    @property
    def is_needed(self) -> bool:
        """Whether some row has no verdict yet, or the journal holds rows past the end of this run's input."""
        return self.has_faults or bool(self._unused)

    def add(self, index: int, entry: Entry) -> None:
        self._offsets[index] = self._file.seek(0, os.SEEK_END)
        digest = {"digest": self._digests.pop(index)} if index in self._digests else {}
        self._file.write(json.dumps({"row": index} | digest | entry, default=str).encode() + b"\n")
        self._file.flush()

    def kept(self, index: int, row: object) -> Entry | None:
        """The latest entry for row `index`, if any. Raises `SelfProveError` if it was for another input than `row`."""
        try:
            x = parse_input(self._system, row)
        except Reject:
            x = None
        # An entry's `input` lacks a row's own prompt, and JSON changes some types of a reward function's columns.
        if x is not None and (row_prompt(x) is not None or isinstance(x, DatasetRow)):
            self._digests[index] = hashlib.sha256(identity(x).encode(errors="replace")).hexdigest()[:16]
        if index not in self._offsets:
            return None
        self._unused.discard(index)
        self._file.seek(self._offsets[index])
        entry: Entry = json.loads(self._file.readline())
        if entry.get("digest") == self._digests.get(index):
            with suppress(Reject):
                if "digest" in entry or parse_input(self._system, {"input": entry.get("input")}) == x:
                    return entry
        was = json.dumps(entry.get("input"))[:200]
        raise _another_job(self._folder, f"it had the input {was} where this has another, or another prompt")

    def clear(self) -> None:
        self._file.truncate(0)
        self._offsets.clear()


@contextmanager
def open_journal(output: Path, system: ProofSystem, settings: Mapping[str, Any]) -> Iterator[Journal]:
    """Lock and open the journal of `output`, which the `with` block writes.

    The journal is deleted afterwards, unless the block fails or the journal `is_needed`.
    """
    folder = _journal_folder(output)
    origin = Origin.of(type(system))
    verifier = {"system": system.name, "parameters": parameters_of(system), "verifier": str(origin)} | origin.imports
    job = json.loads(json.dumps({**settings, **verifier, "repetitions": system.runs}, default=str))
    other_files = set(folder.glob("*")) - {folder / _LOCK, folder / _ROWS}
    if folder.is_file() or (other_files and not (folder / _JOB).exists()):
        raise SelfProveError(f"{folder} is in the way of the rows that this job would keep there. Move it.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    try:
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise SelfProveError(f"Another job is writing {output}. Wait for it, or choose another `output=`.") from None
    (folder / _ROWS).touch(mode=0o600)
    with lock, open(folder / _ROWS, "a+b") as file:
        journal, before = Journal(folder, file, system), _read_json(folder / _JOB)
        if len(journal) and before != job:
            key = next(key for key in job | before if before.get(key, ...) != job.get(key, ...))
            was, now = (str(each.get(key, "not given"))[:200] for each in (before, job))
            raise _another_job(folder, f"{key} was {was}, and is now {now}")
        remove_drafts(output)
        is_done = False
        try:
            write_json(folder / _JOB, job)
            yield journal
            is_done = not journal.is_needed
            if not is_done:
                write_json(folder / _WRITTEN, {"sha256": _output_digest(output)})
        finally:
            if is_done or not (len(journal) or (folder / _WRITTEN).exists()):
                shutil.rmtree(folder, ignore_errors=True)
            elif journal.only_counts_tries:
                logger.warning("An interactive proof cannot be kept. The same command asks for every row again.")
            else:
                kept = f"{len(journal):,} finished row(s) are kept in {folder / _ROWS}."
                logger.warning("%s A repeated job asks only for the others.", kept)


def is_unfinished(output: Path) -> bool:
    """Whether `output` is still what an unfinished job wrote, so that the resumed job may replace it."""
    written = _read_json(_journal_folder(output) / _WRITTEN)
    return bool(written) and written.get("sha256") == _output_digest(output)


def model_settings(model: str | None, pipeline: Verifying, options: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that decide the replies of `load(model, **options)`, with a hash of any local weights."""
    settings: dict[str, Any] = {"model": model}
    if url := options.get("base_url"):
        settings["base_url"] = hashlib.sha256(url.encode()).hexdigest()[:12]  # it may hold a password
    elif model:
        folder = locate_model(model, options.get("revision"), weights=False)
        files = {path for pattern in _MODEL_FILES for path in folder.glob(pattern)}
        settings["weights"] = folder.name if is_hub_id(model) else _digest(files)[:12]  # on the Hub, the commit
    chosen = pipeline.call_options()
    settings |= chosen.model_dump(exclude={"max_soundness_error", "lossy"})
    if chosen.lossy:  # only an explicit `lossy=True` changes a record, by raising its soundness error
        settings["lossy"] = True
    return settings | pipeline.metadata.model_dump(include={"annotation", "options"})


def resumed_records(pipeline: Verifying, journal: Journal, rows: Iterable[object]) -> Iterator[Record]:
    """One record a row, as `pipeline(rows)` gives them. The model is asked only for the rows that are not kept."""
    system, chances = pipeline.prover().system, pipeline.call_options().chances
    terms, restored = Terms.of(system, chances), dict[int, Record]()
    journal.only_counts_tries = system.is_interactive

    def to_ask() -> Iterator[tuple[int, object]]:
        for index, row in enumerate(rows):
            if stopping.is_set():
                return
            entry = journal.kept(index, row)
            if system.is_interactive:
                # Note the try before it is made: it adds to the soundness error even if the job is killed midway.
                with suppress(Reject):
                    journal.add(index, {"input": parse_input(system, row).model_dump()})
            elif entry and (record := _judged_again(system, terms, entry, parse_input(system, row))):
                # A `Reject` passes through the pipeline with no request, and its record is replaced below.
                restored[index], row = record, Reject("kept")
            yield index, row

    def finished() -> Iterator[dict[int, Record]]:
        for records in pipeline.as_finished(to_ask()):
            for index, record in records.items():
                if system.is_interactive:
                    record["soundness_error"] = system.stated_error(chances * (journal.tries[index] + 1))
                elif record["attempts"] and "fault" not in record:
                    journal.add(index, record)
                records[index] = restored.pop(index, record)
                journal.has_faults |= "fault" in records[index]
            if not stopping.is_set():
                yield records

    yield from in_order(finished())
    if stopping.is_set():
        raise KeyboardInterrupt


def _judged_again(system: ProofSystem, terms: Terms, entry: Entry, x: Message) -> Record | None:
    """A new record for a kept claim. None if it was accepted and no longer is, so that the model is asked again."""
    if entry.get("claimed") is None:  # the reply was unreadable, or the model gave up
        record = refusal(entry.get("reason"), terms, x)
    else:
        claim = {"answer": entry["claimed"], "proof": entry.get("proof")}
        record = driver.run(system, RecordedProver([claim]), [x])[0].record(1, terms)
    if entry.get("verified") and not (record["verified"] or "fault" in record):
        return None
    return record | {name: entry[name] for name in _FROM_THE_MODEL if name in entry}


def _journal_folder(output: Path) -> Path:
    return Path(f"{output if output.name not in ('', '..') else output.resolve()}.partial")


def _another_job(folder: Path, difference: str) -> SelfProveError:
    return SelfProveError(
        f"{folder} holds the finished rows of another job: {difference}. Repeat that job as it was, choose another "
        "`output=`, or delete that folder to start anew."
    )


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _output_digest(output: Path) -> str:
    return _digest(path for path in (output, *output.rglob("*")) if path.is_file())


def _digest(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in sorted(files):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
