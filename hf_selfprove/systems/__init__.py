"""The installed proof systems. A model names one of these, and never supplies code.

Each module or package here is one system, which it gives as `SYSTEM`. Only the one that is asked for is imported.
"""

from collections.abc import Mapping
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from hf_selfprove.errors import unknown
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.settings import validated

SYSTEMS: dict[str, type[ProofSystem]] = {}
_MODULES = {module.name.replace("_", "-"): module.name for module in iter_modules(__path__) if module.name[0] != "_"}


def system_names() -> list[str]:
    return sorted({*SYSTEMS, *_MODULES})


def get_system(name: str, parameters: Mapping[str, Any] | None = None) -> ProofSystem:
    if name not in SYSTEMS:
        if name not in _MODULES:
            raise unknown("proof system", name, system_names())
        SYSTEMS[name] = import_module(f"{__name__}.{_MODULES[name]}").SYSTEM
    return validated(SYSTEMS[name], parameters or {}, "system.parameters")
