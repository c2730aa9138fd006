"""Reads a solver and its helpers, and refuses all that the tracer cannot follow, whether or not a run reaches it."""

import ast
import hashlib
import inspect
import sys
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import EnumType
from types import FunctionType, ModuleType
from typing import Any

from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.messages import Message, is_message
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.tracing import library
from hf_selfprove.tracing.classes import is_tuple_like, is_users, own_methods
from hf_selfprove.tracing.guards import untraced_nodes
from hf_selfprove.tracing.natives import Native
from hf_selfprove.tracing.source import (
    Function,
    NotTraceable,
    Refusal,
    ancestors,
    assigned_names,
    has_effect,
    local_names,
    numbered_nodes,
    parsed,
    refused,
    unwrapped,
)
from hf_selfprove.tracing.values import Line, is_infinite

_LIST_FIELDS = "body", "orelse", "elts", "args", "values"
_METHODS = {name: getattr(kind, name) for kind in library.METHODS.values() for name in dir(kind)}
_SPECIAL_METHODS = {
    *("__init__", "__post_init__", "__bool__", "__len__", "__iter__", "__contains__", "__getitem__", "__setitem__"),
    *("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__", "__add__", "__sub__", "__mul__"),
}
_HELPER = "Write it as a helper function of your own"
_INTEGERS = "Use integers, such as a count of hundredths. Only infinity can be a float"
_UNSUPPORTED_SYNTAX: dict[Any, tuple[str, str]] = {
    ast.Div: ("the operator /", "Use //, or compare a / b with c / d as a * d with c * b"),
    ast.MatMult: ("the operator @", "Write its loops"),
    ast.ClassDef: ("a class inside a function", "Move it to the top of the file"),
    (ast.AsyncFunctionDef, ast.Await): ("a coroutine", "Write it as a plain def"),
    ast.Global: ("a global variable that changes", "Make it a variable of `prove`, and use nonlocal"),
    (ast.Try, ast.TryStar): ("try", "Test for the case first, as in `if key in table`"),
    ast.With: ("with", "Take it out"),
    ast.Match: ("match", "Test the cases with if and elif"),
}
_ADVICE_FOR_CALLS = {
    **dict.fromkeys(
        ["sqrt", "log", "log2", "floor", "ceil", "round"], "Use integers: a // b, -(-a // b) or math.isqrt"
    ),
    **dict.fromkeys(["random", "randint", "choice", "shuffle"], "Take a fixed item, such as the first"),
    **dict.fromkeys(["nsmallest", "nlargest"], "Write sorted(items)[:n], with reverse=True for the largest"),
    "isinstance": "Tell the cases apart by their values, as in `if item is None`",
    "deepcopy": "Copy each level, as in [list(row) for row in rows]",
}


@dataclass(frozen=True)
class Solver:
    """A system whose `prove` is in the subset."""

    system: ProofSystem
    digest: str
    """Of `prove` and its helpers, to notice a change in them."""
    recursive: dict[ast.AST, str]
    """The functions that can reach themselves, each with the path that all its calls share."""
    untraced: set[ast.AST]
    """Guards and printing."""

    @property
    def first_line(self) -> Line:
        function = parsed(type(self.system).prove)
        return function.file, function.tree.lineno


def check(system: ProofSystem) -> Solver:
    """Raises `NotTraceable`, with every line that is outside the subset."""
    if not system.defines("prove"):
        raise SelfProveError(
            f"The annotation 'trace' needs a system with a `prove` method, which {system.name!r} is not. Choose "
            "another with `annotation=`."
        )
    reader = _Reader(system)
    reader.read(type(system).prove)  # type: ignore[arg-type]
    for line, name in reader.unknown_methods:
        if name not in reader.methods:
            reader.refusals.append(Refusal(line, f"a call of {name}", _ADVICE_FOR_CALLS.get(name, _HELPER)))
    if reader.refusals:
        raise NotTraceable(reader.refusals)
    nodes = [(node, function) for function in reader.found.values() for node in numbered_nodes(function.tree)]
    text = " ".join(_digest_text(node, function) for node, function in nodes)
    recursive = [node for node, _ in nodes if isinstance(node, ast.FunctionDef) and reader.reaches(node, node, set())]
    paths: dict[ast.AST, str] = {tree: f"r{number}/" for number, tree in enumerate(recursive)}
    return Solver(system, hashlib.sha256(text.encode()).hexdigest()[:16], paths, reader.untraced)


