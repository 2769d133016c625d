"""Reads what really ran from the graph that an OpenVINO plugin compiled."""

import re
from typing import Any, Dict, List, Optional, Set

from runners.worker.backends.base import Facts
from runners.worker.backends.precision import overall_precision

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
_ARITHMETIC = re.compile(r"convolution|fully_?connected|matmul|gemm|rnn|lstm|attention", re.I)
# Steps that OpenVINO itself split from a node, or added.
_INVENTED = re.compile(r".*/(WithoutBiases|Dequantization\w*|transpose_[ab])|Multiply_\d{4,}")


def precision_of(node: Node) -> Optional[str]:
    # Before 2021 only the kernel's name has it, as in jit_avx2_FP32.
    name = node.get("runtimePrecision") or node.get("primitiveType", "").rpartition("_")[2]
    return _PRECISIONS.get(name.lower())


def _is_fused(node: Node) -> bool:
    names = node.get("originalLayersNames", "").split(",")
    return len({name for name in names if name and not _INVENTED.fullmatch(name)}) > 1


def launched(nodes: List[Node]) -> List[Node]:
    """Leaves out work on weights alone, which is done once, while compiling."""
    constants: Set[str] = set()
    kernels = []
    for node in nodes:
        kind, sources = node.get("layerType", ""), node.get("sources")
        if _WEIGHTS.fullmatch(kind) or (sources and constants.issuperset(sources)):
            constants.add(node["id"])
        elif kind and not _IDLE.fullmatch(kind):
            kernels.append(node)
    return kernels


def graph_facts(nodes: List[Node]) -> Facts:
    kernels = launched(nodes)
    if not kernels:
        return {}
    facts: Facts = {"kernels": len(kernels), "fused_kernels": sum(map(_is_fused, kernels))}
    # Conversions at the edges are fp32 whatever the model computes in.
    arithmetic = [node for node in kernels if _ARITHMETIC.search(node["layerType"])]
    others = [node for node in kernels if node["layerType"].lower() not in ("reorder", "convert")]
    precisions = list(filter(None, map(precision_of, arithmetic or others)))
    if precisions:
        facts["precision"], facts["notes"] = overall_precision(precisions)
    return facts
