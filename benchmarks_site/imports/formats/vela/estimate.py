"""Turns what Vela's files say about one compilation into the draft of an estimated result."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from benchmarks_site.imports.formats.base import Draft, Source, model_hint, trim_float
from runners.tool_output import vela
from runners.tool_output.vela import ACCELERATORS, VELA, Row

_ACCESS_COLUMNS = ("sram_ac", "dram_ac", "onflash_ac", "offflash_ac")
COUNT_COLUMNS = ("op_cycles", "npu", *_ACCESS_COLUMNS, "mac_count")
# A result's id is a hash of its fields, even the empty ones. Adding or removing a key here would
# make a site store the same files a second time.
_EMPTY_LAYER: vela.Fields = {
    **dict.fromkeys(["time_ms", "mflops", "moved_bytes", "bandwidth_mb_s", "tuned", "precision"]),
    **dict.fromkeys(["implementation", "compute_cycles", "transfer_cycles"]),
    "source_nodes": [],
    "source_ops": [],
}


@dataclass(frozen=True)
class Compilation:
    """The network and the settings that identify one compilation."""

    network: str
    accelerator: str
    system_config: str
    memory_mode: str

    def to_draft(
        self, source: Source, line: int, clock_hz: float, cycles: float, batch: int | None
    ) -> Draft:
        accelerator = self.accelerator.lower().replace("_", "-")
        if accelerator not in ACCELERATORS:
            problem = f"{self.accelerator[:40]!r} is not one of: {', '.join(ACCELERATORS)}"
            raise source.error(problem, line, "accelerator configuration")
        if not 1e3 <= clock_hz <= 1e12 or not 0 <= cycles <= 1e18:
            raise source.error(f"{cycles:g} cycles at {clock_hz:g} Hz can't be an estimate", line)
        options = {"system_config": self.system_config, "memory_mode": self.memory_mode}
        stated = {name: value for name, value in options.items() if value}
        fields = vela.system_fields(accelerator, stated, {"core_clock": round(clock_hz)})
        fields |= vela.latency_fields(trim_float(cycles * 1000 / clock_hz))
        fields["environment"] = {"network": self.network, "total_cycles": round(cycles)}
        if batch:
            fields["batch"] = batch
        # Vela's output never says whether the activations have 8 bits or 16.
        hints = model_hint(self.network) | {"precision": "int8"}
        notes = ["Estimated by Vela, which counts no time for operators that it leaves to the CPU."]
        return Draft(source.place(line), fields, hints, notes=notes, origin="estimated")

    @classmethod
    def from_draft(cls, draft: Draft) -> "Compilation":
        options = draft.fields["options"]
        return cls(
            draft.fields["environment"]["network"],
            draft.fields["device"]["name"],
            options.get("system_config", ""),
            options.get("memory_mode", ""),
        )

    @property
    def key(self) -> tuple[str, ...]:
        """Returns the fields in a form that is the same in a log and in a summary."""
        return tuple(text.lower().replace("_", "-") for text in vars(self).values())


def vela_drafts(drafts: list[Draft]) -> list[Draft]:
    return [draft for draft in drafts if draft.format.startswith(f"{VELA}-")]


def total_cycles(rows: Sequence[Row]) -> int:
    return sum(int(row["op_cycles"]) for row in rows)


def matches_cycles(draft: Draft, cycles: int, row_count: int) -> bool:
    """Returns whether the draft's total is this many cycles, to within one for each row.

    Older releases count fractions of a cycle, which each row loses.
    """
    return math.isclose(draft.fields["environment"]["total_cycles"], cycles, abs_tol=row_count)


def add_placement(draft: Draft, counts: Mapping[str, int]) -> None:
    """Records how many operators are on the NPU and on the CPU, unless the draft says already."""
    if "placement" not in draft.fields:
        draft.fields |= vela.placement_fields(counts)
    draft.warnings += vela.fallback_warnings(counts)


def add_layers(draft: Draft, rows: Sequence[Row]) -> None:
    """Adds layers to the draft, from rows with `original`, `operator`, `name` and COUNT_COLUMNS."""
    tables: dict[str, list[Row]] = {"perf": [], "source": [], "group": [], "perf_debug": []}
    for position, row in enumerate(rows):
        key = {"id": str(position)}
        # Older releases spell Conv2D as CONV_2D.
        original = row["original"]
        original = original.title().replace("_", "") if original.isupper() else original
        tables["perf"].append(key | row | {"source_id": key["id"], "npu_cycles": row["npu"]})
        tables["source"].append(key | {"operator": original})
        tables["perf_debug"].append(key | {"kernel_size_y": "", "kernel_size_x": ""})
        # A fused activation is a row with no cycles, after the layer that it is part of.
        if position and "Passthrough" not in (row["operator"], rows[position - 1]["operator"]):
            tables["group"].append(key | {"group_id": str(position - 1)})
    clock_hz = draft.fields["runtime"].get("settings", {}).get("core_clock")
    # The table has no shapes or weights, and without a clock no times.
    unknown = dict.fromkeys(["shape", "weight_bytes", *([] if clock_hz else ["time_ms"])])
    layers = [_EMPTY_LAYER | layer | unknown for layer in vela.read_layers(tables, clock_hz or 1)]
    note = "Compute cycles are Vela's NPU column, which includes waiting for weights."
    draft.fields |= vela.profile_fields(layers, draft.fields.get("latency_mean_ms"), [note])
    add_placement(draft, vela.count_places(layers))
