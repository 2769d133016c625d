"""The least memory that a graph needs: its weights, and its activations at their peak.

Whether a graph fits a device's limits. docs/guides/fit.md has the method and its sources.
"""

import re
from dataclasses import dataclass, replace
from typing import Literal

from benchmarks_site.core.formatting import figure
from runners.protocol.outline import Node, Outline

# These can write over an input that nothing else needs. Runtimes fuse most of them away.
_IN_PLACE = {
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout", "Cast"),
    *("Add", "Sub", "Mul", "Div", "Sum", "Pow", "Neg", "Abs", "Sqrt", "Exp", "Log", "Erf"),
    *("Relu", "LeakyRelu", "PRelu", "Elu", "Sigmoid", "Tanh", "Gelu", "Clip", "Softmax"),
    *("HardSigmoid", "HardSwish", "BatchNormalization", "QuantizeLinear", "DequantizeLinear"),
}
# An outline has neither the weights nor the activations inside these.
_WITH_BODIES = ("If", "Loop", "Scan", "SequenceMap")


@dataclass(frozen=True)
class Footprint:
    """The figures leave out tensors of unknown size, and what the `bodies` of loops and ifs hold.

    `unknown_tensors` includes `unknown_weights`.
    """

    weight_bytes: int
    peak_bytes: int
    # The node at which the peak is reached.
    peak_node: str | None
    total_activation_bytes: int
    largest_name: str | None
    largest_shape: list[int] | None
    largest_bytes: int
    unknown_tensors: int
    unknown_weights: int
    bodies: int

    def times(self, factor: float) -> "Footprint":
        """At another batch: activations grow with it, and weights don't."""
        return replace(
            self,
            peak_bytes=round(self.peak_bytes * factor),
            total_activation_bytes=round(self.total_activation_bytes * factor),
            largest_bytes=round(self.largest_bytes * factor),
        )


def _peak(outline: Outline, nodes: list[Node], sizes: dict[str, int]) -> tuple[int, str | None]:
    """Nodes run in the file's order, and a tensor is freed after its last reader."""
    last_read = {name: index for index, node in enumerate(nodes) for name in node.inputs}
    last_read |= dict.fromkeys(outline.outputs, len(nodes))
    live = peak = sum(sizes.get(name, 0) for name in outline.inputs)
    peak_node = None
    for index, node in enumerate(nodes):
        dying = [sizes.get(name, 0) for name in set(node.inputs) if last_read[name] == index]
        written = sum(sizes.get(name, 0) for name in node.outputs)
        reused = min(written, max(dying, default=0)) if node.op in _IN_PLACE else 0
        if live + written - reused > peak:
            peak, peak_node = live + written - reused, node.name
        live += sum(sizes.get(n, 0) for n in node.outputs if n in last_read) - sum(dying)
    return peak, peak_node


def footprint(outline: Outline, float_bits: int | None = None) -> Footprint:
    """`float_bits` narrows the file's floats, as converting it would."""
    nodes = [node for node in outline.nodes if not node.is_constant]
    read = [name for node in nodes for name in node.inputs]
    weights = {
        outline.stored_name(name): outline.stored_as(name).size_bytes(float_bits)
        for name in read
        if outline.tensors[name].is_weight
    }
    made = [*outline.inputs, *(name for node in nodes for name in node.outputs)]
    # An output that nothing reads, such as Dropout's mask, is never made.
    used = {*read, *outline.outputs}
    activations = {n: outline.tensors[n].size_bytes(float_bits) for n in made if n in used}
    sizes = {name: size for name, size in activations.items() if size is not None}
    largest = max(sizes, key=sizes.__getitem__, default=None)
    peak_bytes, peak_node = _peak(outline, nodes, sizes)
    return Footprint(
        weight_bytes=sum(filter(None, weights.values())),
        peak_bytes=peak_bytes,
        peak_node=peak_node,
        total_activation_bytes=sum(sizes.values()),
        largest_name=largest,
        largest_shape=None if largest is None else outline.tensors[largest].shape,
        largest_bytes=0 if largest is None else sizes[largest],
        unknown_tensors=[*weights.values(), *activations.values()].count(None),
        unknown_weights=list(weights.values()).count(None),
        bodies=sum(node.op in _WITH_BODIES for node in nodes),
    )


def all_at(outline: Outline, bits: int) -> Outline:
    """With every value that wide, for a device that would not keep the file's narrower ones."""
    tensors = {name: replace(tensor, item_bits=bits) for name, tensor in outline.tensors.items()}
    return replace(outline, tensors=tensors)


Verdict = Literal["pass", "fail", "unknown"]
FLOAT_BITS = {"fp32": 32, "tf32": 32, "fp16": 16, "bf16": 16, "int8": 8}

