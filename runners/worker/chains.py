"""Writes the ONNX models that measure a device's peaks, without the onnx package.

Each takes one number a row, widens it to a matrix, puts that through a chain of like operators and
narrows it again. So next to nothing is copied to or from the device, and no step can be skipped.
The field numbers are those of onnx.proto.
"""

from typing import Any, List, Union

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
        """In QDQ form, which runtimes turn into their integer kernels."""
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
