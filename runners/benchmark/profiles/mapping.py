"""Finds which kernel did each node's work, from the hints that tool_output/kernels.py lists.

Runtimes name only some of the nodes that they fuse. The others are placed where the flow of data
leaves one answer, and are otherwise left out. A set of kernels is stored as an integer with one bit
for each, since Python's sets would take quadratic time on a long chain.
"""

from __future__ import annotations

import re
from typing import Callable, Iterable, Iterator, Sequence

from runners.protocol.outline import Node, Outline
from runners.tool_output.kernels import Kernel

CAST_OPS = frozenset({"Cast", "CastLike", "QuantizeLinear", "DequantizeLinear"})
VIEW_OPS = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout"})
_MULTIPLIES = re.compile(r"conv(?!ert)|gemm|matmul|fully_?connected|dense|attention", re.I)
# A product's kernel can fold these into its weights. It applies all else to its output.
_LINEAR = ("Add", "Sub", "Mul", "Div", "BatchNormalization")


def computes(kernel: Kernel) -> bool:
    """Says whether the kernel does arithmetic, as opposed to a copy, cast or change of layout."""
    return kernel.get("role") in (None, "compute")


def _multiplies(kernel: Kernel) -> bool:
    """Says whether the kernel's name suggests a convolution or a matrix product."""
    return bool(_MULTIPLIES.search(kernel.get("op") or kernel["name"]))


def only_moves(node: Node) -> bool:
    """Says whether the node only copies, reshapes or casts values."""
    return node.flops == 0 or node.op in CAST_OPS


def _resolve_hints(
    hints: Iterable[str | list[str]], find: Callable[[str], Node | None]
) -> Iterator[Node]:
    """Yields the node for each hint that has one. A hint is a name or a list of spellings."""
    for hint in hints:
        node = next(filter(None, map(find, [hint] if isinstance(hint, str) else hint)), None)
        if node:
            yield node


def _named_nodes(kernel: Kernel, outline: Outline) -> list[Node]:
    """Returns the nodes that the kernel's hints name."""
    by_name, by_output = outline.by_name.get, outline.producers.get
    nodes = [
        *_resolve_hints(kernel.get("nodes", ()), by_name),
        *_resolve_hints(kernel.get("outputs", ()), by_output),
        *_resolve_hints(kernel.get("names", ()), lambda name: by_name(name) or by_output(name)),
    ]
    # Work on weights is folded away, unless it is all that the kernel does.
    return [node for node in nodes if not node.is_constant] or nodes


