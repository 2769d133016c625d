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
    stored_names,
)
from runners.formats.onnx.shape_inference import inline_functions
from runners.formats.onnx.skeleton import small_value
from runners.formats.shapes import Input

_FEEDABLE_TYPES = re.compile(r"FLOAT|FLOAT16|DOUBLE|BOOL|U?INT(8|16|32|64)")
# What exporters write for a dimension that the author did not name.
_MADE_UP_NAME = re.compile(r"|\?|\*|-1|None|unk__\d+|.*_dynamic_axes_\d+|DynamicDimension\.\d+")
_KEEPS_AXES = {
    *("Identity", "Cast", "Add", "Sub", "Mul", "Div", "Pow", "Neg", "Abs", "Sqrt", "Log", "Exp"),
    *("Relu", "LeakyRelu", "Elu", "Tanh", "Sigmoid", "Clip", "Dropout", "Pad", "Slice", "Concat"),
    *("Resize", "LayerNormalization", "QuantizeLinear", "DequantizeLinear"),
}
# These take their batch on the first axis by definition.
_BATCH_FIRST = re.compile(r"(QLinear)?Conv(Integer|Transpose)?|\w*(Max|Average)Pool|STFT")


def read_inputs(graph: onnx.GraphProto) -> tuple[Input, ...]:
    # Before IR version 4, every initializer had to be listed as an input too.
    stored = stored_names(graph)
    return tuple(_read_input(value) for value in graph.input if value.name not in stored)


def _read_input(value: onnx.ValueInfoProto) -> Input:
    kind = value.type.WhichOneof("value") or "untyped"
    tensor = value.type.tensor_type
    if kind == "tensor_type":
        kind = onnx.TensorProto.DataType.Name(tensor.elem_type)
    if not _FEEDABLE_TYPES.fullmatch(kind):
        raise RunnerError(
            f"Input {value.name!r} has the type {kind.lower().replace('_type', '')}, for which no "
            "test data can be made. Export the model with float, integer or bool tensor inputs."
        )
    dims = tuple(map(_read_dim, tensor.shape.dim)) if tensor.HasField("shape") else None
    return Input(value.name, np.dtype(helper.tensor_dtype_to_np_dtype(tensor.elem_type)), dims)


def _read_dim(dim: onnx.TensorShapeProto.Dimension) -> int | str:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    return "" if _MADE_UP_NAME.fullmatch(dim.dim_param) else dim.dim_param


def unbatched_in_graph(inputs: Sequence[Input], skeleton: onnx.ModelProto) -> set[str]:
    """Returns the inputs whose first axis the graph uses as something other than a batch."""
    model = inline_functions(skeleton)
    flow, names = DataFlow(model.graph.node), {item.name for item in inputs}
    tensors = {name: t for graph in all_graphs(model) for name, t in constants(graph).items()}
    unbatched = set()
    for item in inputs:
        # A first axis of 1 is one item, whatever else it may be.
        if not item.dims or item.dims[0] == 1:
            continue
        # Each entry is a tensor, where the input's first axis is in it, and its rank.
        queue, seen = [(item.name, 0, len(item.dims))], {item.name}
        for name, axis, rank in queue:
            for node, slot in flow.readers(name):
                if _is_not_batch(node, slot, axis):
                    unbatched.add(item.name)
                elif _picks_rows(node, slot, axis, rank) and flow.origin(node.input[1]) in names:
                    # Edges join a graph's nodes, so neither are items that stand alone.
                    unbatched |= {item.name, flow.origin(node.input[1])}
                elif node.output and node.output[0] not in seen:
                    second = tensors.get(node.input[1]) if len(node.input) > 1 else None
                    setting = None if second is None else small_value(second)
                    place = _axis_after(node, slot, axis, rank, item.dims[0], setting)
                    if place:
                        seen.add(node.output[0])
                        queue.append((node.output[0], *place))
    return unbatched


def _is_not_batch(node: onnx.NodeProto, slot: int, axis: int) -> bool:
    if node.op_type in RECURRENT_OPERATORS and slot in (0, 5, 6):
        return bool(axis != 1 - attribute(node, "layout", 0))
    return slot == 0 and axis != 0 and bool(_BATCH_FIRST.fullmatch(node.op_type))


def _picks_rows(node: onnx.NodeProto, slot: int, axis: int, rank: int) -> bool:
    is_gather = node.op_type in ("Gather", "GatherElements") and slot == 0
    return is_gather and attribute(node, "axis", 0) % rank == axis


def _axis_after(
    node: onnx.NodeProto,
    slot: int,
    axis: int,
    rank: int,
    size: int | str,
    setting: NDArray[Any] | None,
) -> tuple[int, int] | None:
    """Where an axis is in the node's output, and that output's rank. None if it is lost track of.

    `setting` is the node's second input, if that is a constant.
    """
    op = node.op_type
    if op in ("Add", "Sub", "Mul", "Div", "Pow") and rank == 1:
        # A vector is broadcast along the last axis of what may be a larger tensor.
        return (axis, rank) if slot == 0 and setting is not None and setting.ndim < 2 else None
    if op in _KEEPS_AXES and (slot == 0 or op in ("Add", "Sub", "Mul", "Concat")):
        return axis, rank
    if slot != 0:
        return None
    if op in ("MatMul", "Gemm") and axis < rank - 1 and not attribute(node, "transA", 0):
        return axis, rank
    if op == "Transpose":
        order = list(attribute(node, "perm", range(rank)[::-1]))
        return (order.index(axis), rank) if len(order) == rank and axis in order else None
    listed = attribute(node, "axes") if setting is None else setting.ravel().tolist()
    if op == "Unsqueeze" and listed:
        new_rank = rank + len(listed)
        kept = [a for a in range(new_rank) if a not in listed and a - new_rank not in listed]
        return kept[axis], new_rank
    if op == "Reshape" and listed:
        if rank == 1 and listed.count(1) == len(listed) - 1:
            return next(a for a, n in enumerate(listed) if n != 1), len(listed)
        if axis == 0 and listed[:2] == [1, size] and len(listed) == rank + 1:
            return 1, len(listed)
    return None
