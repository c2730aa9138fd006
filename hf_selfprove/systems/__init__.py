"""Finding a proof system. A model only names its system, and never supplies code.

Each package here is a built-in system, which it exports as `SYSTEM`. Other packages add theirs through entry points.
Only those two kinds have names: any other is given as a Python file, a class or an object. Only the system that is
asked for is imported.
"""

import os
import sys
from collections.abc import Mapping
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from hf_selfprove.errors import SelfProveError, unknown
from hf_selfprove.proofs.system import ProofSystem, parameters_of
from hf_selfprove.settings import validated
from hf_selfprove.systems import plugins
from hf_selfprove.systems.plugins import fault_of_a_user as fault_of_a_user
from hf_selfprove.systems.plugins import origin_of as origin_of

Source = str | os.PathLike[str] | type[ProofSystem] | ProofSystem
"""What a caller may give for a system: its name, its file, its class, or an instance."""

_MODULES = {module.name.replace("_", "-"): module.name for module in iter_modules(__path__) if module.ispkg}


def system_names() -> list[str]:
    return sorted({*_MODULES, *plugins.entry_points()})


def is_installed(name: str) -> bool:
    return name in _MODULES or name in plugins.entry_points()


def get_system(source: Source, parameters: Mapping[str, Any] | None = None) -> ProofSystem:
    """The system as an object, which callers pass on. Nothing is remembered, so no call affects a later one.

    Only a caller may supply `source`, since a file is run. What a model names is checked to be a bare name.
    """
    kind = system_class(source)
    if not isinstance(source, ProofSystem):
        source = validated(kind, parameters or {}, "system.parameters")
    elif parameters:
        raise SelfProveError("A system's object has its parameters already. Leave out `parameters=`.")
    return plugins.require_right_types(source)


def system_class(source: Source) -> type[ProofSystem]:
    """Every system passes through here, whichever way it is given."""
    if isinstance(source, type | ProofSystem):
        kind = plugins.require_well_formed(source if isinstance(source, type) else type(source))
    elif isinstance(source, str) and not plugins.is_file_name(source):
        kind = _installed(source)
    else:
        kind = plugins.from_file(source)
    if sys.flags.optimize and not plugins.is_built_in(kind):
        raise SelfProveError(
            f"The system {kind.name!r} cannot be used while Python skips `assert` statements, since its verifier "
            "could then accept a wrong answer. Run Python without -O or -OO, and unset PYTHONOPTIMIZE."
        )
    return kind


def recordable_class(source: Source) -> type[ProofSystem]:
    """The class, for a system that goes into a model's record or is matched with one. A record holds only its name."""
    kind = system_class(source)
    if is_installed(kind.name) and not plugins.is_same(_installed(kind.name), kind):
        raise SelfProveError(
            f"Another system named {kind.name!r} is installed, so a model could not tell the two apart. Give yours "
            "another `name`, or name the installed one."
        )
    return kind


def saved_parameters(system: ProofSystem) -> dict[str, Any]:
    """The parameters as a model records them."""
    return system.model_dump(include={"repetitions"}) | parameters_of(system)


def _installed(name: str) -> type[ProofSystem]:
    if name in _MODULES:
        return import_module(f"{__name__}.{_MODULES[name]}").SYSTEM
    if point := plugins.entry_points().get(name):
        return plugins.from_entry_point(point)
    raise SelfProveError(f"{unknown('proof system', name, system_names())} A file's name must end in .py.")
