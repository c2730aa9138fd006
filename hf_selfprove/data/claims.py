"""Verifying claims that were written down, with no model."""

import os
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from hf_selfprove.data.files import read_rows
from hf_selfprove.data.files.replies import COMPLETION, is_own_record, replies_in, reply_text
from hf_selfprove.data.files.row import FileRow, folded
from hf_selfprove.encoding.codec import read_text
from hf_selfprove.encoding.instructions import Json
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.dialogue import RECORD_KEYS, Dialogue, Record, Terms, refusal
from hf_selfprove.proofs.faults import rejection_by
from hf_selfprove.proofs.fields import misspelling
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proofs.prompts import with_prompt
from hf_selfprove.proofs.provers import RecordedProver, require_replayable
from hf_selfprove.proofs.reward import DatasetRow
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proofs.values import is_blank, native, parse_record
from hf_selfprove.systems import Source, get_system

_CHUNK = 128
_DEEPEST = 3  # levels of nested columns in which a field is looked for


def verify(system: Source, claim: Mapping[str, Any]) -> Record:
    """Judge one claim with the verifier alone. This loads no model and no torch.

    Args:
        system: A name, a Python file, a class or an object.
        claim: `input` with the claim's fields, or with `answer` and `proof` as in a record, or with a model's reply
            under a name such as `completion`, `response` or `messages`: text or chat messages that end with the claim
            in JSON. An `answer` beside a reply is a reference, and is not judged. A `verified` of its own is ignored.

    Returns:
        The record, whose `answer` is None unless it is `verified`.

    >>> verify("gcd", {"input": {"a": 12, "b": 18}, "answer": 3, "proof": {"u": 1, "v": -1}})["reason"]
    'u*a + v*b is not the answer'
    >>> verify("gcd", {"input": {"a": 12, "b": 18}, "completion": "So: {answer: 6, u: -1, v: 1}"})["answer"]
    6
    """
    return next(verify_claims(get_system(system), [claim]))


def verify_claims(system: ProofSystem, claims: Iterable[object]) -> Iterator[Record]:
    """A record for each claim, in order."""
    require_replayable(system)
    terms, columns, claims = Terms.of(system), set(claim_columns(system)), iter(claims)
    while chunk := list(islice(claims, _CHUNK)):
        records: dict[int, Record] = {}
        inputs: dict[int, Message] = {}
        for index, claim in enumerate(chunk):
            try:
                inputs[index] = parse_input(system, claim)
            except Reject as rejection:
                records[index] = refusal(rejection, terms)
        prover = RecordedProver([claim_in(system, x, chunk[index], columns) for index, x in inputs.items()])
        dialogues = driver.run(system, prover, list(inputs.values()))
        records.update(zip(inputs, [dialogue.record(1, terms) for dialogue in dialogues], strict=True))
        yield from map(records.__getitem__, range(len(chunk)))


def items_of(rows: Any) -> Iterable[Any]:
    """The rows of any iterable, DataFrame or torch Dataset. A torch Dataset need not raise at its end."""
    if hasattr(rows, "iterrows"):
        return list(rows.to_dict("records"))
    return rows if isinstance(rows, Iterable) else map(rows.__getitem__, range(len(rows)))


def input_rows(system: ProofSystem, source: Any) -> Iterator[FileRow]:
    """The rows of a file of inputs, or the caller's own. For a reward function, a row may be a bare prompt."""
    if isinstance(source, Mapping):
        raise SelfProveError("A dataset is given as a mapping, such as a DatasetDict. Give one of its splits.")
    if isinstance(source, str | os.PathLike):
        yield from read_rows(os.fspath(source), list(system.input_type.model_fields), system)
        return
    for number, row in enumerate(items_of(source), start=1):
        key = "prompt" if system.input_type is DatasetRow and not isinstance(row, Message) else "input"
        cells = dict(row) if isinstance(row, Mapping) else {key: row}
        yield FileRow(number, cells, cells, "row")


def claim_in(system: ProofSystem, x: Message, row: Any, columns: Collection[str]) -> object:
    """What the row's reply claims, or else the row itself. `columns` are the system's `claim_columns`."""
    if not (isinstance(row, (dict, Mapping)) and (replies := replies_in(row, columns))):
        is_reference = isinstance(x, DatasetRow) and not (isinstance(row, Mapping) and is_own_record(row))
        if is_reference:
            return Reject(f"the row has no reply; give it under {COMPLETION!r}")
        names = system.claim_type.fields_beside_answer()
        is_flat = names and isinstance(row, Mapping) and ("proof" in names or row.get("proof") is None)
        fault = is_flat and misspelling(names, row, [*columns, *RECORD_KEYS, "prompt"])
        return Reject(fault) if fault else row
    if isinstance(x, DatasetRow) and COMPLETION in replies:  # the reward function may read any other as a reference
        replies = {COMPLETION: replies[COMPLETION]}
    try:
        claim = read_text(Json(system=system), Dialogue(x, system.claim_type), reply_text(replies))
    except Reject as rejection:
        claim = rejection
    if isinstance(claim, Reject) and list(replies) != [COMPLETION]:  # the user may not have meant it as a reply
        return Reject(f"under {' and '.join(map(repr, replies))}, {claim}")
    return claim


