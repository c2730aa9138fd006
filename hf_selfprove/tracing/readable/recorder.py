"""Follows a run of the user's code with `sys.settrace`, and writes a line for each pass of a loop and for each call.

It steps by instruction and not by line, since a line may hold a test and its branch, and a statement may span lines.
"""

import ast
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from hf_selfprove.tracing.readable.state import State
from hf_selfprove.tracing.readable.statements import Instruction, Statement, instructions_of
from hf_selfprove.tracing.readable.values import TooLong, Values

_MAX_PARTS = 5  # of a line
_STEPS_A_CHARACTER = 200  # instructions, which bound a run that writes nothing
_MAX_INDENT = 16


@dataclass
class _Call:
    instructions: dict[int, Instruction]
    statement: Statement | None = None
    """The one that is running."""
    stored: list[str] = field(default_factory=list)
    is_raising: bool = False


class Recorder:
    """Records one run, a turn at a time. Raises `TooLong` once a turn has more than `room` characters."""

    def __init__(self, state: State, room: int) -> None:
        self.values = Values(state, room)
        self.has_varying_order = False
        """Whether the run has looped over a set whose order is another in each process."""
        self._state, self._room = state, room
        self._calls: dict[FrameType, _Call] = {}  # those of paused generators too
        self._stack: list[FrameType] = []
        self._lines: list[tuple[int, list[str]]] = []  # the depth and the parts of each
        self._is_line_open = False
        self._length = self._steps = 0
        self._error: BaseException | None = None

    @contextmanager
    def recording(self) -> Iterator[None]:
        previous = sys.gettrace()
        inspect.currentframe().f_trace_opcodes = True  # type: ignore[union-attr]  # or Python 3.12 reports none
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            is_complete = sys.gettrace() == self._on_call
            sys.settrace(previous)
            for frame in self._calls:  # a paused generator is closed later, perhaps under another tracer
                frame.f_trace, frame.f_trace_lines, frame.f_trace_opcodes = None, True, False
            self._calls.clear()
        if not is_complete:  # Python drops a tracer that raises, and the solver may have caught the error
            raise TooLong

    def take_lines(self) -> list[str]:
        """The lines since the last call."""
        lines, self._lines, self._is_line_open = self._lines, [], False
        self._length = self._steps = 0
        return [" " * min(depth, _MAX_INDENT) + " ".join(parts) for depth, parts in lines]

    def _on_call(self, frame: FrameType, *_: object) -> Any:
        code = frame.f_code
        if not self._state.is_own(frame.f_globals.get("__name__", ""), code.co_filename):
            return None
        self._state.enter(frame)
        if frame not in self._calls:
            if not _is_step(frame) or not _is_at_start(frame, instructions := instructions_of(code)):
                return None
            self._calls[frame] = _Call(instructions)
            if self._stack:
                self._write_call(frame, self._stack[-1])
        self._stack.append(frame)
        frame.f_trace = self._on_event  # first, or Python 3.13 ignores `f_trace_opcodes`
        frame.f_trace_lines, frame.f_trace_opcodes = False, True
        return self._on_event

    def _write_call(self, frame: FrameType, caller: FrameType) -> None:
        """A mutable argument that has been shown goes by the caller's name for it, if that differs from its own."""
        paths = self._write_changes(caller, self._calls[caller].statement)
        names, rest, keywords, variables = inspect.getargvalues(frame)
        arguments = []
        for name in filter(None, [*names, rest, keywords]):
            value = variables[name]
            text = (self.values.is_followed(value) and paths.get(id(value))) or self.values.text(value)
            if text and text != name and name not in ("self", "cls"):
                arguments.append(f"{name}={text}")
        self._is_line_open = False
        self._write(f"{frame.f_code.co_name}({','.join(arguments)})")

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        call = self._calls[frame]
        if event == "opcode":
            self._steps += 1
            if self._steps > _STEPS_A_CHARACTER * self._room:
                raise TooLong
            statement, _, stores = call.instructions[frame.f_lasti]
            if statement and statement is not call.statement:
                self._finish(frame, call, statement)
            call.stored += stores
            call.is_raising = False
        elif event == "exception":
            self._on_exception(call, argument[1])
        elif event == "return":
            self._on_return(frame, call, argument)
        return self._on_event

    def _on_exception(self, call: _Call, error: BaseException) -> None:
        """Only its type is written, since its message may quote anything."""
        call.is_raising = True
        # A loop over a generator ends with StopIteration, and one that is left early is closed with GeneratorExit.
        if error is not self._error and not isinstance(error, StopIteration | GeneratorExit):
            self._error = error
            self._write(f"raise {type(error).__name__}")

    def _on_return(self, frame: FrameType, call: _Call, value: object) -> None:
        is_paused = not call.is_raising and _is_at_yield(frame, call)
        if not is_paused:
            self._finish(frame, call, None)
            del self._calls[frame]
        # What the outermost function gives is the message, which the annotation writes.
        if len(self._stack) > 1 and value is not None and not self._is_message() and (text := self.values.text(value)):
            self._write(f"{'yield' if is_paused else 'return'} {text}")
        self._stack.pop()

    def _is_message(self) -> bool:
        """Whether the callers only hand the value on, as in `return self.search(x)`, so that it ends the turn."""
        nodes = (each.node for caller in self._stack[:-1] if (each := self._calls[caller].statement))
        return all(isinstance(getattr(node, "value", None), ast.YieldFrom) for node in nodes)

    def _finish(self, frame: FrameType, call: _Call, following: Statement | None) -> None:
        """Write what the running statement has done, now that `following` begins."""
        statement, stored = call.statement, call.stored
        call.statement, call.stored = following, []
        if statement is None:
            return
        if isinstance(statement.node, ast.For | ast.While):
            self._is_line_open = False
        variables = frame.f_locals
        if isinstance(loop := statement.node, ast.For) and isinstance(loop.iter, ast.Name):
            self.has_varying_order |= _has_varying_order(variables.get(loop.iter.id))
        for name in dict.fromkeys(stored) if statement.targets is None else statement.targets:
            if name not in stored or name not in variables or name == "_":
                continue
            is_in_place = isinstance(statement.node, ast.AugAssign) and self.values.is_followed(variables[name])
            if not is_in_place and (text := self.values.text(variables[name])):
                self._write(f"{name}={text}")
        self._write_changes(frame, statement)
        if statement.condition and not call.is_raising and (is_taken := statement.is_taken(following)) is not None:
            self._write(f"{statement.condition}? {'yes' if is_taken else 'no'}")

    def _write_changes(self, frame: FrameType, statement: Statement | None) -> dict[int, str]:
        """Returns the path of each container by its id. One that has several names goes by the statement's."""
        variables, mentioned = dict(frame.f_locals), statement.names if statement else frozenset()
        paths: dict[int, str] = {}
        for name in sorted(variables, key=lambda name: (name not in mentioned, name)):
            for change in self.values.changes(name, variables[name], paths):
                self._write(change)
        return paths

    def _write(self, part: str) -> None:
        self._length += len(part) + 1
        if self._length > self._room:
            raise TooLong
        depth = len(self._stack) - 1
        if not self._is_line_open or self._lines[-1][0] != depth or len(self._lines[-1][1]) == _MAX_PARTS:
            self._lines.append((depth, []))
        self._lines[-1][1].append(part)
        self._is_line_open = True


def _is_step(frame: FrameType) -> bool:
    """Whether a call is followed. A comprehension, a lambda, an operator or a validator is a part of its statement."""
    name, caller = frame.f_code.co_name, frame.f_back
    if caller and caller.f_globals.get("__name__", "").startswith("pydantic"):
        return False
    is_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED  # the body of a class or a module is not
    return bool(is_function) and (name == "__call__" or not name.endswith((">", "__")))


def _is_at_start(frame: FrameType, instructions: dict[int, Instruction]) -> bool:
    """If not, it is a generator from outside the run, or one that is closed before it has begun."""
    return frame.f_lasti == next(offset for offset, each in instructions.items() if each.name == "RESUME")


def _is_at_yield(frame: FrameType, call: _Call) -> bool:
    last = call.instructions.get(frame.f_lasti)
    return last is not None and last.name in ("YIELD_VALUE", "RESUME")  # the second from Python 3.13


def _has_varying_order(value: object) -> bool:
    """Python hashes a string anew in each process, and most objects by their address."""
    if not isinstance(value, set | frozenset) or len(value) < 2:
        return False
    parts = (part for member in value for part in (member if isinstance(member, tuple) else [member]))
    return not all(isinstance(part, int | float | tuple) for part in parts)
