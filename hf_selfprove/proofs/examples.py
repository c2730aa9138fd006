"""A system's written examples, which need not hold at other parameters than its default ones."""

from collections.abc import Mapping
from typing import Any

from hf_selfprove.proofs import driver
from hf_selfprove.proofs.messages import Reject
from hf_selfprove.proofs.provers import RecordedProver
from hf_selfprove.proofs.system import ProofSystem, chosen_parameters


def examples_of(system: ProofSystem) -> list[Mapping[str, Any]]:
    """At the default parameters all, so that a faulty one shows. At others, those that the verifier accepts."""
    if not chosen_parameters(system):
        return list(system.examples)
    return [] if system.is_interactive else [example for example in system.examples if _holds(system, example)]


def _holds(system: ProofSystem, example: Mapping[str, Any]) -> bool:
    try:
        system.admit(x := system.input_type.parse(example.get("input")))
    except Reject:
        return False
    return driver.run(system, RecordedProver([example]), [x])[0].accepted