# Intel doesn't say which megabyte it means, so this is the stricter one.
NCS_GRAPH_BYTES, NCS_BUFFER_BYTES = 320_000_000, 100_000_000
# Documented as 112 KB. The compiler's own message has the exact figure.
NCS_SCRATCH_BYTES = 112_640
_SCRATCH_ERROR = re.compile(
    r"scratch\s+memory\s*\[(\d{1,15})\]\s*lower\s+than\s+required\s*\[(\d{1,15})\]", re.IGNORECASE
)
_NO_RESOURCES = re.compile(r"not\s+enough\s+resources", re.IGNORECASE)
# Either of the compiler's refusals for size, with its number if that is there.
SIZE_ERROR = re.compile(
    r'(?:\[error\s+25\]\s+myriad\s+error:\s+["“]?\w{1,20}\s+)?'
    rf'{_SCRATCH_ERROR.pattern}["”]?|(?:\[error\s+35\]\s+setup\s+error:\s+)?'
    rf"{_NO_RESOURCES.pattern}\s+on\s+myriad(?:\s+to\s+process\s+this\s+network)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Target:
    """`rules` is `ncs` for the first stick's own limits, and otherwise `memory`."""

    name: str
    rules: Literal["ncs", "memory"] = "memory"
    memory_bytes: int | None = None
    # The only one that it computes in, if so.
    precision: str | None = None
    # Why the memory is not known, and what to do about it.
    no_memory: str = "Its memory is not in the catalogue, so give it yourself."


@dataclass(frozen=True)
class Graph:
    """`batch` is the outline's, and None for a model with no batch axis."""

    outline: Outline
    batch: int | None
    precision: str


@dataclass(frozen=True)
class Limit:
    """The margin is negative by as much as the limit is passed."""

    name: str
    verdict: Verdict
    needed_bytes: int | None
    limit_bytes: int | None
    margin_bytes: int | None
    detail: str


@dataclass(frozen=True)
class LargestTensor:
    name: str
    shape: list[int]
    size_bytes: int


@dataclass(frozen=True)
class Fit:
    """It fails if any limit does or the compiler refused it, and passes only if all limits do.

    `largest_batch` is a ceiling.
    """

    target: str
    precision: str
    batch: int
    verdict: Verdict
    limits: list[Limit]
    largest_tensor: LargestTensor | None
    largest_batch: int | None


def size(size_bytes: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size_bytes >= scale:
            return f"{figure(size_bytes / scale)} {unit}"
    return f"{size_bytes} bytes"


def _gap(unknown_tensors: int, bodies: int) -> str:
    """Says what a figure leaves out, if anything."""
    if unknown_tensors:
        return f"But the graph does not give the size of {unknown_tensors} of its tensors."
    return "But that leaves out what is inside its If, Loop or Scan nodes." if bodies else ""


def _limit(name: str, needed: int, limit: int, detail: str, gap: str = "") -> Limit:
    if needed >= limit:
        words = f"That is {size(needed - limit)} over the limit of {size(limit)}."
        return Limit(name, "fail", needed, limit, limit - needed, f"{detail} {words}")
    if gap:
        return Limit(name, "unknown", None, limit, None, f"{detail} {gap}")
    words = f"That leaves {size(limit - needed)} of {size(limit)}."
    return Limit(name, "pass", needed, limit, limit - needed, f"{detail} {words}")


def _scratch(log: str, log_source: str) -> Limit:
    errors = [(int(needed), int(limit)) for limit, needed in _SCRATCH_ERROR.findall(log)]
    if errors:
        needed, limit = max(errors)
        detail = f"The compiler asked for {size(needed)}, according to {log_source}."
        return _limit("scratch", needed, limit, detail)
    detail = "Intel published no formula for it, so only the compiler can tell."
    if log.strip() and not _NO_RESOURCES.search(log):
        detail += " The log has no scratch error, which gives no figure."
    return Limit("scratch", "unknown", None, NCS_SCRATCH_BYTES, None, detail)


def _after_refusal(limits: list[Limit], log_source: str) -> list[Limit]:
    """Error 35 is for either of the two limits, and gives no figure."""
    said = f"According to {log_source}, the compiler found that the stick ran out of resources"
    if any(limit.verdict == "fail" for limit in limits):
        return [
            replace(limit, detail=f"{limit.detail} {said}.") if limit.verdict == "fail" else limit
            for limit in limits
        ]
    doubt = f"{said}, which means that its graph file or a buffer is too large."
    return [replace(limit, verdict="unknown", detail=f"{limit.detail} {doubt}") for limit in limits]


def _ncs_limits(
    needs: Footprint, largest: LargestTensor | None, log: str, log_source: str
) -> list[Limit]:
    weights = f"The weights take {size(needs.weight_bytes)} at 2 bytes each."
    buffer = "No tensor's size is known."
    if largest:
        shape = "×".join(map(str, largest.shape))
        buffer = (
            f"The largest tensor is {largest.name}: {shape} values at 2 bytes each, or "
            f"{size(largest.size_bytes)}."
        )
    if needs.largest_bytes < NCS_BUFFER_BYTES <= needs.total_activation_bytes:
        buffer = (
            f"All tensors together take {size(needs.total_activation_bytes)}, which would be too "
            f"much if the limit is on their sum; Intel does not say. {buffer}"
        )
    weights_gap, gap = (
        _gap(unknown, needs.bodies) for unknown in (needs.unknown_weights, needs.unknown_tensors)
    )
    sizes = [
        _limit("graph_file", needs.weight_bytes, NCS_GRAPH_BYTES, weights, weights_gap),
        _limit("intermediate_buffer", needs.largest_bytes, NCS_BUFFER_BYTES, buffer, gap),
    ]
    if _NO_RESOURCES.search(log):
        sizes = _after_refusal(sizes, log_source)
    return [*sizes, _scratch(log, log_source)]


def _memory_limit(needs: Footprint, target: Target) -> Limit:
    needed = needs.weight_bytes + needs.peak_bytes
    where = f" at {needs.peak_node}" if needs.peak_node else ""
    detail = (
        f"The weights take {size(needs.weight_bytes)} and the activations peak at "
        f"{size(needs.peak_bytes)}{where}, so it needs at least {size(needed)}."
    )
    gap = _gap(needs.unknown_tensors, needs.bodies)
    if target.memory_bytes is None:
        known = None if gap else needed
        return Limit("memory", "unknown", known, None, None, f"{detail} {target.no_memory}")
    return _limit("memory", needed, target.memory_bytes, detail, gap)


def _largest_batch(needs: Footprint, batch: int, target: Target) -> int | None:
    if target.rules == "ncs":
        room = NCS_BUFFER_BYTES if needs.weight_bytes < NCS_GRAPH_BYTES else 0
        grows = needs.largest_bytes
    elif target.memory_bytes is None:
        return None
    else:
        room, grows = target.memory_bytes - needs.weight_bytes, needs.peak_bytes
    is_known = grows and not (needs.unknown_tensors or needs.bodies)
    return max(0, (room - 1) * batch // grows) if is_known else None


def _largest_tensor(needs: Footprint, own_batch: int | None, batch: int) -> LargestTensor | None:
    if needs.largest_name is None or needs.largest_shape is None:
        return None
    shape = needs.largest_shape
    if batch != (own_batch or 1) and own_batch:
        leads = shape[:1] == [own_batch]
        shape = [batch, *shape[1:]] if leads else [-(-batch // own_batch), *shape]
    return LargestTensor(needs.largest_name, shape, needs.largest_bytes)


def _needs_at(graph: Graph, precision: str, is_ncs: bool) -> Footprint:
    bits, own_bits = FLOAT_BITS.get(precision), FLOAT_BITS.get(graph.precision, 16)
    if bits and (is_ncs or bits > own_bits):
        return footprint(all_at(graph.outline, bits))
    return footprint(graph.outline, bits)


def check_fit(
    graph: Graph,
    target: Target,
    precision: str | None = None,
    batch: int | None = None,
    log: str = "",
    log_source: str = "the log",
) -> Fit:
    """Raises ValueError for a precision or batch that the target or the model can't have."""
    if target.precision and precision not in (None, target.precision):
        raise ValueError(f"The {target.name} computes only in {target.precision}.")
    if graph.batch is None and batch not in (None, 1):
        raise ValueError("The model has no batch axis, so it runs only at batch 1.")
    precision = precision or target.precision or graph.precision
    own_batch = graph.batch or 1
    batch = batch or own_batch
    is_ncs = target.rules == "ncs"
    own_needs = _needs_at(graph, precision, is_ncs)
    needs = own_needs.times(batch / own_batch)
    largest = _largest_tensor(needs, graph.batch, batch)
    limits = (
        _ncs_limits(needs, largest, log, log_source) if is_ncs else [_memory_limit(needs, target)]
    )
    # The compiler works at batch 1, so what it refuses fits at no batch.
    was_refused = is_ncs and bool(_NO_RESOURCES.search(log) or limits[-1].verdict == "fail")
    verdicts = {"fail"} if was_refused else {limit.verdict for limit in limits}
    verdict: Verdict = (
        "fail" if "fail" in verdicts else "unknown" if "unknown" in verdicts else "pass"
    )
    largest_batch = _largest_batch(own_needs, own_batch, target) if graph.batch else None
    if was_refused:
        largest_batch = 0
    return Fit(target.name, precision, batch, verdict, limits, largest, largest_batch)
