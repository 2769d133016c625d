"""Writes an Outline as a .tflite file with random weights, using Vela's own schema classes.

It knows the operators of plain image classifiers, which spares installing TensorFlow.
"""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from numpy.typing import NDArray

from runners.protocol.outline import Node, Outline

_SCHEMA_VERSION = 3
_SCALE = 0.05
_SAME, _VALID, _RELU = 0, 1, 1
# A converter folds these into the operator before them.
_FOLDED = ("BatchNormalization", "Relu", "Clip", "Flatten", "Dropout", "Identity")
_POOLS = {"MaxPool": "MAX_POOL_2D", "AveragePool": "AVERAGE_POOL_2D"}
_WITHOUT_OPTIONS = {"Sin": "SIN", "Tanh": "TANH", "Sigmoid": "LOGISTIC"}


def _schema(name: str) -> Any:
    return importlib.import_module(f"ethosu.vela.tflite.{name}")


def _code(enumeration: str, name: str) -> int:
    return int(getattr(getattr(_schema(enumeration), enumeration), name))


def _pair(node: Node, attribute: str) -> list[int]:
    value = node.attributes.get(attribute)
    return value if isinstance(value, list) else [1, 1]


class _File:
    """Builds the flatbuffer. Tensors and operators are known by their positions."""

    def __init__(self) -> None:
        self.builder = flatbuffers.Builder()
        self.buffers = [self.table("Buffer")]
        self.tensors: list[int] = []
        self.operators: list[int] = []
        self.codes: list[str] = []

    def table(self, table: str, **fields: Any) -> int:
        module = _schema(table)
        getattr(module, f"{table}Start")(self.builder)
        for field, value in fields.items():
            getattr(module, f"{table}Add{field}")(self.builder, value)
        return int(getattr(module, f"{table}End")(self.builder))

    def numbers(self, values: Any, dtype: Any = np.int32) -> int:
        return int(self.builder.CreateNumpyVector(np.asarray(values, dtype)))

    def tables(self, offsets: Sequence[int]) -> int:
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return int(self.builder.EndVector())

    def tensor(self, name: str, values: NDArray[Any], scales: Any = None, axis: int = 0) -> int:
        """Adds a tensor, and returns its position.

        Without `scales` it is an activation, and `values` gives only its shape and type.
        """
        fields = {"Name": self.builder.CreateString(name), "Shape": self.numbers(values.shape)}
        if scales is None:
            scales = [_SCALE]
        else:
            data = self.builder.CreateByteVector(values.tobytes())
            fields["Buffer"] = len(self.buffers)
            self.buffers.append(self.table("Buffer", Data=data))
        if values.dtype != np.float32:
            fields["Quantization"] = self.table(
                "QuantizationParameters",
                Scale=self.numbers(scales, np.float32),
                ZeroPoint=self.numbers([0] * len(scales), np.int64),
                QuantizedDimension=axis,
            )
        kind = _code("TensorType", values.dtype.name.upper())
        self.tensors.append(self.table("Tensor", Type=kind, **fields))
        return len(self.tensors) - 1

    def operator(
        self, inputs: list[int], output: int, code: str, table: str, options: dict[str, int]
    ) -> None:
        fields = {"Inputs": self.numbers(inputs), "Outputs": self.numbers([output])}
        if table:
            fields["BuiltinOptionsType"] = _code("BuiltinOptions", table)
            fields["BuiltinOptions"] = self.table(table, **options)
        if code not in self.codes:
            self.codes.append(code)
        self.operators.append(self.table("Operator", OpcodeIndex=self.codes.index(code), **fields))

    def finish(self, inputs: list[int], outputs: list[int]) -> bytes:
        codes = [
            self.table("OperatorCode", DeprecatedBuiltinCode=min(number, 127), BuiltinCode=number)
            for number in (_code("BuiltinOperator", code) for code in self.codes)
        ]
        graph = self.table(
            "SubGraph",
            Name=self.builder.CreateString("main"),
            Tensors=self.tables(self.tensors),
            Inputs=self.numbers(inputs),
            Outputs=self.numbers(outputs),
            Operators=self.tables(self.operators),
        )
        model = self.table(
            "Model",
            Version=_SCHEMA_VERSION,
            OperatorCodes=self.tables(codes),
            Subgraphs=self.tables([graph]),
            Buffers=self.tables(self.buffers),
        )
        self.builder.Finish(model, file_identifier=b"TFL3")
        return bytes(self.builder.Output())


