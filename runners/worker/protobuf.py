"""Reads and writes ONNX files without the onnx package, which old boards lack.

The field numbers are those of onnx.proto.
"""

import contextlib
import mmap
from pathlib import Path
from typing import Any, Dict, Iterator, List, NamedTuple, Tuple, Union

_Span = Tuple[int, int]

_FIXED_BYTES = {1: 8, 5: 4}
_DTYPES_BY_CODE = {
    1: "float32",
    2: "uint8",
    3: "int8",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
}

_CHAIN_INPUT = "input"

_CODES_BY_DTYPE = {"float32": 1, "uint8": 2, "int8": 3, "float16": 10}

_IR_VERSION, _OPSET = 6, 11


class ProtoMessage:
    """This is one protobuf message. Weights are skipped, so they are never read from disk."""

    def __init__(self, data: mmap.mmap, span: _Span) -> None:
        self.data, self.span = data, span

    def _varint(self, offset: int) -> Tuple[int, int]:
        value = shift = 0
        while True:
            byte = self.data[offset]
            value, shift, offset = value | (byte & 0x7F) << shift, shift + 7, offset + 1
            if byte < 0x80:
                return value, offset

    def _spans(self, field: int) -> Iterator[_Span]:
        offset, end = self.span
        while offset < end:
            key, start = self._varint(offset)
            if key & 7 == 0:
                offset = self._varint(start)[1]
            elif key & 7 == 2:
                size_bytes, start = self._varint(start)
                offset = start + size_bytes
            else:
                offset = start + _FIXED_BYTES[key & 7]
            if key >> 3 == field:
                yield start, offset

    def children(self, field: int) -> List["ProtoMessage"]:
        return [ProtoMessage(self.data, span) for span in self._spans(field)]

    def child(self, field: int) -> "ProtoMessage":
        return ProtoMessage(self.data, next(self._spans(field), (0, 0)))

    def texts(self, field: int) -> List[str]:
        return [self.data[start:end].decode() for start, end in self._spans(field)]

    def number(self, field: int) -> int:
        return next((self._varint(start)[0] for start, _ in self._spans(field)), 0)


@contextlib.contextmanager
def open_graph(path: str) -> Iterator[ProtoMessage]:
    """Maps an ONNX file into memory, and yields its graph."""
    with Path(path).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        yield ProtoMessage(data, (0, len(data))).child(7)


class TensorInfo(NamedTuple):
    name: str
    dtype: str
    dynamic: bool


class ModelSignature(NamedTuple):
    """This lists a model's inputs and outputs."""

    inputs: List[TensorInfo]
    outputs: List[TensorInfo]
    producers: Dict[str, Tuple[str, int]]  # a tensor's node, and which of its outputs it is


def _read_value_info(value_info: ProtoMessage) -> TensorInfo:
    tensor_type = value_info.child(2).child(1)
    # Some exporters write a free size as -1, which reads as a very large number.
    fixed = [0 < size.number(1) < 2**63 for size in tensor_type.child(2).children(1)]
    dtype = _DTYPES_BY_CODE.get(tensor_type.number(1), "float32")
    return TensorInfo(value_info.texts(1)[0], dtype, dynamic=not all(fixed))


def read_signature(path: str) -> ModelSignature:
    with open_graph(path) as graph:
        weights = {name for weight in graph.children(5) for name in weight.texts(8)}
        return ModelSignature(
            inputs=[
                item
                for item in map(_read_value_info, graph.children(11))
                if item.name not in weights
            ],
            outputs=[_read_value_info(item) for item in graph.children(12)],
            producers={
                output: ("".join(node.texts(3)), port)
                for node in graph.children(1)
                for port, output in enumerate(node.texts(2))
            },
        )


def _encode_varint(number: int) -> bytes:
    rest = number >> 7
    return bytes([number & 127 | 128]) + _encode_varint(rest) if rest else bytes([number])


