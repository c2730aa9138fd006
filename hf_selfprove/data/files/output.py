"""Records written to a CSV or JSON lines file, beside the user's own columns."""

import csv
import json
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from hf_selfprove.data.files.replies import is_own_record, replies_in
from hf_selfprove.data.files.row import FORMULA, column_fields, distinct
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.dialogue import RECORD_KEYS, Record
from hf_selfprove.proofs.fields import is_text_union
from hf_selfprove.proofs.reward import RewardSystem
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proofs.values import as_cell
from hf_selfprove.writing import check_file, whole_file

_TERMS = ("system", "parameters")  # the keys of a record that say which verifier judged it
_JSON_ONLY = ("tokens_read", "tokens_written", "dialogue")
_NUMBER = re.compile(r"[-+]?[0-9]+([.,][0-9]+)?")
Writer = Callable[[Mapping[str, Any], Record], None]


def check_output(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".csv", ".jsonl"):
        raise SelfProveError(f"Cannot tell the format of {path}. End its name with .csv or .jsonl.")
    check_file(path, overwrite)


@contextmanager
def record_writer(path: Path, system: ProofSystem, of_claims: bool, overwrite: bool) -> Iterator[Writer]:
    """Yield a function that writes a row's cells and its record. The file appears only if the block succeeds.

    `of_claims` says that the rows hold claims, as for `verify`, and not only inputs.
    """
    is_csv = path.suffix.lower() == ".csv"
    layout, to_json = _Layout(system, of_claims, is_csv), json.JSONEncoder(default=str).encode
    with (
        whole_file(path, overwrite) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        if is_csv:
            with _csv_writer(file, layout.columns, draft.parent) as write:
                yield lambda cells, record: write(layout.user_cells(cells, record) | layout.flat(record))
        else:
            yield lambda cells, record: print(to_json(layout.user_cells(cells, record) | record), file=file)


class _Layout:
    """Which of the user's cells are written beside a record, and under what names."""

    def __init__(self, system: ProofSystem, of_claims: bool, is_csv: bool) -> None:
        self._inputs, proof = list(system.input_type.model_fields), list(system.claim_type.fields_of_proof())
        self._fields = {*self._inputs, *proof}
        self._claim = {"answer", *(proof or ["proof"])} if of_claims else set()
        # If the input or the proof has a field named `system`, the record's own `system` goes in the column `system_2`.
        self._terms = dict(zip(_TERMS, distinct(_TERMS, [*self._inputs, *proof]), strict=True))
        parts = {"input": self._inputs, "proof": proof or ["proof"]}
        self.columns = [name for key in RECORD_KEYS for name in parts.get(key, [self._terms.get(key, key)])]
        score = ["score"] if isinstance(system, RewardSystem) else []
        self.columns += score
        # A user's column that has one of the record's names gets a number.
        names = {*RECORD_KEYS, *self._terms.values(), *proof, *score, "fault"}
        self._reserved = names - {*self._inputs} if is_csv else names | {*_JSON_ONLY}
        self._flattened = ["input", "proof"] if proof else ["input"]
        fields = column_fields(system)
        fields["claimed"] = fields["answer"]
        self._text_unions = [name for name, field in fields.items() if is_text_union(field.annotation)]

    def user_cells(self, cells: Mapping[str, Any], record: Record) -> dict[str, str]:
        """The user's cells that the record does not repeat, as text. They include those of a malformed input."""
        repeated = {*self._inputs} if record["input"] else set()
        if record["claimed"] is not None and not (self._claim and replies_in(cells, self._fields)):
            repeated |= self._claim
        if is_own := is_own_record(cells):  # its old verdict is being replaced
            terms = {*(_TERMS if "input" in cells else self._terms.values())}
            repeated |= {"verified", "reason", "attempts", "soundness_error", "fault", *_JSON_ONLY}
            repeated |= {"claimed"} if _text(cells.get("claimed")) == _text(record["claimed"]) else set()
            repeated |= terms if terms <= cells.keys() else set()
        kept: dict[str, str] = {}
        for name, cell in cells.items():
            lower = name.strip().lower()
            if lower in {"input", "proof"} - self._fields and isinstance(cell, dict) and record[lower]:
                kept |= {f"{name}.{k}": _text(v) for k, v in cell.items() if k.strip().lower() not in repeated}
            elif lower not in repeated and not (is_own and lower in self._reserved and cell in ("", None)):
                kept[lower if lower in self._inputs else name] = _text(cell)
        return dict(zip(distinct(kept, self._reserved), kept.values(), strict=True))

    def flat(self, record: Record) -> dict[str, str]:
        """The record as the cells of a CSV, in which each field of the input and the proof has a column."""
        cells: dict[str, Any] = {}
        for key, value in record.items():
            cells |= value if key in self._flattened and value else {self._terms.get(key, key): value}
        cells |= {name: as_cell(cells[name]) for name in self._text_unions if cells.get(name) is not None}
        return {name: _text(cells[name]) for name in [*self.columns, "fault"] if name in cells}


@contextmanager
def _csv_writer(file: TextIO, last: list[str], folder: Path) -> Iterator[Callable[[dict[str, str]], None]]:
    """Yield a function that writes a row. The header ends with the columns `last`.

    Rows wait in a temporary file until the header is known, since any row of a JSON input may bring a new column.
    """
    seen: dict[str, str] = {}
    with tempfile.TemporaryFile("w+", encoding="utf-8", dir=folder) as waiting:

        def write(row: dict[str, str]) -> None:
            seen.update(row)
            print(json.dumps(row), file=waiting)

        yield write
        waiting.seek(0)
        header = [name for name in seen if name not in last] + last
        writer = csv.writer(file)
        writer.writerow(map(_escaped, header))
        writer.writerows([_escaped(row.get(name, "")) for name in header] for row in map(json.loads, waiting))


def _text(cell: object) -> str:
    if isinstance(cell, bool | dict | list):
        return json.dumps(cell, default=str, ensure_ascii=False)
    return "" if cell is None else str(cell)


def _escaped(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    return f"'{text}" if FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
