"""Makes a model's skeleton: the model without its weights' values, which is cheap to analyse.

`make_skeleton` strips a loaded model, and `skim_skeleton` steps over the weights in its file.
"""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

from runners.errors import RunnerError
from runners.formats.onnx.files import is_external, read_external
from runners.formats.onnx.graph import all_graphs, all_tensors, initializer_names, names_read
from runners.worker.protobuf import ProtoMessage, open_graph

# Shapes, axes and scales are far below this, and shape inference needs their values.
SMALL_ELEMENTS = 64

_VALUE_FIELDS = (
    "raw_data",
    "float_data",
    "double_data",
    "int32_data",
    "int64_data",
    "uint64_data",
    "string_data",
)
_SHAPE_TYPES = (TensorProto.INT64, TensorProto.INT32, TensorProto.FLOAT, TensorProto.BOOL)
# A tensor or node that is larger than this holds weights.
_MAX_SMALL_BYTES = 4096
# Weights inside subgraphs or functions are not stepped over, so such a model may be too large.
_MAX_GRAPH_BYTES = 16 * 2**20


def make_skeleton(model: onnx.ModelProto, folder: Path) -> onnx.ModelProto:
    """Returns the model's skeleton, with its nodes in topological order. This modifies `model`."""
    for tensor in all_tensors(model):
        if not _is_small(tensor):
            for name in _VALUE_FIELDS:
                tensor.ClearField(name)
        elif is_external(tensor):
            tensor.raw_data = read_external(tensor, folder)
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    _check_connected(model.graph)
    for graph in reversed(list(all_graphs(model))):
        sort_nodes(graph)
    # Protobuf frees cleared fields only with the whole message.
    return onnx.load_model_from_string(model.SerializeToString())


def small_value(tensor: TensorProto) -> NDArray[Any] | None:
    """Returns the value of a skeleton's tensor, or None if that was not kept."""
    if _is_small(tensor) and (tensor.raw_data or 0 in tensor.dims or _has_numbers(tensor)):
        return numpy_helper.to_array(tensor)
    return None


def _is_small(tensor: TensorProto) -> bool:
    return tensor.data_type in _SHAPE_TYPES and math.prod(tensor.dims) <= SMALL_ELEMENTS


def _has_numbers(tensor: TensorProto) -> bool:
    return bool(tensor.float_data or tensor.int32_data or tensor.int64_data)


def _check_connected(graph: onnx.GraphProto) -> None:
    read = {value.name for value in graph.output}.union(*map(names_read, graph.node))
    read -= initializer_names(graph) | {value.name for value in graph.input}
    dangling = read.difference(*(node.output for node in graph.node))
    if dangling:
        raise RunnerError(f"The model is corrupt: nothing in it produces {min(dangling)!r}.")


def sort_nodes(graph: onnx.GraphProto) -> None:
    """Sorts a graph's nodes topologically, in place.

    ONNX requires this order, but ONNX Runtime accepts files without it, so such files exist.
    """
    waiting = [(node, names_read(node)) for node in graph.node]
    not_yet_produced = {name for node in graph.node for name in node.output}
    ordered = onnx.GraphProto()
    while waiting:
        blocked = []
        for node, names in waiting:
            if not_yet_produced.isdisjoint(names):
                ordered.node.append(node)
                not_yet_produced.difference_update(node.output)
            else:
                blocked.append((node, names))
        if len(blocked) == len(waiting):
            raise RunnerError("The model is corrupt: its graph has a cycle.")
        waiting = blocked
    del graph.node[:]
    graph.node.extend(ordered.node)


class _OnnxMessage(ProtoMessage):
    """Reads a protobuf message lazily. The field numbers in this file are those of onnx.proto."""

    def parts(self, field: int) -> list[_OnnxMessage]:
        return [_OnnxMessage(self.data, span) for span in self._spans(field)]

    def numbers(self, field: int) -> list[int]:
        """Reads a repeated number, whether or not it is packed."""
        values = []
        for offset, end in self._spans(field):
            while offset < end:
                number, offset = self._varint(offset)
                values.append(number)
        return values

    @property
    def size_bytes(self) -> int:
        return self.span[1] - self.span[0]

    @property
    def content(self) -> bytes:
        return self.data[self.span[0] : self.span[1]]


def _skim_tensor(message: _OnnxMessage) -> onnx.TensorProto:
    if message.size_bytes <= _MAX_SMALL_BYTES:
        return onnx.load_tensor_from_string(message.content)
    name = "".join(message.texts(8))
    return onnx.TensorProto(name=name, dims=message.numbers(1), data_type=message.number(2))


def _constant_weights(node: _OnnxMessage) -> _OnnxMessage | None:
    """Returns the tensor of a large Constant node, or None for any other node."""
    if node.size_bytes <= _MAX_SMALL_BYTES or node.texts(4) != ["Constant"]:
        return None
    return next((tensor for attribute in node.parts(5) for tensor in attribute.parts(5)), None)


def _skim_node(message: _OnnxMessage) -> onnx.NodeProto:
    if weights := _constant_weights(message):
        return onnx.helper.make_node("Constant", [], message.texts(2), value=_skim_tensor(weights))
    node: onnx.NodeProto = onnx.NodeProto.FromString(message.content)
    return node


def _skim_model(model: _OnnxMessage) -> onnx.ModelProto | None:
    (graph,) = model.parts(7)
    nodes, functions = graph.parts(1), model.parts(25)
    copied = [*functions, *(node for node in nodes if not _constant_weights(node))]
    if graph.parts(15) or sum(message.size_bytes for message in copied) > _MAX_GRAPH_BYTES:
        return None  # Field 15 has sparse weights.

    def values(field: int) -> list[onnx.ValueInfoProto]:
        return [onnx.ValueInfoProto.FromString(message.content) for message in graph.parts(field)]

    return onnx.ModelProto(
        ir_version=model.number(1),
        opset_import=[onnx.OperatorSetIdProto.FromString(p.content) for p in model.parts(8)],
        functions=[onnx.FunctionProto.FromString(message.content) for message in functions],
        graph=onnx.GraphProto(
            node=map(_skim_node, nodes),
            initializer=map(_skim_tensor, graph.parts(5)),
            input=values(11),
            output=values(12),
            value_info=values(13),
        ),
    )


def skim_skeleton(path: Path) -> onnx.ModelProto | None:
    """Reads a file's skeleton without its weights. Returns None if it is too large or damaged."""
    try:
        with open_graph(str(path)) as graph:
            model = _skim_model(_OnnxMessage(graph.data, (0, len(graph.data))))
        return make_skeleton(model, path.parent) if model and model.opset_import else None
    except Exception:  # Damaged bytes raise almost anything, and load_model will say what is wrong.
        return None
