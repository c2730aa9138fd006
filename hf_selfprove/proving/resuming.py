"""Keeping the finished rows of a job in `OUTPUT.partial`, so that the same command resumes it.

Anyone may have edited that folder since, so a kept row saves a request to the model and is never a verdict.
"""

import hashlib
import hmac
import json
import logging
import os
import secrets
import shutil
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from hf_selfprove.config.verifier_provenance import Origin
from hf_selfprove.data.claims import parse_input, verify_claims
from hf_selfprove.errors import SelfProveError
from hf_selfprove.hub import is_hub_id, locate_model
from hf_selfprove.launch import stopping
from hf_selfprove.proofs.dialogue import Record, Terms, refusal
from hf_selfprove.proofs.messages import NoReply, Reject
from hf_selfprove.proofs.system import ProofSystem, parameters_of
from hf_selfprove.proving.prover import Completion, Request
from hf_selfprove.proving.verified import Verifying
from hf_selfprove.writing import remove_drafts, write_json

logger = logging.getLogger(__name__)

Entry = dict[str, Any]
_JOB, _ROWS, _REPLIES, _WRITTEN, _LOCK = "job.json", "rows.jsonl", "replies.jsonl", "output.json", ".lock"
_STORY = ("attempts", "tokens_read", "tokens_written", "dialogue")  # what a verifier cannot tell of a record
_MODEL_FILES = ("*.safetensors", "*config.json", "tokenizer.json", "*.jinja")


class Replies:
    """A server's replies, kept as they arrive: rows get their verdicts only at the end of a chunk."""

    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, threading.Lock()
        self._earlier: dict[str, list[Completion]] = defaultdict(list)
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(ValueError, TypeError):
                key, text, is_whole, read, written = json.loads(line)
                self._earlier[key].append(Completion(str(text), bool(is_whole), int(read), int(written)))

    def recall(self, ask: Callable[[Request], Completion | NoReply], request: Request) -> Completion | NoReply:
        """From any thread. Each earlier reply serves once, so that equal requests still get their own samples."""
        key = hashlib.sha256(ascii(request._replace(key="")).encode()).hexdigest()  # a job may have no fixed seed
        with self._lock:
            if earlier := self._earlier.get(key):
                return earlier.pop(0)
        if isinstance(reply := ask(request), Completion):
            with self._lock, open(self.path, "a", opener=_private) as file:
                file.write("\n" + json.dumps([key, *reply[:4]]))  # a kill may have cut the line before short
        return reply

    def settle(self) -> None:
        """Drop them once a chunk's rows are kept, unless it was cut short or some have yet to serve."""
        if not stopping.is_set() and not any(self._earlier.values()):
            self.path.unlink(missing_ok=True)

    def clear(self) -> None:
        self._earlier.clear()
        self.path.unlink(missing_ok=True)


class Journal:
    """One line of JSON for each row that has been asked. Only the lines' offsets are held in memory."""

    def __init__(self, folder: Path, file: BinaryIO, system: ProofSystem, job: dict[str, Any]) -> None:
        self.folder, self.job, self._file, self._system = folder, job, file, system
        self.has_faults, self.replies = False, Replies(folder / _REPLIES)
        self._finished: dict[int, int] = {}
        self._broken_off: dict[int, int] = {}
        offset = file.seek(0)
        for line in file:
            if not line.endswith(b"\n"):  # a kill or a full disk cut it short
                break
            with suppress(ValueError, LookupError, TypeError):
                self._index(json.loads(line), offset)
            offset += len(line)
        file.truncate(offset)

    def __len__(self) -> int:
        return len(self._finished)

    def add(self, index: int, entry: Entry) -> None:
        entry, offset = {"row": index} | entry, self._file.seek(0, os.SEEK_END)
        self._file.write(json.dumps(entry, default=str).encode() + b"\n")
        self._file.flush()
        self._index(entry, offset)

    def finished(self, index: int, row: object) -> Entry | None:
        """Refuses to go on if the row in that place is another than it was."""
        if index not in self._finished:
            return None
        entry = self._read(self._finished[index])
        with suppress(Reject):
            if parse_input(self._system, {"input": entry.get("input")}) == parse_input(self._system, row):
                return entry
        was = json.dumps(entry.get("input"))[:200]
        raise _another_job(self.folder, f"it had the input {was} where this has another")

    def broken_off(self, index: int) -> Entry | None:
        return self._read(self._broken_off[index]) if index in self._broken_off else None

    def clear(self) -> None:
        self._file.truncate(0)
        self.replies.clear()
        self._finished, self._broken_off = {}, {}

    def _index(self, entry: Entry, offset: int) -> None:
        (self._broken_off if "fault" in entry else self._finished)[entry["row"]] = offset

    def _read(self, offset: int) -> Entry:
        self._file.seek(offset)
        return dict(json.loads(self._file.readline()))


