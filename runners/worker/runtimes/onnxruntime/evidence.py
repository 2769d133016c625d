"""What an ONNX Runtime profile and optimised graph show about where and how a model ran."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional

from runners.worker.messages import Facts, Request
from runners.worker.runtimes.onnxruntime.providers import CPU, TENSORRT
from runners.worker.runtimes.precision import layer_notes, overall_precision

_PRODUCT = re.compile(r"Conv|Gemm|MatMul|Attention|LSTM|GRU|Einsum")
_QUANTISED = re.compile(r"^Q[A-Z]|Integer|DynamicQuantize")
_FLOATS = {"float": "fp32", "float16": "fp16", "bfloat16": "bf16"}
_FUSED = re.compile(r"Fused|^QLinear|^QGemm|Gelu|^Bias|^Skip|^Embed|Attention|ToFloat|QuantizeMat")


class Kernel(NamedTuple):
    op: str
    place: str
    input_type: Optional[str]


def place_of(provider: str) -> str:
    return provider.replace("ExecutionProvider", "")


def _input_type(about: Dict[str, Any]) -> Optional[str]:
    first_input: Dict[str, Any] = next(iter(about.get("input_type_shape", [])), {})
    return next(iter(first_input), None)


def kernel_precision(about: Dict[str, Any]) -> Optional[str]:
    """`about` is an event's arguments."""
    if about["op_name"].endswith("Bits"):
        return None
    written = _input_type(about) or ""
    is_int8 = _QUANTISED.search(about["op_name"]) or written in ("int8", "uint8")
    return "int8" if is_int8 else _FLOATS.get(written)


def read_kernels(profile_path: Path) -> List[Kernel]:
    return kernels_in(json.loads(profile_path.read_text(encoding="utf-8", errors="replace")))


def kernels_in(events: List[Dict[str, Any]]) -> List[Kernel]:
    kernels = []
    for event in events:
        if event.get("cat") == "Node" and event["name"].endswith("_kernel_time"):
            about = event["args"]
            kernels.append(
                Kernel(about["op_name"], place_of(about["provider"]), _input_type(about))
            )
    # The GPU's provider owns the copies even when all the work stays on the CPU.
    return [kernel for kernel in kernels if not kernel.op.startswith("Memcpy")]


def _layer_precisions(kernels: List[Kernel]) -> List[str]:
    """The products decide. Without a kernel for a type, ONNX Runtime quietly casts to fp32."""
    products = [kernel for kernel in kernels if _PRODUCT.search(kernel.op)]
    if any(kernel.op.endswith("Bits") for kernel in products):
        return []
    found = (
        "int8" if _QUANTISED.search(kernel.op) else _FLOATS.get(kernel.input_type or "")
        for kernel in products or [kernel for kernel in kernels if kernel.op != "Cast"]
    )
    return list(filter(None, found))


def precision_of(kernels: List[Kernel]) -> Optional[str]:
    layers = _layer_precisions(kernels)
    return overall_precision(layers)[0] if layers else None


def count_fused(graph_path: Path) -> Optional[int]:
    """Kernels that also do an activation, a sum or a longer pattern. Folded weights don't count."""
    try:
        import onnx

        nodes = onnx.load(str(graph_path), load_external_data=False).graph.node
    except Exception:  # There is no onnx package for this Python, or no graph was saved.
        return None
    fused = sum(
        bool(_FUSED.search(node.op_type))
        or any(attribute.name == "activation" for attribute in node.attribute)
        or (node.op_type == "Conv" and len(node.input) > 3)
        for node in nodes
    )
    return fused if nodes else None


def facts(kernels: List[Kernel], graph_path: Path, provider: str, request: Request) -> Facts:
    found: Facts = {
        "placement": dict(Counter(k.place for k in kernels)),
        "target": place_of(provider),
    }
    if provider == TENSORRT:
        found["precision"] = request["precision"]
        found["notes"] = [
            "TensorRT's part of the graph counts as one node, and its precision is the one that "
            "was allowed: ONNX Runtime can't see inside it."
        ]
    else:
        found["kernels"] = len(kernels)
        fused_kernels, precision = count_fused(graph_path), precision_of(kernels)
        if fused_kernels is not None:
            found["fused_kernels"] = fused_kernels
        if precision:
            found["precision"] = precision
        notes = layer_notes(_layer_precisions(kernels))
        if any(kernel.op == "FusedConv" and kernel.place == "CUDA" for kernel in kernels):
            notes.append(
                "FusedConv nodes count as fused, though ONNX Runtime makes separate calls for any "
                "that cuDNN refuses. They also choose their algorithm differently from Conv."
            )
        if notes:
            found["notes"] = notes
    has_tf32 = provider != CPU and request["device"].get("compute_capability", [8])[0] >= 8
    if request["precision"] == "tf32" and found.get("precision") in ("fp32", "tf32"):
        found["precision"] = "tf32" if has_tf32 else "fp32"
    return found
