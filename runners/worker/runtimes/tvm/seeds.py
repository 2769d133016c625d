"""Makes schedules that are known to be good, which the search measures first and then mutates.

Few random schedules keep a tile of sums in registers, so a small budget would rarely find one.
"""

import contextlib
import itertools
import math
from typing import Any, Iterator, List, NamedTuple

from tvm.s_tir import Schedule, ScheduleError, dlight

from runners.worker.runtimes.tvm.packing import AVX2_LANES, block_channels, vector_channels
from runners.worker.runtimes.tvm.target import is_cuda, vector_lanes
from runners.worker.runtimes.tvm.winograd import STEP_PREFIX

_MAX_TILES = 8
# Measured on AVX2, in loads for each multiplication: what it costs to be a register short, to
# read the larger operand many times, and to make a padded copy of a depthwise layer's input.
_SPILL_COST, _REREADING_COST, _PADDING_COST = 0.3, 0.1, 0.2


class _Tile(NamedTuple):
    """This is a way to tile a convolution or a matrix product on the CPU."""

    lines: int  # along the last axis but two: an image's height
    rows: int  # along the last axis but one: pixels, or a matrix's rows
    blocks: int
    block: int  # along the last axis: channels
    channels_outermost: bool  # keeps the weights in cache, rather than the input
    pads_as_it_reads: bool  # spares a padded copy of the input, for a test at each read


def apply_default_gpu_schedule(module: Any, target: Any) -> Any:
    """Gives TVM's rule-based schedule to each kernel that has none, as a GPU needs one."""
    gpu = dlight.gpu
    rules = [gpu.Matmul(), gpu.GEMV(), gpu.Reduction(), gpu.GeneralReduction(), gpu.Fallback()]
    with target:
        # The pass changes the module that it is given.
        return dlight.ApplyDefaultSchedule(*rules)(module.clone())


def reduces(module: Any) -> bool:
    """Says whether the kernel has a reduction."""
    schedule = Schedule(module)
    return any(_is_reduction(schedule, block) for block in _blocks(schedule))


def seed_schedules(module: Any, target: Any) -> Iterator[Any]:
    """Lists schedules, the most promising first. `module` has one function, `main`."""
    if is_cuda(target):
        # The rules' steps cannot be stored, so an empty trace stands for them.
        yield Schedule(apply_default_gpu_schedule(module, target))
        return

    lanes, parallel = vector_lanes(target), int(target.attrs["num-cores"]) > 1
    tiled = False
    for tile in _best_tiles(module, lanes):
        schedule = Schedule(module)
        try:
            _apply_tile(schedule, tile, lanes, parallel)
        except ScheduleError:
            continue
        tiled = True
        yield schedule
    if not tiled:
        # A kernel that even this does not suit is left to the search.
        with contextlib.suppress(ScheduleError):
            yield _apply_plain_schedule(Schedule(module), lanes, parallel)


def _blocks(schedule: Any) -> List[Any]:
    return list(schedule.get_child_blocks(schedule.get_sblock("root")))


def _is_reduction(schedule: Any, block: Any) -> bool:
    return schedule.get(block).init is not None


def _spatial_count(schedule: Any, block: Any) -> int:
    return sum(axis.iter_type == axis.DataPar for axis in schedule.get(block).iter_vars)


def _extent(schedule: Any, loop: Any) -> int:
    return int(schedule.get(loop).extent)


def _divisors(size: int, maximum: int) -> List[int]:
    return [each for each in range(1, min(size, maximum) + 1) if size % each == 0]


def _is_winograd_step(schedule: Any, block: Any) -> bool:
    return bool(schedule.get(block).name_hint.startswith(STEP_PREFIX))


