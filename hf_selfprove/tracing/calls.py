"""Calls in a traced program: of the solver's functions, of the library's, of methods, and recursive ones.

An ordinary call is inlined: the function gets steps and variables of its own for each place that calls it. All calls of
a recursive function share them. So the caller saves what it still needs on a stack, and restores it afterwards.
"""

import ast
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from types import MethodType
from typing import Any, NamedTuple

from hf_selfprove.proofs.messages import is_message
from hf_selfprove.tracing import library
from hf_selfprove.tracing.frames import Closure, Frame, read_later
from hf_selfprove.tracing.library import containers, functions
from hf_selfprove.tracing.machine import NONE, ONE, Machine
from hf_selfprove.tracing.natives import Native, keys_of, memorised
from hf_selfprove.tracing.source import assigned_names, is_cached, parsed, unwrapped
from hf_selfprove.tracing.subset import Solver
from hf_selfprove.tracing.values import (
    GLOBAL,
    Lazy,
    Record,
    Scalar,
    Targets,
    Unsupported,
    Value,
    holds_array,
    kind_of,
    scalars,
    to_python,
    to_traced,
)

Keywords = dict[str, Any]
_DEPTH, _CALLER = "^depth", "^caller[]"
_WHATEVER_THE_ORDER = min, max, sum, any, all, sorted  # these need not take a set's items in Python's order
_GIVE_TEXTS = "join", "split", "lower", "upper"


class Method(NamedTuple):
    """A method of a container or of a text, with its owner."""

    owner: Value
    name: str


