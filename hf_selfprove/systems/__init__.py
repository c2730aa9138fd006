"""The registry of installed proof systems. A model names one of these, and never supplies code."""

from collections.abc import Mapping
from typing import Any

from hf_selfprove.errors import unknown
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.settings import validated
from hf_selfprove.systems.gcd.system import Gcd

SYSTEMS: dict[str, type[ProofSystem]] = {Gcd.name: Gcd}


def get_system(name: str, parameters: Mapping[str, Any] | None = None) -> ProofSystem:
    if name not in SYSTEMS:
        raise unknown("proof system", name, SYSTEMS)
    return validated(SYSTEMS[name], parameters or {}, "system.parameters")
