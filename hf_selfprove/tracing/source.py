"""Reads a solver and its helpers, and refuses what the tracer cannot follow, whether or not a run would reach it."""

import ast
import builtins
import hashlib
import inspect
import linecache
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any, TypeGuard

from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.messages import Message
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.tracing import library

NATIVE = (len, range, enumerate, zip, reversed, list, int, bool)
"""The built-in functions that the interpreter does itself. The others are in `library`."""

_ALLOWED_KEYWORD = {enumerate: "start", sum: "start", zip: "strict", min: "default", max: "default"}
_LIST_FIELDS = "body", "orelse", "elts", "args", "values"
_BY_INDEX = "Use a list, indexed by a small integer"
_HELPER = "Write it as a helper function that returns its result"
_UNSUPPORTED_SYNTAX: dict[Any, tuple[str, str]] = {
    ast.Div: ("the operator /", "Use //"),
    (ast.BitAnd, ast.BitOr, ast.BitXor, ast.Invert): ("a bitwise operator", "Use % 2 and // 2, or a list of booleans"),
    (ast.LShift, ast.RShift): ("a shift", "Multiply or divide by 2"),
    ast.MatMult: ("the operator @", "Write its loops"),
    (ast.Dict, ast.DictComp): ("a dict", _BY_INDEX),
    (ast.Set, ast.SetComp): ("a set", "Use a list of booleans, indexed by a small integer"),
    ast.JoinedStr: ("an f-string", "Use a fixed text or a number"),
    ast.Starred: ("unpacking with *", "Index the list, or join lists with +"),
    ast.NamedExpr: ("the operator :=", "Assign on a line of its own"),
    (ast.Lambda, ast.ClassDef, ast.AsyncFunctionDef, ast.Await): ("a lambda, a class or a coroutine", _HELPER),
    (ast.Global, ast.Nonlocal): ("a global or nonlocal variable", "Return the new value, or keep it in a list"),
    (ast.Try, ast.TryStar, ast.With, ast.Match): ("try, with or match", "Test the cases with if"),
    ast.Delete: ("del", "Use pop() for a list's last item"),
    (ast.Import, ast.ImportFrom): ("an import", "Move it to the top of the file"),
    ast.YieldFrom: ("yield from", "Write `yield helper(x)`, and have the helper return the claim"),
}
_ADVICE_FOR_CALLS = {
    **dict.fromkeys(["sorted", "sort"], "Write the loops of a sort, such as insertion sort"),
    **dict.fromkeys(["set", "dict", "frozenset", "defaultdict", "Counter"], _BY_INDEX),
    **dict.fromkeys(["deque", "popleft"], "Use a list, and an index of its next item"),
    **dict.fromkeys(["heappush", "heappop", "heapify"], "Search a list for its least item"),
    "float": "Use integers, and for infinity one that is just above any other value",
    "tuple": "Use a list",
    "print": "Take it out: `selfprove trace` shows every value",
}


class NotTraceable(SelfProveError):
    def __init__(self, line: tuple[str, int], what: str, advice: str) -> None:
        file, number = line
        quoted = f"\n    {text}" if (text := linecache.getline(file, number).strip()) else ""
        where = f"{Path(file).name}, line {number}: " if file else ""
        super().__init__(f"{where}The tracer cannot follow {what}. {advice}.{quoted}")


@dataclass(eq=False)
class Function:
    tree: ast.FunctionDef
    """Each expression and statement in it has a `number`, which comments, type hints and formatting do not change."""
    original: FunctionType

    @property
    def file(self) -> str:
        return self.original.__code__.co_filename

    def lookup(self, name: str) -> Any:
        """The value of a name that is not local: from the closure, the globals or the built-ins."""
        cells = dict(zip(self.original.__code__.co_freevars, self.original.__closure__ or (), strict=True))
        if name in cells:
            return cells[name].cell_contents
        return self.original.__globals__.get(name, getattr(builtins, name, None))


@cache
def parsed(function: FunctionType) -> Function:
    line = function.__code__.co_filename, function.__code__.co_firstlineno
    try:
        lines, first = inspect.getsourcelines(function)
        # A method is parsed under an `if`, since dedenting fails if a comment or a string in it starts at column 0.
        is_indented = lines[0][0].isspace()
        opening = "if 1:\n" if is_indented else ""
        tree: Any = ast.parse(opening + "".join(lines)).body[0]
        tree = tree.body[0] if is_indented else tree
    except (OSError, SyntaxError, ValueError):
        raise NotTraceable(line, f"{function.__name__}, whose source cannot be read", "Put it in a file") from None
    if not isinstance(tree, ast.FunctionDef) or hasattr(function, "__wrapped__"):
        raise NotTraceable(line, "a lambda or a decorated function", "Write it as a plain def")
    ast.increment_lineno(tree, first - 1 - is_indented)
    for number, node in enumerate(each for each in traced_nodes(tree) if isinstance(each, ast.expr | ast.stmt)):
        node.number = str(number)  # type: ignore[union-attr]
    return Function(tree, function)


def traced_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """A node and its descendants, without type hints, docstrings, assertions and the argument of a `raise`."""
    if not _has_effect(node):
        return
    yield node
    if isinstance(node, ast.Raise):
        return
    for name, value in ast.iter_fields(node):
        if name not in ("annotation", "returns", "decorator_list", "type_params"):
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    yield from traced_nodes(child)


