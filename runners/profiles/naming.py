"""Finds the nodes that a kernel's hints point to. worker/backends/base.py lists the hints."""

from __future__ import annotations

import re
from typing import Callable, Iterable, Iterator, Sequence

from runners.outline import Node, Outline
from runners.worker.backends.base import Kernel

CASTS = frozenset({"Cast", "CastLike", "QuantizeLinear", "DequantizeLinear"})
RENAMERS = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout"})
_MULTIPLIES = re.compile(r"conv(?!ert)|gemm|matmul|fully_?connected|dense|attention", re.I)


def computes(kernel: Kernel) -> bool:
    return kernel.get("role") in (None, "compute")


def multiplies(kernel: Kernel) -> bool:
    return bool(_MULTIPLIES.search(kernel.get("op") or kernel["name"]))


def only_moves(node: Node) -> bool:
    return node.flops == 0 or node.op in CASTS


def _found(hints: Iterable[str | list[str]], find: Callable[[str], Node | None]) -> Iterator[Node]:
    for hint in hints:
        node = next(filter(None, map(find, [hint] if isinstance(hint, str) else hint)), None)
        if node:
            yield node


def _named(kernel: Kernel, outline: Outline) -> list[Node]:
    by_name, by_output = outline.by_name.get, outline.producers.get
    nodes = [
        *_found(kernel.get("nodes", ()), by_name),
        *_found(kernel.get("outputs", ()), by_output),
        *_found(kernel.get("names", ()), lambda name: by_name(name) or by_output(name)),
    ]
    # Work on weights is folded away, unless it is all that the kernel does.
    return [node for node in nodes if not node.is_constant] or nodes


class Claims:
    """`owners` has a kernel's position for each node that a hint leads to.

    `parts` has the kernels that did only parts of nodes which went to others.
    """

    def __init__(self, kernels: Sequence[Kernel], outline: Outline) -> None:
        self.kernels, self.outline = kernels, outline
        self.owners: dict[str, int] = {}
        self._nodes: list[list[Node]] = [[] for _ in kernels]
        self._order = {node.name: index for index, node in enumerate(outline.nodes)}
        self._take_named()
        for position, kernel in enumerate(kernels):
            if not self._nodes[position] and "like" in kernel and "reads" in kernel:
                self._take_the_only_match(position)
            if self._nodes[position]:
                self._take_followers(position)
        self.parts = {
            position
            for position, kernel in enumerate(kernels)
            if not self._nodes[position] and computes(kernel) and _named(kernel, outline)
        }

    def _take(self, node: Node, position: int) -> None:
        if node.name not in self.owners:
            self.owners[node.name] = position
            self._nodes[position].append(node)

    def _take_named(self) -> None:
        """A node that was split among several kernels goes to the one that did most of it."""
        bids = []
        for position, kernel in enumerate(self.kernels):
            for node in _named(kernel, self.outline):
                is_unlikely = node.is_product and not multiplies(kernel)
                bidder, rank = position, (0, is_unlikely, -kernel["time_ms"])
                moved = {"layout": ("Transpose",), "cast": CASTS}.get(kernel.get("role", ""), ())
                if not computes(kernel) and node.op not in moved:
                    # A reorder's output has the name of what the kernel before it computed.
                    reads = kernel.get("reads", ())
                    if len(reads) != 1 or not computes(self.kernels[reads[0]]):
                        continue
                    bidder, rank = reads[0], (1, *rank[1:])
                bids.append((rank, bidder, node))
        for _, position, node in sorted(bids, key=lambda bid: bid[:2]):
            self._take(node, position)

    def _sources(self, position: int) -> set[int]:
        found: set[int] = set()
        for read in self.kernels[position].get("reads", ()):
            is_known = self._nodes[read] or computes(self.kernels[read]) or read >= position
            found |= {read} if is_known else self._sources(read)
        return found

    def _next_nodes(self, tensors: list[str]) -> set[str]:
        """The unclaimed nodes that read these, looking past those that only move values."""
        found: set[str] = set()
        while tensors:
            for node in self.outline.readers[tensors.pop()]:
                if not (node.is_constant or node.name in self.owners or node.name in found):
                    found.add(node.name)
                    tensors += node.outputs if only_moves(node) else ()
        return found

    def _take_the_only_match(self, position: int) -> None:
        """For a kernel with no name of ours: the one such node that reads what it reads."""
        kernel, outline = self.kernels[position], self.outline
        starts = [
            [name for node in self._nodes[source] for name in node.outputs]
            for source in self._sources(position)
        ]
        near = set.intersection(*map(self._next_nodes, starts or [list(outline.inputs)]))
        matches = [
            node for node in map(outline.by_name.__getitem__, near) if node.op == kernel["like"]
        ]
        if len(matches) > 1:
            read = set(kernel.get("inputs", ()))
            matches = [
                n for n in matches if n.is_product and outline.stored_name(n.inputs[1]) in read
            ]
        if len(matches) == 1:
            self._take(matches[0], position)

    def _is_done_by(self, node: Node, op: str) -> bool:
        """A fused Add is of two activations. One that adds a weight is only a bias."""
        has_weight = any(self.outline.tensors[name].is_weight for name in node.inputs)
        return node.op == op and not (op == "Add" and has_weight)

    def _take_followers(self, position: int) -> None:
        node = max(self._nodes[position], key=lambda node: self._order[node.name])
        ops = self.kernels[position].get("then", [])
        done = max((at + 1 for at, op in enumerate(ops) if self._is_done_by(node, op)), default=0)
        for op in ops[done:]:
            readers = self.outline.live_readers(node)
            if len(readers) == 1 and readers[0].op == op and readers[0].name not in self.owners:
                node = readers[0]
                self._take(node, position)
