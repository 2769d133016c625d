"""Which activations are in SRAM.

What a pass computes and moves, whatever the memories are.

The NPU makes its output in blocks that fit its own buffer. Each block reads its part of the input
and its weights again, so their shape decides the traffic. The rates are those of Vela 5.2's
`npu_performance.py`.

How long each pass computes, how long it transfers, and how the two overlap.

The method follows the cascader of Apache TVM 0.18 (`plan_generator.cc`, `parts/ethosu.cc`): short
runs waste bursts, weights are read again for each block, and copies of weights overlap computing
but for the first. Latency, and copying during the layer before, follow Vela 5.2.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from math import ceil, prod
from typing import Literal, NamedTuple

from benchmarks_site.estimates.ethos_u.passes import Geometry, Kind, Lowered, Pass, Size
from benchmarks_site.estimates.ethos_u.systems import ACCELERATORS, Accelerator, Memory, System


def _can_stream(maker: Pass, reader: Pass, cache_bytes: int) -> bool:
    """Two passes can take turns on a few rows at a time, so that the whole is never stored."""
    if maker.geometry is None or reader.geometry is None or len(reader.reads) > 1:
        return False
    return reader.geometry.kernel[0] * prod(maker.geometry.target[1:]) <= cache_bytes / 2


def in_external_memory(lowered: Lowered, system: System) -> set[str]:
    """Dedicated SRAM is a cache. Tensors take what room it has when they are made."""
    if system.memory_mode != "dedicated_sram":
        return set()
    passes, cache_bytes = lowered.passes, system.cache_kib * 1024
    last_reader = {name: index for index, item in enumerate(passes) for name in item.reads}
    external = lowered.ends | {n for p in passes if not p.geometry for n in (*p.reads, p.writes)}
    held: dict[str, int] = {}
    free_bytes = cache_bytes
    for index, item in enumerate(passes):
        if item.geometry and item.writes not in external:
            size_bytes = prod(item.geometry.target) * item.items * item.groups
            is_read_next = last_reader.get(item.writes) == index + 1
            if size_bytes <= free_bytes:
                held[item.writes] = size_bytes
                free_bytes -= size_bytes
            elif not (is_read_next and _can_stream(item, passes[index + 1], cache_bytes)):
                external.add(item.writes)
        for name in (*item.reads, item.writes):
            if last_reader.get(name, index) == index:
                free_bytes += held.pop(name, 0)
    return external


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
def plan_blocks(geometry: Geometry, npu: Accelerator) -> Plan:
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


Limit = Literal["compute", "sram", "external", "latency"]

_BLOCKS_IN_FLIGHT = 4
_BIAS_FETCH_BYTES = 256


@dataclass(frozen=True)
class Cycles:
    """`transfer` is the busiest memory's time, most of which may be hidden behind `compute`."""

    compute: float
    transfer: float
    total: float
    limit: Limit
    is_buffered: bool


class _Load(NamedTuple):
    """Cycles that each memory is busy, and that blocks take if all they do is wait for one.

    Nothing can overlap the `edges`: reading the first block, and writing the last.
    """

    sram: float
    external: float
    latency: float
    edges: float


def _activations(
    item: Pass, geometry: Geometry, plan: Plan, system: System, ends: set[str], external: set[str]
) -> _Load:
    def traffic(name: str, pixels: int, channels: int, width: int, depth: int) -> float:
        memory = system.external if name in external else system.sram
        if name in ends:
            # Channels are innermost there, so a block's runs are only as long as it is deep.
            return memory.cycles_for(pixels * channels, depth)
        return memory.cycles_for(pixels * round_up(channels, BRICK), BRICK * width)

    depth = input_depth(geometry) if geometry.kind == "conv" else plan.block[2]
    # A concatenation's inputs add up to one read of its output's size.
    share = 1 / len(item.reads) if item.reads and geometry.kind == "copy" else 1
    moves = [
        (name, share * traffic(name, plan.read_pixels, geometry.source[2], plan.read_width, depth))
        for name in item.reads
    ]
    pixels, channels = prod(geometry.target[:2]), geometry.target[2]
    moves.append((item.writes, traffic(item.writes, pixels, channels, plan.block[1], BRICK)))
    outside = sum(cycles for name, cycles in moves if name in external)
    inside = sum(cycles for name, cycles in moves if name not in external)
    source = system.external if external.intersection(item.reads) else system.sram
    target = system.external if item.writes in external else system.sram
    delay = source.read_latency_cycles + target.write_latency_cycles
    in_turn = plan.blocks * delay + inside + outside
    edges = in_turn / plan.blocks if geometry.kind in ("conv", "depthwise", "pool") else 0
    times = item.items * item.groups
    return _Load(*(times * part for part in (inside, outside, in_turn / _BLOCKS_IN_FLIGHT, edges)))


