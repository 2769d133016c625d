"""What a pass computes and moves, whatever the memories are.

The NPU makes its output in blocks that fit its own buffer. Each block reads its part of the input
and its weights again, so their shape decides the traffic. The rates are those of Vela 5.2's
`npu_performance.py`.
"""

from collections.abc import Iterator
from functools import lru_cache
from math import ceil, prod
from typing import NamedTuple

from benchmarks_site.analysis.ethos_u.lowering import Geometry, Kind, Size
from benchmarks_site.analysis.ethos_u.systems import Accelerator

# Between layers, channels are stored in bricks of this many.
BRICK = 16
# What is left of dense weights after Vela pads and compresses them. Set on the tuning networks.
WEIGHT_COMPRESSION = 0.97
BIAS_BYTES = 10
_UNIT_CHANNELS = 8
_HEIGHTS, _MAX_WIDTH, _DEPTHS = (2, 4, 6, 8, 12, 16), 64, (16, 32, 48, 64, 96, 128)
# The output stage's cycles for each element, at 256 MACs a cycle.
_OUTPUT_CYCLES: dict[Kind, float] = {"add": 0.75, "multiply": 0.375, "table": 0.5}
_USUAL_OUTPUT_CYCLES = 0.25
# With fewer than 8 units to a block, a step waits for the weight decoder.
_STEP_CYCLES, _LEAST_UNITS = 4, 8


class Plan(NamedTuple):
    """`read_pixels` counts each position of the input as often as it is read."""

    compute_cycles: float
    block: Size
    blocks: int
    read_pixels: int
    read_width: int
    weight_bytes: float
    weight_reads: int


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def input_depth(geometry: Geometry) -> int:
    """How many of a convolution's input channels the NPU takes at a time."""
    channels, taps = geometry.source[2], prod(geometry.kernel)
    if channels <= 8:
        return 8
    return 16 if ceil(taps / 4) * ceil(channels / 8) < taps * ceil(channels / 32) else 32


def _span(geometry: Geometry, axis: int, outputs: int) -> int:
    """The input's extent that this many outputs need."""
    reach = (geometry.kernel[axis] - 1) * geometry.dilation[axis] + 1
    return min(geometry.source[axis], (outputs - 1) * geometry.stride[axis] + reach)


def _candidates(geometry: Geometry, npu: Accelerator) -> Iterator[Size]:
    """For each depth and height, the widest block that fits."""
    full = [round_up(n, m) for n, m in zip(geometry.target, (*npu.unit, 8), strict=True)]
    # A larger window is taken in parts, of 8 by 8.
    overlap = min(8, _span(geometry, 1, 1)) - geometry.stride[1]
    taken = input_depth(geometry) if geometry.kind == "conv" else None
    yield *npu.unit, min(full[2], BRICK)
    for height in {min(height, full[0]) for height in _HEIGHTS}:
        rows = min(_span(geometry, 0, height), (height - 1) * geometry.stride[0] + 8)
        for depth in {min(depth, full[2]) for depth in _DEPTHS}:
            for outputs, input_bytes in npu.splits:
                fitting = (input_bytes // (rows * (taken or depth)) - overlap) // geometry.stride[1]
                width = min(full[1], _MAX_WIDTH, outputs // (height * depth), fitting) // 2 * 2
                if width > 0:
                    yield height, width, depth


def _compute_cycles(geometry: Geometry, npu: Accelerator, block: Size) -> float:
    kind, taps = geometry.kind, prod(geometry.kernel)
    rate = _OUTPUT_CYCLES.get(kind, _USUAL_OUTPUT_CYCLES) * 256 / npu.macs_per_cycle
    if kind not in ("conv", "depthwise", "pool"):
        return rate * prod(geometry.target[:2]) * round_up(geometry.target[2], BRICK)
    units = ceil(block[0] / npu.unit[0]) * ceil(block[1] / npu.unit[1])
    if kind == "pool":
        cycles = max(4, taps) * _STEP_CYCLES * units
    else:
        steps = ceil(taps / 4)
        if kind == "conv":
            depth = input_depth(geometry)
            slices = ceil(geometry.source[2] / depth)
            steps = slices * (taps if depth == 32 else steps * depth // 8)
        cycles = steps * _STEP_CYCLES * max(_LEAST_UNITS, units)
    stages = cycles * ceil(block[2] / _UNIT_CHANNELS) / npu.cores, rate * prod(block)
    padded = prod(map(round_up, geometry.target, (*npu.unit, _UNIT_CHANNELS)))
    # The two stages overlap, but for the first block.
    return max(stages) * padded / prod(block) + min(stages)


@lru_cache(maxsize=20_000)
def plan(geometry: Geometry, npu: Accelerator) -> Plan:
    """Takes the block that reads the least."""
    height, width, channels = geometry.target
    is_conv = geometry.kind == "conv"
    filters = {"conv": geometry.source[2], "depthwise": 1}.get(geometry.kind, 0) * channels
    weights = filters * prod(geometry.kernel)

    def reading(block: Size) -> tuple[int, int, int]:
        tiles, layers = ceil(height / block[0]) * ceil(width / block[1]), ceil(channels / block[2])
        pixels = tiles * _span(geometry, 0, block[0]) * _span(geometry, 1, block[1])
        return tiles, layers, pixels * (layers if is_conv else 1)

    def cost(block: Size) -> tuple[int, int]:
        tiles, layers, pixels = reading(block)
        return pixels * geometry.source[2] + tiles * weights, tiles * layers

    block = min(sorted(set(_candidates(geometry, npu))), key=cost)
    tiles, layers, pixels = reading(block)
    return Plan(
        _compute_cycles(geometry, npu, block),
        block,
        tiles * layers,
        pixels,
        _span(geometry, 1, block[1]),
        weights and weights * WEIGHT_COMPRESSION + channels * BIAS_BYTES,
        tiles,
    )
