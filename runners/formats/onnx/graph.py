"""Walks an ONNX graph, and follows a tensor's values through its branches and loop bodies."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Callable, Iterable, Iterator

import numpy as np
import onnx
from onnx import helper, numpy_helper

# The names of the operators that draw random numbers begin with one of these.
RANDOM_OPERATORS = ("Random", "Multinomial", "Bernoulli")
RECURRENT_OPERATORS = ("LSTM", "GRU", "RNN")
# The name of every layer that multiplies matrices contains one of these, as QLinearConv does.
LAYER_OPERATORS = ("Conv", "MatMul", "Gemm", "Einsum", "Attention", *RECURRENT_OPERATORS)
# These pass on the values of their first input unchanged.
_REARRANGING_OPERATORS = {
    *("Cast", "CastLike", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
    *("Slice", "Split", "Expand", "Tile", "Gather"),
}

# A rule takes a node and the index of one of its inputs, and returns the outputs that carry that
# input's values.
_FlowRule = Callable[[onnx.NodeProto, int], Iterable[str]]


def operator(node: onnx.NodeProto) -> str:
    """Returns a name such as `Conv`, or `com.microsoft.Attention` outside the standard domain."""
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    """Returns the value of a node's attribute, or `default` if it has none."""
    matches = (a for a in node.attribute if a.name == name and not a.ref_attr_name)
    return next((helper.get_attribute_value(a) for a in matches), default)


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for item in node.attribute:
        if item.HasField("g"):
            yield item.g
        yield from item.graphs


def nested_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Yields these nodes, and all the nodes in their branches and loop bodies."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested_nodes(graph.node)


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Yields every node of a model, including those in subgraphs and functions."""
    yield from nested_nodes(model.graph.node)
    for function in model.functions:
        yield from nested_nodes(function.node)


def all_graphs(model: onnx.ModelProto) -> Iterator[onnx.GraphProto]:
    yield model.graph
    for node in all_nodes(model):
        yield from subgraphs(node)


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Yields every tensor that a model stores, as an initializer or in an attribute."""
    for graph in all_graphs(model):
        yield from graph.initializer
        for sparse in graph.sparse_initializer:
            yield from (sparse.values, sparse.indices)
    for node in all_nodes(model):
        for item in node.attribute:
            if item.HasField("t"):
                yield item.t
            yield from item.tensors


def initializer_names(graph: onnx.GraphProto) -> set[str]:
    """Returns the names of a graph's initializers, dense and sparse."""
    return {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}


def names_read(node: onnx.NodeProto) -> set[str]:
    """Returns the node's inputs, and the names that its subgraphs take from outside."""
    names = set(node.input)
    for graph in subgraphs(node):
        inner = {output.name for output in graph.output}.union(*map(names_read, graph.node))
        inner -= initializer_names(graph) | {value.name for value in graph.input}
        names |= inner.difference(*(child.output for child in graph.node))
    return names - {""}


def constants(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    """Returns the initializers and Constant nodes' values, which exporters use interchangeably."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for sparse in graph.sparse_initializer:
        tensors[sparse.values.name] = onnx.TensorProto(
            data_type=sparse.values.data_type, dims=sparse.dims
        )
    for node in graph.node:
        if operator(node) != "Constant":
            continue
        for item in node.attribute:
            value = attribute(node, item.name)
            if isinstance(value, onnx.TensorProto):
                tensors[node.output[0]] = value
            elif value is not None and item.name.startswith(("value_int", "value_float")):
                dtype = np.int64 if "int" in item.name else np.float32
                tensors[node.output[0]] = numpy_helper.from_array(np.array(value, dtype))
    return tensors


def rearranged_outputs(node: onnx.NodeProto, input_index: int) -> Iterable[str]:
    """Returns the outputs that hold an input's values rearranged, but not changed."""
    op = operator(node)
    return (
        node.output if op == "Concat" or (op in _REARRANGING_OPERATORS and input_index == 0) else ()
    )


class DataFlow:
    """Indexes which nodes produce and read each tensor. Functions must have been inlined."""

    def __init__(self, nodes: Iterable[onnx.NodeProto]) -> None:
        self.producers: dict[str, onnx.NodeProto] = {}
        self._readers: dict[str, list[tuple[onnx.NodeProto, int]]] = defaultdict(list)
        for outer in nested_nodes(nodes):
            for node in (outer, *_subgraph_links(outer)):
                self.producers.update(dict.fromkeys(node.output, node))
                for input_index, name in enumerate(node.input):
                    self._readers[name].append((node, input_index))
        # An optional input that is left out has an empty name.
        self._readers.pop("", None)

    def readers(self, name: str) -> list[tuple[onnx.NodeProto, int]]:
        """Returns each node that reads the tensor, with the index of that input."""
        return self._readers.get(name, [])

    def uses(self, name: str, rule: _FlowRule) -> Iterator[tuple[onnx.NodeProto, int]]:
        """Yields the readers of a tensor and of all that `rule` derives from it, nearest first."""
        pending, seen = [name], {name}
        for tensor_name in pending:
            for node, input_index in self.readers(tensor_name):
                yield node, input_index
                pending += [output for output in rule(node, input_index) if output not in seen]
                seen.update(rule(node, input_index))

    def origin(self, name: str) -> str:
        """Returns the tensor that this one is a rearranged copy or part of."""
        seen = set()
        while name in self.producers and name not in seen:
            seen.add(name)
            if operator(self.producers[name]) not in _REARRANGING_OPERATORS:
                break
            name = self.producers[name].input[0]
        return name


def _subgraph_links(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """Yields made-up nodes for the values that pass into and out of a branch or a loop body."""
    op = operator(node)
    for graph in subgraphs(node):
        inputs, outputs = [v.name for v in graph.input], [v.name for v in graph.output]
        if op == "Loop":
            # The body's first input is the iteration's number, and its first output the condition.
            pairs = [*zip(node.input[1:], inputs[1:]), *zip(outputs[1:], node.output)]
            pairs += zip(outputs[: len(inputs) - 1], inputs[1:])
            # The body's condition decides the iteration count, just as the initial condition does.
            yield helper.make_node("Loop", ["", *outputs[:1]], [])
        else:
            states = len(inputs) - attribute(node, "num_scan_inputs", len(inputs))
            pairs = [*zip(node.input, inputs), *zip(outputs, node.output)]
            pairs += zip(outputs[:states], inputs)
        for source, target in pairs:
            if source != target:
                yield helper.make_node("Identity", [source], [target])
