"""Reads the inputs of an ONNX graph, and finds those whose first axis is not a batch.

ONNX does not mark the batch, so this follows each input's first axis to the nodes that use it.
"""

from __future__ import annotations

import re
from typing import Any, Sequence

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from runners.errors import RunnerError
from runners.formats.onnx.graph import (
    RECURRENT_OPERATORS,
    DataFlow,
    all_graphs,
    attribute,
    constants,
    initializer_names,
)
from runners.formats.onnx.shape_inference import inline_functions
from runners.formats.onnx.skeleton import small_value
from runners.formats.shapes import Input

_FEEDABLE_TYPES = re.compile(r"FLOAT|FLOAT16|DOUBLE|BOOL|U?INT(8|16|32|64)")
# Exporters write these names for a dimension that the author did not name.
_PLACEHOLDER_NAME = re.compile(r"|\?|\*|-1|None|unk__\d+|.*_dynamic_axes_\d+|DynamicDimension\.\d+")
_KEEPS_AXES = {
    *("Identity", "Cast", "Add", "Sub", "Mul", "Div", "Pow", "Neg", "Abs", "Sqrt", "Log", "Exp"),
    *("Relu", "LeakyRelu", "Elu", "Tanh", "Sigmoid", "Clip", "Dropout", "Pad", "Slice", "Concat"),
    *("Resize", "LayerNormalization", "QuantizeLinear", "DequantizeLinear"),
}
# These take their batch on the first axis by definition.
_BATCH_FIRST = re.compile(r"(QLinear)?Conv(Integer|Transpose)?|\w*(Max|Average)Pool|STFT")


def read_inputs(graph: onnx.GraphProto) -> tuple[Input, ...]:
    """Returns the inputs that a caller must feed, or raises if one has an unsupported type."""
    # Before IR version 4, every initializer had to be listed as an input too.
    stored = initializer_names(graph)
    return tuple(_read_input(value) for value in graph.input if value.name not in stored)


def _read_input(value: onnx.ValueInfoProto) -> Input:
    type_name = value.type.WhichOneof("value") or "untyped"
    tensor = value.type.tensor_type
    if type_name == "tensor_type":
        type_name = onnx.TensorProto.DataType.Name(tensor.elem_type)
    if not _FEEDABLE_TYPES.fullmatch(type_name):
        raise RunnerError(
            f"Input {value.name!r} has the type {type_name.lower().replace('_type', '')}, for "
            "which no test data can be made. Export the model with float, integer or bool tensor "
            "inputs."
        )
    dims = tuple(map(_read_dim, tensor.shape.dim)) if tensor.HasField("shape") else None
    return Input(value.name, np.dtype(helper.tensor_dtype_to_np_dtype(tensor.elem_type)), dims)


def _read_dim(dim: onnx.TensorShapeProto.Dimension) -> int | str:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    return "" if _PLACEHOLDER_NAME.fullmatch(dim.dim_param) else dim.dim_param


def unbatched_in_graph(inputs: Sequence[Input], skeleton: onnx.ModelProto) -> set[str]:
    """Returns the inputs whose first axis the graph uses as something other than a batch."""
    model = inline_functions(skeleton)
    flow, names = DataFlow(model.graph.node), {model_input.name for model_input in inputs}
    tensors = {name: t for graph in all_graphs(model) for name, t in constants(graph).items()}
    unbatched = set()
    for model_input in inputs:
        # A first axis of 1 is one item, whatever else it may be.
        if not model_input.dims or model_input.dims[0] == 1:
            continue
        # Each entry is a tensor, where the input's first axis is in it, and its rank.
        queue, seen = [(model_input.name, 0, len(model_input.dims))], {model_input.name}
        for name, axis, rank in queue:
            for node, input_index in flow.readers(name):
                if _is_not_batch(node, input_index, axis):
                    unbatched.add(model_input.name)
                elif (
                    _gathers_along(node, input_index, axis, rank)
                    and flow.origin(node.input[1]) in names
                ):
                    # One input indexes the other, as edges do a graph's nodes, so neither is a
                    # batch.
                    unbatched |= {model_input.name, flow.origin(node.input[1])}
                elif node.output and node.output[0] not in seen:
                    second_input = tensors.get(node.input[1]) if len(node.input) > 1 else None
                    constant = None if second_input is None else small_value(second_input)
                    axis_and_rank = _axis_after(
                        node, input_index, axis, rank, model_input.dims[0], constant
                    )
                    if axis_and_rank:
                        seen.add(node.output[0])
                        queue.append((node.output[0], *axis_and_rank))
    return unbatched


def _is_not_batch(node: onnx.NodeProto, input_index: int, axis: int) -> bool:
    """Returns whether the node expects its batch on another axis of this input."""
    if node.op_type in RECURRENT_OPERATORS and input_index in (0, 5, 6):
        return bool(axis != 1 - attribute(node, "layout", 0))
    return input_index == 0 and axis != 0 and bool(_BATCH_FIRST.fullmatch(node.op_type))


def _gathers_along(node: onnx.NodeProto, input_index: int, axis: int, rank: int) -> bool:
    is_gather = node.op_type in ("Gather", "GatherElements") and input_index == 0
    return is_gather and attribute(node, "axis", 0) % rank == axis


def _axis_after(
    node: onnx.NodeProto,
    input_index: int,
    axis: int,
    rank: int,
    size: int | str,
    constant: NDArray[Any] | None,
) -> tuple[int, int] | None:
    """Returns where an axis is in the node's output, and that output's rank, or None if unknown.

    `constant` is the value of the node's second input, if that is a constant.
    """
    op = node.op_type
    if op in ("Add", "Sub", "Mul", "Div", "Pow") and rank == 1:
        # A vector is broadcast along the last axis of what may be a larger tensor.
        return (
            (axis, rank)
            if input_index == 0 and constant is not None and constant.ndim < 2
            else None
        )
    if op in _KEEPS_AXES and (input_index == 0 or op in ("Add", "Sub", "Mul", "Concat")):
        return axis, rank
    if input_index != 0:
        return None
    if op in ("MatMul", "Gemm") and axis < rank - 1 and not attribute(node, "transA", 0):
        return axis, rank
    if op == "Transpose":
        order = list(attribute(node, "perm", range(rank)[::-1]))
        return (order.index(axis), rank) if len(order) == rank and axis in order else None
    axes_or_shape = attribute(node, "axes") if constant is None else constant.ravel().tolist()
    if op == "Unsqueeze" and axes_or_shape:
        new_rank = rank + len(axes_or_shape)
        kept = [
            a
            for a in range(new_rank)
            if a not in axes_or_shape and a - new_rank not in axes_or_shape
        ]
        return kept[axis], new_rank
    if op == "Reshape" and axes_or_shape:
        if rank == 1 and axes_or_shape.count(1) == len(axes_or_shape) - 1:
            return next(a for a, n in enumerate(axes_or_shape) if n != 1), len(axes_or_shape)
        if axis == 0 and axes_or_shape[:2] == [1, size] and len(axes_or_shape) == rank + 1:
            return 1, len(axes_or_shape)
    return None
