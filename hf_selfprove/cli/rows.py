"""Rows from arguments or a file, and their records on standard output or in a file."""

import logging
import os
import re
import signal
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import tee
from pathlib import Path
from typing import Any

import typer
from pydantic_core import to_json

from hf_selfprove.cli.options import as_flags
from hf_selfprove.data.claims import claim_columns, verify_claims, with_proofs
from hf_selfprove.data.files import read_rows
from hf_selfprove.data.files.output import check_output, record_writer
from hf_selfprove.data.files.row import FileRow
from hf_selfprove.errors import SelfProveError
from hf_selfprove.launch import stopping
from hf_selfprove.proofs.dialogue import Record
from hf_selfprove.proofs.display import dialogue_lines, verdict_line
from hf_selfprove.proofs.provers import require_replayable
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proofs.values import Cell
from hf_selfprove.writing import check_writable

logger = logging.getLogger(__name__)
Judge = Callable[[Iterator[object]], Any]


@dataclass
class Job:
    """Where rows come from and where their records go. Bad arguments are refused before a model is loaded."""

    values: Sequence[str] | None
    file: str | None
    as_json: bool = False
    output: Path | None = None
    overwrite: bool = False
    shows_dialogues: bool = False
    certificate: str | None = None

    def __post_init__(self) -> None:
        for value in self.values or ():
            if re.match(r"--|-[A-Za-z]", value):
                raise SelfProveError(f"No such option: {value}. See --help.")
        if bool(self.values) == bool(self.file):
            raise SelfProveError("Give either values as arguments, or --file. See --help.")
        if self.certificate and not self.file:
            raise SelfProveError("--certificate is a solver's result for a problem's file. Name that with --file.")
        for file in self.file, self.certificate:
            if file and file != "-" and not os.path.exists(file):
                raise SelfProveError(f"There is no file {file}. Check the path.")
        if self.output:
            check_output(self.output, self.overwrite)
            check_writable(self.output.parent)

    def prove(self, model: str | None, options: dict[str, Any]) -> None:
        from hf_selfprove.proving.loading import load
        from hf_selfprove.proving.resuming import model_settings, open_journal, resumed_records

        pipeline = load(model, **options)
        system = pipeline.system
        rows = self._rows(system, list(system.input_type.model_fields))
        if not self.output:
            return _conclude(*self._report(system, rows, pipeline, of_claims=False))
        settings = model_settings(model, pipeline, options)
        with stoppable(), open_journal(self.output, pipeline.prover().system, settings) as journal:
            outcome = self._report(system, rows, lambda data: resumed_records(pipeline, journal, data), of_claims=False)
        _conclude(*outcome)

    def verify(self, system: ProofSystem) -> None:
        require_replayable(system)
        rows = with_proofs(system, self._rows(system, claim_columns(system)))
        _conclude(*self._report(system, rows, lambda claims: verify_claims(system, claims), of_claims=True))

    def _rows(self, system: ProofSystem, columns: list[str]) -> Iterable[FileRow]:
        if self.file:
            return read_rows(self.file, columns, system, certificate=self.certificate)
        values = list(map(Cell, self.values or ()))
        if len(values) % len(columns):
            raise SelfProveError(f"Got {len(values)} value(s), but a row takes {len(columns)}: {' '.join(columns)}.")
        rows = (dict(zip(columns, values[start:], strict=False)) for start in range(0, len(values), len(columns)))
        return [FileRow(None, row, row) for row in rows]

    def _report(
        self, system: ProofSystem, rows: Iterable[FileRow], judge: Judge, of_claims: bool
    ) -> tuple[bool, Counter[str]]:
        """Print or write the record of each row. Returns whether all are verified, and the faults."""
        rows, ahead = tee(rows)
        show = _json if self.as_json else _dialogue if self.shows_dialogues else None if self.output else verdict_line
        total = verified = 0
        faults: Counter[str] = Counter()
        with record_writer(self.output, system, of_claims, self.overwrite) if self.output else nullcontext() as write:
            for row, record in zip(rows, judge(row.data for row in ahead), strict=True):
                if "fault" in record:
                    record["reason"] = as_flags(record["reason"])
                    faults[next(iter(faults), None) or row.locate(record["reason"])] += 1  # only the first is shown
                if not record["verified"]:
                    record["reason"] = row.locate(record["reason"])
                if show:
                    sys.stdout.write(show(record) + "\n")
                if write:
                    write(row.cells, record)
                total += 1
                verified += record["verified"]
            if not total:
                raise SelfProveError("The file has no rows. Add them, below the header if it has one.")
        if total > 1 or self.output:
            logger.info("%d of %d rows verified.%s", verified, total, f" Wrote {self.output}." if self.output else "")
        return verified == total, faults


def _conclude(all_verified: bool, faults: Mapping[str, int]) -> None:
    require_verdicts(faults, "The other rows stand")
    if not all_verified:
        raise typer.Exit(1)


def require_verdicts(faults: Mapping[str, int], outcome: str, malformed: Sequence[str] = ()) -> None:
    """Fail the command if any row got no verdict. Call it after printing; `outcome` says what became of the rows."""
    causes = []
    if faults:
        count, first = sum(faults.values()), next(iter(faults)).rstrip(".")
        causes.append(f"The verifier or the server failed on {count:,} row(s). The first fault: {first}.")
    if malformed:
        causes.append(f"{len(malformed):,} row(s) are malformed. The first: {malformed[0].rstrip('.')}.")
    if causes:
        raise SelfProveError(f"{' '.join(causes)} {outcome}.")


@contextmanager
def stoppable() -> Iterator[None]:
    """A first Ctrl-C, SIGTERM or hangup lets the job keep the replies that it has, and a second stops it at once."""
    received: list[int] = []
    hangup = getattr(signal, "SIGHUP", None)  # Windows has none

    def stop(number: int, _: object) -> None:
        received.append(number)
        if len(received) > 1 and number != hangup:  # a closed terminal and its shell each send one
            raise KeyboardInterrupt
        stopping.set()
        logger.warning("Stopping, once the replies under way are kept. Another Ctrl-C gives those up.")

    numbers = [each for each in (signal.SIGINT, signal.SIGTERM, hangup) if each]
    numbers = [each for each in numbers if signal.getsignal(each) != signal.SIG_IGN]  # as under nohup
    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    except KeyboardInterrupt:
        raise typer.Exit(128 + (received or [signal.SIGINT])[0]) from None
    finally:
        stopping.clear()
        for number, handler in before.items():
            signal.signal(number, handler)


def _json(record: Record) -> str:
    return to_json(record, ensure_ascii=True).decode()


def _dialogue(record: Record) -> str:
    return "\n".join([*dialogue_lines(record), verdict_line(record)])
