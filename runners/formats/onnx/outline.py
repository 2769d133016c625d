"""Describes the arithmetic of an ONNX graph: its outline, its precision and its number of MACs.

A multiply-accumulate (MAC) is two FLOPs. Like the figures that papers and torchvision publish, the
count has only convolutions and matrix products, and no biases, normalisation or activations.
"""

from __future__ import annotations

import math
from typing import Callable, Mapping

import onnx
from onnx import AttributeProto, TensorProto

from runners.formats.onnx.files import item_bits
from runners.formats.onnx.graph import (
    RANDOM_OPERATORS,
    all_nodes,
    all_tensors,
    attribute,
    names_read,
    nested_nodes,
    operator,
    stored_names,
    subgraphs,
)
from runners.formats.onnx.operation_counts import plain_flops
from runners.formats.onnx.shape_inference import Inferred, infer
from runners.protocol.outline import Node, Outline, Tensor

_FLOATS: dict[int, str] = {
    TensorProto.FLOAT: "fp32",
    TensorProto.FLOAT16: "fp16",
    TensorProto.BFLOAT16: "bf16",
    TensorProto.DOUBLE: "unknown",
}
_QUANTISED_WORDS = ("Quantize", "Dequantize", "QLinear", "Integer", "QGemm", "QAttention")


class _UnknownError(Exception):
    pass


def total_macs(known: Inferred) -> int | None:
    """Returns the MACs in one call, batch included, or None unless all can be counted."""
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


def _other_flops(node: onnx.NodeProto, known: Inferred) -> int | None:
    op, output = operator(node), known.shape(node.output[0]) if node.output else None
    if op in ("MaxPool", "AveragePool") and output is not None:
        return math.prod(output) * math.prod(attribute(node, "kernel_shape", [1]))
    return plain_flops(op, known.shape(node.input[0]) if node.input else None, output)


def _whole_numbers(node: onnx.NodeProto) -> dict[str, int | list[int]]:
    return {
        item.name: item.i if item.type == AttributeProto.INT else list(item.ints)
        for item in node.attribute
        if item.type in (AttributeProto.INT, AttributeProto.INTS) and len(item.ints) <= 16
    }


def _tensor(name: str, known: Inferred, is_weight: bool) -> Tensor:
    shape, kind = known.shape(name), known.element_type(name)
    bits = item_bits(kind) if kind not in (TensorProto.UNDEFINED, TensorProto.STRING) else None
    return Tensor(None if shape is None else list(shape), bits, kind in _FLOATS, is_weight)


def _unique_name(node: onnx.NodeProto, taken: set[str]) -> str:
    name = node.name
    while not name or name in taken:
        name = f"{name or node.op_type}:{next(filter(None, node.output), '')}"
    taken.add(name)
    return name


def make_outline(skeleton: onnx.ModelProto, shapes: Mapping[str, tuple[int, ...]]) -> Outline:
    """`shapes` has each input's whole shape, batch included."""
    known = infer(skeleton, shapes)
    weights, nodes = stored_names(skeleton.graph), []
    taken: set[str] = set()
    inputs = [value.name for value in skeleton.graph.input if value.name not in weights]
    for node in known.nodes:
        op, outputs = operator(node), list(filter(None, node.output))
        read = list(filter(None, node.input))
        if any(True for _ in subgraphs(node)):
            read += sorted(names_read(node).difference(read))
        # With the inputs' shapes fixed, so is all that is computed from shapes alone.
        is_fixed = op in ("Shape", "Size") and known.shape(read[0]) is not None
        is_constant = is_fixed or (weights.issuperset(read) and not op.startswith(RANDOM_OPERATORS))
        if is_constant:
            weights.update(outputs)
        macs = node_macs(node, known)
        flops = None if macs is None else 2 * macs or _other_flops(node, known)
        name = _unique_name(node, taken)
        nodes.append(
            Node(name, op, read, outputs, flops, bool(macs), is_constant, _whole_numbers(node))
        )
    outputs = [value.name for value in skeleton.graph.output]
    names = [*inputs, *(name for n in nodes for name in (*n.inputs, *n.outputs)), *outputs]
    tensors = {name: _tensor(name, known, name in weights) for name in dict.fromkeys(names)}
    return Outline(nodes, tensors, inputs, outputs)


def file_precision(skeleton: onnx.ModelProto, known: Inferred) -> str:
    """Says what precision a file computes in, before any runtime has had its say."""
    return _quantised(skeleton) or _floating(skeleton, known)


def _quantised(skeleton: onnx.ModelProto) -> str | None:
    """Quantised models keep some layers in floats, and go by their narrowest type."""
    nodes = list(all_nodes(skeleton))
    bits = {attribute(n, "bits", 4) for n in nodes if n.op_type in ("MatMulNBits", "MatMulBnb4")}
    if bits:
        return {4: "int4", 8: "int8"}.get(min(bits), "unknown")
    if not any(word in node.op_type for node in nodes for word in _QUANTISED_WORDS):
        return None
    stored = {tensor.data_type for tensor in all_tensors(skeleton)}
    names = {name for name, number in TensorProto.DataType.items() if number in stored}
    if names & {"INT4", "UINT4"}:
        return "int4"
    if any(name.startswith(("FLOAT8", "FLOAT4")) or name.endswith("INT2") for name in names):
        return "unknown"
    if names & {"INT16", "UINT16"}:
        return "mixed" if names & {"INT8", "UINT8"} else "unknown"
    return "int8"


def _floating(skeleton: onnx.ModelProto, known: Inferred) -> str:
    # The products decide: fp16 models often keep fp32 inputs, outputs and normalisation.
    products = [node for node in known.nodes if may_multiply(node)]
    operands = [known.element_type(name) for node in products for name in node.input[:2]]
    weights = [t.data_type for t in all_tensors(skeleton) if math.prod(t.dims) > 4]
    others = [known.element_type(name) for n in known.nodes for name in n.input]
    for types in (operands, weights, others):
        found = {_FLOATS[number] for number in types if number in _FLOATS}
        if found:
            return found.pop() if len(found) == 1 else "mixed"
    return "unknown"
