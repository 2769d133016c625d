"""Which activations are in SRAM."""

from math import prod

from benchmarks_site.analysis.ethos_u.lowering import Lowered, Pass
from benchmarks_site.analysis.ethos_u.systems import System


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
