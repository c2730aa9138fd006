"""Verified inference on a batch of rows, with fresh samples for the rejected ones."""

from collections.abc import Sequence
from dataclasses import replace

from hf_selfprove.data.claims import parse_input
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.dialogue import Record, refusal
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proving.prover import ModelProver
from hf_selfprove.proving.records import dialogue_entries


def prove_rows(
    prover: ModelProver, rows: Sequence[object], keys: Sequence[str], attempts: int, soundness_error: float, show: bool
) -> list[Record]:
    """One record a row, in order. A row that the model cannot be asked is refused with no attempt."""
    system = prover.codec.system
    records: dict[int, Record] = {}
    pending: dict[int, Message] = {}
    for index, row in enumerate(rows):
        x = None
        try:
            x = parse_input(system, row)
            prover.codec.annotation.prompt(x)
            pending[index] = x
        except Reject as rejection:
            records[index] = refusal(rejection, soundness_error, x) | ({"dialogue": []} if show else {})
    for attempt in range(1, attempts + 1):
        if not pending:
            break
        dialogues = driver.run(system, prover, list(pending.values()), [f"{keys[i]}/{attempt}" for i in pending])
        for index, dialogue in zip(list(pending), dialogues, strict=True):
            records[index] = dialogue.record(attempt, soundness_error)
            if show:
                records[index]["dialogue"] = dialogue_entries(prover.codec, dialogue)
            if dialogue.accepted:
                del pending[index]
        # Greedy decoding would only repeat itself.
        prover = replace(prover, temperature=prover.temperature or 1.0)
    return [records[index] for index in range(len(rows))]
