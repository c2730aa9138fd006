"""Building an ONNX graph in memory, and opening it in ONNX Runtime.

The few messages of onnx.proto that a graph needs are encoded here, since importing the `onnx` package for them would
take longer than all the rest of a short command.
"""

import os
import struct
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

_TYPES = {np.dtype(np.float32): 1, np.dtype(np.int64): 7}
_OPSETS = {"": 24, "com.microsoft": 1}


class Graph:
    """A graph under construction. A value in it is known by its name."""

    def __init__(self, inputs: dict[str, type]) -> None:
        self._parts = [_field(11, _value_info(name, kind)) for name, kind in inputs.items()]

    def add(self, operator: str, *inputs: str | np.ndarray, output: str | None = None, **attributes: Any) -> str:
        """Add a node, and return its value. An array among `inputs` is a constant; `output` names a graph's output."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        domain, _, kind = operator.rpartition(".")
        result = output or f"value {len(self._parts)}"
        node = [*(_field(1, name) for name in names), _field(2, result), _field(4, kind), _field(7, domain)]
        self._parts.append(_field(1, [*node, *(_field(5, _attribute(*each)) for each in attributes.items())]))
        if output:
            self._parts.append(_field(12, [_field(1, output)]))
        return result

    def constant(self, array: np.ndarray) -> str:
        name, shape = f"constant {len(self._parts)}", [_field(1, size) for size in array.shape]
        tensor = [*shape, _field(2, _TYPES[array.dtype]), _field(8, name), _field(9, array.tobytes())]
        self._parts.append(_field(5, tensor))
        return name

    def session(self) -> Any:
        """An `InferenceSession` that runs on the thread which calls it."""
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or importing it would start reporting to Microsoft
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        opsets = [_field(8, [_field(1, domain), _field(2, version)]) for domain, version in _OPSETS.items()]
        model = b"".join([_field(1, 10), *opsets, _field(7, [_field(2, "graph"), *self._parts])])  # IR version 10
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class Runner:
    """Runs a session again and again on the same arrays, which it reads and writes in place."""

    def __init__(self, session: Any) -> None:
        self._binding, self._arrays = session.io_binding(), dict[str, np.ndarray]()
        self.run = partial(session.run_with_iobinding, self._binding)

    def bind(self, inputs: dict[str, np.ndarray], outputs: dict[str, np.ndarray]) -> None:
        self._arrays |= inputs | outputs  # the runtime holds only their addresses
        for bind, arrays in (self._binding.bind_input, inputs), (self._binding.bind_output, outputs):
            for name, array in arrays.items():
                assert array.flags.c_contiguous
                bind(name, "cpu", 0, _TYPES[array.dtype], array.shape, array.ctypes.data)


def _value_info(name: str, kind: type) -> list[bytes]:
    """A tensor of any shape."""
    return [_field(1, name), _field(2, _field(1, _field(1, _TYPES[np.dtype(kind)])))]


def _attribute(name: str, value: float | int | str) -> list[bytes]:
    kind = {float: 1, int: 2, str: 3}[type(value)]
    return [_field(1, name), _field(kind + 1, value), _field(20, kind)]


def _field(number: int, value: float | int | str | bytes | Sequence[bytes]) -> bytes:
    """One field in protobuf's wire format. A list holds the fields of a nested message."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    if isinstance(value, float):
        return _varint(number << 3 | 5) + struct.pack("<f", value)
    parts = [value.encode()] if isinstance(value, str) else [value] if isinstance(value, bytes) else value
    return b"".join([_varint(number << 3 | 2), _varint(sum(map(len, parts))), *parts])


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
