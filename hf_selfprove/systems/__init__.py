"""The proof systems that can be named. A model names one of these, and never supplies code.

Each package here is one system, which it gives as `SYSTEM`. Other packages add theirs through entry points,
and a caller can name a Python file. Only the one that is asked for is imported.
"""

import os
from collections.abc import Mapping
from importlib import import_module
from pkgutil import iter_modules
from typing import Any
from weakref import WeakValueDictionary

from hf_selfprove.errors import SelfProveError, unknown
from hf_selfprove.proofs.system import ProofSystem, parameters_of
from hf_selfprove.settings import validated
from hf_selfprove.systems import plugins
from hf_selfprove.systems.plugins import fault_of_a_user as fault_of_a_user
from hf_selfprove.systems.plugins import origin_of as origin_of

Source = str | os.PathLike[str] | type[ProofSystem] | ProofSystem
"""What a caller may give for a system: its name, its file, its class, or an instance."""

SYSTEMS: dict[str, type[ProofSystem]] = {}
_OBJECTS: dict[type[ProofSystem], ProofSystem] = {}
"""The object that the caller last passed, for each class of their own. A copy would lack its private attributes."""
_BUILT: WeakValueDictionary[int, ProofSystem] = WeakValueDictionary()
"""Objects that were made here from parameters, as a recipe's are. They hold for that one use."""
_MODULES = {module.name.replace("_", "-"): module.name for module in iter_modules(__path__) if module.ispkg}


def system_names() -> list[str]:
    return sorted({*SYSTEMS, *_MODULES, *plugins.entry_points()})


def is_known(name: str) -> bool:
    return name in SYSTEMS or name in _MODULES or name in plugins.entry_points()


def get_system(source: Source, parameters: Mapping[str, Any] | None = None) -> ProofSystem:
    """Only a caller may supply `source`, since a file is run. What a model names is checked to be a bare name."""
    kind = _class_of(source)
    if isinstance(source, ProofSystem):
        if parameters:
            raise SelfProveError("A system's object has its parameters already. Leave out `parameters=`.")
        system = source
    elif source == kind.name and kind in _OBJECTS and _has(_OBJECTS[kind], parameters or {}):
        system = _OBJECTS[kind]
    else:
        system = validated(kind, parameters or {}, "system.parameters")
        _BUILT[id(system)] = system
    return plugins.require_right_types(system)


def register(source: Source) -> str:
    """The system's name, which models may use from now on. It never takes the place of an installed one."""
    kind = _class_of(source)
    if kind.name not in _MODULES and kind.name not in plugins.entry_points():
        SYSTEMS[kind.name] = kind
        if isinstance(source, ProofSystem):
            _OBJECTS.update({} if id(source) in _BUILT else {kind: source})
        elif source != kind.name:
            _OBJECTS.pop(kind, None)
    elif not plugins.is_same(_named(kind.name), kind):
        raise SelfProveError(
            f"Another system named {kind.name!r} is installed, so a model could not tell the two apart. Give yours "
            "another `name`, or name the installed one."
        )
    return kind.name


def _has(system: ProofSystem, parameters: Mapping[str, Any]) -> bool:
    own = saved_parameters(system)
    return all(key in own and own[key] == value for key, value in parameters.items())


def saved_parameters(system: ProofSystem) -> dict[str, Any]:
    """As a model records them."""
    return system.model_dump(include={"repetitions"}) | parameters_of(system)


def _class_of(source: Source) -> type[ProofSystem]:
    if isinstance(source, type | ProofSystem):
        return plugins.require_well_formed(source if isinstance(source, type) else type(source))
    return _named(source) if isinstance(source, str) and not plugins.is_file_name(source) else plugins.from_file(source)


def _named(name: str) -> type[ProofSystem]:
    if name not in SYSTEMS:
        if name in _MODULES:
            SYSTEMS[name] = import_module(f"{__name__}.{_MODULES[name]}").SYSTEM
        elif name in plugins.entry_points():
            SYSTEMS[name] = plugins.from_entry_point(name)
        else:
            raise SelfProveError(f"{unknown('proof system', name, system_names())} A file's name must end in .py.")
    return SYSTEMS[name]
