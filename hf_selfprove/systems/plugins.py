"""Users' systems, from a file or an entry point: loading them, and refusing one that could not work."""

import hashlib
import inspect
import os
import re
import sys
import traceback
from collections.abc import Mapping, Sequence
from os.path import expanduser
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from pydantic import PydanticUserError

from hf_selfprove.errors import SelfProveError, first_line
from hf_selfprove.proofs.dialogue import VERDICT_KEYS
from hf_selfprove.proofs.faults import SystemFault, blame, source_files
from hf_selfprove.proofs.messages import Claim, Message, is_message
from hf_selfprove.proofs.reward import RewardSystem
from hf_selfprove.proofs.system import NAME, ProofSystem, RepeatedSystem
from hf_selfprove.systems.imports import local_imports

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "hf_selfprove.systems"
# Begins the name of each module that is made from a user's file.
_PREFIX = "hf_selfprove_system_"
_RESERVED = ("runs", "once", "defines", "rightness", "check_bound", "is_interactive", "total_soundness_error")
_PROPERTY_TYPES: dict[str, tuple[Any, str]] = {
    "rounds": (int, "an integer"),
    "repetition_error": (int | float, "a float"),
    "soundness_error": (int | float, "a float"),
    "bounds": (Sequence, "three integers"),
}
_LIMITS = {"verify_timeout": (int, float), "solve_timeout": (int, float), "verify_workers": (int,)}


def is_file_name(source: str) -> bool:
    return source.lower().endswith(".py")


def entry_points() -> "dict[str, EntryPoint]":
    from importlib import metadata  # slow, and a built-in system does without it

    return {point.name: point for point in metadata.entry_points(group=GROUP)}


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith(f"{__package__}.")


def origin_of(kind: type[ProofSystem]) -> dict[str, Any]:
    """Where a verifier came from, as a model records it. Empty for a class that the caller handed over."""
    if is_built_in(kind):
        from importlib import metadata

        return {"package": "hf_selfprove", "version": metadata.version("hf_selfprove")}
    if kind.__module__.startswith(_PREFIX):
        return sys.modules[kind.__module__].__origin__
    point = entry_points().get(kind.name)
    if point and point.dist and is_same(from_entry_point(point), kind):
        return {"package": point.dist.name, "version": point.dist.version}
    return {}


def is_same(first: type, second: type) -> bool:
    """Whether two classes are one system. Running an installed system's file makes a second class of it."""
    files = [os.path.realpath(source_files(kind)[0]) for kind in (first, second)]
    return first is second or (first.__qualname__ == second.__qualname__ and files[0] == files[1])