class _Converter:
    def __init__(self, outline: Outline, dtype: Any) -> None:
        self.outline, self.dtype, self.file = outline, dtype, _File()
        self.random = np.random.default_rng(0)
        self.positions = {name: self.activation(name, name) for name in outline.inputs}

    def shape(self, name: str) -> list[int]:
        return list(self.outline.tensors[name].shape or ())

    def activation(self, label: str, name: str) -> int:
        batch, channels, *size = self.shape(name)
        return self.file.tensor(label, np.empty([batch, *size, channels], self.dtype))

    def weights(self, name: str, shape: Sequence[int], is_depthwise: bool = False) -> list[int]:
        """Adds random weights and biases, and returns their positions.

        Vela compresses weights, so their spread matters. They are bell-shaped, and each channel is
        scaled to its largest value, as quantisers do.
        """
        floats = self.random.standard_normal(shape, np.float32).reshape(shape[0], -1)
        floats /= np.sqrt(floats.shape[1])
        scales = np.abs(floats).max(1) / 127
        values = np.round(floats / scales[:, None]).astype(self.dtype).reshape(shape)
        biases = self.random.integers(-2000, 2000, shape[0])
        biases = biases.astype(np.int32 if self.dtype == np.int8 else self.dtype)
        axis = 3 * is_depthwise
        return [
            self.file.tensor(f"{name}/weights", values.swapaxes(0, axis), scales, axis),
            self.file.tensor(f"{name}/bias", biases, scales * _SCALE),
        ]

    def window(self, node: Node) -> dict[str, int]:
        strides = _pair(node, "strides")
        sizes = zip(self.shape(node.inputs[0])[2:], strides, strict=True)
        is_same = self.shape(node.outputs[0])[2:] == [-(-size // step) for size, step in sizes]
        return {
            "Padding": _SAME if is_same else _VALID,
            "StrideH": strides[0],
            "StrideW": strides[1],
        }

    def has_relu(self, node: Node) -> bool:
        readers = self.outline.readers[node.outputs[0]]
        if len(readers) != 1 or readers[0].op not in _FOLDED:
            return False
        return readers[0].op in ("Relu", "Clip") or self.has_relu(readers[0])

    def add(self, node: Node) -> None:
        inputs = [self.positions[name] for name in node.inputs if name in self.positions]
        if node.op in _FOLDED:
            self.positions[node.outputs[0]] = inputs[0]
            return
        options = {"FusedActivationFunction": _RELU * self.has_relu(node)}
        if node.op == "Conv":
            channels, depth, *kernel = self.shape(node.inputs[1])
            is_depthwise = node.attributes.get("group", 1) != 1
            inputs += self.weights(node.name, [channels, *kernel, depth], is_depthwise)
            options |= self.window(node)
            code, table = "CONV_2D", "Conv2DOptions"
            if is_depthwise:
                code, table = "DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions"
                options["DepthMultiplier"] = 1
        elif node.op == "Gemm":
            sizes = [self.shape(name)[1] for name in (node.outputs[0], node.inputs[0])]
            inputs += self.weights(node.name, sizes)
            code, table = "FULLY_CONNECTED", "FullyConnectedOptions"
        elif node.op in _POOLS:
            height, width = _pair(node, "kernel_shape")
            options |= {"FilterHeight": height, "FilterWidth": width, **self.window(node)}
            code, table = _POOLS[node.op], "Pool2DOptions"
        elif node.op == "GlobalAveragePool":
            height, width = self.shape(node.inputs[0])[2:]
            options |= {"FilterHeight": height, "FilterWidth": width, "Padding": _VALID}
            options |= {"StrideH": 1, "StrideW": 1}
            code, table = _POOLS["AveragePool"], "Pool2DOptions"
        elif node.op == "Add":
            code, table = "ADD", "AddOptions"
        else:
            code, table = _WITHOUT_OPTIONS[node.op], ""
        self.positions[node.outputs[0]] = self.activation(node.name, node.outputs[0])
        self.file.operator(inputs, self.positions[node.outputs[0]], code, table, options)


def write_tflite(outline: Outline, path: Path, dtype: Any = np.int8) -> Path:
    """Writes the file, and returns its path.

    Each operator's output takes its node's name, which Vela then gives to the layer.
    """
    converter = _Converter(outline, dtype)
    for node in outline.nodes:
        if not node.is_constant:
            converter.add(node)
    ends = ([converter.positions[n] for n in names] for names in (outline.inputs, outline.outputs))
    path.write_bytes(converter.file.finish(*ends))
    return path