def _digest_text(node: ast.AST, function: Function) -> str:
    """A node's type, its numbers of children (which fix the nesting), its names, and its constant or global value."""
    children = [getattr(node, name, None) for name in _LIST_FIELDS]
    sizes = [sum(map(has_effect, nodes)) for nodes in children if isinstance(nodes, list)]
    names = [getattr(node, name, "") for name in ("id", "attr", "arg")]
    value = node.value if isinstance(node, ast.Constant) else None
    local = assigned_names(function.tree).union(function.original.__code__.co_varnames)
    if isinstance(node, ast.Name) and node.id not in local:
        value = function.lookup(node.id)
    value = sorted(map(repr, value)) if isinstance(value, set | frozenset) else value
    return f"{type(node).__name__}{sizes}{names}{value if isinstance(value, int | str | tuple | list | dict) else ''}"


class _Reader:
    def __init__(self, system: ProofSystem) -> None:
        self.system = system
        self.found: dict[FunctionType, Function] = {}
        self.refusals: list[Refusal] = []
        self.untraced: set[ast.AST] = set()
        self.methods: dict[str, list[FunctionType]] = defaultdict(list)  # of the solver's own classes, by name
        self.unknown_methods: list[tuple[Line, str]] = []  # a class that is found later may have them
        self._calls: dict[ast.AST, list[tuple[ast.Call, Function]]] = defaultdict(list)  # by the `def` they are in

    def read(self, original: FunctionType, is_optional: bool = False) -> None:
        """Check a function and, in turn, each helper that it names. One that `is_optional` raises its first refusal."""
        if original in self.found:
            return
        function = self.found[original] = parsed(original)
        self.untraced.update(untraced_nodes(function, self._helpers))
        number = function.tree.lineno
        for node in numbered_nodes(function.tree):
            line = function.file, (number := getattr(node, "lineno", number))
            is_untraced = not self.untraced.isdisjoint([node, *ancestors(node)])
            try:
                self._check(node, line, function, is_optional, is_untraced)
            except NotTraceable as error:
                if is_optional and not is_untraced:
                    del self.found[original]
                    raise
                self.refusals += [] if is_untraced else error.refusals

    def _check(self, node: ast.AST, line: Line, function: Function, is_optional: bool, is_untraced: bool) -> None:
        if fault := self._unsupported(node, function):
            raise refused(line, *fault)
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
            name, meant = ast.unparse(node).rpartition(".")[2], self._resolve(node, function)
            if isinstance(meant, float) and not is_infinite(meant):
                raise refused(line, f"the float {name}", _INTEGERS)
            try:
                self._follow(meant, line, is_optional or is_untraced)
            except NotTraceable:
                if not self._is_installed(meant):
                    raise
                raise refused(line, f"a call of {name}", _HELPER) from None
        if isinstance(node, ast.Call) and not is_untraced:
            self._calls[_owner(node)].append((node, function))
            self._check_call(node, line, function)

    def _follow(self, meant: Any, line: Line, is_optional: bool) -> None:
        """Read a helper function, or the methods of a class."""
        is_optional |= self._is_installed(meant)
        if _is_helper(meant):
            self.read(meant, is_optional)
        elif is_plain_class(meant):
            methods = own_methods(meant)
            special = {name for name in methods if name.startswith("__") and name.endswith("__")} - _SPECIAL_METHODS
            self.methods.update({name: [] for name in (*methods, "_replace") if name not in self.methods})
            if special:
                raise refused(
                    line, f"{min(special)} of the class {meant.__name__}", "Use an ordinary method, or tuples"
                )
            if meant.__new__ is not object.__new__ and not is_tuple_like(meant):
                raise refused(line, f"the base class of {meant.__name__}", "Keep the container in an attribute")
            for name, method in methods.items():
                if method not in self.methods[name]:
                    self.methods[name] = [*self.methods[name], method]
                    self.read(method, is_optional)

    def _is_installed(self, meant: Any) -> bool:
        """Whether it is of another package, whose lines are not the user's to mend."""
        module = sys.modules.get(getattr(meant, "__module__", ""))
        package = type(self.system).__module__.partition(".")[0]
        is_own = getattr(module, "__name__", "").partition(".")[0] == package
        return "-packages" in (getattr(module, "__file__", None) or "") and not is_own

    def _check_call(self, node: ast.Call, line: Line, function: Function) -> None:
        name, callee = ast.unparse(node.func).rpartition(".")[2], self._resolve(node.func, function)
        if _is_helper(callee) or is_message(callee) or is_plain_class(callee):
            return
        if callee is None and isinstance(node.func, ast.Attribute) and name not in _METHODS:
            self.unknown_methods.append((line, name))
        elif callee is not None and callee not in (*library.TABLES, *library.FUNCTIONS):
            raise refused(line, f"a call of {name}", _ADVICE_FOR_CALLS.get(name, _HELPER))
        elif callee is not None:
            traced = library.FUNCTIONS.get(callee, lambda: None)
            known = inspect.signature(traced.function if isinstance(traced, Native) else traced).parameters
            for keyword in node.keywords:
                if keyword.arg not in known and not (keyword.arg == "key" and callee in (min, max)):
                    raise refused(line, f"{name} with the keyword {keyword.arg}", "Write a loop that does the same")

    def _unsupported(self, node: ast.AST, function: Function) -> tuple[str, str] | None:
        """What is unsupported about this node and how to rewrite it, or None."""
        if isinstance(node, ast.Constant) and not isinstance(node.value, int | str | None):
            return f"the constant {node.value!r}", _INTEGERS if isinstance(node.value, float) else "Use a text"
        if isinstance(node, ast.Yield | ast.YieldFrom):
            is_prove = _owner(node) is next(iter(self.found.values())).tree
            if is_prove and isinstance(node, ast.YieldFrom):
                return "yield from in `prove`", "Have the helper return each message, and yield it here"
            if not (is_prove or (node.value and isinstance(next(ancestors(node)), ast.Expr))):
                return "a helper's yield that is no statement of its own", "Write `yield item`, and pass it arguments"
        if isinstance(node, ast.FormattedValue) and (node.format_spec or node.conversion != -1):
            return "a format in an f-string", "Leave out the format, and pad the text with +"
        if isinstance(node, ast.arguments) and (node.vararg or node.kwarg):
            return "*args or **kwargs", "Name each argument"
        if (isinstance(node, ast.keyword) and not node.arg) or (isinstance(node, ast.Dict) and None in node.keys):
            return "unpacking with **", "Name each argument, or fill the dict with update"
        is_store = not isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        if is_store and isinstance(node, ast.Attribute) and self._resolve(node.value, function) is not None:
            return "a change to an attribute of the system or of a global", "Use a variable of `prove`"
        if is_store and isinstance(node, ast.Subscript) and getattr(node.slice, "step", None):
            return "a change to a slice with a step", "Assign the items in a loop"
        return next((fault for kinds, fault in _UNSUPPORTED_SYNTAX.items() if isinstance(node, kinds)), None)

    def _resolve(self, node: ast.expr, function: Function) -> Any:
        """The object that a name or an attribute means in every run. None for a variable, or a part of one."""
        if isinstance(node, ast.Name):
            owner = function.original.__qualname__.rpartition(".")[0]
            if node.id == "self" and owner in (kind.__qualname__ for kind in type(self.system).__mro__):
                return self.system
            return None if node.id in local_names(function.tree) else unwrapped(function.lookup(node.id))
        if not isinstance(node, ast.Attribute):
            return None
        holder = self._resolve(node.value, function)
        return (
            unwrapped(getattr(holder, node.attr, None)) if isinstance(holder, ModuleType | ProofSystem | type) else None
        )

    def _helpers(self, call: ast.Call, function: Function) -> list[Function]:
        """The solver's functions that a call may run: its callee, and any that it is given."""
        helpers = []
        nested = [node for node in ast.walk(function.tree) if isinstance(node, ast.FunctionDef)][1:]
        for node in call.func, *call.args, *(keyword.value for keyword in call.keywords):
            meant = self._resolve(node, function)
            helpers += [replace(function, tree=tree) for tree in nested if tree.name == getattr(node, "id", None)]
            originals: list[Any]
            if meant is None and node is call.func:
                originals = self.methods.get(getattr(node, "attr", ""), [])
            else:
                originals = [getattr(meant, "__init__", None) if is_plain_class(meant) else meant]
            for original in filter(_is_helper, originals):
                with suppress(NotTraceable):
                    helpers += [] if self._is_installed(original) else [parsed(original)]
        return helpers

    def reaches(self, start: ast.AST, goal: ast.AST, seen: set[ast.AST]) -> bool:
        callees = {helper.tree for call in self._calls[start] for helper in self._helpers(*call)} - seen
        seen |= callees
        return goal in callees or any(self.reaches(callee, goal, seen) for callee in callees)


def _owner(node: ast.AST) -> ast.AST:
    return next(outer for outer in ancestors(node) if isinstance(outer, ast.FunctionDef))


def _is_helper(meant: Any) -> bool:
    return isinstance(meant, FunctionType) and is_users(meant)


def is_plain_class(meant: Any) -> bool:
    """Whether it is a class that a solver may define to keep its state in."""
    is_class = isinstance(meant, type) and not isinstance(meant, EnumType)
    return is_class and is_users(meant) and not issubclass(meant, Message | ProofSystem | BaseException)