def _best_tiles(module: Any, lanes: int) -> List[_Tile]:
    """Returns the tiles with the lowest estimated cost, or none if the kernel can't be tiled."""
    schedule = Schedule(module)
    reductions = [block for block in _blocks(schedule) if _is_reduction(schedule, block)]
    if len(reductions) != 1 or _spatial_count(schedule, reductions[0]) < 2:
        return []
    count = _spatial_count(schedule, reductions[0])
    extents = [_extent(schedule, loop) for loop in schedule.get_loops(reductions[0])]
    lines, rows, channels = [1, *extents[:count]][-3:]
    if channels == 1:
        return []
    if _is_winograd_step(schedule, reductions[0]):
        lines = 1  # Each line has weights of its own.
    block = block_channels(channels, lanes)
    registers = 16 if lanes == AVX2_LANES else 32
    is_padded = any(schedule.get(each).name_hint == "padded" for each in _blocks(schedule))
    is_depthwise = is_padded and extents[-1] == 1

    # An image with few pixels is smaller than the weights, which are then better read once.
    weights_are_larger = not is_depthwise and channels > lines * rows / math.prod(extents[count:-1])

    def cost(tile: _Tile) -> float:
        """Returns its loads for each multiplication, with a penalty for each drawback."""
        vectors = tile.blocks * -(-tile.block // lanes)
        pixels = tile.lines * tile.rows
        sums = pixels * vectors
        # Beside the sums are one step's weights, and one input.
        spilled_registers = max(0, sums + vectors + 1 - registers)
        return (
            (pixels + vectors) / sums
            + _SPILL_COST * spilled_registers**2
            + _REREADING_COST * (tile.channels_outermost != weights_are_larger)
            + _PADDING_COST * (is_depthwise and not tile.pads_as_it_reads)
        )

    # LLVM makes poor code for a vector whose length is no power of two.
    vector = lanes if block % lanes == 0 else block
    widths = {(count * block // vector, vector) for count in _divisors(channels // block, 8)}
    widths.add((1, vector))
    areas = [(1, each) for each in _divisors(rows, registers)]
    if lines % 2 == 0 and rows % 4 == 2:
        areas.append((2, 2))
    paddings = (True, False) if is_depthwise else (False,)
    options = itertools.product(areas, sorted(widths), (True, False), paddings)
    tiles = [_Tile(*area, *width, order, padding) for area, width, order, padding in options]
    return sorted(tiles, key=cost)[:_MAX_TILES]


def _inline(schedule: Any) -> None:
    """Inlines all but the reductions, the outputs, and what a reduction reads many times."""
    for block in _blocks(schedule):
        consumers = schedule.get_consumers(block)
        is_reused = any(_is_reduction(schedule, each) for each in [block, *consumers])
        if consumers and not is_reused and not _is_winograd_step(schedule, block):
            with contextlib.suppress(ScheduleError):
                schedule.compute_inline(block)


def _vectorise(schedule: Any, block: Any, lanes: int, parallel: bool) -> None:
    count = _spatial_count(schedule, block)
    loops, summed = list(schedule.get_loops(block))[:count], schedule.get_loops(block)[count:]
    if len(summed) == 1 and loops and _extent(schedule, summed[0]) % (4 * lanes) == 0:
        _sum_in_vectors(schedule, summed[0], count, 4 * lanes, parallel)
        return
    if loops and not summed:
        size = vector_channels(_extent(schedule, loops[-1]), lanes)
        loops[-1], inner = schedule.split(loops[-1], [None, size])
        schedule.vectorize(inner)
    if loops and parallel:
        # Fusing the innermost loops too would put divisions in them.
        schedule.parallel(schedule.fuse(*loops[: max(1, len(loops) - 2)]))


def _sum_in_vectors(
    schedule: Any, loop: Any, spatial_count: int, width: int, parallel: bool
) -> None:
    """Keeps `width` partial sums, since one sum would make each addition wait for the last."""
    _, lane = schedule.split(loop, [None, width])
    partial_sums = schedule.rfactor(lane, spatial_count)
    loops = schedule.get_loops(partial_sums)
    schedule.vectorize(loops[-1])
    if parallel:
        schedule.parallel(schedule.fuse(*loops[:spatial_count]))


def _apply_plain_schedule(schedule: Any, lanes: int, parallel: bool) -> Any:
    _inline(schedule)
    for block in _blocks(schedule):
        _vectorise(schedule, block, lanes, parallel)
    return schedule


def _split(schedule: Any, loop: Any, *inner: int) -> List[Any]:
    """Splits a loop by a sampled decision, which the search's mutators can change."""
    outer = _extent(schedule, loop)
    for size in inner:
        outer //= size
    sizes = schedule.sample_perfect_tile(loop, len(inner) + 1, 64, decision=[outer, *inner])
    return list(schedule.split(loop, sizes))


def _apply_tile(schedule: Any, tile: _Tile, lanes: int, parallel: bool) -> None:
    _inline(schedule)
    if tile.pads_as_it_reads:
        schedule.compute_inline(schedule.get_sblock("padded"))
    blocks = _blocks(schedule)
    (position,) = (i for i, block in enumerate(blocks) if _is_reduction(schedule, block))
    sums, others = blocks[position], blocks[:position]
    consumers = schedule.get_consumers(sums)
    if _is_winograd_step(schedule, sums):
        consumers, others = [], others + blocks[position + 1 :]
    store = consumers[0] if consumers else schedule.cache_write(sums, 0, "global")

    loops, count = schedule.get_loops(sums), _spatial_count(schedule, sums)
    *leading, rows, channels = loops[:count]
    pixels = []
    if tile.lines > 1:
        leading[-1], line = _split(schedule, leading[-1], tile.lines)
        pixels.append(line)
    row_tiles, row = _split(schedule, rows, tile.rows)
    channel_tiles, block, lane = _split(schedule, channels, tile.blocks, tile.block)
    outer = [*leading, row_tiles]
    first_with_own_weights = len(leading) if _is_winograd_step(schedule, sums) else 0
    outer.insert(first_with_own_weights if tile.channels_outermost else len(outer), channel_tiles)
    schedule.reorder(*outer, *loops[count:], *pixels, row, block, lane)
    schedule.reverse_compute_at(store, outer[-1], preserve_unit_loops=True)
    if parallel:
        schedule.parallel(schedule.fuse(*outer))
    taps = loops[count:] if tile.pads_as_it_reads else []
    for loop in [*taps, *pixels, row, block]:
        schedule.unroll(loop)
    schedule.vectorize(lane)
    schedule.vectorize(schedule.split(schedule.get_loops(store)[-1], [None, tile.block])[1])
    schedule.decompose_reduction(sums, loops[count])
    for other in others:
        _vectorise(schedule, other, lanes, parallel)
