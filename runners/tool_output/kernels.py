"""Defines how every tool's reader describes the kernels that ran, and their precision."""

from collections import Counter
from typing import Any, Dict, List, Tuple

# A timed kernel has `name` and `time_ms`, and any of protocol.Layer's `op`, `place`,
# `precision`, `implementation`, `tuned` and `role`. These hints help to find its nodes:
#   nodes          names of ONNX nodes fused into it. Names that the graph lacks are ignored.
#   outputs        names of tensors that such nodes produce, which also finds unnamed nodes
#   names          either of those two, where the runtime doesn't say which
#   then           operators fused after the last node that those name, in order
#   reads          the positions of the kernels whose outputs it reads
#   like, inputs   its main ONNX operator and the tensors that it reads, for when no name is known
#   moved_bytes    for a reorder or a copy, which has no node to tell its size
# In place of any name, a list gives several spellings, and the first that the graph has is taken.
Kernel = Dict[str, Any]

NARROWEST_FIRST = ("int4", "int8", "fp8", "bf16", "fp16", "tf32", "fp32", "unknown")


def overall_precision(layer_precisions: List[str]) -> Tuple[str, List[str]]:
    """Returns the precision of a compiled model, and a note if its layers differ.

    Compilers keep a few layers in a wider type, so the model takes the narrowest type's name if
    most layers use it, and is "mixed" otherwise.
    """
    narrowest = min(layer_precisions, key=NARROWEST_FIRST.index)
    # With TF32 allowed, the GPU chooses it layer by layer, so one such layer is enough.
    prevails = narrowest == "tf32" or 2 * layer_precisions.count(narrowest) > len(layer_precisions)
    return narrowest if prevails else "mixed", layer_notes(layer_precisions)


def layer_notes(layer_precisions: List[str]) -> List[str]:
    """Returns a note that counts the layers in each precision, if there are several."""
    counts = Counter(layer_precisions)
    shares = ", ".join(f"{counts[name]} in {name}" for name in NARROWEST_FIRST if name in counts)
    return [f"Arithmetic layers ran as follows: {shares}."] if len(counts) > 1 else []
