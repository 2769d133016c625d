"""Reads a graph into an Outline."""

from __future__ import annotations

import math
from typing import Mapping

import onnx
from onnx import AttributeProto, TensorProto

from runners.models.arithmetic import plain_flops
from runners.models.external import item_bits
from runners.models.inference import Inferred, infer
from runners.models.traversal import (
    RANDOM_OPERATORS,
    attribute,
    names_read,
    operator,
    stored_names,
    subgraphs,
)
from runners.models.work import node_macs
from runners.outline import Node, Outline, Tensor

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)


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
