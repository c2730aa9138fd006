"""Rows from arguments or a file, and their records on standard output."""

import json
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import tee
from typing import Any

import typer

from hf_selfprove.data.claims import parse_input
from hf_selfprove.data.files import FileRow, read_rows
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.dialogue import Record
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.settings import nested_model

logger = logging.getLogger(__name__)


def check_source(values: Sequence[str] | None, file: str | None) -> None:
    """What can be refused before a model is loaded."""
    for value in values or ():
        if re.match(r"--|-[A-Za-z]", value):
            raise SelfProveError(f"No such option: {value}. See --help.")
    if bool(values) == bool(file):
        raise SelfProveError("Give either values as arguments, or --file. See --help.")
    if file and file != "-" and not os.path.exists(file):
        raise SelfProveError(f"There is no file {file}. Check the path.")


def inputs(system: ProofSystem, values: Sequence[str] | None, file: str | None) -> Iterable[FileRow]:
    return _rows(list(system.input_type.model_fields), values, file)


def claims(system: ProofSystem, values: Sequence[str] | None, file: str | None) -> Iterator[FileRow]:
    """In a flat row, the proof's fields stand beside the answer."""
    proof_type = nested_model(system.claim_type, "proof")
    proof = list(proof_type.model_fields) if proof_type else []
    for line, data in _rows([*system.input_type.model_fields, "answer", *proof], values, file):
        if isinstance(data, dict) and "proof" not in data and data.keys() & proof:
            data = data | {"proof": {name: data[name] for name in proof if name in data}}
        yield FileRow(line, data)


def usable_inputs(system: ProofSystem, file: str) -> list[Message]:
    usable = []
    for row in inputs(system, None, file):
        try:
            usable.append(parse_input(system, row.data))
        except Reject as rejection:
            logger.warning("Skipped %s", row.locate(rejection))
    if not usable:
        raise SelfProveError(f"{file} holds no usable input.")
    return usable


def report(rows: Iterable[FileRow], judge: Callable[[Iterator[object]], Any], as_json: bool) -> None:
    """Print the record that `judge` gives each row, and exit with 1 if any is not verified."""
    rows, ahead = tee(rows)
    total = verified = 0
    for row, record in zip(rows, judge(row.data for row in ahead), strict=True):
        if not record["verified"]:
            record["reason"] = row.locate(record["reason"])
        print(json.dumps(record) if as_json else _line(record))
        total += 1
        verified += record["verified"]
    if not total:
        raise SelfProveError("The file has a header and no rows. Add the rows below it.")
    if total > 1:
        logger.info("%d of %d rows verified.", verified, total)
    if verified < total:
        raise typer.Exit(1)


def _rows(columns: list[str], values: Sequence[str] | None, file: str | None) -> Iterable[FileRow]:
    if file:
        return read_rows(file, columns)
    assert values
    if len(values) % len(columns):
        raise SelfProveError(f"Got {len(values)} value(s), but a row takes {len(columns)}: {' '.join(columns)}.")
    starts = range(0, len(values), len(columns))
    return [FileRow(None, dict(zip(columns, values[start:], strict=False))) for start in starts]


def _line(record: Record) -> str:
    asked = f"{_fields(record['input'])}  " if record["input"] else ""
    if record["verified"]:
        return f"{asked}answer={record['answer']}  verified  ({_fields(record['proof'])})"
    return f"{asked}NOT VERIFIED: {record['reason']}"


def _fields(data: object) -> str:
    return " ".join(f"{key}={value}" for key, value in data.items()) if isinstance(data, dict) else str(data)
