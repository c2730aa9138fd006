"""Runs a system's `prove` one syntax node at a time, with the operations of `Machine`, which record the events.

A step is a node's number after the path of its frame. Letters are appended to it where one node writes several values.
"""

import ast
import operator
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import Enum, EnumType
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

from hf_selfprove.proofs.messages import Message
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.tracing import library
from hf_selfprove.tracing.calls import Method
from hf_selfprove.tracing.frames import Closure, Frame
from hf_selfprove.tracing.machine import NONE, ZERO
from hf_selfprove.tracing.natives import Native
from hf_selfprove.tracing.objects import Objects, class_of
from hf_selfprove.tracing.source import has_yield, refused
from hf_selfprove.tracing.subset import Solver
from hf_selfprove.tracing.values import (
    CHALLENGE,
    CLAIM_STEP,
    GLOBAL,
    INPUT,
    Array,
    Event,
    Lazy,
    Record,
    Scalar,
    Targets,
    Unsupported,
    Value,
    holds_array,
    kind_of,
    message_events,
    to_python,
    to_traced,
)

_COMPARISONS = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
}
_BREAK, _CONTINUE = object(), object()
_PLAINLY = "Write it with integers, texts, containers and helper functions"


class Turn(NamedTuple):
    events: list[Event]
    """They end with the message's."""
    message: Any
    """As plain data."""


class _AllSent(Exception):
    """The solver has replied to the last challenge."""


def trace(solver: Solver, x: Message, challenges: Sequence[Message] = (), spelled: Collection[str] = ()) -> list[Turn]:
    """The turn of the claim, and one for each of `challenges`. Raises `NeedsLetters` if `spelled` lacks a field."""
    run = Interpreter(solver, challenges, spelled)
    try:
        with suppress(_AllSent):
            run.call("", solver.system.prove, [to_traced(x, INPUT, spelled)])
    except Unsupported as fault:
        raise refused(run.line, *fault.args) from None
    except RecursionError:
        raise refused(run.line, "a recursion this deep", "Use smaller inputs, or a loop") from None
    except (TypeError, AttributeError, LookupError, ValueError, ArithmeticError) as error:
        # `prove` has already run untraced on this input, so the error is a gap in the tracer and no bug in the solver.
        raise refused(run.line, "this line", _PLAINLY) from error
    return run.turns


