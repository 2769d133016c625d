"""Finds which kernel did each node's work, from the hints that tool_output/kernels.py lists.

Runtimes name only some of the nodes that they fuse. The others are placed where the flow of data
leaves one answer, and are otherwise left out. A set of kernels is a number with a bit for each,
since real sets would take quadratic time on a long chain.
"""

from __future__ import annotations

import re
from typing import Callable, Iterable, Iterator, Sequence

from runners.protocol.outline import Node, Outline
from runners.tool_output.kernels import Kernel

CASTS = frozenset({"Cast", "CastLike", "QuantizeLinear", "DequantizeLinear"})
RENAMERS = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout"})
_MULTIPLIES = re.compile(r"conv(?!ert)|gemm|matmul|fully_?connected|dense|attention", re.I)
# A product's kernel can fold these into its weights. It applies all else to its output.
_LINEAR = ("Add", "Sub", "Mul", "Div", "BatchNormalization")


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
        """Returns the unclaimed nodes that read these, looking past those that only move values."""
        found: set[str] = set()
        while tensors:
            for node in self.outline.readers[tensors.pop()]:
                if not (node.is_constant or node.name in self.owners or node.name in found):
                    found.add(node.name)
                    tensors += node.outputs if only_moves(node) else ()
        return found

    def _take_the_only_match(self, position: int) -> None:
        """Gives a kernel whose name we don't know the one such node that reads what it reads."""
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
        """Finds the kernels nearest upstream of each loose node."""
        feeders: dict[str, int] = {}
        for name, node in self.loose.items():
            feeders[name] = 0
            for writer in self.outline.live_writers(node):
                owner = self.owners.get(writer.name)
                feeders[name] |= feeders[writer.name] if owner is None else 1 << owner
        return feeders

    def _find_sources(self) -> list[int]:
        """Finds the kernels that each may read, looking past reorders and copies."""
        sources: list[int] = []
        for position, kernel in enumerate(self.kernels):
            bits = 0 if "reads" in kernel else (1 << position) - 1
            for read in kernel.get("reads", ()):
                is_passing = read not in self._named and not computes(self.kernels[read])
                bits |= sources[read] if is_passing and read < position else 1 << read
            sources.append(bits)
        return sources

    def _could_start_with(self, position: int, node: Node) -> bool:
        """Says whether the kernel reads what the node reads, with no other node in between."""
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
        """Places what no reader could have done, such as a last Reshape or a quantisation."""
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
