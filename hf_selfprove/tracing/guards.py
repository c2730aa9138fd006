"""Finds the statements that cannot change a claim, and so leave no trace: checks that only raise, and printing."""

import ast
from collections.abc import Callable, Iterator
from typing import Any

from hf_selfprove.tracing.source import Function, has_effect, numbered_nodes

Helpers = Callable[[ast.Call, Function], list[Function]]
"""Gives the solver's own functions that a call may run."""

_LOGGING = {"print", "debug", "info", "warning", "warn"}
_MUTATING = {
    *("append", "appendleft", "extend", "insert", "pop", "popleft", "popitem", "remove", "clear", "sort", "reverse"),
    *("add", "discard", "update", "setdefault", "next", "heappush", "heappop", "heapreplace", "heapify", "insort"),
}


def untraced_nodes(function: Function, helpers: Helpers) -> Iterator[ast.AST]:
    """The statements to skip, the tests of guards, and the blocks that end in `raise`, which no honest run reaches."""

    def is_harmless(node: ast.AST) -> bool:
        return not _has_side_effect(node, function, helpers, set())

    def is_idle(node: Any) -> bool:
        if isinstance(node, ast.If):
            return all(map(is_idle_block, (node.body, node.orelse))) and is_harmless(node.test)
        if isinstance(node, ast.For):
            return (
                any(map(_raises, node.body)) and all(map(is_idle, node.body + node.orelse)) and is_harmless(node.iter)
            )
        is_logging = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and _name(node.value) in _LOGGING
        return is_logging and is_harmless(node)

    def is_idle_block(block: list[ast.stmt]) -> bool:
        return _only_raises(block) or all(map(is_idle, filter(has_effect, block)))

    for node in numbered_nodes(function.tree):
        if is_idle(node):
            yield node
        elif isinstance(node, ast.If) and _only_raises(node.body) and is_harmless(node.test):
            yield node.test
        if isinstance(node, ast.If | ast.For | ast.While):
            for block in filter(_only_raises, (node.body, node.orelse)):
                yield from block[:-1]


def _raises(node: ast.AST) -> bool:
    return any(isinstance(inner, ast.Raise) for inner in ast.walk(node))


def _only_raises(block: list[ast.stmt]) -> bool:
    exits = ast.Return, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom
    has_exit = any(isinstance(node, exits) for statement in block for node in ast.walk(statement))
    return bool(block) and isinstance(block[-1], ast.Raise) and not has_exit


def _has_side_effect(tree: ast.AST, function: Function, helpers: Helpers, seen: set[ast.AST]) -> bool:
    """A test such as `if not visit(v): raise` does the solver's work, so it has to be traced."""
    seen.add(tree)
    for node in ast.walk(tree):
        is_store = isinstance(node, ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load)
        if is_store or isinstance(node, ast.NamedExpr | ast.Yield | ast.Nonlocal | ast.AugAssign):
            return True
        if isinstance(node, ast.Call):
            called = (each for each in helpers(node, function) if each.tree not in seen)
            if _name(node) in _MUTATING or any(_has_side_effect(each.tree, each, helpers, seen) for each in called):
                return True
    return False


def _name(call: ast.Call) -> str | None:
    return getattr(call.func, "id", None) or getattr(call.func, "attr", None)
