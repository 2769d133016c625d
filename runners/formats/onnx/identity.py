"""Identifies a model by its bytes, by its graph and by its number of trainable parameters."""

from __future__ import annotations

import hashlib
import json
import math
import struct
from pathlib import Path
from typing import Any, Iterable, Iterator, Mapping, Sequence

import onnx
from onnx import AttributeProto, TensorProto, helper

from runners.formats.checksum import sha256_of_file
from runners.formats.onnx.graph import all_graphs, all_nodes, attribute, constants, operator
from runners.formats.onnx.skeleton import small_value

# Small int64 constants are shapes and axes, so they always belong to the graph. Those of other
# types are weights, except in these inputs, where they decide how much work is done.
_STRUCTURAL_INPUTS = {
    "Range": (0, 1, 2),
    "Resize": (1, 2),
    "Slice": (1, 2, 3, 4),
    "Upsample": (1,),
}
# These inputs hold statistics, scales, zero points or sizes, which are not trained.
_UNTRAINED_INPUTS = {
    "BatchNormalization": (3, 4),
    "Clip": (1, 2),
    "ConvInteger": (2, 3),
    "DequantizeLinear": (1, 2),
    "Gather": (1,),
    "MatMulInteger": (2, 3),
    "MatMulNBits": (1, 2, 3, 4),
    "QLinearConv": (1, 2, 4, 5, 6, 7),
    "QLinearMatMul": (1, 2, 4, 5, 6, 7),
    "QuantizeLinear": (1, 2),
    "Resize": (1, 2),
    "Slice": (1, 2, 3, 4),
    "Upsample": (1,),
}
_UNTRAINED_TYPES = (TensorProto.INT64, TensorProto.BOOL, TensorProto.STRING)


def file_sha256(path: Path, weight_files: Iterable[str]) -> str:
    """Returns what `sha256sum` prints or, if there are weight files, a hash of all the hashes."""
    hashes = [sha256_of_file(path)]
    hashes += [sha256_of_file(path.parent / location) for location in sorted(weight_files)]
    return hashes[0] if len(hashes) == 1 else _digest(hashes)


def graph_sha256(skeleton: onnx.ModelProto) -> str:
    """Hashes each tensor by how it is computed, so names and the order of nodes do not count.

    It goes through JSON, as protobuf does not promise the same bytes between versions. Stored
    results carry this hash: a change to it makes every known graph look new.
    """
    domains = {_domain(node.domain) for node in all_nodes(skeleton)}
    opsets = {_domain(opset.domain): opset.version for opset in skeleton.opset_import}
    functions = []
    for function in skeleton.functions:
        body = onnx.GraphProto(
            node=function.node,
            input=[onnx.ValueInfoProto(name=name) for name in function.input],
            output=[onnx.ValueInfoProto(name=name) for name in function.output],
        )
        functions.append([function.domain, function.name, _hash_graph(body, {}, {}, 0)])
    used_opsets = sorted(item for item in opsets.items() if item[0] in domains)
    return _digest([used_opsets, _hash_graph(skeleton.graph, {}, {}, 0), sorted(functions)])


