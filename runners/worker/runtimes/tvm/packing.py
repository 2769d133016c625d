"""Builds CPU convolutions and matrix products whose weights are reordered at compile time.

A block of output channels is stored side by side for every tap, so that a kernel reads its weights
as whole vectors, in the order in which it uses them.
"""

import math
from functools import partial
from typing import Any, Callable, Dict

import numpy as np
import tvm
from tvm import relax, te, topi

from runners.worker.runtimes.tvm import winograd

AVX2_LANES = 8
# kOutEWiseFusable, among TVM's patterns of operators.
_OUTPUT_IS_FUSABLE = 4


def vector_channels(channels: int, lanes: int) -> int:
    """Returns two vector registers' worth, or else the best that divides the channels."""
    aligned = math.gcd(channels, 2 * lanes)
    if aligned >= 4:
        return aligned
    return max(size for size in range(1, 2 * lanes + 1) if channels % size == 0)


def block_channels(channels: int, lanes: int) -> int:
    """Returns how many output channels have their weights side by side."""
    # Of AVX2's 16 registers, four rows of three vectors use the most for sums.
    if lanes == AVX2_LANES and channels % (3 * lanes) == 0:
        return 3 * lanes
    return vector_channels(channels, lanes)


def packed_operators(lanes: int) -> Dict[str, Callable[[Any, Any], Any]]:
    """Returns rules for LegalizeOps. A call that they leave alone goes to its stock rules."""
    return {"relax.nn.conv2d": partial(_conv2d, lanes), "relax.matmul": partial(_matmul, lanes)}


def _pack(weights: Any, block: int) -> Any:
    """Reorders [..., channels] to [channels / block, ..., block]."""
    blocks = weights.reshape(*weights.shape[:-1], -1, block)
    return relax.const(np.ascontiguousarray(np.moveaxis(blocks, -2, 0)))


def _can_pack(call: Any) -> bool:
    data, weights = call.args
    return (
        isinstance(weights, tvm.ir.GenericConst)
        and str(weights.value.dtype) in ("float32", "float16")
        and data.ty.dtype == weights.ty.dtype == call.ty.dtype
        and 0 not in weights.value.shape
    )


def _conv2d(lanes: int, builder: Any, call: Any) -> Any:
    attrs = call.attrs
    if not _can_pack(call) or (attrs.data_layout, attrs.kernel_layout) != ("NHWC", "OIHW"):
        return call
    filters = call.args[1].value.numpy().transpose(2, 3, 1, 0)
    height, width, group_inputs, outputs = filters.shape
    group_outputs, block = outputs // int(attrs.groups), block_channels(outputs, lanes)
    top, left, bottom, right = map(int, attrs.padding)
    (stride_y, stride_x), (dilation_y, dilation_x) = (
        map(int, attrs.strides),
        map(int, attrs.dilation),
    )
    is_plain = (stride_y, stride_x, dilation_y, dilation_x, int(attrs.groups)) == (1,) * 5
    if is_plain and winograd.is_worthwhile(filters, list(call.ty.shape)):
        return builder.call_te(
            lambda data, packed: winograd.convolve(data, packed, top, left, list(call.ty.shape)),
            call.args[0],
            _pack(winograd.transform_filters(filters), block),
            primfunc_name_hint="conv2d",
            # This lets the bias and the activation be fused into its last step.
            primfunc_attrs={"op_pattern": _OUTPUT_IS_FUSABLE},
        )

    def compute(data: Any, packed: Any) -> Any:
        if top or left or bottom or right:
            data = topi.nn.pad(data, [0, top, left, 0], [0, bottom, right, 0], name="padded")
        ry, rx = te.reduce_axis((0, height), "ry"), te.reduce_axis((0, width), "rx")
        rc = te.reduce_axis((0, group_inputs), "rc")

        def element(n: Any, y: Any, x: Any, c: Any) -> Any:
            channel = rc if group_outputs == outputs else c // group_outputs * group_inputs + rc
            pixel = data[n, y * stride_y + ry * dilation_y, x * stride_x + rx * dilation_x, channel]
            return te.sum(pixel * packed[c // block, ry, rx, rc, c % block], axis=[ry, rx, rc])

        return te.compute(list(call.ty.shape), element, name="conv2d")

    packed = _pack(filters, block)
    return builder.call_te(compute, call.args[0], packed, primfunc_name_hint="conv2d")


def _matmul(lanes: int, builder: Any, call: Any) -> Any:
    if not _can_pack(call) or call.args[1].ty.ndim != 2:
        return call
    weights = call.args[1].value.numpy()
    inputs, outputs = weights.shape
    block = block_channels(outputs, lanes)

    def compute(data: Any, packed: Any) -> Any:
        k = te.reduce_axis((0, inputs), "k")

        def element(*index: Any) -> Any:
            *row, c = index
            return te.sum(data[(*row, k)] * packed[c // block, k, c % block], axis=k)

        return te.compute(list(call.ty.shape), element, name="matmul")

    packed = _pack(weights, block)
    return builder.call_te(compute, call.args[0], packed, primfunc_name_hint="matmul")
