"""Works out every tensor's type and shape for given input shapes.

onnx's own pass loses track at shapes that the graph computes (Shape, Gather, Concat, Reshape),
as every exported transformer does. So this goes node by node, and evaluates the small tensors.
"""

from __future__ import annotations

import math
import warnings
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Mapping

import numpy as np
import onnx
import onnx.inliner
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from runners.formats.onnx.graph import (
    attribute,
    constants,
    names_read,
    nested_nodes,
    operator,
    stored_names,
    subgraphs,
)
from runners.formats.onnx.skeleton import SMALL_ELEMENTS, small_value

_SHAPE_ARITHMETIC = {
    *("Add", "Sub", "Mul", "Div", "Mod", "Neg", "Abs", "Floor", "Ceil", "Sqrt", "Min", "Max"),
    *("Equal", "Less", "Greater", "Not", "And", "Or", "Where", "ReduceProd", "Range"),
    *("Cast", "Identity", "Concat", "Gather", "Slice", "Split", "Squeeze", "Unsqueeze"),
    *("Reshape", "Transpose", "Expand", "ConstantOfShape"),
}


@dataclass
class Inferred:
    nodes: list[onnx.NodeProto]  # of the main graph, with local functions inlined
    types: dict[str, onnx.TypeProto] = field(default_factory=dict)
    values: dict[str, NDArray[Any]] = field(default_factory=dict)
    failure: str | None = None  # about the first node whose inputs do not fit it

    def dims(self, name: str) -> tuple[int | None, ...] | None:
        return dims_of(self.types[name]) if name in self.types else None

    def shape(self, name: str) -> tuple[int, ...] | None:
        """None unless every dimension is known."""
        dims = self.dims(name)
        if dims is None or None in dims:
            return None
        return tuple(size for size in dims if size is not None)

    def axis_size(self, name: str, axis: int) -> int | None:
        dims = self.dims(name) or ()
        return dims[axis] if -len(dims) <= axis < len(dims) else None

    def element_type(self, name: str) -> int:
        return self.types[name].tensor_type.elem_type if name in self.types else 0


def dims_of(value_type: onnx.TypeProto) -> tuple[int | None, ...] | None:
    if not value_type.tensor_type.HasField("shape"):
        return None
    dims = value_type.tensor_type.shape.dim
    return tuple(
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None for d in dims
    )


def infer(skeleton: onnx.ModelProto, input_shapes: Mapping[str, tuple[int, ...]]) -> Inferred:
    """Ignores the shapes that the file declares, which may be for another batch."""
    skeleton = inline_functions(skeleton)
    known = Inferred(list(skeleton.graph.node))
    for value in skeleton.graph.input:
        if value.name in input_shapes:
            element_type = value.type.tensor_type.elem_type
            shape = input_shapes[value.name]
            known.types[value.name] = helper.make_tensor_type_proto(element_type, shape)
    _infer_graph(skeleton.graph, skeleton, known)
    return known


def with_branches(known: Inferred, skeleton: onnx.ModelProto) -> Inferred:
    """Returns a copy that also knows the tensors inside branches and loop bodies.

    It leaves out what a loop carries, which may grow, and names that two subgraphs both use.
    """
    graphs = [graph for node in nested_nodes(known.nodes) for graph in subgraphs(node)]
    names = [stored_names(g).union(*(node.output for node in g.node)) for g in graphs]
    counts = Counter(name for made in names for name in made)
    extended = Inferred(known.nodes, dict(known.types), dict(known.values), known.failure)
    for graph, made in zip(graphs, names):
        _infer_graph(graph, skeleton, extended)
        for name in made:
            if counts[name] > 1:
                extended.types.pop(name, None)
                extended.values.pop(name, None)
    return extended


def _infer_graph(graph: onnx.GraphProto, skeleton: onnx.ModelProto, known: Inferred) -> None:
    for name, tensor in constants(graph).items():
        known.types[name] = helper.make_tensor_type_proto(tensor.data_type, list(tensor.dims))
        array = small_value(tensor)
        if array is not None:
            known.values[name] = array
    for node in graph.node:
        if operator(node) != "Constant" and names_read(node) <= known.types.keys():
            _infer_node(node, skeleton, known)


def inline_functions(skeleton: onnx.ModelProto) -> onnx.ModelProto:
    """Replaces each call of one of the model's own functions with the function's nodes."""
    if not skeleton.functions:
        return skeleton
    try:
        return onnx.inliner.inline_local_functions(skeleton)
    except Exception:  # the calls then count as unknown operators
        return _without_functions(skeleton)


def _without_functions(skeleton: onnx.ModelProto) -> onnx.ModelProto:
    return onnx.ModelProto(
        ir_version=skeleton.ir_version, opset_import=skeleton.opset_import, graph=skeleton.graph
    )


def _infer_node(node: onnx.NodeProto, skeleton: onnx.ModelProto, known: Inferred) -> None:
    alone = onnx.ModelProto(ir_version=max(skeleton.ir_version, 4))
    alone.opset_import.extend(skeleton.opset_import)
    alone.graph.node.append(node)
    for name in names_read(node):
        if name in known.values:
            alone.graph.initializer.append(numpy_helper.from_array(known.values[name], name))
        else:
            alone.graph.input.append(helper.make_value_info(name, known.types[name]))
    for graph in subgraphs(alone.graph.node[0]):
        forget_shapes(graph)
    try:
        found = onnx.shape_inference.infer_shapes(alone, strict_mode=True).graph.value_info
    except Exception as error:  # its C++ checks surface as several types
        _fail(known, node, " ".join(str(error).rpartition("Error]")[2].split()))
        return
    known.types.update((value.name, value.type) for value in found)

    if operator(node) == "Reshape":
        # onnx takes a target shape on trust.
        before, after = known.shape(node.input[0]), known.shape(node.output[0])
        if before is not None and after is not None and math.prod(before) != math.prod(after):
            _fail(known, node, f"{list(before)} cannot become {list(after)}")
            del known.types[node.output[0]]
            return
    _evaluate(node, alone, known)


def forget_shapes(subgraph: onnx.GraphProto) -> None:
    """Drops what a branch or loop body declares about the tensors it computes."""
    del subgraph.value_info[:]
    for value in subgraph.output:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")


def _fail(known: Inferred, node: onnx.NodeProto, reason: str) -> None:
    label = node.name or next(iter(node.output), "")
    known.failure = known.failure or f"{node.op_type} {label!r}: {reason.rstrip('.')}"


def _evaluate(node: onnx.NodeProto, alone: onnx.ModelProto, known: Inferred) -> None:
    op = operator(node)
    shapes = [known.shape(name) for name in node.output]
    if any(shape is None or math.prod(shape) > SMALL_ELEMENTS for shape in shapes):
        return
    if op in ("Shape", "Size"):
        shape = known.shape(node.input[0])
        if shape is not None:
            part = shape[attribute(node, "start") : attribute(node, "end")]
            result = part if op == "Shape" else math.prod(shape)
            known.values[node.output[0]] = np.array(result, np.int64)
    elif op in _SHAPE_ARITHMETIC and not alone.graph.input:
        # Slow to import, and most convolutional networks never get here.
        from onnx.reference import ReferenceEvaluator

        alone.graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                results = ReferenceEvaluator(alone).run(None, {})
        except Exception:  # it lacks some old opsets; the value just stays unknown
            return
        for name, expected, array in zip(node.output, shapes, map(np.asarray, results)):
            dtype = helper.tensor_dtype_to_np_dtype(known.element_type(name))
            if array.shape == expected and dtype.kind in "biuf":
                known.values[name] = array.astype(dtype)
