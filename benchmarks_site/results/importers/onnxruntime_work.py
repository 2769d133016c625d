"""A kernel's work, as far as the shapes in ONNX Runtime's trace decide it."""

from math import prod
from typing import Any

from runners.models.arithmetic import plain_flops
from runners.outline import PICKERS, Work
from runners.profiles.naming import RENAMERS

Shape = tuple[int, ...]
# Which input holds the weights.
_CONVOLUTIONS = {
    **dict.fromkeys(("Conv", "FusedConv", "NhwcConv", "NhwcFusedConv", "ConvInteger"), 1),
    "QLinearConv": 3,
}
# These may read their first input transposed.
_GEMMS = ("Gemm", "FusedGemm", "QGemm", "FusedMatMul")
_MATMULS = (
    *("MatMul", "MatMulInteger", "QLinearMatMul", "MatMulIntegerToFloat", "MatMulNBits"),
    "DynamicQuantizeMatMul",
)
_PLAIN = ("Gemm", "FusedGemm", "MatMul", "FusedMatMul")


def shapes(about: dict[str, Any], side: str) -> list[Shape]:
    """`side` is input or output. Weights that the kernel has packed are left out of the trace."""
    return [shape for tensor in about.get(f"{side}_type_shape", []) for shape in tensor.values()]


def _convolution(op: str, reads: list[Shape], writes: Shape) -> tuple[Shape, int] | None:
    weights = next(iter(reads[_CONVOLUTIONS[op] :]), ())
    # Where the weights are left out, a tensor that is added to the output can take their place.
    if not 3 <= len(weights) == len(writes) or weights == writes:
        return None
    return (weights, prod(weights[1:])) if weights[0] in (writes[1], writes[-1]) else None


def _matrix(op: str, reads: list[Shape], writes: Shape) -> tuple[Shape, int] | None:
    first = reads[0]
    if len(first) < 2 or len(writes) < 2 or not writes[-2]:
        return None
    inner = prod(first[-2:]) // writes[-2] if op in _GEMMS else first[-1]
    shown = [s for s in reads[1:2] if len(s) > 1 and sorted(s[-2:]) == sorted([inner, writes[-1]])]
    return shown[0] if shown else (inner, writes[-1]), inner


def _text(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


def _with_packed(op: str, work: Work, weights: Shape, item_bytes: int) -> Work:
    """Packed weights are not in the trace's sizes. Unquantised ones are of the output's type."""
    if op not in _PLAIN or work.moved_bytes is None or work.weight_bytes is None:
        return Work(work.flops, None, None)
    packed_bytes = prod(weights) * item_bytes
    return Work(work.flops, work.moved_bytes + packed_bytes, work.weight_bytes + packed_bytes)


def _work(about: dict[str, Any], reads: list[Shape], writes: Shape) -> tuple[Work, list[Shape]]:
    """Returns the operands that its shape names too."""
    op, weight_bytes = about["op_name"], about.get("parameter_size")
    sizes = [about.get("activation_size"), weight_bytes, about.get("output_size")]
    moved_bytes = None if None in sizes else sum(filter(None, sizes))
    if op in (*_CONVOLUTIONS, *_GEMMS, *_MATMULS):
        product = (_convolution if op in _CONVOLUTIONS else _matrix)(op, reads, writes)
        if not product or not prod(writes):
            return Work(None, None, None), reads[:1]
        weights, macs_per_output = product
        work = Work(2 * prod(writes) * macs_per_output, moved_bytes, weight_bytes)
        if weights not in reads[1:]:
            work = _with_packed(op, work, weights, (sizes[2] or 0) // prod(writes))
        return work, [reads[0], weights]
    flops = plain_flops(op, reads[0], writes)
    if op in PICKERS:
        return Work(flops, sizes[2] and 2 * sizes[2], None), reads[:1]
    # An operator that is not known may have packed weights, and a renamer may move nothing.
    if op in (*RENAMERS, "Shape", "Size") or (flops is None and not op.endswith("Pool")):
        return Work(flops, None, None), reads[:1]
    return Work(flops, moved_bytes, weight_bytes), reads[:1]


def work_of(about: dict[str, Any]) -> dict[str, Any]:
    """Some of protocol.Layer's fields, from an event's arguments."""
    reads, written = shapes(about, "input"), shapes(about, "output")
    if not reads or not written:
        return {}
    work, operands = _work(about, reads, written[0])
    found = {
        "mflops": None if work.flops is None else work.flops / 1e6,
        "moved_bytes": work.moved_bytes,
        "weight_bytes": work.weight_bytes,
        "shape": f"{' * '.join(map(_text, operands))} -> {_text(written[0])}",
    }
    return {name: value for name, value in found.items() if value is not None}
