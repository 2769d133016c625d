"""Counts multiply-accumulates (MACs) in convolutions and matrix products.

Like the figures that papers and torchvision publish, it leaves out biases, normalisation,
pooling and activations. One MAC is two FLOPs.
"""

from __future__ import annotations

import math
from typing import Callable

import onnx

from runners.models.inference import Inferred
from runners.models.traversal import attribute, nested_nodes, operator


class _UnknownError(Exception):
    pass


def total_macs(known: Inferred) -> int | None:
    """MACs in one call, batch included. None unless all can be counted."""
    total = 0
    for node in known.nodes:
        macs = node_macs(node, known)
        if macs is None:
            return None
        total += macs
    # With no product at all, the model's work is of a kind that MACs do not measure.
    return None if known.failure else total or None


def node_macs(node: onnx.NodeProto, known: Inferred) -> int | None:
    if operator(node) in _COUNTERS:
        try:
            return _COUNTERS[operator(node)](node, known)
        except (_UnknownError, IndexError):
            return None
    # Which branch runs, or how often a loop does, depends on the data.
    return None if any(map(may_multiply, nested_nodes([node]))) else 0


def may_multiply(node: onnx.NodeProto) -> bool:
    op = operator(node)
    standard = op == node.op_type and onnx.defs.has(op)
    return not standard or op in _COUNTERS or op in _UNCOUNTED or "Attention" in op


def _shape(known: Inferred, name: str) -> tuple[int, ...]:
    shape = known.shape(name)
    if shape is None:
        raise _UnknownError
    return shape


def _conv(node: onnx.NodeProto, known: Inferred) -> int:
    weight = _shape(known, node.input[3 if node.op_type == "QLinearConv" else 1])
    # A transposed convolution spreads each input; the others gather each output.
    each = node.input[0] if node.op_type == "ConvTranspose" else node.output[0]
    return math.prod(_shape(known, each)) * math.prod(weight[1:])


def _matmul(node: onnx.NodeProto, known: Inferred) -> int:
    inner = _shape(known, node.input[0])[0 if attribute(node, "transA") else -1]
    return math.prod(_shape(known, node.output[0])) * inner


def _einsum(node: onnx.NodeProto, known: Inferred) -> int:
    operands, arrow, result = attribute(node, "equation", b"").decode().partition("->")
    terms = operands.replace(" ", "").split(",")
    if len(terms) == 1:
        return 0
    if len(terms) > 2 or "." in operands:  # the cost depends on the order of contraction
        raise _UnknownError
    sizes: dict[str, int] = {}
    for term, name in zip(terms, node.input):
        for letter, size in zip(term, _shape(known, name)):
            sizes[letter] = max(size, sizes.get(letter, 0))
    elementwise = arrow and sizes.keys() <= set(result)
    return 0 if elementwise else math.prod(sizes.values())


def _recurrent(node: onnx.NodeProto, known: Inferred) -> int:
    x, weight, recurrence = (_shape(known, name) for name in node.input[:3])
    return x[0] * x[1] * (math.prod(weight) + math.prod(recurrence))


_COUNTERS: dict[str, Callable[[onnx.NodeProto, Inferred], int]] = {
    **dict.fromkeys(("Conv", "ConvInteger", "ConvTranspose", "DeformConv", "QLinearConv"), _conv),
    **dict.fromkeys(("Gemm", "MatMul", "MatMulInteger", "QLinearMatMul"), _matmul),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _recurrent),
    "Einsum": _einsum,
}
_UNCOUNTED = {"CausalConvWithState", "Det", "DFT", "STFT"}