def parse_input(system: ProofSystem, row: object) -> Message:
    """The input of a row that is one, or that holds one under `input`. A row that could not be read is a `Reject`."""
    if isinstance(row, Reject):
        raise row
    x = None
    try:
        system.admit(x := _parsed(system, row))
    except BaseException as error:  # even an error in the system's own code costs this row alone
        raise rejection_by(system, error, x, is_verifier=False) from None
    return x


def _parsed(system: ProofSystem, row: Any) -> Message:
    kind = system.input_type
    if kind is DatasetRow or not isinstance(row, (dict, Mapping)):
        return kind.parse(row)
    fields, prompt = kind.field_names(), row.get("prompt")
    if "input" in row:
        # In one of our own records, a key such as `system` is not a field of the input.
        row = row["input"] if "soundness_error" in row or fields.isdisjoint(row) else _one_input(kind, row)
    elif not fields <= row.keys():
        row = _with_nested(kind, row)
    x = kind.parse(row)
    is_partial = isinstance(row, (dict, Mapping)) and not fields <= row.keys()
    if is_partial and (fault := misspelling(fields, row, ["prompt", "proof", *claim_columns(system)])):
        raise Reject(fault)
    return x if prompt is None or "prompt" in fields or is_blank(prompt) else with_prompt(x, prompt)


def _with_nested(kind: type[Message], row: Mapping[str, Any]) -> Mapping[str, Any]:
    """A row that lacks a required field may hold its input in nested columns, as verl's and reasoning-gym's do."""
    if all(name in row for name, field in kind.model_fields.items() if field.is_required()):
        return row
    missing, found = kind.field_names() - row.keys(), dict[str, Any]()
    others = {
        name: cell for name, cell in row.items() if name not in (*kind.model_fields, "answer", "proof", "claimed")
    }
    for name, value in _nested_cells(others, missing):
        if found.setdefault(name, value) != value:
            raise Reject(f"{name} has different values in two nested columns; give it a column of its own")
    return {**row, **found}


def _nested_cells(record: Mapping[str, Any], wanted: Container[str], depth: int = 0) -> Iterator[tuple[str, Any]]:
    for name, cell in record.items():
        if name in wanted:
            yield from [] if cell is None else [(name, native(cell))]  # Arrow pads with the keys of other rows
        elif depth < _DEEPEST and isinstance(inner := parse_record(cell), Mapping):
            yield from _nested_cells(inner, wanted, depth + 1)


def _one_input(kind: type[Message], row: Mapping[str, Any]) -> object:
    """The input of a row that has both an `input` key and input fields beside it. The two have to agree."""
    inner, beside = row["input"], kind.field_names() & row.keys()
    if all(name in beside for name, field in kind.model_fields.items() if field.is_required()):
        if not isinstance(inner, Mapping | Message):
            return row
    elif isinstance(inner, Mapping):  # other columns, such as a dataset's `prompt`, may share a field's name
        beside -= inner.keys()
    else:
        return inner
    nested = kind.parse(inner)
    if nested != kind.parse(dict(nested) | {name: row[name] for name in beside}):
        raise Reject("the row gives two inputs, one under `input` and one beside it")
    return inner


def claim_columns(system: ProofSystem) -> list[str]:
    """The columns of a claim in a table: the input's fields, the answer, and the proof's fields."""
    claim = system.claim_type
    return [*system.input_type.model_fields, "answer", *(claim.fields_of_proof() or ["proof"] * claim.has_a_proof())]


def with_proofs(system: ProofSystem, rows: Iterable[FileRow]) -> Iterator[FileRow]:
    """The rows, with the columns of the proof's fields gathered under `proof`, where the verifier reads them."""
    fields = system.claim_type.fields_of_proof()
    if not fields or "proof" in fields:  # a column named `proof` is then one field among several
        yield from rows
        return
    known = claim_columns(system)
    for row in rows:
        if isinstance(data := row.data, dict):
            try:
                if "proof" not in data:
                    proof = {name: data[name] for name in fields if name in data}
                    if len(proof) < len(fields) and proof and (fault := misspelling(fields, data, known)):
                        raise Reject(fault)
                    row = FileRow(row.number, data | {"proof": proof or None}, row.cells, row.unit)
                elif type(proof := data["proof"]) is dict and (lower := folded(proof)) is not proof:
                    row = row._replace(data=data | {"proof": lower})
            except Reject as rejection:
                row = row._replace(data=rejection)
        yield row
