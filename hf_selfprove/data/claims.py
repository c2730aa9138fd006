"""Verifying claims that were written down, with no model."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from hf_selfprove.data.files.row import FileRow
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.dialogue import Record, refusal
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
    error, claims = system.soundness_error, iter(claims)
    while chunk := list(islice(claims, _CHUNK)):
        records: dict[int, Record] = {}
        inputs: dict[int, Message] = {}
        for index, claim in enumerate(chunk):
            try:
                inputs[index] = parse_input(system, claim)
            except Reject as rejection:
                records[index] = refusal(rejection, error)
        dialogues = driver.run(system, RecordedProver([chunk[index] for index in inputs]), list(inputs.values()))
        records.update(zip(inputs, [dialogue.record(1, error) for dialogue in dialogues], strict=True))
        yield from map(records.__getitem__, range(len(chunk)))


def parse_input(system: ProofSystem, row: object) -> Message:
    """The input of a row that is one, or that holds one under `input`. A row that could not be read is a `Reject`."""
    if isinstance(row, Reject):
        raise row
    if isinstance(row, (dict, Mapping)) and "input" in row and not system.input_type.field_names() <= row.keys():
        row = row["input"]
    x = system.input_type.parse(row)
    system.admit(x)
    return x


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