class _HintedOwners:
    """This assigns nodes to kernels by the kernels' hints alone.

    `owners` maps the name of each node that a hint leads to onto its kernel's position.
    `partial_kernels` holds the kernels that did only part of a node that was assigned to another.
    """

    def __init__(self, kernels: Sequence[Kernel], outline: Outline) -> None:
        self.kernels, self.outline = kernels, outline
        self.owners: dict[str, int] = {}
        self._nodes: list[list[Node]] = [[] for _ in kernels]
        self._order = {node.name: index for index, node in enumerate(outline.nodes)}
        self._assign_named_nodes()
        for position, kernel in enumerate(kernels):
            if not self._nodes[position] and "like" in kernel and "reads" in kernel:
                self._assign_only_match(position)
            if self._nodes[position]:
                self._assign_followers(position)
        self.partial_kernels = {
            position
            for position, kernel in enumerate(kernels)
            if not self._nodes[position] and computes(kernel) and _named_nodes(kernel, outline)
        }

    def _assign(self, node: Node, position: int) -> None:
        if node.name not in self.owners:
            self.owners[node.name] = position
            self._nodes[position].append(node)

    def _assign_named_nodes(self) -> None:
        """Assigns each named node. One split among kernels goes to the one that did most of it."""
        candidates = []
        for position, kernel in enumerate(self.kernels):
            for node in _named_nodes(kernel, self.outline):
                is_unlikely = node.is_product and not _multiplies(kernel)
                owner, rank = position, (0, is_unlikely, -kernel["time_ms"])
                moved = {"layout": ("Transpose",), "cast": CAST_OPS}.get(kernel.get("role", ""), ())
                if not computes(kernel) and node.op not in moved:
                    # A reorder's output has the name of what the kernel before it computed.
                    reads = kernel.get("reads", ())
                    if len(reads) != 1 or not computes(self.kernels[reads[0]]):
                        continue
                    owner, rank = reads[0], (1, *rank[1:])
                candidates.append((rank, owner, node))
        for _, position, node in sorted(candidates, key=lambda candidate: candidate[:2]):
            self._assign(node, position)

    def _sources(self, position: int) -> set[int]:
        """Returns the kernels that this one reads, looking past reorders and copies."""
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

    def _assign_only_match(self, position: int) -> None:
        """Assigns a node to a kernel that names none, if only one has its operator and inputs."""
        kernel, outline = self.kernels[position], self.outline
        starts = [
            [name for node in self._nodes[source] for name in node.outputs]
            for source in self._sources(position)
        ]
        next_names = set.intersection(*map(self._next_nodes, starts or [list(outline.inputs)]))
        matches = [
            node
            for node in map(outline.by_name.__getitem__, next_names)
            if node.op == kernel["like"]
        ]
        if len(matches) > 1:
            read = set(kernel.get("inputs", ()))
            matches = [
                n for n in matches if n.is_product and outline.stored_name(n.inputs[1]) in read
            ]
        if len(matches) == 1:
            self._assign(matches[0], position)

    def _is_done_by(self, node: Node, op: str) -> bool:
        """Says whether the node is the fused `op`. An Add of a weight is a bias, and is not."""
        has_weight = any(self.outline.tensors[name].is_weight for name in node.inputs)
        return node.op == op and not (op == "Add" and has_weight)

    def _assign_followers(self, position: int) -> None:
        """Assigns the nodes that the kernel's `then` hint says were fused after its last node."""
        node = max(self._nodes[position], key=lambda node: self._order[node.name])
        ops = self.kernels[position].get("then", [])
        done = max((at + 1 for at, op in enumerate(ops) if self._is_done_by(node, op)), default=0)
        for op in ops[done:]:
            readers = self.outline.live_readers(node)
            if len(readers) == 1 and readers[0].op == op and readers[0].name not in self.owners:
                node = readers[0]
                self._assign(node, position)


def _is_subgraph(kernel: Kernel) -> bool:
    """Says whether the kernel is a whole subgraph, which may hold any nodes and many products."""
    return "Attention" in (kernel.get("op") or "") or kernel["name"].startswith("{")


def _needed(outline: Outline) -> list[Node]:
    """Returns the nodes that really run. Runtimes fold constants and drop unused nodes."""
    wanted, nodes = set(outline.outputs), []
    for node in reversed(outline.nodes):
        if not node.is_constant and not wanted.isdisjoint(node.outputs):
            wanted.update(node.inputs)
            nodes.append(node)
    return nodes[::-1]


