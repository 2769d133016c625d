"""Names the precision of a compiled model whose layers need not agree, for every runtime."""

from collections import Counter
from typing import List, Tuple

_NARROWEST_FIRST = ("int4", "int8", "fp8", "bf16", "fp16", "tf32", "fp32", "unknown")


def overall_precision(layer_precisions: List[str]) -> Tuple[str, List[str]]:
    """Returns the name, and a note if the layers differ.

    Compilers keep a few layers wide, so the narrowest type names the model if most use it.
    """
    narrowest = min(layer_precisions, key=_NARROWEST_FIRST.index)
    # TF32 is a permission on fp32 tensors, which each layer takes or leaves.
    prevails = narrowest == "tf32" or 2 * layer_precisions.count(narrowest) > len(layer_precisions)
    return narrowest if prevails else "mixed", layer_notes(layer_precisions)


def layer_notes(layer_precisions: List[str]) -> List[str]:
    counts = Counter(layer_precisions)
    shares = ", ".join(f"{counts[name]} in {name}" for name in _NARROWEST_FIRST if name in counts)
    return [f"Arithmetic layers ran as follows: {shares}."] if len(counts) > 1 else []