class Calls(Machine):
    def __init__(self, solver: Solver) -> None:
        super().__init__()
        self.solver = solver
        self.frames: list[Frame] = []
        self.pending: list[Any] = []
        """The values that unfinished expressions have computed and not yet used."""
        self._caches: dict[tuple[ast.AST, Frame | None], Scalar] = {}
        self.line = solver.first_line
        self._depth = self.write(_DEPTH, "copy", _DEPTH, 0) if solver.recursive else NONE

    def run(self, frame: Frame) -> Any:
        """Run a function's body, and return its result."""
        raise NotImplementedError

    def value(self, node: Any, frame: Frame, into: Targets = None) -> Any:
        raise NotImplementedError

    def apply(
        self, step: str, callee: Any, arguments: list[Any], keywords: Keywords | None = None, into: Targets = None
    ) -> Any:
        """Call anything that a solver can call."""
        keywords = keywords or {}
        if isinstance(callee, Method):
            return self.method(step, callee.owner, callee.name, arguments, keywords, into)
        if is_message(callee):
            absent = {key: field for key, field in callee.model_fields.items() if key not in keywords}
            defaults = {
                key: to_traced(field.get_default(call_default_factory=True), GLOBAL) for key, field in absent.items()
            }
            return Record({key: (defaults | keywords)[key] for key in callee.model_fields}, callee)
        if callee in library.TABLES:
            return self._new_table(step, library.TABLES[callee], arguments, into)
        if callee in library.FUNCTIONS:
            return self._built_in(step, callee, arguments, keywords, into)
        if getattr(callee, "__objclass__", None) in library.METHODS:  # as in `key=str.lower`
            return self.method(step, arguments[0], callee.__name__, arguments[1:], keywords, into)
        return self.call(step, callee, arguments, keywords, into)

    def _new_table(self, step: str, kind: type, arguments: list[Any], into: Targets) -> Value:
        table = self.new_table(step, kind, into)
        if kind is defaultdict:
            table.value.default, *arguments = arguments
        if arguments:
            self.method(step, table, "update", arguments)
        return table

    def _built_in(self, step: str, callee: Any, arguments: list[Any], keywords: Keywords, into: Targets) -> Any:
        function, first = library.FUNCTIONS[callee], arguments[0] if arguments else NONE
        if "key" in keywords and getattr(keywords["key"], "value", True) is None:
            del keywords["key"]
        if callee in (min, max) and "key" in keywords:
            function = functions.min_by if callee is min else functions.max_by
            arguments = [tuple(arguments)] if arguments[1:] else arguments
        elif callee in (min, max) and arguments[1:]:
            pick, best = functions.smaller if callee is min else functions.larger, first
            for remaining, other in zip(reversed(range(len(arguments) - 1)), arguments[1:], strict=True):
                best = self.call(f"{step}m{remaining}", pick, [best, other], into=None if remaining else into)
            return best
        elif callee in _WHATEVER_THE_ORDER and "key" not in keywords:
            arguments = [self.call(step, keys_of, [first]), *arguments[1:]]
        elif callee is str and type(getattr(first, "value", None)) is int:
            function = functions.text_of
        elif callee is int and kind_of(first) is str and (holds_array(first) or len(self.array(first)) != 1):
            function = functions.number_of
        return self.call(step, function, arguments, keywords, into)

    def method(
        self,
        step: str,
        owner: Any,
        name: str,
        arguments: list[Any],
        keywords: Keywords | None = None,
        into: Targets = None,
    ) -> Any:
        kind = kind_of(owner)
        if not (function := getattr(library.METHODS.get(kind), name, None)):
            raise Unsupported(f"{name} on a value of this type", "Write it as a helper function of your own")
        is_fixed = kind is str and not any(map(holds_array, [owner, *arguments]))
        if is_fixed and (name not in _GIVE_TEXTS or (name in ("lower", "upper") and len(owner.value) == 1)):
            function = memorised(getattr(str, name))
        twin = None
        if kind is set and name != "pop" and not any(isinstance(each, Lazy) for each in arguments):
            twin = getattr(owner.value.twin, name)(*map(to_python, arguments))
        result = self.call(step, function, [owner, *arguments], keywords, into)
        if isinstance(twin, set):
            result.value.twin = twin
        return result

    def call(
        self, step: str, callee: Any, arguments: list[Any], keywords: Keywords | None = None, into: Targets = None
    ) -> Any:
        """Call a native function, or one of the solver or of the library."""
        if isinstance(callee, Native):
            return callee.function(self, step, into, *arguments, **keywords or {})
        if isinstance(callee, MethodType):
            arguments = [callee.__self__, *arguments]
        closure = callee if isinstance(callee, Closure) else Closure(parsed(unwrapped(callee)), None)
        tree = closure.function.tree
        frame = Frame(closure.function, step and f"{step}/", closure.frame, into)
        given = self._parameters(frame, arguments, keywords or {})
        if tree in self.solver.recursive:
            return self._recursive_call(step, closure, given, into)
        if frame.function.file not in library.FILES and any(each.function.tree is tree for each in self._activation()):
            raise Unsupported("a recursion by way of a function that is passed on", "Have the function call itself")
        # An argument that the function never assigns to needs no copy, and keeps the name that the caller gave it.
        for name, value in given.items():
            is_changed = name in assigned_names(tree)
            frame.variables[name] = self.copy(frame.path + name, value, frame.path + name) if is_changed else value
        return self._enter(frame)

    def _parameters(self, frame: Frame, arguments: list[Any], keywords: Keywords) -> Keywords:
        declared = frame.function.tree.args
        positional = [*declared.posonlyargs, *declared.args]
        if len(arguments) > len(positional):
            raise Unsupported("this call with so many arguments", "Leave out the last, or call it once for each")
        given = {each.arg: value for each, value in zip(positional, arguments, strict=False)} | keywords
        defaults = [None] * (len(positional) - len(declared.defaults)) + declared.defaults + declared.kw_defaults
        mark, parameters = len(self.pending), zip([*positional, *declared.kwonlyargs], defaults, strict=True)
        values = {p.arg: given[p.arg] if p.arg in given else self.value(default, frame) for p, default in parameters}
        del self.pending[mark:]
        return values

    def _enter(self, frame: Frame) -> Any:
        line = self.line
        self.frames.append(frame)
        result = self.run(frame)
        self.frames.pop()
        self.line = line
        return result

    def _recursive_call(self, step: str, closure: Closure, given: Keywords, into: Targets) -> Any:
        tree = closure.function.tree
        if not is_cached(tree):
            return self._call_on_stack(step, closure, given, into)
        if (tree, closure.frame) not in self._caches:
            self._caches[tree, closure.frame] = self.new_table(f"{self.solver.recursive[tree]}cache", dict, "cache")
        arguments = tuple(value for value in given.values() if isinstance(value, Scalar | tuple | Record))
        compute = Native(lambda _, at, names: self._call_on_stack(at, closure, given, names))
        return self.call(
            step, containers.remembered, [self._caches[tree, closure.frame], arguments, compute], into=into
        )

    def _call_on_stack(self, step: str, closure: Closure, given: Keywords, into: Targets) -> Any:
        path, level, saved = self.solver.recursive[closure.function.tree], (self._depth.value,), self._still_needed()
        for each in saved:
            self.copy(f"{step}<{each.name}", each, f"{each.name}^[]", level)
        self.write(f"{step}<", "copy", _CALLER, step, index=level)
        self._depth = self.arithmetic(f"{step}+", "add", self._depth, ONE, _DEPTH)

        frame = Frame(closure.function, path, closure.frame, f"{path}return")
        values = self.save_overwritten(f"{step}=", list(given.values()), [path + name for name in given])
        for name, value in zip(given, values, strict=True):
            frame.variables[name] = self.copy(f"{step}={name}", value, path + name)
        unfinished, self.pending, self.loops = (self.pending, self.loops), [], {}
        result = self.copy(frame.into, self._enter(frame), frame.into)
        self.pending, self.loops = unfinished

        self._depth = self.arithmetic(f"{path}-", "subtract", self._depth, ONE, _DEPTH)
        self.write(f"{path}>", "copy", None, step, index=level)  # tells the model where to go on
        for each in saved:
            self.copy(f"{step}>{each.name}", Scalar(each.value, f"{each.name}^[]"), each.name, level)
        return self.copy(f"{step}r", result, into)

    def _activation(self) -> Sequence[Frame]:
        """The running frames, from the latest call of a recursive function on."""
        shared = self.solver.recursive.values()
        return self.frames[max((i for i, frame in enumerate(self.frames) if frame.path in shared), default=0) :]

    def _still_needed(self) -> list[Scalar]:
        """The values that a recursive call could overwrite, and that are read after it.

        They depend on the place of the call alone, and not on the branches taken, so that a model can predict them.
        """
        frames = [(frame, read_later(frame.function.tree, frame.call)) for frame in self._activation()]
        variables = {frame.path + name for frame, names in frames for name in names}
        values = {name: value for name, value in self.latest.items() if name.partition(".")[0] in variables}
        bound = (frame.variables.get(name) for frame, names in frames for name in names)
        for value in chain(bound, self.pending, *self.loops.values()):
            values.update((each.name, each.value) for each in scalars(value) if each.name)
        shared = tuple(self.solver.recursive.values())
        names = sorted(name for name in values if name.lstrip("$").startswith(shared) and not name.endswith("^[]"))
        return [Scalar(values[name], name) for name in names]
