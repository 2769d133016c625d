"""Compares our Ethos-U estimate with Vela's, on layers that it was not fitted to.

It times nothing.
"""

import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.ethos_u_networks import HELD_OUT, TUNING, outline_of
from bench.tflite import write_tflite
from benchmarks_site.estimates.ethos_u.cycles import estimate_cycles
from benchmarks_site.estimates.ethos_u.passes import Geometry, LoweredGraph, lower
from benchmarks_site.estimates.ethos_u.systems import PRESETS, Memory, Preset
from runners.benchmark.vela import results
from runners.benchmark.vela.options import Sections, VelaSetup, make_setup
from runners.protocol.result import Layer
from runners.tool_output.vela import read_layers


def _changed(name: str, **changes: object) -> Preset:
    return replace(PRESETS[name], system=replace(PRESETS[name].system, **changes))  # type: ignore[arg-type]


# The page lets people leave the presets, so the comparison does too.
CONFIGURATIONS = {
    **{f"`{name}`": preset for name, preset in PRESETS.items()},
    "`u55-high-end`, no weight buffering": _changed("u55-high-end", weight_buffering=False),
    "`u65-high-end`, DRAM at 2 / 32 / 2000 / 250": _changed(
        "u65-high-end", external=Memory(2, 32, 2000, 250)
    ),
    "`u65-mid-end`, only SRAM, at 8 / 64 / 200 / 200": _changed(
        "u65-mid-end", memory_mode="sram_only", sram=Memory(8, 64, 200, 200)
    ),
}


class Pair(NamedTuple):
    """Holds our estimate and Vela's for one layer."""

    geometry: Geometry
    our_cycles: float
    vela_cycles: float
    bound_agrees: bool


def vela_setup(preset: Preset, sections: Sections) -> VelaSetup:
    """Returns the options that make Vela model the same system as the preset."""
    system = preset.system
    port_bytes, external = (8, "OffChipFlash") if "u55" in system.accelerator else (16, "Dram")
    options: dict[str, object] = {
        "accelerator": system.accelerator,
        "system_config": preset.system_config,
        "memory_mode": system.memory_mode,
        "weight_buffering": "on" if system.weight_buffering else "off",
    }
    memories = {"Sram": system.sram, external: system.external}
    if system.memory_mode == "sram_only":
        del memories[external]
    elif system.memory_mode == "dedicated_sram":
        options["arena_cache_size"] = system.cache_kib * 1024
    for name, memory in memories.items():
        options[f"{name}_clock_scale"] = memory.bytes_per_cycle / port_bytes
        options[f"{name}_burst_length"] = memory.burst_bytes
        options[f"{name}_read_latency"] = memory.read_latency_cycles
        options[f"{name}_write_latency"] = memory.write_latency_cycles
    return make_setup({name: str(value) for name, value in options.items()}, sections)


def pair_up(
    lowered: LoweredGraph, preset: Preset, layers: list[Layer], clock_hz: float
) -> Iterator[Pair]:
    """Yields each of our layers with Vela's layer of the same name."""
    by_name = {layer.name: layer for layer in layers}
    assert len(by_name) == len(layers) == len(lowered.passes), "Vela made other layers than we did"
    for item, ours in zip(lowered.passes, estimate_cycles(lowered, preset.system), strict=True):
        theirs = by_name[item.nodes[0].name]
        if not (ours and item.geometry and theirs.time_ms):
            raise ValueError(f"{theirs.name} has no estimate")
        is_transfer_bound = (theirs.transfer_cycles or 0) > (theirs.compute_cycles or 0)
        agrees = is_transfer_bound == (ours.limit != "compute")
        yield Pair(item.geometry, ours.total, theirs.time_ms * clock_hz / 1000, agrees)


def _convolutions(lowered: LoweredGraph) -> set[Geometry | None]:
    return {item.geometry for item in lowered.passes if item.nodes[0].op == "Conv"}


def _row(title: str, pairs: list[Pair], network_errors: Iterable[float]) -> str:
    errors = [abs(pair.our_cycles / pair.vela_cycles - 1) for pair in pairs]
    shares = [
        *np.percentile(errors, [50, 90, 100]),
        np.mean([pair.bound_agrees for pair in pairs]),
        max(map(abs, network_errors)),
    ]
    return f"| {title} | {' | '.join(f'{share:.0%}' for share in shares)} |"


def main() -> None:
    vela = results.inspect(sys.executable)
    seen_shapes = set().union(*(_convolutions(lower(outline_of(name))) for name in TUNING))
    pairs: dict[str, list[Pair]] = {title: [] for title in CONFIGURATIONS}
    totals: dict[str, list[float]] = {title: [] for title in CONFIGURATIONS}
    for name in HELD_OUT:
        outline = outline_of(name)
        lowered = lower(outline)
        # Each shape counts once, and not at all if a tuning network has it.
        new_shapes = _convolutions(lowered) - seen_shapes
        seen_shapes |= new_shapes
        with tempfile.TemporaryDirectory() as folder:
            path = str(write_tflite(outline, Path(folder, "model.tflite")))
            for title, preset in CONFIGURATIONS.items():
                setup = vela_setup(preset, vela["sections"])
                request = {"source_path": path, "ini": setup.ini(), "flags": setup.flags()}
                tables = results.run_vela_worker(sys.executable, **request)["tables"]
                layers = [Layer(**layer) for layer in read_layers(tables, setup.clock_hz)]
                layer_pairs = list(pair_up(lowered, preset, layers, setup.clock_hz))
                first_of_each_shape = {pair.geometry: pair for pair in reversed(layer_pairs)}
                pairs[title] += [
                    pair for pair in first_of_each_shape.values() if pair.geometry in new_shapes
                ]
                ours = sum(pair.our_cycles for pair in layer_pairs)
                totals[title].append(ours / sum(pair.vela_cycles for pair in layer_pairs) - 1)
    count = len(next(iter(pairs.values())))
    print(f"Vela {vela['version']}; {count} convolutions of {len(HELD_OUT)} networks")
    print("| configuration | median | p90 | worst | same bound | worst whole network |")
    for title in CONFIGURATIONS:
        print(_row(title, pairs[title], totals[title]))
    everything = [pair for group in pairs.values() for pair in group]
    print(_row("all", everything, (error for errors in totals.values() for error in errors)))