class KernelMapping:
    """This assigns nodes to kernels, first by hints and then by the flow of data.

    `owners` maps each node's name to its kernel's position, and `nodes` lists each kernel's nodes.
    `unclaimed` holds the nodes that no hint led to, whether or not they were assigned in the end.
    """

    def __init__(self, kernels: Sequence[Kernel], outline: Outline) -> None:
        self.kernels, self.outline = kernels, outline
        hinted = _HintedOwners(kernels, outline)
        self.owners, self.partial_kernels = hinted.owners, hinted.partial_kernels
        self.needed = _needed(outline)
        self.unclaimed = {node.name: node for node in self.needed if node.name not in self.owners}
        self._traced = set(self.owners.values())
        computing = [position for position, kernel in enumerate(kernels) if computes(kernel)]
        # These kernels did some node's work, but don't say which node's.
        self._untraced = sum(1 << at for at in computing if at not in self._traced)
        if len(computing) == 1 and self._untraced:
            self.owners.update(dict.fromkeys(self.unclaimed, computing[0]))
        else:
            self._upstream, self._sources = self._find_upstream(), self._find_sources()
            self._assign_to_readers()
            self._assign_to_writers()
        self.nodes: list[list[Node]] = [[] for _ in kernels]
        for node in outline.nodes:
            if node.name in self.owners:
                self.nodes[self.owners[node.name]].append(node)

    def _find_upstream(self) -> dict[str, int]:
        """Finds the kernels nearest upstream of each unclaimed node."""
        upstream: dict[str, int] = {}
        for name, node in self.unclaimed.items():
            upstream[name] = 0
            for writer in self.outline.live_writers(node):
                owner = self.owners.get(writer.name)
                upstream[name] |= upstream[writer.name] if owner is None else 1 << owner
        return upstream

    def _find_sources(self) -> list[int]:
        """Finds the kernels that each kernel may read, looking past reorders and copies."""
        sources: list[int] = []
        for position, kernel in enumerate(self.kernels):
            bits = 0 if "reads" in kernel else (1 << position) - 1
            for read in kernel.get("reads", ()):
                is_passing = read not in self._traced and not computes(self.kernels[read])
                bits |= sources[read] if is_passing and read < position else 1 << read
            sources.append(bits)
        return sources

    def _could_start_with(self, position: int, node: Node) -> bool:
        """Says whether the kernel reads what the node reads, with no other node in between."""
        upstream, sources = self._upstream[node.name], self._sources[position]
        untraced_sources = self._untraced & sources
        if "reads" not in self.kernels[position]:
            untraced_sources >>= (
                upstream.bit_length()
            )  # The others ran before its inputs were ready.
        return not untraced_sources and not upstream & ~sources

    def _assign_to_readers(self) -> None:
        """Assigns each unclaimed node to its first reader, if that kernel could have run it."""
        multiplying = {self.owners.get(node.name) for node in self.needed if node.is_product}
        # Nodes that come before a product of their kernel.
        leading = {node.name for node in self.needed if node.is_product}
        for name, node in reversed(list(self.unclaimed.items())):
            readers = [r for r in self.outline.live_readers(node) if r.name in self.owners]
            if not readers:
                continue
            position = min(self.owners[reader.name] for reader in readers)
            kernel = self.kernels[position]
            is_leading = any(r.name in leading for r in readers if self.owners[r.name] == position)
            if self._upstream[name] >> position & 1:
                fits = True  # It lies between two of the kernel's nodes.
            elif node.op == "QuantizeLinear" or not self._could_start_with(position, node):
                fits = False
            elif only_moves(node) or _is_subgraph(kernel):
                fits = True
            elif node.is_product:
                fits = _multiplies(kernel) and position not in multiplying
            else:
                fits = computes(kernel) and (node.op in _LINEAR or not is_leading)
            if fits:
                self.owners[name] = position
                multiplying.update([position] if node.is_product else ())
                leading.update([name] if is_leading else ())

    def _assign_to_writers(self) -> None:
        """Assigns the remaining nodes, such as a last Reshape, to the kernel that feeds them."""
        read_by_untraced = 0
        for at, sources in enumerate(self._sources):
            read_by_untraced |= sources if self._untraced >> at & 1 else 0
        for name, node in self.unclaimed.items():
            writers = self.outline.live_writers(node)
            owners = {self.owners.get(writer.name) for writer in writers}
            if name in self.owners or node.is_product or len(owners) != 1:
                continue
            (position,) = owners
            if position is None or read_by_untraced >> position & 1:
                continue
            # A kernel that has to write its result out can't go on to change it.
            readers = (r for writer in writers for r in self.outline.live_readers(writer))
            is_private = all(self.owners.get(r.name, position) == position for r in readers)
            if node.flops == 0 or (is_private and computes(self.kernels[position])):
                self.owners[name] = position
