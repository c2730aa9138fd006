"""Digests of what a run reads beside its settings, by which a later run can tell that it has changed."""

import dis
import hashlib
import inspect
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from hf_selfprove.data.claims import items_of
from hf_selfprove.data.sources import find_files, split_configuration
from hf_selfprove.proofs.system import ProofSystem

MODEL_OBJECT = "the model object"
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_LIMITS = ("ge", "gt", "le", "lt", "min_length", "max_length", "pattern")
_SAMPLE = 1 << 20  # bytes from the end of a file of weights, which differ after any training


def fingerprints(
    system: type[ProofSystem] | None, model: Any, dataset: Any, inputs: str | None, rewards: Sequence[Any] = ()
) -> dict[str, str]:
    """Each under the words by which an error names it. What is on the Hub, or is missing, has none."""
    # Another release of Python compiles the same source to other bytecode.
    python = f"(Python {sys.version_info.major}.{sys.version_info.minor})"
    is_users = system is not None and not system.__module__.startswith("hf_selfprove.")
    parts = {
        f"the system's code {python}": _code([system] if is_users else []),
        f"the code of `reward_funcs=` {python}": _code(rewards),
        "the start model" if isinstance(model, str) else MODEL_OBJECT: _weights(model),
        "the training data": _rows(system, dataset),
        "the file of inputs": _rows(system, inputs),
    }
    return {name: digest for name, each in parts.items() if (digest := _digest(each))}


def _digest(parts: Iterable[object]) -> str | None:
    digest, is_empty = hashlib.sha256(), True
    for part in parts:
        digest.update(ascii(part).encode())
        is_empty = False
    return None if is_empty else digest.hexdigest()[:16]


def _local(name: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(name))


def _weights(model: Any) -> Iterator[object]:
    if isinstance(model, str):
        for path in sorted(_local(model).glob("*model*.safetensors")):
            with path.open("rb") as file:
                file.seek(max(0, path.stat().st_size - _SAMPLE))
                yield hashlib.sha256(file.read()).digest()
    elif model is not None:
        whole = (weight for weight in model.parameters() if not (weight.is_meta or hasattr(weight, "to_local")))
        yield from (weight.detach().flatten()[:16].tolist() for weight in whole)


def _rows(system: type[ProofSystem] | None, rows: Any) -> Iterator[object]:
    if not isinstance(rows, str):
        yield from () if rows is None else items_of(rows)
    elif _local(split_configuration(rows)[0]).exists():
        for path in find_files(system, rows):
            with path.open("rb") as file:
                yield hashlib.file_digest(file, "sha256").digest()


def _code(roots: Sequence[Any]) -> Iterator[object]:
    """The bytecode and the constants that `roots` can reach in the user's own modules, and the settings of the rest.

    A script's other lines, and all comments, are free to change. A list, a set or a dict counts only under an
    upper-case name, since any other may be a cache.
    """
    # The package of an installed system counts as the user's own.
    package = next((root.__module__.partition(".")[0] for root in roots if isinstance(root, type)), "__main__")
    waiting, seen = list(roots), dict[int, Any]()  # the values stay alive, so that no id is used twice
    while waiting:
        value = waiting.pop()
        if (data := _as_data(value)) is not None:
            yield data
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if not isinstance(value, type | FunctionType):
            waiting += _held_by(value)
        elif not _is_users(value.__module__, package):
            if not str(value.__module__).startswith(
                ("hf_selfprove.", "pydantic")
            ):  # their insides change with releases
                yield value.__qualname__
                waiting += _constants(_closure(value))  # such as the arguments of a library's factory of rewards
        elif isinstance(value, type):
            waiting += [*(base for base in value.__bases__ if _is_users(base.__module__, package)), *_members(value)]
        else:
            codes = list(_nested(value.__code__))
            yield [(code.co_code, code.co_names, list(map(_as_data, code.co_consts))) for code in codes]
            waiting += _named_by(value, codes, package)


def _is_users(module: str | None, package: str) -> bool:
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    top = (module or "").partition(".")[0]
    return top == package or (top != "hf_selfprove" and file is not None and not file.startswith(_LIBRARIES))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _members(kind: type) -> list[Any]:
    """Methods, class attributes and fields, without the bookkeeping of Python and pydantic."""
    members = _constants(each for each in vars(kind).items() if not each[0].startswith("__") or callable(each[1]))
    for name, field in getattr(kind, "model_fields", {}).items():
        limits = [getattr(each, limit, None) for each in field.metadata for limit in _LIMITS]
        members += [name, field.default, limits, field.annotation]
    return members


def _named_by(function: FunctionType, codes: list[CodeType], package: str) -> list[Any]:
    """The globals that a function only reads, also those of users' modules, with its closure and its defaults."""
    uses = {
        (each.opname, each.argval)
        for code in codes
        for each in dis.get_instructions(code)
        if each.opcode in dis.hasname
    }
    names, scope = sorted({name for _, name in uses}), function.__globals__
    read = [name for name in names if ("LOAD_GLOBAL", name) in uses and ("STORE_GLOBAL", name) not in uses]
    named = [(name, scope[name]) for name in read if name in scope]
    for _, module in list(named):
        if isinstance(module, ModuleType) and _is_users(module.__name__, package):
            named += [(name, vars(module)[name]) for name in names if name in vars(module)]
    return [*_constants([*named, *_closure(function)]), function.__defaults__, function.__kwdefaults__]


def _closure(function: Any) -> list[tuple[str, Any]]:
    with suppress(TypeError, ValueError):  # it is a class, or a variable of the closure has no value yet
        return list(inspect.getclosurevars(function).nonlocals.items())
    return []


def _constants(named: Iterable[tuple[str, Any]]) -> list[Any]:
    return [value for name, value in named if name.isupper() or not isinstance(value, list | set | dict)]


def _held_by(value: Any) -> list[Any]:
    """What a container, a decorator such as `property`, a `partial` or a callable object holds."""
    if isinstance(value, list | tuple | dict):
        return list(filter(callable, value.values() if isinstance(value, dict) else value))
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, *_constants(getattr(value.__self__, "__dict__", {}).items())]
    if isinstance(value, ModuleType):
        return []
    inner = [each for name in ("__wrapped__", "fget", "func") if callable(each := getattr(value, name, None))]
    if inner or not callable(value):
        return inner
    return [type(value), *_constants(getattr(value, "__dict__", {}).items())]


def _as_data(value: Any) -> object:
    """Plain data in a form that is the same in every process. Anything else is None."""
    if isinstance(value, list | tuple):
        return list(map(_as_data, value))
    if isinstance(value, set | frozenset):
        return sorted(ascii(_as_data(item)) for item in value)
    if isinstance(value, dict):
        return [(_as_data(key), _as_data(item)) for key, item in value.items()]
    if isinstance(value, re.Pattern):
        return value.pattern, int(value.flags)
    if isinstance(value, int):
        return hex(value)  # Python refuses to write a very long integer in decimal
    return value if isinstance(value, str | bytes | float | range) else None