@contextmanager
def open_journal(output: Path, system: ProofSystem, settings: Mapping[str, Any]) -> Iterator[Journal]:
    """The block writes `output`. The journal outlives it if it fails, or if some row has had a fault."""
    folder = _partial(output)
    verifier = {"system": system.name, "parameters": parameters_of(system), "verifier": str(Origin.of(system))}
    job = json.loads(json.dumps({**settings, **verifier, "repetitions": system.runs}, default=str))
    if folder.is_file() or (not (folder / _JOB).exists() and {*folder.glob("*")} - {folder / _LOCK, folder / _ROWS}):
        raise SelfProveError(f"{folder} is in the way of the rows that this job would keep there. Move it.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    try:
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise SelfProveError(f"Another job is writing {output}. Wait for it, or choose another `output=`.") from None
    with lock, open(folder / _ROWS, "a+b", opener=_private) as file:
        journal, before = Journal(folder, file, system, job), _read_json(folder / _JOB)
        if (len(journal) or journal.replies.path.exists()) and before != job:
            key = next(key for key in job | before if before.get(key, ...) != job.get(key, ...))
            was, now = (str(each.get(key, "not given"))[:200] for each in (before, job))
            raise _another_job(folder, f"{key} was {was}, and is now {now}")
        if before != job:
            journal.clear()
        remove_drafts(output)
        is_done = False
        try:
            write_json(folder / _JOB, job)
            yield journal
            if journal.has_faults:
                write_json(folder / _WRITTEN, {"sha256": _digest(_files(output))})
            is_done = not journal.has_faults
        finally:
            if is_done or not (
                file.seek(0, os.SEEK_END) or (folder / _WRITTEN).exists() or journal.replies.path.exists()
            ):
                shutil.rmtree(folder, ignore_errors=True)
            else:
                kept = f"{len(journal):,} finished row(s) are kept in {folder / _ROWS}."
                logger.warning("%s The same command asks only for the others.", kept)


def is_unfinished(output: Path) -> bool:
    """Whether `output` is as a job with faults left it, so that the resumed job may replace it."""
    written = _read_json(_partial(output) / _WRITTEN)
    return bool(written) and written.get("sha256") == _digest(_files(output))


def model_settings(model: str | None, pipeline: Verifying, options: Mapping[str, Any]) -> dict[str, Any]:
    """What decides the replies of `load(model, **options)`. A folder may have been trained anew."""
    settings: dict[str, Any] = {"model": model}
    if url := options.get("base_url"):
        settings["base_url"] = hashlib.sha256(url.encode()).hexdigest()[:12]  # it may hold a password
    elif model:
        folder = locate_model(model, options.get("revision"), weights=False)
        files = {path for pattern in _MODEL_FILES for path in folder.glob(pattern)}
        settings["weights"] = folder.name if is_hub_id(model) else _digest(files)[:12]  # on the Hub, the commit
    chosen = pipeline.retries()
    settings |= chosen.model_dump(exclude={"max_soundness_error", "lossy"})
    settings |= {"lossy": True} if chosen.lossy else {}  # it enters a record's soundness error
    return settings | pipeline.metadata.model_dump(include={"annotation", "options"})


def resumed_records(pipeline: Verifying, journal: Journal, rows: Iterable[object]) -> Iterator[Record]:
    """One record a row, as `pipeline(rows)` gives them. It is asked only for the rows that are not kept."""
    system, pipeline.recall = pipeline.prover().system, journal.replies.recall
    terms, kept = Terms.of(system, pipeline.retries().chances), dict[int, Record]()
    key = _sealing_key() + json.dumps(journal.job, sort_keys=True).encode() if system.is_interactive else None

    def to_ask() -> Iterator[tuple[int, object]]:
        for index, row in enumerate(rows):
            if (entry := journal.finished(index, row)) and (record := _restored(system, terms, entry, key)):
                # A rejected stand-in holds its place at no cost, so that the chunks and the memory stay as they were.
                kept[index], row = record, Reject("kept")
            yield index, row

    records = enumerate(pipeline.numbered(to_ask()))
    while chunk := list(islice(records, pipeline.chunk)):
        for index, record in chunk:
            journal.has_faults |= "fault" in record
            if not record["attempts"]:  # it is kept already, or it never reached the model
                continue
            # A prover that broke off when it saw a challenge has had its chance, which the stated error must cover.
            if earlier := journal.broken_off(index):
                record["soundness_error"] = min(1.0, terms.soundness_error + earlier["soundness_error"])
            if "fault" not in record or (key and (record["claimed"] is not None or record["attempts"] > 1)):
                journal.add(index, record | ({"seal": _seal(key, record)} if key else {}))
        journal.replies.settle()
        if stopping.is_set():
            raise KeyboardInterrupt
        yield from (kept.pop(index, record) for index, record in chunk)


def _restored(system: ProofSystem, terms: Terms, entry: Entry, key: bytes | None) -> Record | None:
    """A claim is verified anew. An interactive proof cannot be, so its record has to bear this user's seal."""
    record = {name: value for name, value in entry.items() if name not in ("row", "seal")}
    if key:
        return record if entry.get("seal") == _seal(key, record) else None
    if not record.get("verified"):
        return refusal(record.get("reason"), terms) | record | {"verified": False, "answer": None}
    verdict = next(verify_claims(system, [record]))
    story = {name: record[name] for name in _STORY if name in record}
    return verdict | story if verdict["verified"] else None


def _seal(key: bytes, record: Record) -> str:
    return hmac.new(key, json.dumps(record, default=str).encode(), "sha256").hexdigest()


def _sealing_key() -> bytes:
    """Where it cannot be stored, a resumed job has another key, and asks again."""
    path = Path(os.path.expanduser(os.environ.get("XDG_STATE_HOME") or "~/.local/state"), "hf_selfprove", "seal")
    key = secrets.token_bytes(32)
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
        if stored := path.read_bytes():
            return stored
        path.write_bytes(key)
    return key


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _partial(output: Path) -> Path:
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


def _files(output: Path) -> list[Path]:
    return [path for path in (output, *output.rglob("*")) if path.is_file()]


def _digest(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in sorted(files):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