def fault_of_a_user(error: BaseException) -> SystemFault | None:
    """The report of an error that has come through a user's system, such as from its sampler."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        kinds = _systems_defined_in(frame.f_globals)
        if kinds and not kinds[-1].__module__.startswith("hf_selfprove."):
            return blame(error, source_files(kinds[-1]), f"The system {kinds[-1].name!r}")
    return None


def from_file(source: str | os.PathLike[str]) -> type[ProofSystem]:
    """The system in a Python file, which is run again only if its content has changed."""
    path = Path(expanduser(source)).resolve()
    try:
        code = path.read_bytes()
    except OSError as error:
        raise SelfProveError(f"Cannot read the system {source}: {error.strerror}. Check the path.") from None
    name = _PREFIX + hashlib.sha256(os.fsencode(path) + code).hexdigest()[:16]
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        imports = {_name_in(path.parent, file): _digest(file.read_bytes()) for file in local_imports(path)}
        origin = {"file": _name_in(path.parent, path), "sha256": _digest(code), "imports": imports}
        vars(module).update(__file__=str(path), __origin__=origin)
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # as for a script, so that it can import a checker from beside it
        try:
            exec(compile(code, str(path), "exec"), vars(module))
        except (Exception, SystemExit) as error:
            del sys.modules[name]
            raise blame(error, [str(path)], "Importing the system") from error
    return require_well_formed(_only_system(sys.modules[name], source))


def _name_in(folder: Path, file: Path) -> str:
    return re.sub(r"[^A-Za-z0-9._/-]", "_", file.relative_to(folder).as_posix())


def _digest(code: bytes) -> str:
    return hashlib.sha256(code.replace(b"\r\n", b"\n")).hexdigest()


def from_entry_point(point: "EntryPoint") -> type[ProofSystem]:
    name = point.name
    assert point.dist
    try:
        kind = point.load()
    except (Exception, SystemExit) as error:
        files = [str(point.dist.locate_file(file)) for file in point.dist.files or ()]
        raise blame(error, [point.value, *files], f"Importing {name!r} from {point.dist.name}") from error
    if require_well_formed(kind).name != name:
        raise SystemFault(f"{point.dist.name} offers the system {kind.name!r} as {name!r}. Make the two names agree.")
    return kind


def _only_system(module: ModuleType, source: object) -> Any:
    if hasattr(module, "SYSTEM"):
        # The class of a RewardSystem is made for that one object, and has its threshold as the default.
        return type(module.SYSTEM) if isinstance(module.SYSTEM, RewardSystem) else module.SYSTEM
    found = _systems_defined_in(vars(module))
    if not found:
        raise SystemFault(
            f"{source} defines no proof system. Add a subclass of hf_selfprove.ProofSystem, or for a reward function "
            "the line `SYSTEM = hf_selfprove.RewardSystem(your_function)`."
        )
    if len(set(found)) > 1:
        raise SystemFault(f"{source} defines several proof systems. Pick one with `SYSTEM = {found[-1].__name__}`.")
    return found[0]


def _systems_defined_in(namespace: Mapping[str, Any]) -> list[type[ProofSystem]]:
    """The systems that a module writes itself. Abstract ones count only if it has no other."""
    found = [kind for kind in namespace.values() if _is_system(kind) and kind.__module__ == namespace.get("__name__")]
    found = [kind for kind in found if not kind.__pydantic_generic_metadata__["origin"]]  # ProofSystem[Input, Answer]
    return [kind for kind in found if not inspect.isabstract(kind)] or found


def _is_system(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, ProofSystem)


def require_well_formed(kind: Any) -> type[ProofSystem]:
    """Refuse a class that could not work as a system, with what to change."""
    if not _is_system(kind):
        raise SystemFault(f"{kind!r} is not a subclass of hf_selfprove.ProofSystem.")
    try:
        cause = _flaw(kind)
    except (TypeError, LookupError, NameError, PydanticUserError) as error:  # from a message's fields
        cause = first_line(error)
        if "discriminator" in cause:
            cause = "a union tells its records apart by their Literal fields, so leave out `discriminator`"
    if cause:
        raise _unusable(kind, cause)
    return kind


def require_right_types(system: ProofSystem) -> ProofSystem:
    """Check the members that may depend on the parameters, and so can be read only from an object."""
    if is_built_in(type(system)):
        return system
    for name, (kind, wanted) in _PROPERTY_TYPES.items():
        value = getattr(system, name, 0)
        if not isinstance(value, kind) or (kind is Sequence and list(map(type, value)) != [int] * 3):
            raise _unusable(type(system), f"{name} has to be {wanted}, as a plain value or a @property")
    for name, kinds in _LIMITS.items():
        if (value := getattr(system, name, None)) is not None and not (type(value) in kinds and 0 < value <= 1e6):
            raise _unusable(type(system), f"{name} has to be a positive {kinds[-1].__name__} up to a million, or None")
    for name in "samplers", "annotations", "cheaters":
        if not (callable(method := getattr(system, name)) and isinstance(method(), Mapping)):
            raise _unusable(type(system), f"{name} has to be a method that returns a dict, by name")
    return system


def _unusable(kind: type, cause: str) -> SystemFault:
    return SystemFault(f"The system {kind.__name__} in {source_files(kind)[0]} cannot be used: {cause}.")


def _flaw(kind: type[ProofSystem]) -> str | None:
    """The first reason why the class cannot be used, if there is one."""
    if inspect.isabstract(kind):
        return f"it has to define {', '.join(sorted(kind.__abstractmethods__))}"
    types: dict[type, Any] = {Message: getattr(kind, "input_type", None), Claim: getattr(kind, "claim_type", None)}
    if not all(isinstance(given, type) and issubclass(given, base) for base, given in types.items()):
        return "it has to subclass ProofSystem[Input, Answer], where Input is a Message and Answer is a Claim"
    if not re.fullmatch(NAME, kind.name):
        return f"its name {kind.name!r} has to be lower-case letters, digits and hyphens"
    if taken := [name for name in kind.model_fields if hasattr(RepeatedSystem, name)]:
        if taken[0] not in RepeatedSystem.__class_vars__:
            return f"the parameter {taken[0]} has the name of one of ProofSystem's methods. Rename it"
        return f"{taken[0]} has a type, which makes it a parameter that a model could set. Write it without one"
    stock = RepeatedSystem if issubclass(kind, RepeatedSystem) else ProofSystem
    if taken := [name for name in _RESERVED if getattr(kind, name) is not getattr(stock, name)]:
        return f"{taken[0]} is a name that ProofSystem needs for itself. Rename yours"
    if not (isinstance(kind.exchanges, Sequence) and all(map(is_message, kind.exchanges))):
        return "exchanges has to be a flat list of Message classes, such as [Question, Reply]"
    for message in *types.values(), *kind.exchanges:
        message.public_type()  # builds it, and refuses a field that it cannot have
    for message in kind.claim_type, *kind.exchanges:
        message.require_public()
    return _flaw_in_columns(kind.input_type, kind.claim_type)


def _flaw_in_columns(input_type: type[Message], claim_type: type[Claim]) -> str | None:
    """In a table, the fields of the input and of the proof stand side by side with the keys of the verdict."""
    inputs, reserved = list(input_type.model_fields), (*VERDICT_KEYS, "fault")
    beside_answer = [name for name in claim_type.fields_beside_answer() if name != "proof"]
    if not inputs:
        return "its input has no fields"
    if taken := [name for name in inputs if name in reserved]:
        return f"{taken[0]} is a key of every record, so the input's field needs another name. Rename that column too"
    if taken := [name for name in beside_answer if name in (*inputs, *reserved)]:
        other = f"a field of {input_type.__name__}" if taken[0] in inputs else "a key of every record"
        return (
            f"{claim_type.__name__}.{taken[0]} has the name of {other}, and a file needs a column for each. "
            f"Rename it, such as to proof_{taken[0]}"
        )
    columns = [*inputs, *(beside_answer or claim_type.fields_of_proof()), *reserved]
    if bad := [name for name in columns if columns.count(name) > 1 or name != name.lower()]:
        return f"the field {bad[0]} names a column in files, so it needs a lower-case name that no other column has"
    return None
