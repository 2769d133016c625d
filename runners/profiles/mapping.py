"""Finds which kernel did each node's work. worker/backends/base.py lists a kernel's hints.

Runtimes name only some of the nodes that they fuse. The others are placed where the flow of data
leaves one answer, and are otherwise left out.
"""

from __future__ import annotations

import re
from typing import Sequence

from runners.outline import Node, Outline
from runners.worker.backends.base import Kernel

_MULTIPLIES = re.compile(r"conv(?!ert)|gemm|matmul|fully_?connected|dense|attention", re.I)
_SEVERAL_PRODUCTS = re.compile(r"attention", re.I)


def _computes(kernel: Kernel) -> bool:
    return kernel.get("role") in (None, "compute")


class Mapping:
    """`owners` has a kernel's position for each node's name, and `nodes` each kernel's nodes.

    `unnamed` has the nodes that were placed by their neighbours alone.
    """

    def __init__(self, kernels: Sequence[Kernel], outline: Outline) -> None:
        self.kernels, self.outline = kernels, outline
        self.owners: dict[str, int] = {}
        self.unnamed: set[str] = set()
        self._take_named()
        self._take_followers()
        self._take_the_rest()
        self.nodes: list[list[Node]] = [[] for _ in kernels]
        for node in outline.nodes:
            if node.name in self.owners:
                self.nodes[self.owners[node.name]].append(node)

    def _named(self, kernel: Kernel) -> list[Node]:
        found = [
            *map(self.outline.by_name.get, kernel.get("nodes", ())),
            *map(self.outline.producers.get, kernel.get("outputs", ())),
        ]
        nodes = [node for node in found if node]
        # Work on weights is folded away, unless it is all that the kernel does.
        return [node for node in nodes if not node.is_constant] or nodes

    def _take_named(self) -> None:
        """A node that was split among several kernels goes to the one that did most of it."""
        ranks = [(not _computes(kernel), -kernel["time_ms"]) for kernel in self.kernels]
        for position in sorted(range(len(ranks)), key=ranks.__getitem__):
            for node in self._named(self.kernels[position]):
                self.owners.setdefault(node.name, position)

    def _take_followers(self) -> None:
        last = {self.owners[n.name]: n for n in self.outline.nodes if n.name in self.owners}
        for position, node in last.items():
            for op in self.kernels[position].get("then", ()):
                readers = self._readers(node)
                if node.op == op or len(readers) != 1:
                    continue
                if readers[0].op == op and readers[0].name not in self.owners:
                    node = readers[0]
                    self.owners[node.name] = position

    def _readers(self, node: Node) -> list[Node]:
        readers = (r for name in node.outputs for r in self.outline.readers[name])
        return [reader for reader in readers if not reader.is_constant]

    def _writers(self, node: Node) -> list[Node]:
        writers = map(self.outline.producers.get, node.inputs)
        return [writer for writer in writers if writer and not writer.is_constant]

    def _feeders(self, loose: Sequence[Node]) -> dict[str, int]:
        """The kernels nearest upstream of each node, one bit each: sets would be quadratic."""
        feeders: dict[str, int] = {}
        for node in loose:
            feeders[node.name] = 0
            for writer in self._writers(node):
                owner = self.owners.get(writer.name)
                feeders[node.name] |= feeders[writer.name] if owner is None else 1 << owner
        return feeders

    def _sources(self) -> list[int]:
        """The kernels that each reads, in bits too, looking through those that only move data."""
        named = set(self.owners.values())
        sources: list[int] = []
        for position, kernel in enumerate(self.kernels):
            bits = 0 if "reads" in kernel else (1 << position) - 1
            for read in kernel.get("reads", ()):
                only_moves = read not in named and not _computes(self.kernels[read])
                bits |= sources[read] if only_moves and read < position else 1 << read
            sources.append(bits)
        return sources

    def _take_the_rest(self) -> None:
        """A node goes to the first kernel that reads it, if no other could have done its work."""
        live = [node for node in self.outline.nodes if not node.is_constant]
        loose = [node for node in live if node.name not in self.owners]
        feeders, sources, named = self._feeders(loose), self._sources(), set(self.owners.values())
        strangers = sum(
            1 << at for at, k in enumerate(self.kernels) if at not in named and _computes(k)
        )
        multiplying = {self.owners.get(node.name) for node in live if node.is_product}
        for node in reversed(loose):
            readers = [self.owners[r.name] for r in self._readers(node) if r.name in self.owners]
            if not readers:
                continue
            position, fed = min(readers), feeders[node.name]
            kernel, suspects = self.kernels[position], strangers & sources[position]
            if "reads" not in kernel:
                suspects >>= fed.bit_length()  # Those that ran before its inputs were ready.
            is_inside = bool(fed >> position & 1)
            if not is_inside and (suspects or fed & ~sources[position]):
                continue
            if node.is_product and not is_inside:
                words = kernel.get("op") or kernel["name"]
                has_room = position not in multiplying or _SEVERAL_PRODUCTS.search(words)
                if not (has_room and _MULTIPLIES.search(words)):
                    continue
                multiplying.add(position)
            self.owners[node.name] = position
            self.unnamed.add(node.name)
        # What only renames a kernel's output, as a last Reshape does, has no kernel after it.
        for node in loose:
            writers = {self.owners.get(writer.name) for writer in self._writers(node)}
            if node.name not in self.owners and node.flops == 0 and len(writers) == 1:
                (writer,) = writers
                if writer is not None and not strangers >> writer:
                    self.owners[node.name] = writer
                    self.unnamed.add(node.name)