def _encode_field(number: int, *values: Union[int, str, bytes]) -> bytes:
    parts = []
    for value in values:
        if isinstance(value, int):
            parts += [_encode_varint(number << 3), _encode_varint(value)]
        else:
            data = value.encode() if isinstance(value, str) else value
            parts += [_encode_varint(number << 3 | 2), _encode_varint(len(data)), data]
    return b"".join(parts)


class ChainModel:
    """This builds a synthetic ONNX model for measuring a device's peak rates.

    The model takes one number for each row, widens it to a matrix, puts that through a chain of
    identical operators and narrows it again. Almost nothing is copied to or from the device, and no
    step can be skipped.
    """

    def __init__(self, rows: int, width: int, dtype: str) -> None:
        import numpy as np

        self.inputs = {_CHAIN_INPUT: np.ones((rows, 1), dtype)}
        self._width, self._dtype = width, dtype
        self._nodes: List[bytes] = []
        self._weights = [
            _encode_weight("widen", np.ones((1, width), dtype)),
            _encode_weight("narrow", np.full((width, 1), 1 / width, dtype)),
        ]
        self._last = self._node("MatMul", _CHAIN_INPUT, "widen")

    def _node(self, op: str, *inputs: str) -> str:
        output = f"{op}{len(self._nodes)}"
        self._nodes.append(
            _encode_field(1, *inputs) + _encode_field(2, output) + _encode_field(4, op)
        )
        return output

    def negate(self, times: int) -> None:
        for _ in range(times):
            self._last = self._node("Neg", self._last)

    def multiply(self, times: int) -> None:
        import numpy as np

        # Each product is a mean, so values neither overflow nor become denormal.
        square = np.full((self._width, self._width), 1 / self._width, self._dtype)
        self._weights.append(_encode_weight("square", square))
        for _ in range(times):
            self._last = self._node("MatMul", self._last, "square")

    def multiply_in_int8(self, times: int) -> None:
        """Adds products in QDQ form, which runtimes turn into their integer kernels."""
        import numpy as np

        self._weights += [
            _encode_weight("square", np.ones((self._width, self._width), "int8")),
            _encode_weight("square_scale", np.array(1 / self._width, "float32")),
            _encode_weight("square_zero", np.array(0, "int8")),
            _encode_weight("scale", np.array(0.1, "float32")),
            _encode_weight("zero", np.array(0, "uint8")),
        ]

        def quantize_dequantize(name: str) -> str:
            quantized = self._node("QuantizeLinear", name, "scale", "zero")
            return self._node("DequantizeLinear", quantized, "scale", "zero")

        self._last = quantize_dequantize(self._last)
        for _ in range(times):
            square = self._node("DequantizeLinear", "square", "square_scale", "square_zero")
            self._last = quantize_dequantize(self._node("MatMul", self._last, square))

    def finish(self) -> bytes:
        """Returns the bytes of the ONNX file."""
        output, column = self._node("MatMul", self._last, "narrow"), self.inputs[_CHAIN_INPUT]
        graph = (
            _encode_field(1, *self._nodes)
            + _encode_field(2, "chain")
            + _encode_field(5, *self._weights)
        )
        graph += _encode_field(11, _encode_value_info(_CHAIN_INPUT, column)) + _encode_field(
            12, _encode_value_info(output, column)
        )
        return (
            _encode_field(1, _IR_VERSION)
            + _encode_field(7, graph)
            + _encode_field(8, _encode_field(2, _OPSET))
        )


def _encode_weight(name: str, array: Any) -> bytes:
    described = _encode_field(1, *array.shape) + _encode_field(2, _CODES_BY_DTYPE[array.dtype.name])
    return described + _encode_field(8, name) + _encode_field(9, array.tobytes())


def _encode_value_info(name: str, like: Any) -> bytes:
    shape = _encode_field(1, *(_encode_field(1, size) for size in like.shape))
    return _encode_field(1, name) + _encode_field(
        2,
        _encode_field(
            1, _encode_field(1, _CODES_BY_DTYPE[like.dtype.name]) + _encode_field(2, shape)
        ),
    )