def _reading_weights(item: Pass, plan: Plan, memory: Memory) -> tuple[float, float]:
    """The cycles for which the memory is busy, and those spent waiting for biases."""
    if not plan.weight_bytes:
        return 0, 0
    times = item.items * item.groups
    fetches = plan.blocks * plan.block[2] * BIAS_BYTES / _BIAS_FETCH_BYTES
    busy = plan.weight_reads * plan.weight_bytes / memory.bytes_per_cycle
    return times * busy, times * fetches * memory.read_latency_cycles


def _overlap(compute: float, load: _Load, first_copy: float | None = None) -> Cycles:
    limits: dict[Limit, float] = {
        "compute": compute,
        "sram": load.sram,
        "external": load.external,
        "latency": load.latency,
    }
    limit = max(limits, key=limits.__getitem__)
    transfer = max(load.sram, load.external, load.latency)
    total = max(compute + load.edges + (first_copy or 0), transfer)
    return Cycles(compute, transfer, total, limit, first_copy is not None)


def _schedule(
    item: Pass, geometry: Geometry, plan: Plan, load: _Load, system: System, idle: float
) -> tuple[Cycles, _Load]:
    """`idle` is how long the layer before left the external memory alone."""
    compute = plan.compute_cycles * item.items * item.groups
    busy, biases = _reading_weights(item, plan, system.sram)
    from_sram = load._replace(sram=load.sram + busy, latency=max(load.latency, biases))
    if system.memory_mode == "sram_only" or not plan.weight_bytes:
        return _overlap(compute, from_sram), from_sram
    busy, biases = _reading_weights(item, plan, system.external)
    direct = load._replace(external=load.external + busy, latency=max(load.latency, biases))
    choices = [(_overlap(compute, direct), direct)]

    size_bytes = plan.weight_bytes * item.groups
    piece_bytes = plan.weight_bytes * min(1, BRICK / geometry.target[2])
    room_bytes = system.cache_kib * 1024 if system.memory_mode == "dedicated_sram" else size_bytes
    rate = min(system.external.bytes_per_cycle, system.sram.bytes_per_cycle)
    latency = system.external.read_latency_cycles
    copying = latency + size_bytes / rate
    early = min(idle, copying, latency + room_bytes / rate)
    # Weights that are read once gain only from a copy that is over early, or that spares latency.
    is_useful = plan.weight_reads * item.items > 1 or early == copying or biases > busy
    if system.weight_buffering and is_useful and min(size_bytes, 2 * piece_bytes) <= room_bytes:
        storing = size_bytes * (1 - early / copying) / system.sram.bytes_per_cycle
        buffered = from_sram._replace(
            sram=from_sram.sram + storing, external=load.external + copying - early
        )
        first_copy = max(0, latency + piece_bytes / rate - early)
        choices.insert(0, (_overlap(compute, buffered, first_copy), buffered))
    return min(choices, key=lambda choice: choice[0].total)


def estimate_cycles(lowered: Lowered, system: System) -> list[Cycles | None]:
    """One for each pass, or None where it is not modelled."""
    npu, external = ACCELERATORS[system.accelerator], in_external_memory(lowered, system)
    found: list[Cycles | None] = []
    idle = 0.0
    for item in lowered.passes:
        if item.geometry is None:
            found.append(None)
            idle = 0
            continue
        plan = plan_blocks(item.geometry, npu)
        load = _activations(item, item.geometry, plan, system, lowered.ends, external)
        cycles, load = _schedule(item, item.geometry, plan, load, system, idle)
        found.append(cycles)
        idle = cycles.total - load.external
    return found
