"""Describes a graph as plain data: its nodes, and the sizes of the tensors that they use.

An outline is all that profiles, fit checks and estimates need to know about a model, and reading
one does not need onnx. formats/onnx/outline.py makes outlines.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from functools import cached_property
from math import prod
from typing import Any, Iterable, Mapping

# These operators read only as much of their first input as they write.
PARTIAL_READ_OPERATORS = frozenset({"Gather", "GatherND", "GatherElements", "Slice"})


@dataclass
class Tensor:
    """Gives a tensor's shape and element size, each of which is None if it is unknown.

    Any tensor that does not depend on the values of the inputs counts as a weight.
    """

    shape: list[int] | None
    item_bits: int | None
    is_float: bool = False
    is_weight: bool = False

    @property
    def elements(self) -> int | None:
        return None if self.shape is None else prod(self.shape)

    def size_bytes(self, float_bits: int | None = None) -> int | None:
        """Returns the size, if it is known. Pass `float_bits` if the runtime narrows floats."""
        if self.elements is None or self.item_bits is None:
            return None
        bits = min(self.item_bits, float_bits) if float_bits and self.is_float else self.item_bits
        return (self.elements * bits + 7) // 8


@dataclass
class Node:
    """Describes one operator in a graph.

    `name` is unique. It comes from the file, or else is made from the operator and its first
    output. `flops` is None if it is unknown. A product is a convolution or a matrix product, and
    counts two FLOPs for each multiply-accumulate. A constant node reads only weights, so runtimes
    fold it away.
    """

    name: str
    op: str
    inputs: list[str]
    outputs: list[str]
    flops: int | None
    is_product: bool = False
    is_constant: bool = False
    # Only integer attributes are kept, such as strides and group.
    attributes: dict[str, int | list[int]] = field(default_factory=dict)


@dataclass
class Work:
    """Sums up the arithmetic and memory traffic of a group of nodes.

    `moved_bytes` is a lower bound, in which each tensor is read or written once.
    """

    flops: int | None
    moved_bytes: int | None
    weight_bytes: int | None


def _sum_if_known(parts: Iterable[int | None]) -> int | None:
    """Returns the sum, or None if any part is unknown."""
    values = list(parts)
    return None if None in values else sum(filter(None, values))


@dataclass
class Outline:
    """Holds a graph's nodes in topological order, and every tensor that they mention."""

    nodes: list[Node]
    tensors: dict[str, Tensor]
    inputs: list[str]
    outputs: list[str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Outline:
        """Reads what `to_json` wrote, and ignores unknown fields."""

        def build(item_class: Any, fields: Mapping[str, Any]) -> Any:
            return item_class(
                **{k: v for k, v in fields.items() if k in item_class.__dataclass_fields__}
            )

        tensors = {name: build(Tensor, fields) for name, fields in document["tensors"].items()}
        return cls(
            [build(Node, n) for n in document["nodes"]],
            tensors,
            document["inputs"],
            document["outputs"],
        )

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def producers(self) -> dict[str, Node]:
        """Maps a tensor's name to the node that computes it."""
        return {name: node for node in self.nodes for name in node.outputs}

    @cached_property
    def readers(self) -> dict[str, list[Node]]:
        """Maps a tensor's name to the nodes that read it."""
        readers: dict[str, list[Node]] = {name: [] for name in self.tensors}
        for node in self.nodes:
            for name in dict.fromkeys(node.inputs):
                readers[name].append(node)
        return readers

    def live_readers(self, node: Node) -> list[Node]:
        """Returns the nodes that read this node's outputs, except constant ones."""
        readers = (reader for name in node.outputs for reader in self.readers[name])
        return [reader for reader in readers if not reader.is_constant]

    def live_writers(self, node: Node) -> list[Node]:
        """Returns the nodes that compute this node's inputs, except constant ones."""
        writers = map(self.producers.get, node.inputs)
        return [writer for writer in writers if writer and not writer.is_constant]

    def stored_name(self, name: str) -> str:
        """Returns the name of the quantised weight behind a DequantizeLinear, or else `name`.

        A kernel reads such a weight as it is stored, and not in its widened form.
        """
        node = self.producers.get(name)
        return (
            node.inputs[0] if node and node.is_constant and node.op == "DequantizeLinear" else name
        )

    def stored_as(self, name: str) -> Tensor:
        """Returns the tensor that `stored_name` names."""
        return self.tensors[self.stored_name(name)]

    def work_of(self, nodes: Iterable[Node], float_bits: int | None = None) -> Work:
        """Returns the work of these nodes when they run as one kernel.

        If there is a product among them, biases and activations add no FLOPs, as in vendors'
        profilers.
        """
        live_nodes = [node for node in nodes if not node.is_constant]
        names, produced = (
            {node.name for node in live_nodes},
            {n for node in live_nodes for n in node.outputs},
        )
        read_bytes: dict[str, int | None] = {}
        weight_bytes: dict[str, int | None] = {}
        for node in live_nodes:
            for name in node.inputs:
                if name not in produced and node.op not in ("Shape", "Size"):
                    read_bytes[name] = self.stored_as(name).size_bytes(float_bits)
                    if self.tensors[name].is_weight:
                        weight_bytes[name] = read_bytes[name]
            if node.op in PARTIAL_READ_OPERATORS and node.inputs[0] in read_bytes:
                read_bytes[node.inputs[0]] = self.tensors[node.outputs[0]].size_bytes(float_bits)
        written_bytes = [
            self.tensors[name].size_bytes(float_bits)
            for name in produced
            if name in self.outputs or any(r.name not in names for r in self.readers[name])
        ]
        flops = _sum_if_known(node.flops for node in live_nodes)
        if flops and any(node.is_product for node in live_nodes):
            flops = _sum_if_known(node.flops for node in live_nodes if node.is_product)
        return Work(
            flops,
            _sum_if_known([*read_bytes.values(), *written_bytes]),
            _sum_if_known(weight_bytes.values()),
        )
