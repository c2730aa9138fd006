"""Rows from arguments or a file, and their records on standard output or in a file."""

import logging
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import tee
from pathlib import Path
from typing import Any

import typer
from pydantic_core import to_json

from hf_selfprove.data.claims import claim_columns, parse_input, verify_claims, with_proofs
from hf_selfprove.data.files import read_rows
from hf_selfprove.data.files.output import check_output, record_writer
from hf_selfprove.data.files.row import FileRow
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.dialogue import Record
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proofs.provers import require_replayable
from hf_selfprove.proofs.system import ProofSystem

logger = logging.getLogger(__name__)
Judge = Callable[[Iterator[object]], Any]


@dataclass
class Job:
    """Where rows come from and where their records go. Refuses what it can before a model is loaded."""

    values: Sequence[str] | None
    file: str | None
    as_json: bool = False
    output: Path | None = None
    shows_dialogues: bool = False

    def __post_init__(self) -> None:
        for value in self.values or ():
            if re.match(r"--|-[A-Za-z]", value):
                raise SelfProveError(f"No such option: {value}. See --help.")
        if bool(self.values) == bool(self.file):
            raise SelfProveError("Give either values as arguments, or --file. See --help.")
        if self.file and self.file != "-" and not os.path.exists(self.file):
            raise SelfProveError(f"There is no file {self.file}. Check the path.")
        if self.output:
            check_output(self.output, self.file)

    def prove(self, system: ProofSystem, prover: Judge) -> None:
        self._report(system, self._rows(system, list(system.input_type.model_fields)), prover, of_claims=False)

    def verify(self, system: ProofSystem) -> None:
        require_replayable(system)
        rows = with_proofs(system, self._rows(system, claim_columns(system)))
        self._report(system, rows, lambda claims: verify_claims(system, claims), of_claims=True)

    def usable_inputs(self, system: ProofSystem) -> list[Message]:
        return [x for x, _ in self._usable(system)]

    def _usable(self, system: ProofSystem) -> list[tuple[Message, Any]]:
        usable = []
        for row in self._rows(system, list(system.input_type.model_fields)):
            try:
                usable.append((parse_input(system, row.data), row))
            except Reject as rejection:
                logger.warning("Skipped %s", row.locate(rejection))
        if not usable:
            raise SelfProveError(f"{self.file} holds no usable input.")
        return usable

    def _rows(self, system: ProofSystem, columns: list[str]) -> Iterable[FileRow]:
        if self.file:
            return read_rows(self.file, columns, system)
        values = self.values or ()
        if len(values) % len(columns):
            raise SelfProveError(f"Got {len(values)} value(s), but a row takes {len(columns)}: {' '.join(columns)}.")
        rows = (dict(zip(columns, values[start:], strict=False)) for start in range(0, len(values), len(columns)))
        return [FileRow(None, row, row) for row in rows]

    def _report(self, system: ProofSystem, rows: Iterable[FileRow], judge: Judge, of_claims: bool) -> None:
        """Give out the record of each row, and exit with 1 if any is not verified."""
        rows, ahead = tee(rows)
        show = _json if self.as_json else _dialogue if self.shows_dialogues else None if self.output else _line
        total = verified = 0
        faults: Counter[str] = Counter()
        with record_writer(self.output, system, of_claims) if self.output else nullcontext() as write:
            for row, record in zip(rows, judge(row.data for row in ahead), strict=True):
                if not record["verified"]:
                    faults.update([record["reason"]] if "fault" in record else ())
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
        require_no_faults(faults)
        if verified < total:
            raise typer.Exit(1)


def require_no_faults(faults: Mapping[str, int]) -> None:
    """For after the finished rows have been given out."""
    if faults:
        raise SelfProveError(
            f"The server failed on {sum(faults.values())} row(s), which are not rejections; any others are kept. "
            f"Most had {max(faults, key=faults.__getitem__)}."
        )


def _json(record: Record) -> str:
    return to_json(record, ensure_ascii=True).decode()


def _line(record: Record) -> str:
    asked = f"{_fields(record['input'])}  " if record["input"] else ""
    if record["verified"]:
        error, proof = record["soundness_error"], record["proof"]
        notes = [_fields(proof)] * (proof is not None) + [f"soundness error {error:.2g}"] * (error > 0)
        return f"{asked}answer={_fields(record['answer'])}  verified" + (f"  ({'; '.join(notes)})" if notes else "")
    return f"{asked}{'FAULT' if 'fault' in record else 'NOT VERIFIED'}: {record['reason']}"


def _dialogue(record: Record) -> str:
    lines, latest = [], None
    repeated = any((entry["repetition"] or 0) > 1 for entry in record["dialogue"])
    for entry in record["dialogue"]:
        if repeated and entry["repetition"] != latest:
            lines.append(f"repetition {(latest := entry['repetition'])}")
        said = "(no readable message)" if entry["message"] is None else _fields(entry["message"])
        lines.append(f"  {entry['speaker'] + ':':<9} {said}")
    return "\n".join([*lines, _line(record)])


def _fields(data: object) -> str:
    """Lists are written without spaces, as they can be typed in an argument."""
    if isinstance(data, dict):
        shown = {key: value for key, value in data.items() if value is not None and value != []}
        return " ".join([_fields(v) if isinstance(v, dict) else f"{key}={_fields(v)}" for key, v in shown.items()])
    is_word = isinstance(data, str) and data.isprintable() and " " not in data and data
    return str(data) if is_word else to_json(data).decode()