def _has_effect(node: ast.AST) -> bool:
    return not (isinstance(node, ast.Assert) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)))


@cache
def assigned_names(tree: ast.AST) -> frozenset[str]:
    names = (node for node in traced_nodes(tree) if isinstance(node, ast.Name))
    return frozenset(name.id for name in names if isinstance(name.ctx, ast.Store))


def check(system: ProofSystem) -> str:
    """A digest of `prove` and its helpers, to notice a changed solver. Raises `NotTraceable` for unsupported code."""
    if system.rounds > 1 or not system.defines("prove"):
        raise SelfProveError(
            f"The annotation 'trace' needs a system of one message with a `prove` method, which {system.name!r} is "
            "not. Choose another with `annotation=`."
        )
    found: dict[FunctionType, Function] = {}
    _check_function(system, type(system).prove, found)  # type: ignore[arg-type]
    text = " ".join(_digest_text(node, function) for function in found.values() for node in traced_nodes(function.tree))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _digest_text(node: ast.AST, function: Function) -> str:
    """A node's type, its numbers of children (which fix the nesting), its names, and its constant or global value."""
    children = [getattr(node, name, None) for name in _LIST_FIELDS]
    sizes = [sum(map(_has_effect, nodes)) for nodes in children if isinstance(nodes, list)]
    names = [getattr(node, name, "") for name in ("id", "attr", "arg")]
    value = node.value if isinstance(node, ast.Constant) else None
    local = assigned_names(function.tree).union(function.original.__code__.co_varnames)
    if isinstance(node, ast.Name) and node.id not in local:
        value = function.lookup(node.id)
    return f"{type(node).__name__}{sizes}{names}{value if isinstance(value, int | str | tuple | list) else ''}"


def uncached(callee: Any) -> Any:
    """The function under a `functools.cache`. A cache changes no result, so the tracer ignores it."""
    return callee.__wrapped__ if hasattr(callee, "cache_info") else callee


def _check_function(system: ProofSystem, original: FunctionType, found: dict[FunctionType, Function]) -> None:
    """Check a function and, in turn, each helper that it calls. All are added to `found`."""
    if original in found:
        return
    function = found[original] = parsed(original)
    nodes = list(traced_nodes(function.tree))
    nested = {node.name for node in nodes[1:] if isinstance(node, ast.FunctionDef)}
    local = assigned_names(function.tree) | {node.arg for node in nodes if isinstance(node, ast.arg)}
    # Only `prove` itself, which is found first, may yield.
    claims = {node.value for node in nodes if isinstance(node, ast.Expr)} if len(found) == 1 else set()
    number = function.tree.lineno
    for node in nodes:
        line = function.file, (number := getattr(node, "lineno", number))
        if fault := _unsupported(node, claims):
            raise NotTraceable(line, *fault)
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) not in nested:
            name, callee = _callee(node.func, function, system, local)
            if isinstance(callee, FunctionType) and callee.__module__.partition(".")[0] not in sys.stdlib_module_names:
                _check_function(system, callee, found)
            elif callee is None and name in ("append", "pop", *library.METHODS):
                continue
            elif not (is_message(callee) or any(callee is known for known in (*NATIVE, *library.FUNCTIONS))):
                raise NotTraceable(line, f"a call of {name}", _ADVICE_FOR_CALLS.get(name, _HELPER))
            if not (is_message(callee) or isinstance(callee, FunctionType)):
                for keyword in node.keywords:
                    if keyword.arg != _ALLOWED_KEYWORD.get(callee):
                        raise NotTraceable(line, f"{name} with the keyword {keyword.arg}", "Write its loop")


def _unsupported(node: ast.AST, claims: set[ast.expr]) -> tuple[str, str] | None:
    """What is unsupported about this node and how to rewrite it, or None."""
    if isinstance(node, ast.Constant) and not isinstance(node.value, int | str | None):
        return f"the constant {node.value!r}", _ADVICE_FOR_CALLS["float"]
    if isinstance(node, ast.Yield) and node not in claims:
        return "a generator function", "Have it return a list"
    if isinstance(node, ast.arguments) and (node.vararg or node.kwarg):
        return "*args or **kwargs", "Name each argument"
    if isinstance(node, ast.keyword) and not node.arg:
        return "unpacking with **", "Name each argument"
    if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
        return "an assignment to an attribute", "Use a variable"
    if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store) and isinstance(node.slice, ast.Slice):
        return "an assignment to a slice", "Assign the items in a loop"
    return next((fault for kinds, fault in _UNSUPPORTED_SYNTAX.items() if isinstance(node, kinds)), None)


def _callee(node: ast.expr, function: Function, system: ProofSystem, local: frozenset[str]) -> tuple[str, Any]:
    """The name and the object that a call refers to. The object is None for a local variable or a value's method."""
    if isinstance(node, ast.Name):
        return node.id, None if node.id in local else uncached(function.lookup(node.id))
    if not isinstance(node, ast.Attribute):
        return "a computed function", None
    owner = system if getattr(node.value, "id", None) == "self" else _callee(node.value, function, system, local)[1]
    callee = getattr(owner, node.attr, None) if isinstance(owner, ModuleType | ProofSystem | type) else None
    return node.attr, callee.__func__ if isinstance(callee, MethodType) else callee


def is_message(kind: Any) -> TypeGuard[type[Message]]:
    return isinstance(kind, type) and issubclass(kind, Message)
