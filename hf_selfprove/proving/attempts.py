"""Asking a prover again, with fresh samples, for the inputs on which it was rejected."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hf_selfprove.proofs import driver
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.messages import Message
from hf_selfprove.proofs.system import ProofSystem


def last_attempts(
    system: ProofSystem,
    prover: Any,
    inputs: Sequence[Message],
    keys: Sequence[str],
    attempts: int,
    seeded_coins: bool = False,
) -> list[tuple[Dialogue, int]]:
    """For each input, its last dialogue and that attempt's number. A fault ends its attempts."""
    latest: dict[int, tuple[Dialogue, int]] = {}
    pending = list(range(len(inputs)))
    for attempt in range(1, attempts + 1):
        names = [f"{keys[index]}/{attempt}" for index in pending]
        dialogues = driver.run(system, prover, [inputs[index] for index in pending], names, seeded_coins=seeded_coins)
        latest |= {index: (dialogue, attempt) for index, dialogue in zip(pending, dialogues, strict=True)}
        if not (pending := [i for i, d in zip(pending, dialogues, strict=True) if not (d.accepted or d.fault)]):
            break
        if getattr(prover, "temperature", None) == 0:  # greedy decoding would only repeat itself
            prover = replace(prover, temperature=1.0)
    return [latest[index] for index in range(len(inputs))]
