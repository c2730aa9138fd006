"""What lies outside a run, and so is kept out of its scratchpad: libraries, global variables and the system itself."""

import inspect
import os
import site
import sys
import sysconfig
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from logging import Logger
from pathlib import Path
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

_PACKAGE = Path(__file__).parents[2]
_SMALL = 256  # Python shares the integers up to here, so a copy of a global looks like any computed value
_SHORT_TEXT, _LONG_TEXT = 4, 8  # from these lengths, a text is recognised whole, and also as a part of another
_Cached: Any = type(cache(len))
HIDDEN = "..."


@cache
def _is_library(file: str) -> bool:
    if file.startswith("<"):  # generated code, such as a dataclass's, is told from a notebook's cell by its name
        return file.startswith(("<frozen", "<string>", "<attrs"))
    folders = [str(_PACKAGE), sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    path = Path(file).resolve()
    return "site-packages" in path.parts or any(path.is_relative_to(Path(each).resolve()) for each in folders)


def attributes(value: object) -> dict[str, Any]:
    """What an object stores. None of its own code is run."""
    found = {}
    with suppress(AttributeError):
        found = dict(object.__getattribute__(value, "__dict__"))
    for kind in type(value).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if inspect.ismemberdescriptor(slot):
                with suppress(AttributeError):
                    found[name] = slot.__get__(value)
    found |= found.get("__pydantic_private__") or {}
    return {name: each for name, each in found.items() if not name.startswith("__")}


class State:
    """The objects that the solver's code can reach without its input, each with the name to write in its place."""

    def __init__(self, system: object, public: Iterable[object]) -> None:
        """`public` are the input and the messages. What they hold is no secret, wherever else it is kept."""
        self._system = system
        package = type(system).__module__.partition(".")[0]
        self._own_package = f"{package}.systems." if package == _PACKAGE.name else f"{package}."
        self._objects: dict[int, tuple[object, str]] = {}  # by id. Holding the object keeps its id from being reused
        self._texts: dict[str, str] = {}
        self._read: set[CodeType] = set()
        self._public = {each for value in public for each, _ in _reachable(value, "") if _is_scalar(each)}
        self._add(system, "self")
        self._add_named(inspect.getattr_static(system, "prove"), "prove", ())

    def is_own(self, module: str, file: str | None) -> bool:
        """Whether code is the user's. The system's own package is, even if it is installed."""
        return f"{module}.".startswith(self._own_package) or not (file is None or _is_library(file))

    def is_own_definition(self, definition: Any) -> bool:
        """For a class or a function. A notebook's module has no file."""
        name = str(definition.__module__)
        module = sys.modules.get(name)
        return module is None or self.is_own(name, getattr(module, "__file__", None))

    def enter(self, frame: FrameType) -> None:
        """Take in what a function names, before it runs."""
        if (code := frame.f_code) in self._read:
            return
        self._read.add(code)
        names = (*code.co_names, *(each for each in code.co_consts if isinstance(each, str)))  # as in `getattr`
        self._objects[id(frame.f_globals)] = frame.f_globals, "globals()"
        for name in names:
            self._add_named(frame.f_globals.get(name), name, names)
            self._add_named(inspect.getattr_static(type(self._system), name, None), f"self.{name}", names)
        if {"environ", "getenv"} & {*names}:
            self._add(dict(os.environ), HIDDEN)

    def _add_named(self, value: object, path: str, names: tuple[str, ...]) -> None:
        if isinstance(value, staticmethod | classmethod):
            value = value.__func__
        if isinstance(value, ModuleType | type):
            for name in names:
                if f".{name}." not in f"{path}.":  # modules may import each other
                    self._add_named(inspect.getattr_static(value, name, None), f"{path}.{name}", names)
        elif not isinstance(value, FunctionType | _Cached):
            self._add(value, path)
        elif id(value) not in self._objects and self.is_own_definition(value):
            self._objects[id(value)] = value, ""
            self._add_function(value, names)

    def _add_function(self, function: Any, names: tuple[str, ...]) -> None:
        """Takes in the defaults and the closure of a function that is older than the run."""
        if isinstance(function, _Cached):
            function.cache_clear()  # or the steps that earlier runs have cached would be missing from this one
            self._add_named(function.__wrapped__, HIDDEN, names)
            return
        for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            self._add(default, HIDDEN)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the cell is empty
                self._add_named(cell.cell_contents, name, (*names, *function.__code__.co_names))

    def _add(self, root: object, name: str) -> None:
        if id(root) in self._objects:
            return
        for value, path in _reachable(root, name):
            path = HIDDEN if name == HIDDEN else path
            if _is_scalar(value) and value in self._public:
                continue
            if isinstance(value, str):
                if len(value) >= _SHORT_TEXT:
                    self._texts.setdefault(value, path)
            elif not _is_common(value):
                self._objects.setdefault(id(value), (value, path))

    def name_of(self, value: object) -> str | None:
        """What to write in place of `value`, if it is state, or a text that shares a long part with a text of it."""
        if isinstance(value, bytes | bytearray):
            return self._objects.get(id(value), (None, None))[1] or self.name_of(value.decode(errors="replace"))
        if not isinstance(value, str):
            return self._objects.get(id(value), (None, None))[1]
        if value in self._texts or len(value) < _LONG_TEXT or value in self._public:
            return self._texts.get(value)
        shares = (value in text or text in value for text in self._texts if len(text) >= _LONG_TEXT)
        return HIDDEN if any(shares) else None


def _is_scalar(value: object) -> bool:
    return type(value) in (str, int, float)


def _is_common(value: object) -> bool:
    if isinstance(value, int):
        return abs(value) <= _SMALL
    if isinstance(value, float):
        return value in (0, 1, float("inf"), -float("inf"))
    return value is None or (type(value) in (tuple, bytes) and not value)


def _reachable(root: object, name: str) -> Iterator[tuple[object, str]]:
    """Each object under `root` with a path to it, the nearest first. A path never quotes a key, which may be secret."""
    waiting, seen = deque([(root, name)]), set()
    while waiting:
        value, path = waiting.popleft()
        if id(value) in seen or isinstance(value, ModuleType | type | Logger) or inspect.isroutine(value):
            continue
        seen.add(id(value))
        yield value, path
        # An entry of a table of numbers is a step of the computation, and is shown. A number under a name is not.
        if isinstance(value, list | tuple | deque):
            waiting += ((each, f"{path}[{i}]") for i, each in enumerate(value) if not isinstance(each, int | float))
        elif isinstance(value, set | frozenset):
            waiting += ((each, HIDDEN) for each in value if not isinstance(each, int | float))
        elif isinstance(value, dict):
            waiting += ((key, HIDDEN) for key in value if isinstance(key, str))
            named = (each for key, each in value.items() if isinstance(key, str) or not isinstance(each, int | float))
            waiting += ((each, f"{path}[{HIDDEN}]") for each in named)
        elif not _is_scalar(value):
            waiting += ((each, f"{path}.{key}") for key, each in attributes(value).items())
