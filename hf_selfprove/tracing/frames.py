"""The scopes of a traced program's variables, and which of them a recursive call has to save."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from hf_selfprove.tracing.source import Function, ancestors

_COMPREHENSIONS = ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp


@dataclass(eq=False)
class Frame:
    """One call of a function, or one run of a comprehension."""

    function: Function
    path: str
    """The steps of the calls that have led here, as a prefix for the names of this frame's steps and variables."""
    outer: "Frame | None" = None
    """The frame whose variables this one can read."""
    into: Any = None
    """The caller's variables that will take the function's result."""
    variables: dict[str, Any] = field(default_factory=dict)
    nonlocals: set[str] = field(default_factory=set)
    call: ast.Call | None = None
    """The call that it is waiting for."""

    def holder(self, name: str) -> "Frame | None":
        """The frame in which `name` is found, or None for a global."""
        frame: Frame | None = self
        while frame and name not in frame.variables:
            frame = frame.outer
        return frame

    def home(self, name: str) -> "Frame":
        """The frame that an assignment to `name` writes to."""
        return self.outer.holder(name) or self.outer if self.outer and name in self.nonlocals else self

    def targets(self, target: Any) -> Any:
        """The full names of the variables that an assignment's target binds. A cell of a list has none."""
        if isinstance(target, ast.Name):
            return self.home(target.id).path + target.id
        is_plain = isinstance(target, ast.Tuple | ast.List) and ast.Starred not in map(type, target.elts)
        return tuple(map(self.targets, target.elts)) if is_plain else None


@dataclass(eq=False)
class Closure:
    """A nested function or a lambda, with the frame in which it was made."""

    function: Function
    frame: Frame | None


@cache
def read_later(tree: ast.AST, call: ast.Call | None) -> frozenset[str]:
    """The variables that a function may still read once `call` has returned. Too many only cost tokens."""
    around: list[Any] = [node for node in ancestors(call) if node in set(ast.walk(tree))] if call else []
    statement: Any = next((node for node in around if isinstance(node, ast.stmt) and node is not tree), None)
    is_repeated = any(isinstance(node, _COMPREHENSIONS) for node in around)
    if not (call and statement) or is_repeated or any(isinstance(n, _COMPREHENSIONS) for n in ast.walk(call)):
        return frozenset(name.id for name in _reads(tree))
    names = {name.id for name in _reads(statement) if call not in ancestors(name)}
    for nested in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.Lambda)):
        names.update(name.id for name in _reads(nested) if nested is not tree)
    if isinstance(statement, ast.Return):
        return frozenset(names)
    position = statement.end_lineno, statement.end_col_offset
    names.update(name.id for name in _reads(tree) if (name.lineno, name.col_offset) > position)
    for loop in (node for node in around if isinstance(node, ast.For | ast.While)):
        repeated = [*loop.body, loop.test] if isinstance(loop, ast.While) else loop.body
        targets = (inner.target for inner in ast.walk(loop) if isinstance(inner, ast.For))
        rebound = {name.id for target in targets for name in ast.walk(target) if isinstance(name, ast.Name)}
        names.update(name.id for part in repeated for name in _reads(part) if name.id not in rebound)
    return frozenset(names)


def _reads(tree: ast.AST) -> Iterator[ast.Name]:
    for node in ast.walk(tree):
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            yield node.target
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            yield node
