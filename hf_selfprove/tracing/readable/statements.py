"""Which statement of the source each instruction of a function belongs to."""

import ast
import dis
import linecache
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

_MAX_CONDITION = 80  # characters
_SPACED_OPERATOR = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")| ([-+*/%&|^<>=!:]+) |(,) """)


@dataclass(eq=False)
class Statement:
    """A simple statement, or the header of a compound one."""

    node: ast.AST | None = None
    """None for a line whose source cannot be found."""
    targets: tuple[str, ...] | None = None
    """The variables that it may assign, in the order of the source."""
    names: frozenset[str] = frozenset()
    """All variables that it mentions."""
    condition: str = ""
    """The test of an `if` or a `while`, or the pattern of a `case`, as it is written in the scratchpad."""
    body: frozenset[ast.AST] = frozenset()
    otherwise: ast.AST | None = None
    """What comes next if the condition fails. It is set only if the compiler has left no instruction of the body."""

    def is_taken(self, following: "Statement | None") -> bool | None:
        """Whether the condition has held, judged by the statement that runs next. None if that does not tell."""
        node = following and following.node
        if self.body:
            return node in self.body
        return None if self.otherwise is None else node is not self.otherwise


class Instruction(NamedTuple):
    statement: Statement | None
    """None for an instruction that the compiler has added."""
    name: str
    stores: tuple[str, ...]


def instructions_of(code: CodeType) -> dict[int, Instruction]:
    """By offset."""
    return _instructions(code, code.co_filename, "".join(linecache.getlines(code.co_filename)))


@lru_cache(maxsize=256)
def _instructions(code: CodeType, file: str, source: str) -> dict[int, Instruction]:
    nodes = _statement_nodes(source)
    listed = list(dis.get_instructions(code))
    places = {each.offset: _place(each, nodes) for each in listed}
    present = set(places.values())
    statements: dict[object, Statement]
    statements = {place: _statement(place, present, nodes) for place in present if place is not None}
    return {
        each.offset: Instruction(statements.get(places[each.offset]), each.opname, _stores(each)) for each in listed
    }


@lru_cache(maxsize=16)
def _statement_nodes(source: str) -> list[ast.AST]:
    """Outer ones come before those inside them."""
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.stmt | ast.ExceptHandler | ast.match_case)]


def _place(instruction: dis.Instruction, nodes: list[ast.AST]) -> ast.AST | int | None:
    """The innermost statement that holds the instruction. Without the source, its line."""
    at = instruction.positions
    if not (at and at.lineno):
        return None
    start = at.lineno, at.col_offset or 0
    for node in reversed(nodes):
        first, last = (node.pattern, node.body[-1]) if isinstance(node, ast.match_case) else (node, node)
        if (first.lineno, first.col_offset) <= start < (last.end_lineno, last.end_col_offset):  # type: ignore[attr-defined]
            return node
    return at.lineno


def _stores(instruction: dis.Instruction) -> tuple[str, ...]:
    if not instruction.opname.startswith(("STORE_FAST", "STORE_DEREF")):
        return ()
    # From Python 3.13, one instruction may store a variable and then store or load another.
    names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    return names[: instruction.opname.count("STORE")]


def _statement(node: ast.AST | int, present: set[ast.AST | int | None], nodes: list[ast.AST]) -> Statement:
    if isinstance(node, int):
        return Statement()
    parts = list(_own_parts(node))
    names = frozenset(part.id for part in parts if isinstance(part, ast.Name))
    statement = Statement(node, tuple(dict.fromkeys(filter(None, map(_target, parts)))), names)
    if isinstance(node, ast.match_case):
        guard = f" if {ast.unparse(node.guard)}" if node.guard else ""
        statement.condition = _compact(f"case {ast.unparse(node.pattern)}{guard}")
    elif isinstance(node, ast.If | ast.While) and not isinstance(node.test, ast.Constant):
        statement.condition = _compact(ast.unparse(node.test))
    else:
        return statement
    statement.body = frozenset(inner for part in node.body for inner in ast.walk(part) if inner in present)
    if not statement.body and isinstance(node, ast.If) and isinstance(node.body[0], ast.Break | ast.Continue):
        statement.otherwise = node.orelse[0] if node.orelse else _next_sibling(node, nodes)
    return statement


def _next_sibling(node: ast.AST, nodes: list[ast.AST]) -> ast.AST | None:
    blocks = (getattr(parent, field, []) for parent in nodes for field in ("body", "orelse"))
    return next((block[block.index(node) + 1] for block in blocks if node in block[:-1]), None)


def _target(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return node.id
    return node.name if isinstance(node, ast.MatchAs | ast.MatchStar) else None


def _own_parts(node: ast.AST) -> Iterator[ast.AST]:
    """Without inner statements, or a comprehension's variables, which are in the frame from Python 3.12."""
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt | ast.ExceptHandler | ast.match_case | ast.comprehension):
            yield from _own_parts(child)


def _compact(condition: str) -> str:
    """Without the spaces around operators, each of which may cost a token, and cut if it is long."""
    text = _SPACED_OPERATOR.sub(lambda found: found[1] or found[2] or found[3], condition)
    return text if len(text) <= _MAX_CONDITION else f"{text[: _MAX_CONDITION - 8]}..."
