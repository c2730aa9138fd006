"""Runs a system's `prove` one syntax node at a time, with the operations of `Machine`, which record the events.

A step is a node's number after the path of its frame. Letters are appended to it where one node writes several values.
"""

import ast
import operator
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, EnumType
from functools import cache, reduce
from itertools import chain
from types import FunctionType, MethodType, ModuleType
from typing import Any

from hf_selfprove.proofs.messages import Message
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.tracing import library
from hf_selfprove.tracing.machine import ZERO, Machine, integer
from hf_selfprove.tracing.natives import call_native
from hf_selfprove.tracing.source import NATIVE, Function, NotTraceable, assigned_names, is_message, parsed, uncached
from hf_selfprove.tracing.values import (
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
    message_events,
    to_plain,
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
_ARITHMETIC = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply"}
_BREAK, _CONTINUE, _NONE, _ONE = object(), object(), Scalar(None), Scalar(1)


@dataclass
class Frame:
    function: Function
    path: str
    """The steps of the calls that have led here, as a prefix for the names of this frame's steps and variables."""
    variables: ChainMap[str, Any]
    into: Targets = None
    """The caller's variables that will take the function's result."""


def trace(system: ProofSystem, x: Message) -> tuple[list[Event], Any]:
    """The events of `prove`, which end with the claim's, and the claim as plain data."""
    run = Interpreter(system.input_type.private_names())
    try:
        claim = run.call("", system.prove, [to_traced(x, INPUT)])
        return [*run.events, *message_events(claim, CLAIM_STEP, run.claim_line)], to_plain(claim)
    except Unsupported as fault:
        raise NotTraceable(run.line, *fault.args) from None
    except (TypeError, AttributeError, LookupError, ValueError, ArithmeticError) as error:
        # `prove` has already run untraced on this input, so the error is a gap in the tracer and no bug in the solver.
        raise NotTraceable(run.line, "this line", "Write it with integers, lists and helper functions") from error


class Interpreter(Machine):
    def __init__(self, private_names: tuple[str, ...]) -> None:
        super().__init__()
        self._private_names = private_names
        self.claim_line = self.line
        self._running: list[ast.AST] = []
        # Global lists and tuples by `id`. Each object is kept too: once freed, its `id` could be reused for another.
        self._tables: dict[int, tuple[object, Value]] = {}

    def block(self, body: list[Any], frame: Frame) -> Any:
        """Run statements. Returns None if they ran to their end, or else `_BREAK`, `_CONTINUE` or a returned value."""
        for node in body:
            self._set_line(node, frame)
            if (outcome := self.statement(node, frame)) is not None:
                return outcome
        return None

    def _set_line(self, node: Any, frame: Frame) -> None:
        if frame.function.file != library.__file__:  # a built-in function's cost falls on the line that calls it
            self.line = frame.function.file, node.lineno

    def statement(self, node: Any, frame: Frame) -> Any:
        match node:
            case ast.Assign(targets=[first, *others]):
                value = self.value(node.value, frame, _targets(first, frame.path))
                for target in first, *others:
                    self.bind(target, value, frame)
            case ast.If():
                return self.block(node.body if self.test(node.test, frame) else node.orelse, frame)
            case ast.AugAssign():
                self._augmented_assign(node, frame)
            case ast.For() | ast.While():
                for _ in self._loop_passes(node, frame):
                    if (outcome := self.block(node.body, frame)) not in (None, _CONTINUE):
                        return None if outcome is _BREAK else outcome
                return self.block(node.orelse, frame)
            case ast.Expr(value=ast.Yield(value=claim)) if claim:
                self.claim_line = self.line
                return self.value(claim, frame)
            case ast.Expr() if not isinstance(node.value, ast.Constant):
                self.value(node.value, frame)
            case ast.Return():
                return self._branch_value(node.value, frame, frame.into) if node.value else _NONE
            case ast.AnnAssign() if node.value:
                self.bind(node.target, self.value(node.value, frame, _targets(node.target, frame.path)), frame)
            case ast.Break():
                return _BREAK
            case ast.Continue():
                return _CONTINUE
            case ast.FunctionDef():
                frame.variables[node.name] = replace(frame, function=Function(node, frame.function.original))
            case ast.Raise():
                raise Unsupported("a raise that the plain function does not reach", "Make `prove` depend on x alone")
        return None

    def _loop_passes(self, node: Any, frame: Frame) -> Iterator[None]:
        """Yields once for each pass through a loop, after testing its condition or binding its target."""
        if isinstance(node, ast.While):
            while self.test(node.test, frame):
                yield
                self._set_line(node, frame)
        else:
            source = self._enum_members(self.value(node.iter, frame))
            for item in self.loop_items(frame.path + node.iter.number + "i", source, _targets(node.target, frame.path)):
                self.bind(node.target, item, frame)
                yield

    def _augmented_assign(self, node: Any, frame: Frame) -> None:
        step, target = frame.path + node.number, node.target
        if is_cell := isinstance(target, ast.Subscript):
            array, place = self._cell(target, frame)
        old = self.load(f"{step}l", array, place) if is_cell else self._variable(target.id, frame)
        operand = self.value(node.value, frame)
        if _is_list(old) and isinstance(node.op, ast.Add):
            self.call(step, library.extend, [old, operand])
        elif _is_list(old):
            raise Unsupported("a list that is repeated in place", "Write items = items * n")
        elif is_cell:
            self.store(f"{step}s", array, place, self._binary(step, node.op, old, operand, None))
        else:
            self.bind(target, self._binary(step, node.op, old, operand, frame.path + target.id), frame)

    def bind(self, target: Any, value: Any, frame: Frame) -> None:
        step = frame.path + target.number
        if isinstance(target, ast.Name):
            frame.variables[target.id] = self.copy(step, value, frame.path + target.id)
        elif isinstance(target, ast.Subscript):
            self.store(step, *self._cell(target, frame), value)
        else:
            items = list(value if isinstance(value, tuple) else self.iterate(step, value))
            for inner, item in zip(
                target.elts, self.save_overwritten(step, items, _targets(target, frame.path)), strict=True
            ):
                self.bind(inner, item, frame)

    def _cell(self, node: Any, frame: Frame) -> tuple[Array, int]:
        return self.array(self.value(node.value, frame)), integer(self.value(node.slice, frame)).value

    def test(self, node: Any, frame: Frame) -> bool:
        if isinstance(node, ast.BoolOp):
            return (all if isinstance(node.op, ast.And) else any)(self.test(part, frame) for part in node.values)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return not self.test(node.operand, frame)
        return self.is_true(frame.path + node.number, self.value(node, frame))

    def value(self, node: Any, frame: Frame, into: Targets = None) -> Any:
        """Evaluate an expression. Where it can, it writes the result straight to the variables `into`."""
        step = frame.path + node.number
        match node:
            case ast.Name():
                return self._variable(node.id, frame)
            case ast.Constant():
                return Scalar(node.value)
            case ast.Subscript():
                return self._subscript(step, node, frame, into)
            case ast.BinOp():
                return self._binary(step, node.op, *self._operands(node, frame), into)
            case ast.Compare():
                return self._comparison(step, node, frame, into)
            case ast.Attribute():
                return self._attribute(self.value(node.value, frame), node.attr)
            case ast.Call():
                return self._call_expression(step, node, frame, into)
            case ast.Tuple():
                return self._tuple(node, frame, into)
            case ast.UnaryOp(op=ast.Not()):
                return self.write(step, "copy", into, self.test(node, frame))
            case ast.UnaryOp():
                operation = "subtract" if isinstance(node.op, ast.USub) else "add"
                return self.arithmetic(step, operation, ZERO, self.value(node.operand, frame), into)
            case ast.IfExp():
                return self._branch_value(node.body if self.test(node.test, frame) else node.orelse, frame, into)
            case ast.BoolOp():
                return self._short_circuit(node, frame, into)
            case ast.List():
                return self.new_list(step, (self.value(item, frame) for item in node.elts), into)
            case ast.ListComp() | ast.GeneratorExp():
                inner = replace(frame, path=f"{step}/", variables=frame.variables.new_child())
                items = Lazy(lambda _, names: self._comprehension(node, node.generators, inner, names))
                return self.new_list(step, items.items(step, None), into) if isinstance(node, ast.ListComp) else items
        raise Unsupported("this expression", "Write it with integers, lists and helper functions")

    def _operands(self, node: Any, frame: Frame) -> tuple[Any, Any]:
        # In `[0] * n`, no tokens are written for the temporary list `[0]`.
        if isinstance(node.op, ast.Mult) and isinstance(node.left, ast.List):
            return Scalar(Array("", (), [self.value(i, frame) for i in node.left.elts])), self.value(node.right, frame)
        return self.value(node.left, frame), self.value(node.right, frame)

    def _branch_value(self, node: Any, frame: Frame, into: Targets) -> Any:
        """Evaluate a `return` or one arm of a conditional, so that its value is the latest that was written.

        A value that was computed earlier is copied. The model then finds the result in one place, whichever branch ran.
        """
        start, value = len(self.events), self.value(node, frame, into)
        is_fresh = len(self.events) > start and isinstance(value, Scalar) and self.events[-1].name == value.name
        if is_fresh or isinstance(value, Record) or (isinstance(value, tuple) and isinstance(node, ast.Call)):
            return value
        return self.copy(f"{frame.path}{node.number}c", value, into)

    def _variable(self, name: str, frame: Frame) -> Any:
        try:
            return frame.variables[name]
        except KeyError:
            return self._global(frame.function.lookup(name), name)

    def _attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Record) and name in owner.fields:
            return owner.fields[name]
        if isinstance(owner, Record) and name in self._private_names:
            advice = "A scratchpad would show it, so compute the claim from the other fields, or use another annotation"
            raise Unsupported(f"the Private field {name}", advice)
        if isinstance(owner, Scalar) and isinstance(owner.value, Enum) and name == "value":
            return Scalar(owner.value.value, owner.name)
        if isinstance(owner, Record | Scalar | Lazy | tuple):
            raise Unsupported(f"the attribute {name}", "Read a message's fields, or call a helper function")
        return self._global(getattr(owner, name), name)

    def _global(self, data: Any, name: str) -> Any:
        """Wrap a global or a parameter of the system. It is the same in every run, so it is memorised, not written."""
        if data is None or isinstance(data, int | str | Enum):
            return Scalar(data)
        if callable(data) or isinstance(data, ModuleType | ProofSystem):
            return data
        if isinstance(data, float):
            raise Unsupported(f"the float {name}", "Use integers, and for infinity one just above any other value")
        if id(data) not in self._tables:
            self._tables[id(data)] = data, to_traced(list(data) if isinstance(data, range) else data, GLOBAL + name)
        return self._tables[id(data)][1]

    def _enum_members(self, value: Any) -> Any:
        return tuple(map(Scalar, value)) if isinstance(value, EnumType) else value

    def _tuple(self, node: Any, frame: Frame, into: Targets) -> tuple[Value, ...]:
        names = list(into) if isinstance(into, tuple) and len(into) == len(node.elts) else [None] * len(node.elts)
        items = []
        for place, item in enumerate(node.elts):
            later = (frame.variables.get(name) for each in node.elts[place + 1 :] for name in _names_in(each))
            if any(getattr(value, "name", "") == names[place] for value in later):
                names = [None] * len(names)  # a later item reads this variable, so it cannot be overwritten yet
            value = self.value(item, frame, names[place])
            items.append(self.copy(f"{frame.path}{item.number}c", value, names[place]) if names[place] else value)
        return tuple(items)

    def _short_circuit(self, node: Any, frame: Frame, into: Targets) -> Any:
        for part in node.values[:-1]:
            step, value = frame.path + part.number, self.value(part, frame)
            if self.is_true(step, value) == isinstance(node.op, ast.Or):
                return self.copy(f"{step}c", value, into)
        return self._branch_value(node.values[-1], frame, into)

    def _subscript(self, step: str, node: Any, frame: Frame, into: Targets) -> Value:
        owner = self.value(node.value, frame)
        if isinstance(node.slice, ast.Slice):
            ends = node.slice.lower, node.slice.upper, node.slice.step
            array, part = self.array(owner), slice(*(self.value(end, frame).value if end else None for end in ends))
            items = (self.load(f"{step}l", array, place) for place in range(len(array))[part])
            return tuple(items) if isinstance(owner, tuple) else self.new_list(step, items, into)
        place = integer(self.value(node.slice, frame))
        if isinstance(owner, tuple) and not place.name:
            return owner[place.value]
        return self.load(step, self.array(owner), place.value, into)

    def _binary(self, step: str, sign: ast.operator, a: Any, b: Any, into: Targets) -> Any:
        if isinstance(a, tuple) and isinstance(b, tuple):
            return a + b
        if _is_list(a) and _is_list(b):
            return self.new_list(step, chain(self.iterate(f"{step}a", a), self.iterate(f"{step}b", b)), into)
        if _is_list(a) or _is_list(b):
            items, times = (a, b) if _is_list(a) else (b, a)
            return self.new_list(step, items.value.items * integer(times).value, into)
        if type(sign) in _ARITHMETIC:
            return self.arithmetic(step, _ARITHMETIC[type(sign)], a, b, into)
        if not isinstance(sign, ast.Pow):
            is_remainder = isinstance(sign, ast.Mod)
            if not (integer(a).name or integer(b).name):  # two constants
                return Scalar(a.value % b.value if is_remainder else a.value // b.value)
            targets = (None, into) if is_remainder else (into, None)
            quotient, remainder = self.call(step, library.divmod_, [a, b], into=targets)
            return remainder if is_remainder else quotient
        if integer(b).name or not 0 <= b.value <= (3 if integer(a).name else 64):
            raise Unsupported("a power other than a square, a cube or a constant", "Multiply in a loop")
        return reduce(lambda power, i: self.arithmetic(f"{step}p{i}", "multiply", power, a), range(b.value), _ONE)

    def _comparison(self, step: str, node: Any, frame: Frame, into: Targets) -> Scalar:
        left, is_chain = self.value(node.left, frame), len(node.ops) > 1
        for place, (sign, other) in enumerate(zip(node.ops, node.comparators, strict=True)):
            link = f"{step}k{place}" if is_chain else step
            if _is_list(left) and isinstance(other, ast.List) and not other.elts:  # as in `stack != []`
                left, right = left.value.length, ZERO
            else:
                right = self._enum_members(self.value(other, frame))
            if type(sign) in _COMPARISONS:
                result = self.compare(link, _COMPARISONS[type(sign)], left, right, None if is_chain else into)
            else:
                result = self.call(link, library.contains, [right, left])
                if isinstance(sign, ast.NotIn):
                    result = self.write(link, "copy", None, not result.value)
            if not result.value:
                break
            left = right
        return result

    def _comprehension(self, node: Any, loops: list[Any], frame: Frame, into: Targets) -> Iterator[Value]:
        for _ in self._loop_passes(loops[0], frame):
            if not all(self.test(condition, frame) for condition in loops[0].ifs):
                continue
            if loops[1:]:
                yield from self._comprehension(node, loops[1:], frame, into)
            else:
                yield self.value(node.elt, frame, into)

    def _call_expression(self, step: str, node: Any, frame: Frame, into: Targets) -> Any:
        callee: Any
        if is_method := isinstance(node.func, ast.Attribute):
            owner, name = self.value(node.func.value, frame), node.func.attr
            callee = None if _is_list(owner) or isinstance(owner, tuple) else self._attribute(owner, name)
        else:
            callee = self.value(node.func, frame)
        arguments = [self.value(each, frame) for each in node.args]
        keywords = {each.arg: self.value(each.value, frame) for each in node.keywords}
        if is_method and callee is None:
            return self._method(step, name, owner, arguments, into)
        if is_message(callee):
            absent = {key: field for key, field in callee.model_fields.items() if key not in keywords}
            defaults = {
                key: to_traced(field.get_default(call_default_factory=True), GLOBAL) for key, field in absent.items()
            }
            return Record({key: (defaults | keywords)[key] for key in callee.model_fields}, callee)
        arguments = [self._enum_members(each) for each in arguments]
        if callee in NATIVE:
            start = [keywords["start"]] if "start" in keywords else []
            return call_native(self, step, callee, [*arguments, *start], into)
        if callee is divmod and frame.function.file == library.__file__:
            return self.divide(step, arguments[0], arguments[1], into)
        if callee in (min, max) and len(arguments) > 1:
            pick, best = library.smaller if callee is min else library.larger, arguments[0]
            for remaining, other in zip(reversed(range(len(arguments) - 1)), arguments[1:], strict=True):
                best = self.call(f"{step}m{remaining}", pick, [best, other], into=None if remaining else into)
            return best
        callee = callee if isinstance(callee, Frame) else library.FUNCTIONS.get(callee) or uncached(callee)
        return self.call(step, callee, arguments, keywords, into)

    def _method(self, step: str, name: str, owner: Any, arguments: list[Any], into: Targets) -> Any:
        if name in library.METHODS and len(arguments) < 2:
            return self.call(step, library.METHODS[name], [owner, *arguments], into=into)
        if name == "append":
            self.append(step, owner.value, arguments[0])
            result: Value = _NONE
        elif name == "pop" and all(place.value == -1 and not place.name for place in arguments):
            result = self.load(step, owner.value, -1, into)
            owner.value.items.pop()
        else:
            advice = "Keep an index of the next item, or pop the last" if name == "pop" else "Search in a loop"
            raise Unsupported(f"{name} with a position", advice)
        self.write_length(step, owner.value)
        return result

    def call(
        self, step: str, callee: Any, arguments: list[Any], keywords: dict[str, Any] | None = None, into: Targets = None
    ) -> Any:
        """Run a function of the solver or of `library`. `callee` is a `Frame` for a nested function."""
        if isinstance(callee, MethodType):
            callee, arguments = callee.__func__, [callee.__self__, *arguments]
        outer = Frame(parsed(callee), "", ChainMap()) if isinstance(callee, FunctionType) else callee
        tree, line = outer.function.tree, self.line
        if tree in self._running and outer.function.file != library.__file__:
            raise Unsupported(f"the recursion of {tree.name}", "Write a loop, with a list as its stack or its queue")
        frame = Frame(outer.function, step and f"{step}/", outer.variables.new_child(), into)
        positional = [*tree.args.posonlyargs, *tree.args.args]
        given = {each.arg: value for each, value in zip(positional, arguments, strict=False)} | (keywords or {})
        defaults = [None] * (len(positional) - len(tree.args.defaults)) + tree.args.defaults + tree.args.kw_defaults
        for parameter, default in zip([*positional, *tree.args.kwonlyargs], defaults, strict=True):
            name = parameter.arg
            value = given[name] if name in given else self.value(default, frame)
            # An argument that the function never assigns to needs no copy, and keeps the name that the caller gave it.
            is_changed = name in assigned_names(tree)
            frame.variables[name] = self.copy(frame.path + name, value, frame.path + name) if is_changed else value
        self._running.append(tree)
        result = self.block(tree.body, frame)
        self._running.pop()
        self.line = line
        return _NONE if result is None else result


def _is_list(value: Any) -> bool:
    return isinstance(value, Scalar) and isinstance(value.value, Array)


def _targets(target: Any, path: str) -> Any:
    """The names of the variables that an assignment's target binds. A cell of a list has none."""
    if isinstance(target, ast.Tuple | ast.List):
        return tuple(_targets(each, path) for each in target.elts)
    return path + target.id if isinstance(target, ast.Name) else None


@cache
def _names_in(node: ast.AST) -> list[str]:
    return [each.id for each in ast.walk(node) if isinstance(each, ast.Name)]
