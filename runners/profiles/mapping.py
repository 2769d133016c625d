"""Finds which kernel did each node's work.

Runtimes name only some of the nodes that they fuse. The others are placed where the flow of data
leaves one answer, and are otherwise left out. A set of kernels is a number with a bit for each,
since real sets would take quadratic time on a long chain.
"""

from __future__ import annotations

from typing import Sequence

from runners.outline import Node, Outline
from runners.profiles.naming import Claims, computes, multiplies, only_moves
from runners.worker.backends.base import Kernel

# A product's kernel can fold these into its weights. It applies all else to its output.
_LINEAR = ("Add", "Sub", "Mul", "Div", "BatchNormalization")


def _is_subgraph(kernel: Kernel) -> bool:
    """Such a kernel may hold any nodes, and any number of products."""
    return "Attention" in (kernel.get("op") or "") or kernel["name"].startswith("{")


def _needed(outline: Outline) -> list[Node]:
    """Runtimes fold constants, and drop what no output depends on."""
    wanted, nodes = set(outline.outputs), []
    for node in reversed(outline.nodes):
        if not node.is_constant and not wanted.isdisjoint(node.outputs):
            wanted.update(node.inputs)
            nodes.append(node)
    return nodes[::-1]


class Mapping:
    """`owners` has a kernel's position for each node's name, and `nodes` each kernel's nodes.

    `loose` has the nodes that no hint led to, whether or not they were placed in the end.
    """

    def __init__(self, kernels: Sequence[Kernel], outline: Outline) -> None:
        self.kernels, self.outline = kernels, outline
        claims = Claims(kernels, outline)
        self.owners, self.parts = claims.owners, claims.parts
        self.needed = _needed(outline)
        self.loose = {node.name: node for node in self.needed if node.name not in self.owners}
        self._named = set(self.owners.values())
        computing = [position for position, kernel in enumerate(kernels) if computes(kernel)]
        # Kernels that did some node's work, but don't say whose.
        self._strangers = sum(1 << at for at in computing if at not in self._named)
        if len(computing) == 1 and self._strangers:
            self.owners.update(dict.fromkeys(self.loose, computing[0]))
        else:
            self._feeders, self._sources = self._find_feeders(), self._find_sources()
            self._give_to_readers()
            self._give_to_writers()
        self.nodes: list[list[Node]] = [[] for _ in kernels]
        for node in outline.nodes:
            if node.name in self.owners:
                self.nodes[self.owners[node.name]].append(node)

    def _find_feeders(self) -> dict[str, int]:
        """The kernels nearest upstream of each loose node."""
        feeders: dict[str, int] = {}
        for name, node in self.loose.items():
            feeders[name] = 0
            for writer in self.outline.live_writers(node):
                owner = self.owners.get(writer.name)
                feeders[name] |= feeders[writer.name] if owner is None else 1 << owner
        return feeders

    def _find_sources(self) -> list[int]:
        """The kernels that each may read, looking past reorders and copies."""
        sources: list[int] = []
        for position, kernel in enumerate(self.kernels):
            bits = 0 if "reads" in kernel else (1 << position) - 1
            for read in kernel.get("reads", ()):
                is_passing = read not in self._named and not computes(self.kernels[read])
                bits |= sources[read] if is_passing and read < position else 1 << read
            sources.append(bits)
        return sources

    def _could_start_with(self, position: int, node: Node) -> bool:
        """Whether the kernel reads what the node reads, with no stranger in between."""
        fed, sources = self._feeders[node.name], self._sources[position]
        suspects = self._strangers & sources
        if "reads" not in self.kernels[position]:
            suspects >>= fed.bit_length()  # The others ran before its inputs were ready.
        return not suspects and not fed & ~sources

    def _give_to_readers(self) -> None:
        multiplying = {self.owners.get(node.name) for node in self.needed if node.is_product}
        # Nodes that come before a product of their kernel.
        leading = {node.name for node in self.needed if node.is_product}
        for name, node in reversed(list(self.loose.items())):
            readers = [r for r in self.outline.live_readers(node) if r.name in self.owners]
            if not readers:
                continue
            position = min(self.owners[reader.name] for reader in readers)
            kernel = self.kernels[position]
            is_leading = any(r.name in leading for r in readers if self.owners[r.name] == position)
            if self._feeders[name] >> position & 1:
                fits = True  # It lies between two of the kernel's nodes.
            elif node.op == "QuantizeLinear" or not self._could_start_with(position, node):
                fits = False
            elif only_moves(node) or _is_subgraph(kernel):
                fits = True
            elif node.is_product:
                fits = multiplies(kernel) and position not in multiplying
            else:
                fits = computes(kernel) and (node.op in _LINEAR or not is_leading)
            if fits:
                self.owners[name] = position
                multiplying.update([position] if node.is_product else ())
                leading.update([name] if is_leading else ())

    def _give_to_writers(self) -> None:
        """What no reader could have done, such as a last Reshape or a quantisation."""
        read_by_strangers = 0
        for at, sources in enumerate(self._sources):
            read_by_strangers |= sources if self._strangers >> at & 1 else 0
        for name, node in self.loose.items():
            writers = self.outline.live_writers(node)
            owners = {self.owners.get(writer.name) for writer in writers}
            if name in self.owners or node.is_product or len(owners) != 1:
                continue
            (position,) = owners
            if position is None or read_by_strangers >> position & 1:
                continue
            # A kernel that has to write its result out can't go on to change it.
            readers = (r for writer in writers for r in self.outline.live_readers(writer))
            is_private = all(self.owners.get(r.name, position) == position for r in readers)
            if node.flops == 0 or (is_private and computes(self.kernels[position])):
                self.owners[name] = position