def _hash_graph(
    graph: onnx.GraphProto,
    outer_hashes: Mapping[str, str],
    outer_constants: Mapping[str, onnx.TensorProto],
    depth: int,
) -> str:
    """Hashes a graph or a subgraph. The `outer_` mappings describe the graphs that enclose it."""
    own_constants = constants(graph)
    stored = {**outer_constants, **own_constants}
    hashes = {**outer_hashes, **{name: _hash_tensor(t) for name, t in own_constants.items()}}
    inputs = [value for value in graph.input if value.name not in own_constants]
    for index, value in enumerate(inputs):
        hashes[value.name] = _digest(["input", depth, index, _describe_type(value.type)])

    nodes = []
    for node in graph.node:
        op = operator(node)
        if op == "Constant" and node.output[0] in stored:
            continue
        if op == "Identity" and node.input[0] in stored:
            # PyTorch adds these where two weights happen to be equal.
            stored[node.output[0]] = stored[node.input[0]]
            hashes[node.output[0]] = hashes[node.input[0]]
            continue
        operands = [
            _hash_tensor(stored[name], structural=True)
            if name in stored and index in _STRUCTURAL_INPUTS.get(op, ())
            else hashes.get(name, "")
            for index, name in enumerate(node.input)
        ]
        settings = {a.name: _describe_attribute(a, hashes, stored, depth) for a in node.attribute}
        nodes.append(_digest([op, operands, settings, len(node.output)]))
        for index, name in enumerate(node.output):
            if name:
                hashes[name] = f"{nodes[-1]}:{index}"
    outputs = [hashes.get(value.name, "") for value in graph.output]
    # Without the list of nodes, two equal branches would hash as one branch that is read twice.
    return _digest([[hashes[value.name] for value in inputs], sorted(nodes), outputs])


def _describe_attribute(
    item: AttributeProto,
    hashes: Mapping[str, str],
    stored: Mapping[str, onnx.TensorProto],
    depth: int,
) -> Any:
    def to_json(value: Any) -> Any:
        if isinstance(value, list):
            return [to_json(element) for element in value]
        if isinstance(value, onnx.GraphProto):
            return _hash_graph(value, hashes, stored, depth + 1)
        if isinstance(value, onnx.TensorProto):
            return _hash_tensor(value)
        if isinstance(value, onnx.TypeProto):
            return _describe_type(value)
        if isinstance(value, float):
            # Protobuf's back ends widen a float32 to different doubles.
            return struct.pack("<f", value).hex()
        if isinstance(value, bytes):
            return value.hex()
        return value if isinstance(value, int) else None

    return item.ref_attr_name or to_json(helper.get_attribute_value(item))


def _hash_tensor(tensor: onnx.TensorProto, structural: bool = False) -> str:
    """Hashes a constant's type and shape, and its values too if they are not weights."""
    value = small_value(tensor)
    values_matter = structural or tensor.data_type == onnx.TensorProto.INT64
    values = value.tolist() if values_matter and value is not None else None
    return _digest(["constant", tensor.data_type, list(tensor.dims), values])


def _describe_type(value_type: onnx.TypeProto) -> Sequence[Any]:
    tensor = value_type.tensor_type
    return [tensor.elem_type, [max(dim.dim_value, 0) for dim in tensor.shape.dim]]


def _domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def count_parameters(skeleton: onnx.ModelProto) -> int:
    """Counts the trained values. A file doesn't mark them, so this uses each one's type and use."""
    trained: set[str] = set()
    packed_count = 0
    for node in all_nodes(skeleton):
        untrained = _UNTRAINED_INPUTS.get(node.op_type, ())
        trained.update(name for index, name in enumerate(node.input) if index not in untrained)
        if node.op_type == "MatMulNBits":  # It packs several weights into a byte.
            packed_count += attribute(node, "K", 0) * attribute(node, "N", 0)
    return packed_count + sum(
        math.prod(dims)
        for graph in all_graphs(skeleton)
        for name, data_type, dims in _weights(graph)
        # Scalars are epsilons and exponents.
        if name in trained and dims and data_type not in _UNTRAINED_TYPES
    )


def _weights(graph: onnx.GraphProto) -> Iterator[tuple[str, int, Sequence[int]]]:
    """Yields the name, data type and shape of each constant that may be a weight."""
    stored = constants(graph)
    for name, tensor in stored.items():
        yield name, tensor.data_type, tensor.dims
    # Files shared only for timing, like onnx's "light" models, fill their weights in this way.
    for node in graph.node:
        if node.op_type == "ConstantOfShape" and node.input[0] in stored:
            dims = small_value(stored[node.input[0]])
            fill = attribute(node, "value", TensorProto(data_type=TensorProto.FLOAT))
            if dims is not None:
                yield node.output[0], fill.data_type, dims.tolist()
