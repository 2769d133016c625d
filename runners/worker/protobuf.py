"""Reads an ONNX file without the onnx package, which old boards lack.

The field numbers are those of onnx.proto.
"""

import contextlib
import mmap
from pathlib import Path
from typing import Any, Dict, Iterator, List, NamedTuple, Tuple, Union

Span = Tuple[int, int]

_FIXED_BYTES = {1: 8, 5: 4}
_DTYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
}


class Message:
    """One protobuf message. Weights are stepped over, so they are never read from disk."""

    def __init__(self, data: mmap.mmap, span: Span) -> None:
        self.data, self.span = data, span

    def _varint(self, at: int) -> Tuple[int, int]:
        value = shift = 0
        while True:
            byte = self.data[at]
            value, shift, at = value | (byte & 0x7F) << shift, shift + 7, at + 1
            if byte < 0x80:
                return value, at

    def _spans(self, field: int) -> Iterator[Span]:
        at, end = self.span
        while at < end:
            key, start = self._varint(at)
            if key & 7 == 0:
                at = self._varint(start)[1]
            elif key & 7 == 2:
                size_bytes, start = self._varint(start)
                at = start + size_bytes
            else:
                at = start + _FIXED_BYTES[key & 7]
            if key >> 3 == field:
                yield start, at

    def children(self, field: int) -> List["Message"]:
        return [Message(self.data, span) for span in self._spans(field)]

    def child(self, field: int) -> "Message":
        return Message(self.data, next(self._spans(field), (0, 0)))

    def texts(self, field: int) -> List[str]:
        return [self.data[start:end].decode() for start, end in self._spans(field)]

    def number(self, field: int) -> int:
        return next((self._varint(start)[0] for start, _ in self._spans(field)), 0)


@contextlib.contextmanager
def open_graph(path: str) -> Iterator[Message]:
    with Path(path).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        yield Message(data, (0, len(data))).child(7)


class Tensor(NamedTuple):
    name: str
    dtype: str
    dynamic: bool


class Signature(NamedTuple):
    inputs: List[Tensor]
    outputs: List[Tensor]
    producers: Dict[str, Tuple[str, int]]  # a tensor's node, and which of its outputs it is


def _tensor(value_info: Message) -> Tensor:
    tensor_type = value_info.child(2).child(1)
    # Some exporters write a free size as -1, which reads as a very large number.
    fixed = [0 < size.number(1) < 2**63 for size in tensor_type.child(2).children(1)]
    dtype = _DTYPES.get(tensor_type.number(1), "float32")
    return Tensor(value_info.texts(1)[0], dtype, dynamic=not all(fixed))


def read_signature(path: str) -> Signature:
    with open_graph(path) as graph:
        weights = {name for weight in graph.children(5) for name in weight.texts(8)}
        return Signature(
            inputs=[item for item in map(_tensor, graph.children(11)) if item.name not in weights],
            outputs=[_tensor(item) for item in graph.children(12)],
            producers={
                output: ("".join(node.texts(3)), port)
                for node in graph.children(1)
                for port, output in enumerate(node.texts(2))
            },
        )


INPUT = "input"


_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "float16": 10}


_IR_VERSION, _OPSET = 6, 11


def _varint(number: int) -> bytes:
    rest = number >> 7
    return bytes([number & 127 | 128]) + _varint(rest) if rest else bytes([number])


def _field(number: int, *values: Union[int, str, bytes]) -> bytes:
    parts = []
    for value in values:
        if isinstance(value, int):
            parts += [_varint(number << 3), _varint(value)]
        else:
            data = value.encode() if isinstance(value, str) else value
            parts += [_varint(number << 3 | 2), _varint(len(data)), data]
    return b"".join(parts)


class Chain:
    """Writes an ONNX model without the onnx package. The field numbers are those of onnx.proto.

    The model takes one number a row, widens it to a matrix, puts that through a chain of like
    operators and narrows it again. So next to nothing is copied to or from the device, and no step
    can be skipped.
    """

    def __init__(self, rows: int, width: int, dtype: str) -> None:
        import numpy as np

        self.inputs = {INPUT: np.ones((rows, 1), dtype)}
        self._width, self._dtype = width, dtype
        self._nodes: List[bytes] = []
        self._weights = [
            _weight("widen", np.ones((1, width), dtype)),
            _weight("narrow", np.full((width, 1), 1 / width, dtype)),
        ]
        self._last = self._node("MatMul", INPUT, "widen")

    def _node(self, op: str, *inputs: str) -> str:
        output = f"{op}{len(self._nodes)}"
        self._nodes.append(_field(1, *inputs) + _field(2, output) + _field(4, op))
        return output

    def negate(self, times: int) -> None:
        for _ in range(times):
            self._last = self._node("Neg", self._last)

    def multiply(self, times: int) -> None:
        import numpy as np

        # Each product is a mean, so values neither overflow nor become denormal.
        square = np.full((self._width, self._width), 1 / self._width, self._dtype)
        self._weights.append(_weight("square", square))
        for _ in range(times):
            self._last = self._node("MatMul", self._last, "square")

    def multiply_in_int8(self, times: int) -> None:
        """Adds products in QDQ form, which runtimes turn into their integer kernels."""
        import numpy as np

        self._weights += [
            _weight("square", np.ones((self._width, self._width), "int8")),
            _weight("square_scale", np.array(1 / self._width, "float32")),
            _weight("square_zero", np.array(0, "int8")),
            _weight("scale", np.array(0.1, "float32")),
            _weight("zero", np.array(0, "uint8")),
        ]

        def rounded(name: str) -> str:
            small = self._node("QuantizeLinear", name, "scale", "zero")
            return self._node("DequantizeLinear", small, "scale", "zero")

        self._last = rounded(self._last)
        for _ in range(times):
            square = self._node("DequantizeLinear", "square", "square_scale", "square_zero")
            self._last = rounded(self._node("MatMul", self._last, square))

    def finish(self) -> bytes:
        output, column = self._node("MatMul", self._last, "narrow"), self.inputs[INPUT]
        graph = _field(1, *self._nodes) + _field(2, "chain") + _field(5, *self._weights)
        graph += _field(11, _value(INPUT, column)) + _field(12, _value(output, column))
        return _field(1, _IR_VERSION) + _field(7, graph) + _field(8, _field(2, _OPSET))


def _weight(name: str, array: Any) -> bytes:
    described = _field(1, *array.shape) + _field(2, _TYPES[array.dtype.name])
    return described + _field(8, name) + _field(9, array.tobytes())


def _value(name: str, like: Any) -> bytes:
    shape = _field(1, *(_field(1, size) for size in like.shape))
    return _field(1, name) + _field(
        2, _field(1, _field(1, _TYPES[like.dtype.name]) + _field(2, shape))
    )
