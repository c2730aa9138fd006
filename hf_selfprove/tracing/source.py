"""The syntax trees of a solver's functions, and the error that refuses a part of one."""

import ast
import builtins
import inspect
import linecache
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from hf_selfprove.errors import SelfProveError
from hf_selfprove.tracing.values import Line


class Refusal(NamedTuple):
    line: Line
    what: str
    advice: str

    def __str__(self) -> str:
        file, number = self.line
        quoted = f"\n    {text}" if (text := linecache.getline(file, number).strip()) else ""
        where = f"{Path(file).name}, line {number}: " if file else ""
        return f"{where}The tracer cannot follow {self.what}. {self.advice}.{quoted}"


class NotTraceable(SelfProveError):
    """Holds every refusal that was found, so that a solver can be mended in one go."""

    def __init__(self, refusals: Iterable[Refusal]) -> None:
        self.refusals = sorted(set(refusals))
        super().__init__("\n".join(map(str, self.refusals)))


def refused(line: Line, what: str, advice: str) -> NotTraceable:
    return NotTraceable([Refusal(line, what, advice)])


@dataclass(eq=False)
class Function:
    tree: Any
    """A `def` or a lambda. Each node has a `parent`, and each expression and statement a `number`, which comments,
    type hints and formatting do not change."""
    original: FunctionType
    """The function of the module or of the class in which the tree stands."""
    imports: dict[str, Any] = field(default_factory=dict)
    """What the `import` statements inside it give."""

    @property
    def file(self) -> str:
        return self.original.__code__.co_filename

    def lookup(self, name: str) -> Any:
        """The value of a name that is not a variable: an import, or from the closure, the globals or the built-ins."""
        if name in self.imports:
            return self.imports[name]
        if name in self.original.__code__.co_freevars:
            return inspect.getclosurevars(self.original).nonlocals[name]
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
        raise refused(line, f"{function.__name__}, whose source cannot be read", "Put it in a file") from None
    if not isinstance(tree, ast.FunctionDef) or hasattr(function, "__wrapped__"):
        raise refused(line, "a global lambda or a decorated function", "Write it as a plain def")
    ast.increment_lineno(tree, first - 1 - is_indented)
    for number, node in enumerate(each for each in numbered_nodes(tree) if isinstance(each, ast.expr | ast.stmt)):
        node.number = str(number)  # type: ignore[union-attr]
    result = Function(tree, function)
    for parent in ast.walk(tree):
        for child in ast.iter_child_nodes(parent):
            child.parent = parent  # type: ignore[attr-defined]
        if isinstance(parent, ast.Import | ast.ImportFrom):
            with suppress(ImportError):  # the plain function raises it too, if it gets there
                exec(ast.unparse(parent), function.__globals__, result.imports)
    return result


def numbered_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """A node and its descendants, without type hints, docstrings, assertions and the argument of a `raise`."""
    if not has_effect(node):
        return
    yield node
    if isinstance(node, ast.Raise):
        return
    for name, value in ast.iter_fields(node):
        if name not in ("annotation", "returns", "decorator_list", "type_params"):
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    yield from numbered_nodes(child)


def has_effect(node: ast.AST) -> bool:
    return not (isinstance(node, ast.Assert) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)))


@cache
def has_yield(node: ast.AST) -> bool:
    """Whether a function or a statement yields. What a nested function does is left out."""
    inner = (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.FunctionDef))
    return isinstance(node, ast.Yield | ast.YieldFrom) or any(map(has_yield, inner))


def ancestors(node: Any) -> Iterator[ast.AST]:
    while node := getattr(node, "parent", None):
        yield node


@cache
def assigned_names(tree: ast.AST) -> frozenset[str]:
    names = (node for node in numbered_nodes(tree) if isinstance(node, ast.Name))
    return frozenset(name.id for name in names if isinstance(name.ctx, ast.Store))


@cache
def local_names(tree: ast.AST) -> frozenset[str]:
    """Its variables, parameters and nested functions, and theirs."""
    inner = [node for node in numbered_nodes(tree) if node is not tree]
    parameters = {node.arg for node in inner if isinstance(node, ast.arg)}
    return assigned_names(tree) | parameters | {node.name for node in inner if isinstance(node, ast.FunctionDef)}


def unwrapped(callee: Any) -> Any:
    """The function under a bound method and under a `functools.cache`."""
    callee = callee.__func__ if isinstance(callee, MethodType) else callee
    return callee.__wrapped__ if hasattr(callee, "cache_info") else callee


@cache
def is_cached(tree: ast.FunctionDef) -> bool:
    return any("cache" in ast.unparse(decorator) for decorator in tree.decorator_list)
