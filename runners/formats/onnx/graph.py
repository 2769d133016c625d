"""Walks an ONNX graph, and follows a tensor's values through its branches and loop bodies."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Callable, Iterable, Iterator

import numpy as np
import onnx
from onnx import helper, numpy_helper

# How the names of the operators that draw random numbers begin.
RANDOM_OPERATORS = ("Random", "Multinomial", "Bernoulli")
RECURRENT_OPERATORS = ("LSTM", "GRU", "RNN")
# The name of every layer that multiplies matrices contains one of these, as QLinearConv does.
LAYER_OPERATORS = ("Conv", "MatMul", "Gemm", "Einsum", "Attention", *RECURRENT_OPERATORS)


def operator(node: onnx.NodeProto) -> str:
    """`Conv` for a standard operator, `com.microsoft.Attention` for any other."""
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    found = (a for a in node.attribute if a.name == name and not a.ref_attr_name)
    return next((helper.get_attribute_value(a) for a in found), default)


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for item in node.attribute:
        if item.HasField("g"):
            yield item.g
        yield from item.graphs


def nested_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested_nodes(graph.node)


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    yield from nested_nodes(model.graph.node)
    for function in model.functions:
        yield from nested_nodes(function.node)


def all_graphs(model: onnx.ModelProto) -> Iterator[onnx.GraphProto]:
    yield model.graph
    for node in all_nodes(model):
        yield from subgraphs(node)


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for graph in all_graphs(model):
        yield from graph.initializer
        for sparse in graph.sparse_initializer:
            yield from (sparse.values, sparse.indices)
    for node in all_nodes(model):
        for item in node.attribute:
            if item.HasField("t"):
                yield item.t
            yield from item.tensors


def stored_names(graph: onnx.GraphProto) -> set[str]:
    return {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}


def names_read(node: onnx.NodeProto) -> set[str]:
    """The node's inputs, and what its subgraphs take from outside themselves."""
    names = set(node.input)
    for graph in subgraphs(node):
        inner = {output.name for output in graph.output}.union(*map(names_read, graph.node))
        inner -= stored_names(graph) | {value.name for value in graph.input}
        names |= inner.difference(*(child.output for child in graph.node))
    return names - {""}


def constants(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    """Initializers and the values of Constant nodes, which exporters use interchangeably."""
    found = {tensor.name: tensor for tensor in graph.initializer}
    for sparse in graph.sparse_initializer:
        found[sparse.values.name] = onnx.TensorProto(
            data_type=sparse.values.data_type, dims=sparse.dims
        )
    for node in graph.node:
        if operator(node) != "Constant":
            continue
        for item in node.attribute:
            value = attribute(node, item.name)
            if isinstance(value, onnx.TensorProto):
                found[node.output[0]] = value
            elif value is not None and item.name.startswith(("value_int", "value_float")):
                dtype = np.int64 if "int" in item.name else np.float32
                found[node.output[0]] = numpy_helper.from_array(np.array(value, dtype))
    return found


# These pass on the values of their first input unchanged.
_MOVES = {
    *("Cast", "CastLike", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
    *("Slice", "Split", "Expand", "Tile", "Gather"),
}

# Given a node and the position of one of its inputs, says which outputs take on that input.
Rule = Callable[[onnx.NodeProto, int], Iterable[str]]


def moved_outputs(node: onnx.NodeProto, slot: int) -> Iterable[str]:
    """The rule for values that are rearranged, but not changed."""
    op = operator(node)
    return node.output if op == "Concat" or (op in _MOVES and slot == 0) else ()


class DataFlow:
    """An index of which nodes make and read each tensor. Functions must have been inlined."""

    def __init__(self, nodes: Iterable[onnx.NodeProto]) -> None:
        self.producers: dict[str, onnx.NodeProto] = {}
        self._readers: dict[str, list[tuple[onnx.NodeProto, int]]] = defaultdict(list)
        for outer in nested_nodes(nodes):
            for node in (outer, *_subgraph_links(outer)):
                self.producers.update(dict.fromkeys(node.output, node))
                for slot, name in enumerate(node.input):
                    self._readers[name].append((node, slot))
        # An optional input that is left out has an empty name.
        self._readers.pop("", None)

    def readers(self, name: str) -> list[tuple[onnx.NodeProto, int]]:
        """Each node that reads the tensor, with the position at which it does."""
        return self._readers.get(name, [])

    def uses(self, name: str, rule: Rule) -> Iterator[tuple[onnx.NodeProto, int]]:
        """The readers of the tensor, and of all that `rule` derives from it, nearest first."""
        queue, seen = [name], {name}
        for carrier in queue:
            for node, slot in self.readers(carrier):
                yield node, slot
                queue += [output for output in rule(node, slot) if output not in seen]
                seen.update(rule(node, slot))

    def origin(self, name: str) -> str:
        """The tensor that this one is a rearranged copy or part of."""
        seen = set()
        while name in self.producers and name not in seen:
            seen.add(name)
            if operator(self.producers[name]) not in _MOVES:
                break
            name = self.producers[name].input[0]
        return name


def _subgraph_links(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """Nodes that stand for the values passed into and out of a branch or a loop body."""
    op = operator(node)
    for graph in subgraphs(node):
        inputs, outputs = [v.name for v in graph.input], [v.name for v in graph.output]
        if op == "Loop":
            # The body's first input is the iteration's number, and its first output the condition.
            pairs = [*zip(node.input[1:], inputs[1:]), *zip(outputs[1:], node.output)]
            pairs += zip(outputs[: len(inputs) - 1], inputs[1:])
            # To go on after an iteration decides the count just as to start at all does.
            yield helper.make_node("Loop", ["", *outputs[:1]], [])
        else:
            states = len(inputs) - attribute(node, "num_scan_inputs", len(inputs))
            pairs = [*zip(node.input, inputs), *zip(outputs, node.output)]
            pairs += zip(outputs[:states], inputs)
        for source, target in pairs:
            if source != target:
                yield helper.make_node("Identity", [source], [target])
