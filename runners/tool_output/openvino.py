"""Reads OpenVINO's performance counters, and the graph that one of its plugins compiled."""

import math
import re
from statistics import median
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Set

from runners.tool_output.kernels import Kernel

# A node of the compiled graph: its `id` and `name`, the ids of its `sources`, and what the plugin
# says of it, such as `layerType` and `runtimePrecision`.
Node = Dict[str, Any]

_PRECISIONS = {
    "f32": "fp32",
    "fp32": "fp32",
    "f16": "fp16",
    "fp16": "fp16",
    "bf16": "bf16",
    "i8": "int8",
    "u8": "int8",
}
# These hold or rename memory, and launch nothing.
_IDLE = re.compile(r"input(_?layout)?|parameter|output|result|reshape", re.I)
_WEIGHTS = re.compile(r"const(ant)?|data", re.I)
_ROLES = {
    **dict.fromkeys(("reorder", "transpose", "permute"), "layout"),
    "convert": "cast",
    **dict.fromkeys(("copy", "receive-tensor"), "copy"),
}
# How far a counter's rounding may move one of the figures whose median is taken.
_ROUNDING_SHARE = 0.05


class PerfCounter(NamedTuple):
    """This is one node's performance counter."""

    name: str
    op: str
    implementation: str
    time_us: float  # 0 if it did not run, or took less than 1 µs


def precision_of(node: Node) -> Optional[str]:
    # Before 2021 only the kernel's name has it, as in jit_avx2_FP32.
    name = node.get("runtimePrecision") or node.get("primitiveType", "").rpartition("_")[2]
    return _PRECISIONS.get(name.lower())


def launched_nodes(nodes: List[Node]) -> List[Node]:
    """Returns the nodes that launch a kernel. Work on weights alone is done while compiling."""
    constants: Set[str] = set()
    kernels = []
    for node in nodes:
        kind, sources = node.get("layerType", ""), node.get("sources")
        if _WEIGHTS.fullmatch(kind) or (sources and constants.issuperset(sources)):
            constants.add(node["id"])
        elif kind and not _IDLE.fullmatch(kind):
            kernels.append(node)
    return kernels


def steady_time_us(means_us: Sequence[float], warmups: int) -> float:
    """Returns a kernel's time after the warm-up, from a counter's readings after each call.

    On a CPU or GPU, a counter gives the mean since the first call, so the difference between two
    totals is the time of the calls between them. But the means are cut to whole microseconds, so
    after n calls a total may be n too low. Short kernels are therefore measured over longer
    stretches of calls.
    """
    calls, counted = len(means_us), len(means_us) - warmups
    totals_us = [mean_us * count for count, mean_us in enumerate([0, *means_us])]
    mean_us = (totals_us[calls] - totals_us[warmups]) / counted
    stretch = min(counted, math.ceil(calls / (_ROUNDING_SHARE * max(mean_us, 1))))
    starts = range(warmups, calls - stretch + 1)
    return max(
        0,
        median(
            (totals_us[position + stretch] - totals_us[position]) / stretch for position in starts
        ),
    )


def _spellings(name: str) -> List[str]:
    """Returns the name, and the name without the suffix that OpenVINO gives a part of a node."""
    return [name, re.sub(r"(/(WithoutBiases|Dequantization\w*))+$|@.*", "", name)]


class _Graph:
    def __init__(self, nodes: List[Node], positions: Dict[str, int]) -> None:
        self.by_id = {node["id"]: node for node in nodes}
        # The kernels whose output each node is, past those nodes that launch nothing.
        self._writers: Dict[str, List[int]] = {}
        for node in nodes:
            position = positions.get(node["name"])
            self._writers[node["id"]] = self.reads(node) if position is None else [position]

    def reads(self, node: Node) -> List[int]:
        return sorted(
            {position for id_ in node["sources"] for position in self._writers.get(id_, ())}
        )


def _kernel(counter: PerfCounter, node: Optional[Node], graph: _Graph) -> Kernel:
    role = _ROLES.get(counter.op.lower())
    kernel: Kernel = {"name": counter.name, "op": counter.op, "time_ms": counter.time_us / 1000}
    kernel.update(role=role, implementation=counter.implementation or None, outputs=[])
    names = [counter.name, *(node or {}).get("originalLayersNames", "").split(",")]
    kernel["names"] = [_spellings(name) for name in names if name]
    if node is None:
        return kernel
    kernel.update(precision=precision_of(node), reads=graph.reads(node))
    if role and len(node["sources"]) == 1:
        source = graph.by_id[node["sources"][0]]
        sizes_bytes = [source.get("size_bytes"), node.get("size_bytes")]
        kernel["moved_bytes"] = sum(filter(None, sizes_bytes)) if all(sizes_bytes) else None
        is_reorder = counter.op.lower() == "reorder" and "outputLayouts" in node
        if is_reorder and node["outputLayouts"] == source.get("outputLayouts"):
            is_cast = node.get("outputPrecisions") != source.get("outputPrecisions")
            kernel["role"] = "cast" if is_cast else "copy"
    return kernel


def list_kernels(counters: List[PerfCounter], nodes: List[Node]) -> List[Kernel]:
    """Returns the kernels that ran, in order. `nodes` is empty if the plugin shows no graph."""
    by_name = {node["name"]: node for node in nodes}
    # A counter at zero is of a node that was fused away, or of a kernel too short to time.
    launched_names = {
        node["name"] for node in launched_nodes(nodes) if node["layerType"].lower() != "reorder"
    }
    executed = [
        counter for counter in counters if counter.time_us or counter.name in launched_names
    ]
    orders = {
        counter.name: by_name.get(counter.name, {}).get("execOrder", "") for counter in executed
    }
    if all(order.isdigit() for order in orders.values()):
        executed.sort(key=lambda counter: int(orders[counter.name]))

    graph = _Graph(nodes, {counter.name: position for position, counter in enumerate(executed)})
    kernels = [_kernel(counter, by_name.get(counter.name), graph) for counter in executed]
    for node in nodes:
        output, is_output = re.subn(r"/sink_port_\d+$", "", node["name"])
        if is_output and len(graph.reads(node)) == 1:
            kernels[graph.reads(node)[0]]["outputs"].append(output)
    return kernels
