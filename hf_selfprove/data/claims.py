"""Verifying claims that were written down, with no model."""

from collections.abc import Iterable, Iterator, Mapping, Set
from difflib import get_close_matches
from itertools import islice
from typing import Any

from hf_selfprove.data.files.row import FileRow
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.dialogue import Record, Terms, refusal
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proofs.provers import RecordedProver, require_replayable
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.settings import record_type
from hf_selfprove.systems import Source, get_system

_CHUNK = 128


def verify(system: Source, claim: Mapping[str, Any]) -> Record:
    """The verdict on a record with `input`, `answer` and `proof`. Its own `verified` is ignored.

    >>> verify("gcd", {"input": {"a": 12, "b": 18}, "answer": 3, "proof": {"u": 1, "v": -1}})["reason"]
    'u*a + v*b is not the answer'
    """
    return next(verify_claims(get_system(system), [claim]))


def verify_claims(system: ProofSystem, claims: Iterable[object]) -> Iterator[Record]:
    """One record a claim, in order."""
    require_replayable(system)
    terms, claims = Terms.of(system), iter(claims)
    while chunk := list(islice(claims, _CHUNK)):
        records: dict[int, Record] = {}
        inputs: dict[int, Message] = {}
        for index, claim in enumerate(chunk):
            try:
                inputs[index] = parse_input(system, claim)
            except Reject as rejection:
                records[index] = refusal(rejection, terms)
        dialogues = driver.run(system, RecordedProver([chunk[index] for index in inputs]), list(inputs.values()))
        records.update(zip(inputs, [dialogue.record(1, terms) for dialogue in dialogues], strict=True))
        yield from map(records.__getitem__, range(len(chunk)))


def parse_input(system: ProofSystem, row: object) -> Message:
    """The input of a row that is one, or that holds one under `input`. A row that could not be read is a `Reject`."""
    if isinstance(row, Reject):
        raise row
    kind = system.input_type
    if isinstance(row, (dict, Mapping)) and "input" in row:
        if "soundness_error" in row or not kind.field_names() <= row.keys():  # a record's own keys are no fields
            row = row["input"]
        elif isinstance(row["input"], Mapping | Message) and kind.parse(row["input"]) != kind.parse(row):
            raise Reject("the row gives two inputs, one under `input` and one beside it")
    x = kind.parse(row)
    if isinstance(row, (dict, Mapping)) and not kind.field_names() <= row.keys():
        _refuse_misspelling(kind.field_names(), row)
    system.admit(x)
    return x


def _refuse_misspelling(fields: Set[str], row: Mapping[Any, Any]) -> None:
    """A misspelt key must not give way to a default, which is another question."""
    others = [str(key) for key in row if key not in fields and key not in ("answer", "proof")]
    for field in sorted(fields - row.keys()):
        if near := get_close_matches(field, others, n=1, cutoff=0.75):
            raise Reject(f"{field} is missing, and {near[0]!r} may stand for it; correct that key, or give both")


def proof_fields(system: ProofSystem) -> list[str]:
    proof_type = record_type(system.claim_type, "proof")
    return list(proof_type.model_fields) if proof_type else []


def claim_columns(system: ProofSystem) -> list[str]:
    """In a flat row, the proof's fields stand beside the answer."""
    has_proof = system.claim_type.model_fields["proof"].annotation is not Any
    return [*system.input_type.model_fields, "answer", *(proof_fields(system) or ["proof"] * has_proof)]


def with_proofs(system: ProofSystem, rows: Iterable[FileRow]) -> Iterator[FileRow]:
    """Gathers a flat row's proof into the record that the verifier reads."""
    fields = proof_fields(system)
    for row in rows:
        data = row.data
        if fields and isinstance(data, dict) and "proof" not in data:
            proof = {name: data[name] for name in fields if name in data}
            row = FileRow(row.number, data | {"proof": proof or None}, row.cells, row.unit)
        yield row
