"""A graph as plain data: its nodes, and the sizes of what they read and write.

It is all that profiles, fit checks and estimates need of a model, and reading it needs no onnx.
formats/onnx/outline.py makes one.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from functools import cached_property
from math import prod
from typing import Any, Iterable, Mapping

# These read no more of their first input than they write.
PICKERS = frozenset({"Gather", "GatherND", "GatherElements", "Slice"})


@dataclass
class Tensor:
    """A weight is anything that does not depend on the inputs' values. None is unknown."""

    shape: list[int] | None
    item_bits: int | None
    is_float: bool = False
    is_weight: bool = False

    @property
    def elements(self) -> int | None:
        return None if self.shape is None else prod(self.shape)

    def size_bytes(self, float_bits: int | None = None) -> int | None:
        """`float_bits` is for a runtime that narrows the file's floats itself."""
        if self.elements is None or self.item_bits is None:
            return None
        bits = min(self.item_bits, float_bits) if float_bits and self.is_float else self.item_bits
        return (self.elements * bits + 7) // 8


@dataclass
class Node:
    """`name` is unique: the file's own, or else made from the operator and its first output.

    `flops` is None if unknown. A product is a convolution or matrix product, at two FLOPs for each
    multiply-accumulate. A constant node reads only weights, so runtimes fold it away.
    """

    name: str
    op: str
    inputs: list[str]
    outputs: list[str]
    flops: int | None
    is_product: bool = False
    is_constant: bool = False
    # Those that are whole numbers, such as strides and group.
    attributes: dict[str, int | list[int]] = field(default_factory=dict)


@dataclass
class Work:
    """What some nodes do together. Bytes are the least that they could move: each tensor once."""

    flops: int | None
    moved_bytes: int | None
    weight_bytes: int | None


def _total(parts: Iterable[int | None]) -> int | None:
    listed = list(parts)
    return None if None in listed else sum(filter(None, listed))


@dataclass
class Outline:
    """Nodes come after those they read from. `tensors` has every name that a node mentions."""

    nodes: list[Node]
    tensors: dict[str, Tensor]
    inputs: list[str]
    outputs: list[str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, sent: Mapping[str, Any]) -> Outline:
        def only(kind: Any, fields: Mapping[str, Any]) -> Any:
            return kind(**{k: v for k, v in fields.items() if k in kind.__dataclass_fields__})

        tensors = {name: only(Tensor, fields) for name, fields in sent["tensors"].items()}
        return cls([only(Node, n) for n in sent["nodes"]], tensors, sent["inputs"], sent["outputs"])

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def producers(self) -> dict[str, Node]:
        return {name: node for node in self.nodes for name in node.outputs}

    @cached_property
    def readers(self) -> dict[str, list[Node]]:
        found: dict[str, list[Node]] = {name: [] for name in self.tensors}
        for node in self.nodes:
            for name in dict.fromkeys(node.inputs):
                found[name].append(node)
        return found

    def live_readers(self, node: Node) -> list[Node]:
        readers = (reader for name in node.outputs for reader in self.readers[name])
        return [reader for reader in readers if not reader.is_constant]

    def live_writers(self, node: Node) -> list[Node]:
        writers = map(self.producers.get, node.inputs)
        return [writer for writer in writers if writer and not writer.is_constant]

    def stored_name(self, name: str) -> str:
        """A quantised weight is read as it is stored, not as DequantizeLinear widens it."""
        node = self.producers.get(name)
        return (
            node.inputs[0] if node and node.is_constant and node.op == "DequantizeLinear" else name
        )

    def stored_as(self, name: str) -> Tensor:
        return self.tensors[self.stored_name(name)]

    def work_of(self, nodes: Iterable[Node], float_bits: int | None = None) -> Work:
        """Beside a product, biases and activations are not counted, as in vendors' profilers."""
        live = [node for node in nodes if not node.is_constant]
        names, made = {node.name for node in live}, {n for node in live for n in node.outputs}
        read: dict[str, int | None] = {}
        weights: dict[str, int | None] = {}
        for node in live:
            for name in node.inputs:
                if name not in made and node.op not in ("Shape", "Size"):
                    read[name] = self.stored_as(name).size_bytes(float_bits)
                    if self.tensors[name].is_weight:
                        weights[name] = read[name]
            if node.op in PICKERS and node.inputs[0] in read:
                read[node.inputs[0]] = self.tensors[node.outputs[0]].size_bytes(float_bits)
        written = [
            self.tensors[name].size_bytes(float_bits)
            for name in made
            if name in self.outputs or any(r.name not in names for r in self.readers[name])
        ]
        flops = _total(node.flops for node in live)
        if flops and any(node.is_product for node in live):
            flops = _total(node.flops for node in live if node.is_product)
        return Work(flops, _total([*read.values(), *written]), _total(weights.values()))
