"""Says what precision a file computes in, before any runtime has had its say."""

from __future__ import annotations

import math

import onnx
from onnx import TensorProto

from runners.formats.onnx.graph import all_nodes, all_tensors, attribute
from runners.formats.onnx.outline import may_multiply
from runners.formats.onnx.shape_inference import Inferred

_FLOATS: dict[int, str] = {
    TensorProto.FLOAT: "fp32",
    TensorProto.FLOAT16: "fp16",
    TensorProto.BFLOAT16: "bf16",
    TensorProto.DOUBLE: "unknown",
}
_QUANTISED_WORDS = ("Quantize", "Dequantize", "QLinear", "Integer", "QGemm", "QAttention")


def file_precision(skeleton: onnx.ModelProto, known: Inferred) -> str:
    return _quantised(skeleton) or _floating(skeleton, known)


def _quantised(skeleton: onnx.ModelProto) -> str | None:
    """Quantised models keep some layers in floats, and go by their narrowest type."""
    nodes = list(all_nodes(skeleton))
    bits = {attribute(n, "bits", 4) for n in nodes if n.op_type in ("MatMulNBits", "MatMulBnb4")}
    if bits:
        return {4: "int4", 8: "int8"}.get(min(bits), "unknown")
    if not any(word in node.op_type for node in nodes for word in _QUANTISED_WORDS):
        return None
    stored = {tensor.data_type for tensor in all_tensors(skeleton)}
    names = {name for name, number in TensorProto.DataType.items() if number in stored}
    if names & {"INT4", "UINT4"}:
        return "int4"
    if any(name.startswith(("FLOAT8", "FLOAT4")) or name.endswith("INT2") for name in names):
        return "unknown"
    if names & {"INT16", "UINT16"}:
        return "mixed" if names & {"INT8", "UINT8"} else "unknown"
    return "int8"


def _floating(skeleton: onnx.ModelProto, known: Inferred) -> str:
    # The products decide: fp16 models often keep fp32 inputs, outputs and normalisation.
    products = [node for node in known.nodes if may_multiply(node)]
    operands = [known.element_type(name) for node in products for name in node.input[:2]]
    weights = [t.data_type for t in all_tensors(skeleton) if math.prod(t.dims) > 4]
    others = [known.element_type(name) for n in known.nodes for name in n.input]
    for types in (operands, weights, others):
        found = {_FLOATS[number] for number in types if number in _FLOATS}
        if found:
            return found.pop() if len(found) == 1 else "mixed"
    return "unknown"
