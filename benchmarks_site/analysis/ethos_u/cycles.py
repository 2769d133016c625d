"""How long each pass computes, how long it transfers, and how the two overlap.

The method follows the cascader of Apache TVM 0.18 (`plan_generator.cc`, `parts/ethosu.cc`): short
runs waste bursts, weights are read again for each block, and copies of weights overlap computing
but for the first. Latency, and copying during the layer before, follow Vela 5.2.
"""

from dataclasses import dataclass
from math import prod
from typing import Literal, NamedTuple

from benchmarks_site.analysis.ethos_u import blocks
from benchmarks_site.analysis.ethos_u.blocks import BIAS_BYTES, BRICK, Plan, round_up
from benchmarks_site.analysis.ethos_u.lowering import Geometry, Lowered, Pass
from benchmarks_site.analysis.ethos_u.placement import in_external_memory
from benchmarks_site.analysis.ethos_u.systems import ACCELERATORS, Memory, System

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

    depth = blocks.input_depth(geometry) if geometry.kind == "conv" else plan.block[2]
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
        plan = blocks.plan(item.geometry, npu)
        load = _activations(item, item.geometry, plan, system, lowered.ends, external)
        cycles, load = _schedule(item, item.geometry, plan, load, system, idle)
        found.append(cycles)
        idle = cycles.total - load.external
    return found