class Interpreter(Objects):
    def __init__(self, solver: Solver, challenges: Sequence[Message], spelled: Collection[str]) -> None:
        super().__init__(solver)
        self.turns: list[Turn] = []
        self._challenges, self._spelled = challenges, spelled
        # Global containers by `id`. Each object is kept too: once freed, its `id` could be reused for another.
        self._globals: dict[int, tuple[object, Value]] = {}

    def run(self, frame: Frame) -> Any:
        tree = frame.function.tree
        if isinstance(tree, ast.Lambda):
            return self._branch_value(tree.body, frame, frame.into)
        if len(self.frames) > 1 and has_yield(tree):
            return self._generator_call(frame)
        result = self.block(tree.body, frame)
        result = NONE if result is None else result
        if len(self.frames) == 1 and result is not NONE:  # `prove` has returned its message
            self._send(tree, result)
        return result

    def _generator_call(self, frame: Frame) -> Value:
        body = frame.function.tree.body
        if frame.function.tree in self.solver.recursive:  # its calls share their variables, so none can be suspended
            return self.new_list(f"{frame.path}yield", self._yielded(body, frame))

        def items() -> Iterator[Value]:
            with self.loop(f"{frame.path}yield") as state:
                for item in self._yielded(body, frame):
                    state[:] = frame.variables.values()
                    yield item

        started = items()
        return Lazy(lambda step, into: started)

    def _yielded(self, body: list[Any], frame: Frame) -> Generator[Value, None, Any]:
        """Like `block`, for the statements of a generator function. It pauses at each item."""
        for node in (each for each in body if each not in self.solver.untraced):
            self._set_line(node, frame)
            outcome = None
            if not has_yield(node) or isinstance(node, ast.FunctionDef):
                outcome = self.block([node], frame)
            elif isinstance(node, ast.If):
                outcome = yield from self._yielded(self._chosen_block(node, frame), frame)
            elif isinstance(node, ast.For | ast.While):
                for _ in self._loop_passes(node, frame):
                    if (outcome := (yield from self._yielded(node.body, frame))) not in (None, _CONTINUE):
                        outcome = None if outcome is _BREAK else outcome
                        break
                else:
                    outcome = yield from self._yielded(node.orelse, frame)
            elif isinstance(node.value, ast.YieldFrom):
                yield from self.loop_items(frame.path + node.number, self._used(node.value.value, frame))
            else:
                yield self._branch_value(node.value.value, frame, f"{frame.path}yield")
            if outcome is not None:
                return outcome
        return None

    def _chosen_block(self, node: ast.If, frame: Frame) -> list[ast.stmt]:
        holds = node.test not in self.solver.untraced and self.test(node.test, frame)
        return node.body if holds else node.orelse

    def _send(self, node: Any, message: Value) -> Value:
        """End the turn with `message`, and return the verifier's next challenge."""
        step = CLAIM_STEP + (node.number if self.turns else "")
        self.turns.append(Turn([*self.events, *message_events(message, step, self.line)], to_python(message)))
        self.events = []
        if len(self.turns) > len(self._challenges):
            raise _AllSent
        return to_traced(self._challenges[len(self.turns) - 1], CHALLENGE, self._spelled)

    def block(self, body: list[Any], frame: Frame) -> Any:
        """Run statements. Returns None if they ran to their end, or else `_BREAK`, `_CONTINUE` or a returned value."""
        mark = len(self.pending)
        for node in body:
            if node not in self.solver.untraced:
                self._set_line(node, frame)
                outcome = self.statement(node, frame)
                del self.pending[mark:]
                if outcome is not None:
                    return outcome
        return None

    def _set_line(self, node: Any, frame: Frame) -> None:
        if frame.function.file not in library.FILES:  # a built-in function's cost falls on the line that calls it
            self.line = frame.function.file, node.lineno

    def statement(self, node: Any, frame: Frame) -> Any:
        match node:
            case ast.Assign(targets=[first, *others]):
                value = self.value(node.value, frame, frame.targets(first))
                for target in first, *others:
                    self.bind(target, value, frame)
            case ast.If():
                return self.block(self._chosen_block(node, frame), frame)
            case ast.AugAssign():
                self._augmented_assign(node, frame)
            case ast.For() | ast.While():
                for _ in self._loop_passes(node, frame):
                    if (outcome := self.block(node.body, frame)) not in (None, _CONTINUE):
                        return None if outcome is _BREAK else outcome
                return self.block(node.orelse, frame)
            case ast.Expr() if not isinstance(node.value, ast.Constant):
                self.value(node.value, frame)
            case ast.Return():
                return self._branch_value(node.value, frame, frame.into) if node.value else NONE
            case ast.AnnAssign() if node.value:
                self.bind(node.target, self.value(node.value, frame, frame.targets(node.target)), frame)
            case ast.Break():
                return _BREAK
            case ast.Continue():
                return _CONTINUE
            case ast.FunctionDef():
                frame.variables[node.name] = Closure(replace(frame.function, tree=node), frame)
            case ast.Nonlocal():
                frame.nonlocals.update(node.names)
            case ast.Delete():
                for target in (each for each in node.targets if isinstance(each, ast.Subscript)):
                    self._delete(target, frame)
            case ast.Raise() if frame.function.file in library.FILES:
                raise Unsupported("this call with these arguments", node.exc.args[0].value)  # type: ignore[union-attr]
            case ast.Raise():
                raise Unsupported("a raise that the plain function does not reach", "Make `prove` depend on x alone")
        return None

    def _delete(self, node: Any, frame: Frame) -> None:
        step, (owner, key) = frame.path + node.number, self._cell(node, frame)
        if isinstance(key, slice):
            self.set_item(step, owner, key, ())
        else:
            self.method(step, owner, "__delitem__", [key])

    def _loop_passes(self, node: Any, frame: Frame) -> Iterator[None]:
        """Yields once for each pass through a loop, after testing its condition or binding its target."""
        if isinstance(node, ast.While):
            while self.test(node.test, frame):
                yield
                self._set_line(node, frame)
        else:
            source = _enum_members(self._used(node.iter, frame))
            for item in self.loop_items(frame.path + node.iter.number + "i", source, frame.targets(node.target)):
                self.bind(node.target, item, frame)
                yield

    def _augmented_assign(self, node: Any, frame: Frame) -> None:
        step, target = frame.path + node.number, node.target
        if is_variable := isinstance(target, ast.Name):
            old = self._variable(target.id, frame)
        else:
            owner, key = self._cell(target, frame)
            old = (
                self._attribute(f"{step}l", owner, key)
                if isinstance(key, str)
                else self.get_item(f"{step}l", owner, key)
            )
            self.pending.append(old)
        operand = self.value(node.value, frame)
        if self.in_place(step, node.op, old, operand, is_variable):
            return
        result = self.binary(step, node.op, old, operand, frame.targets(target))
        if is_variable:
            self.bind(target, result, frame)
        else:
            self._store(f"{step}s", owner, key, result)

    def bind(self, target: Any, value: Any, frame: Frame) -> None:
        step = frame.path + target.number
        if isinstance(target, ast.Name):
            home = frame.home(target.id)
            home.variables[target.id] = self.copy(step, value, home.path + target.id)
        elif isinstance(target, ast.Subscript | ast.Attribute):
            self._store(step, *self._cell(target, frame), value)
        elif isinstance(target, ast.Starred):
            self.bind(target.value, self.new_list(step, value, frame.targets(target.value)), frame)
        elif stars := [place for place, inner in enumerate(target.elts) if isinstance(inner, ast.Starred)]:
            items: list[Any] = self._unpacked(step, value)
            rest = slice(stars[0], len(items) - len(target.elts) + stars[0] + 1)
            items[rest] = [items[rest]]
            for inner, item in zip(target.elts, items, strict=True):
                self.bind(inner, item, frame)
        else:
            items = list(value if isinstance(value, tuple) else self.iterate(step, value))
            for inner, item in zip(target.elts, self.save_overwritten(step, items, frame.targets(target)), strict=True):
                self.bind(inner, item, frame)

    def _unpacked(self, step: str, value: Value) -> list[Value]:
        """The items, each in a temporary variable of its own."""
        return [self.copy(f"{step}u{place}", item, None) for place, item in enumerate(self.iterate(step, value))]

    def _cell(self, node: Any, frame: Frame) -> tuple[Any, Any]:
        """An object and the name of its attribute, or a container and a key, a place or a slice."""
        owner = self.value(node.value, frame)
        if isinstance(node, ast.Attribute):
            return owner, node.attr
        if isinstance(node.slice, ast.Slice):
            ends = node.slice.lower, node.slice.upper, node.slice.step
            return owner, slice(*(self.value(end, frame) if end else NONE for end in ends))
        return owner, self.value(node.slice, frame)

    def _store(self, step: str, owner: Any, key: Any, value: Value) -> None:
        if isinstance(key, str):
            self.set_attribute(step, owner, key, value)
        else:
            self.set_item(step, owner, key, value)

    def test(self, node: Any, frame: Frame) -> bool:
        if isinstance(node, ast.BoolOp):
            return (all if isinstance(node.op, ast.And) else any)(self.test(part, frame) for part in node.values)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return not self.test(node.operand, frame)
        return self.is_true(frame.path + node.number, self._used(node, frame))

    def value(self, node: Any, frame: Frame, into: Targets = None) -> Any:
        """Evaluate an expression. Where it can, it writes the result straight to the variables `into`."""
        mark = len(self.pending)
        result = self._evaluate(node, frame, into)
        self.pending[mark:] = [result]
        return result

    def _used(self, node: Any, frame: Frame, into: Targets = None) -> Any:
        """The value of an expression that is used at once, so that no recursive call has to save it."""
        self.value(node, frame, into)
        return self.pending.pop()

    def _evaluate(self, node: Any, frame: Frame, into: Targets) -> Any:
        step = frame.path + node.number
        match node:
            case ast.Name():
                return self._variable(node.id, frame)
            case ast.Constant():
                return Scalar(node.value)
            case ast.Subscript():
                return self.get_item(step, *self._cell(node, frame), into)
            case ast.BinOp():
                return self.binary(step, node.op, *self._operands(node, frame), into)
            case ast.Compare():
                return self._comparison(step, node, frame, into)
            case ast.Attribute():
                return self._attribute(step, self.value(node.value, frame), node.attr, into)
            case ast.Call():
                return self._call_expression(step, node, frame, into)
            case ast.Tuple():
                return self._tuple(node, frame, into)
            case ast.UnaryOp(op=ast.Not()):
                return self.write(step, "copy", into, self.test(node, frame))
            case ast.UnaryOp():
                start = Scalar(-1) if isinstance(node.op, ast.Invert) else ZERO
                operation = "add" if isinstance(node.op, ast.UAdd) else "subtract"
                return self.arithmetic(step, operation, start, self.value(node.operand, frame), into)
            case ast.IfExp():
                return self._branch_value(node.body if self.test(node.test, frame) else node.orelse, frame, into)
            case ast.BoolOp():
                return self._short_circuit(node, frame, into)
            case ast.List():
                return self.new_list(step, self._elements(node.elts, frame), into)
            case ast.ListComp():
                return self.new_list(step, self._generator(step, node, frame).items(step, None), into)
            case ast.GeneratorExp():
                return self._generator(step, node, frame)
            case ast.Set() | ast.Dict() | ast.SetComp() | ast.DictComp():
                return self._table(step, node, frame, into)
            case ast.JoinedStr():
                return self.method(step, Scalar(""), "join", [tuple(self._arguments(node.values, frame))], into=into)
            case ast.FormattedValue():
                return self.apply(step, str, [self.value(node.value, frame)])
            case ast.Lambda():
                return Closure(replace(frame.function, tree=node), frame)
            case ast.NamedExpr():
                self.bind(node.target, self.value(node.value, frame, frame.targets(node.target)), frame)
                return self._variable(node.target.id, frame)
            case ast.Yield() if node.value:
                return self._send(node, self.value(node.value, frame))
        raise Unsupported("this expression", _PLAINLY)

    def _operands(self, node: Any, frame: Frame) -> tuple[Any, Any]:
        # In `[0] * n`, no tokens are written for the temporary list `[0]`.
        if isinstance(node.op, ast.Mult) and isinstance(node.left, ast.List):
            return Scalar(Array("", (), list(self._elements(node.left.elts, frame)))), self.value(node.right, frame)
        return self.value(node.left, frame), self.value(node.right, frame)

    def _elements(self, nodes: list[Any], frame: Frame) -> Iterator[Value]:
        """For a list or a set, which stores each item before the next is computed."""
        for node in nodes:
            step = frame.path + node.number
            if isinstance(node, ast.Starred):
                yield from self.iterate(step, self._used(node.value, frame))
            else:
                yield self._used(node, frame)

    def _arguments(self, nodes: list[Any], frame: Frame) -> list[Any]:
        """For a call or a tuple, which needs all its items at once."""
        values: list[Any] = []
        for node in nodes:
            step = frame.path + node.number
            if isinstance(node, ast.Starred):
                items = self.value(node.value, frame)
                values += items if isinstance(items, tuple) else self._unpacked(step, items)
            else:
                values.append(self.value(node, frame))
        return values

    def _table(self, step: str, node: Any, frame: Frame, into: Targets) -> Scalar:
        is_set = isinstance(node, ast.Set | ast.SetComp)
        self.pending.append(table := self.new_table(step, set if is_set else dict, into))
        entries: Iterator[Any]
        if isinstance(node, ast.Dict):
            entries = (self._entry(key, value, frame) for key, value in zip(node.keys, node.values, strict=True))
        elif isinstance(node, ast.Set):
            entries = self._elements(node.elts, frame)
        else:
            entries = self._generator(step, node, frame).items(step, None)
        for place, entry in enumerate(entries):
            at = f"{step}e{place}" if isinstance(node, ast.Dict) else f"{step}e"
            if is_set:
                self.method(at, table, "add", [entry])
            else:
                self.set_item(at, table, entry[0], entry[1])  # type: ignore[index]
        return table

    def _entry(self, key: Any, value: Any, frame: Frame) -> tuple[Value, Value]:
        entry = self.value(key, frame), self._used(value, frame)
        self.pending.pop()
        return entry

    def _branch_value(self, node: Any, frame: Frame, into: Targets) -> Any:
        """Evaluate a `return` or one arm of a conditional, so that its value is the latest that was written.

        A value that was computed earlier is copied. The model then finds the result in one place, whichever branch ran.
        """
        start, value = len(self.events), self._used(node, frame, into)
        is_fresh = len(self.events) > start and isinstance(value, Scalar) and self.events[-1].name == value.name
        if is_fresh or isinstance(value, Record) or (isinstance(value, tuple) and isinstance(node, ast.Call)):
            return value
        return self.copy(f"{frame.path}{node.number}c", value, into)

    def _variable(self, name: str, frame: Frame) -> Any:
        holder = frame.holder(name)
        return holder.variables[name] if holder else self._global(frame.function.lookup(name), name)

    def _attribute(self, step: str, owner: Any, name: str, into: Targets = None) -> Any:
        held = owner.value if isinstance(owner, Scalar) else None
        if isinstance(owner, Record) and name in owner.fields:
            return owner.fields[name]
        if isinstance(owner, Record) and name in owner.kind.private_names():
            advice = "A scratchpad would show it, so compute the claim from the other fields, or use another annotation"
            raise Unsupported(f"the Private field {name}", advice)
        if isinstance(held, Enum) and name == "value":
            return Scalar(held.value, owner.name)
        if kind := class_of(owner):
            found = self.attribute(step, owner, name, into)
            return self._global(getattr(kind, name), name) if found is None else found
        if kind_of(owner):
            return Method(owner, name)
        if isinstance(owner, Record | Scalar | Lazy):
            raise Unsupported(f"the attribute {name}", "Read a message's fields, or call a helper function")
        return self._global(getattr(owner, name), name)

    def _global(self, data: Any, name: str) -> Any:
        """Wrap a global or a parameter of the system. It is the same in every run, so it is memorised, not written."""
        if data is None or isinstance(data, int | str | Enum):
            return Scalar(data)
        if callable(data) or isinstance(data, Native | ModuleType | ProofSystem):
            return data
        if id(data) not in self._globals:
            self._globals[id(data)] = data, to_traced(list(data) if isinstance(data, range) else data, GLOBAL + name)
        return self._globals[id(data)][1]

    def _tuple(self, node: Any, frame: Frame, into: Targets) -> tuple[Value, ...]:
        if ast.Starred in map(type, node.elts):
            return tuple(self._arguments(node.elts, frame))
        names = list(into) if isinstance(into, tuple) and len(into) == len(node.elts) else [None] * len(node.elts)
        items = []
        for place, item in enumerate(node.elts):
            later = (name for each in node.elts[place + 1 :] for name in _names_in(each))
            values = (holder.variables[name] for name in later if (holder := frame.holder(name)))
            if any(getattr(value, "name", "") == names[place] for value in values):
                names = [None] * len(names)  # a later item reads this variable, so it cannot be overwritten yet
            value = self.value(item, frame, names[place])
            items.append(self.copy(f"{frame.path}{item.number}c", value, names[place]) if names[place] else value)
        return tuple(items)

    def _short_circuit(self, node: Any, frame: Frame, into: Targets) -> Any:
        for part in node.values[:-1]:
            step, value = frame.path + part.number, self._used(part, frame)
            if self.is_true(step, value) == isinstance(node.op, ast.Or):
                return self.copy(f"{step}c", value, into)
        return self._branch_value(node.values[-1], frame, into)

    def _comparison(self, step: str, node: Any, frame: Frame, into: Targets) -> Any:
        left, is_chain = self.value(node.left, frame), len(node.ops) > 1
        right: Value
        for place, (sign, other) in enumerate(zip(node.ops, node.comparators, strict=True)):
            link, test = f"{step}k{place}" if is_chain else step, _COMPARISONS.get(type(sign))
            if holds_array(left) and isinstance(other, ast.List) and not other.elts:  # as in `stack != []`
                left, right = left.value.length, ZERO
            elif not test and isinstance(other, ast.Set):  # as in `letter in {"a", "e"}`, which needs no table
                right = tuple(self._arguments(other.elts, frame))
            else:
                right = _enum_members(self.value(other, frame))
            if test:
                result = self.compare(link, test, left, right, None if is_chain else into)
            else:
                result = self.contains(link, right, left)
                if isinstance(sign, ast.NotIn):
                    result = self.write(link, "copy", None, not result.value)
            if not result.value:
                break
            left = right
        return result

    def _generator(self, step: str, node: Any, frame: Frame) -> Lazy:
        inner = Frame(frame.function, f"{step}/", frame, nonlocals=_walrus_targets(node))
        return Lazy(lambda _, names: self._comprehension(node, node.generators, inner, names))

    def _comprehension(self, node: Any, loops: list[Any], frame: Frame, into: Targets) -> Iterator[Any]:
        for _ in self._loop_passes(loops[0], frame):
            if not all(self.test(condition, frame) for condition in loops[0].ifs):
                continue
            if loops[1:]:
                yield from self._comprehension(node, loops[1:], frame, into)
            elif isinstance(node, ast.DictComp):
                yield self._entry(node.key, node.value, frame)
            else:
                yield self._used(node.elt, frame, into)

    def _call_expression(self, step: str, node: Any, frame: Frame, into: Targets) -> Any:
        mark = len(self.pending)
        callee = self.value(node.func, frame)
        self.pending.append(callee.owner if isinstance(callee, Method) else NONE)
        arguments = list(map(_enum_members, self._arguments(node.args, frame)))
        keywords = {each.arg: self.value(each.value, frame) for each in node.keywords}
        del self.pending[mark:]
        # A comprehension is not among the running frames by itself, but a recursive call has to save its variables.
        count, waiting, frame.call = len(self.frames), frame.call, node
        self.frames += [] if frame in self.frames[-1:] else [frame]
        result = self.apply(step, callee, arguments, keywords, into)
        frame.call, self.frames[count:] = waiting, []
        return result


def _enum_members(value: Any) -> Any:
    return tuple(map(Scalar, value)) if isinstance(value, EnumType) else value


@cache
def _names_in(node: ast.AST) -> list[str]:
    return [each.id for each in ast.walk(node) if isinstance(each, ast.Name)]


@cache
def _walrus_targets(node: ast.AST) -> set[str]:
    return {each.target.id for each in ast.walk(node) if isinstance(each, ast.NamedExpr)}
