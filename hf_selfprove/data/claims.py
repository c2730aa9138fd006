"""Verifying claims that were written down, with no model."""

from collections.abc import Mapping
from typing import Any

from hf_selfprove.proofs import driver
from hf_selfprove.proofs.dialogue import Record, refusal
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proofs.provers import RecordedProver, require_replayable
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.systems import get_system


def verify(system: str, claim: Mapping[str, Any]) -> Record:
    """The verdict on a record with `input`, `answer` and `proof`. Its own `verified` is ignored.

    >>> verify("gcd", {"input": {"a": 12, "b": 18}, "answer": 3, "proof": {"u": 1, "v": -1}})["reason"]
    'u*a + v*b is not the answer'
    """
    return verify_claim(get_system(system), claim)


def verify_claim(system: ProofSystem, claim: object) -> Record:
    require_replayable(system)
    try:
        x = parse_input(system, claim)
    except Reject as rejection:
        return refusal(rejection, system.soundness_error)
    (dialogue,) = driver.run(system, RecordedProver([claim]), [x])
    return dialogue.record(1, system.soundness_error)


def parse_input(system: ProofSystem, row: object) -> Message:
    """The input of a row that is one, or that holds one under `input`. A row that could not be read is a `Reject`."""
    if isinstance(row, Reject):
        raise row
    if isinstance(row, Mapping) and "input" in row and not system.input_type.model_fields.keys() <= row.keys():
        row = row["input"]
    return system.input_type.parse(row)
