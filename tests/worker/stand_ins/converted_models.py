"""Builds a model's converted files by hand, so that no converter is under test."""

import numpy as np
from onnx import TensorProto, numpy_helper

from tests.formats.graphs import model_of, node, value, weight


def convolution(precision="fp32"):
    """Returns a convolution and its ReLU: in fp32, in fp16 between casts, or as symmetric QDQ."""
    kernel = numpy_helper.to_array(weight("w", 16, 16, 3, 3))

    def layers(source, weights, result):
        conv = node("Conv", [source, weights], ["conv"], name="conv", pads=[1] * 4)
        return [conv, node("Relu", ["conv"], [result], name="relu")]

    nodes, arrays = layers("input", "w", "output"), {"w": kernel}
    if precision == "fp16":
        arrays = {"w": kernel.astype(np.float16)}
        nodes = [
            node("Cast", ["input"], ["half"], to=TensorProto.FLOAT16),
            *layers("half", "w", "result"),
            node("Cast", ["result"], ["output"], to=TensorProto.FLOAT),
        ]
    if precision == "int8":
        arrays = {"w": np.round(kernel * 100).astype(np.int8), "zero": np.int8(0)}
        arrays |= {"w.scale": np.float32(0.01), "scale": np.float32(0.04)}
        nodes = [
            node("QuantizeLinear", ["input", "scale", "zero"], ["q"]),
            node("DequantizeLinear", ["q", "scale", "zero"], ["dq"]),
            node("DequantizeLinear", ["w", "w.scale", "zero"], ["w.dq"]),
            *layers("dq", "w.dq", "output"),
        ]
    weights = [numpy_helper.from_array(np.asarray(array), name) for name, array in arrays.items()]
    ends = [[value(name, ["batch", 16, 8, 8])] for name in ("input", "output")]
    return model_of(nodes, *ends, weights)
