"""Builds an image classifier layer by layer, with seeded weights."""

from __future__ import annotations

import math
import zlib
from typing import Any, NamedTuple, Sequence

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

_OPSET = 13
_IR_VERSION = 7  # This was released with opset 13, so old runtimes can read the file.
_CLASSES = 1000
_RELU_GAIN = math.sqrt(2)  # He et al. 2015, arXiv:1502.01852


class FeatureMap(NamedTuple):
    """Names a layer's output, and gives its number of channels."""

    name: str
    channels: int


class Network:
    """Builds an ONNX graph in which each layer is one node, whose output has the node's name."""

    def __init__(self, name: str) -> None:
        self.input = FeatureMap("input", 3)
        self._model = onnx.ModelProto(
            ir_version=_IR_VERSION,
            producer_name="paretoboard",
            doc_string="Seeded random weights: for timing, not for prediction.",
            opset_import=[helper.make_opsetid("", _OPSET)],
        )
        self._graph = self._model.graph
        self._graph.name = name
        self._graph.input.append(_batched_value_info(self.input.name, 3, 224, 224))

    def finish(self, scores: FeatureMap) -> onnx.ModelProto:
        """Makes `scores` the graph's output, and returns the model."""
        self._graph.output.append(_batched_value_info(scores.name, scores.channels))
        return self._model

    def node(
        self, op: str, name: str, inputs: Sequence[str], channels: int, **attributes: Any
    ) -> FeatureMap:
        self._graph.node.append(helper.make_node(op, inputs, [name], name=name, **attributes))
        return FeatureMap(name, channels)

    def apply(
        self, op: str, name: str, x: FeatureMap, *others: FeatureMap, **attributes: Any
    ) -> FeatureMap:
        """Adds a layer that has no weights, and keeps the number of channels."""
        return self.node(op, name, [t.name for t in (x, *others)], x.channels, **attributes)

    def constant(self, name: str, values: NDArray[Any]) -> str:
        self._graph.initializer.append(numpy_helper.from_array(values, name))
        return name

    def conv(
        self,
        name: str,
        x: FeatureMap,
        channels: int,
        kernel: int,
        *,
        stride: int = 1,
        groups: int = 1,
        bias: bool = False,
        gain: float = _RELU_GAIN,
        centred: bool = False,
    ) -> FeatureMap:
        shape = (channels, x.channels // groups, kernel, kernel)
        inputs = [x.name, self._filters(f"{name}.weight", shape, gain, centred)]
        if bias:
            inputs.append(self._vector(f"{name}.bias", channels, 0, 0.02))
        return self.node(
            "Conv",
            name,
            inputs,
            channels,
            kernel_shape=[kernel] * 2,
            strides=[stride] * 2,
            pads=[kernel // 2] * 4,
            group=groups,
        )

    def batch_norm(self, name: str, x: FeatureMap, scale: float = 1) -> FeatureMap:
        # The values are near the identity but not on it, so a runtime that folds them wrongly fails
        # the output check.
        inputs = [
            x.name,
            self._vector(f"{name}.weight", x.channels, scale, 0.05 * scale),
            self._vector(f"{name}.bias", x.channels, 0, 0.02 * scale),
            self._vector(f"{name}.running_mean", x.channels, 0, 0.02),
            self._vector(f"{name}.running_var", x.channels, 1, 0.05),
        ]
        return self.node("BatchNormalization", name, inputs, x.channels, epsilon=1e-5)

    def pool(
        self,
        op: str,
        name: str,
        x: FeatureMap,
        kernel: int,
        stride: int,
        pad: int,
        **attributes: Any,
    ) -> FeatureMap:
        window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
        return self.apply(op, name, x, **window, **attributes)

    def split(self, name: str, x: FeatureMap, count: int) -> list[FeatureMap]:
        parts = [FeatureMap(f"{name}.{index}", x.channels // count) for index in range(count)]
        outputs = [part.name for part in parts]
        self._graph.node.append(helper.make_node("Split", [x.name], outputs, name=name, axis=1))
        return parts

    def reshape(self, name: str, x: FeatureMap, *item_shape: int) -> FeatureMap:
        # 0 copies the batch, whatever it is.
        shape = self.constant(f"{name}.shape", np.array([0, *item_shape], np.int64))
        return self.node("Reshape", name, [x.name, shape], item_shape[0])

    def classifier(self, name: str, x: FeatureMap, gain: float = 1) -> FeatureMap:
        """Adds the final fully connected layer.

        Averaging over the image shrinks the signal, which `gain` can make up for.
        """
        weight = self._filters(f"{name}.weight", (_CLASSES, x.channels), gain, centred=True)
        bias = self._vector(f"{name}.bias", _CLASSES, 0, 0.02)
        return self.node("Gemm", name, [x.name, weight, bias], _CLASSES, transB=1)

    def _filters(self, name: str, shape: tuple[int, ...], gain: float, centred: bool) -> str:
        """Adds filters that multiply the signal's size by `gain`, and returns their name.

        Each ReLU adds an offset that is the same for every image, and in a deep random network the
        offset drowns the image. A centred filter sums to zero, which cancels it.
        """
        fan_in = math.prod(shape[1:])
        values = _noise(name, shape[0] * fan_in).reshape(shape[0], fan_in)
        if centred:
            values -= values.mean(axis=1, keepdims=True, dtype=np.float64).astype(np.float32)
        values *= np.float32(gain / math.sqrt(fan_in))
        return self.constant(name, values.reshape(shape))

    def _vector(self, name: str, size: int, mean: float, deviation: float) -> str:
        return self.constant(name, _noise(name, size) * np.float32(deviation) + np.float32(mean))


def _noise(name: str, size: int) -> NDArray[np.float32]:
    """Returns uniform values with mean 0 and variance 1, seeded by the name.

    NumPy keeps a bit generator's raw stream the same between releases, but not its distributions
    (NEP 19), and every machine should build the same file.
    """
    words = np.random.PCG64(zlib.crc32(name.encode())).random_raw((size + 3) // 4)
    values = words.astype("<u8", copy=False).view("<i2")[:size].astype(np.float32)
    values *= np.float32(math.sqrt(3) / 2**15)
    return values


def _batched_value_info(name: str, *item_shape: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *item_shape])
