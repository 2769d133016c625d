"""The query that describes an Ethos-U system. What it leaves out is the preset's."""

from dataclasses import asdict, fields, replace
from typing import Any, get_args

from django import forms

from benchmarks_site.analysis.ethos_u.systems import (
    ACCELERATORS,
    DEFAULT_PRESET,
    PRESETS,
    Memory,
    MemoryMode,
    System,
)
from benchmarks_site.reports.fields import OneValue, one_of
from runners.protocol import MAX_TEXT_CHARS

MEMORIES = {"sram": "SRAM", "external": "Flash or DRAM"}


def _choice(label: str, choices: Any) -> OneValue:
    field = OneValue(one_of(choices), f"One of: {', '.join(choices)}.")
    field.label = label
    return field


def _count(label: str, least: int, most: int) -> forms.IntegerField:
    about = f"{label}: a whole number from {least} to {most}."
    return forms.IntegerField(
        label=label, help_text=about, required=False, min_value=least, max_value=most
    )


def _rate(label: str, least: float, most: float) -> forms.FloatField:
    about = f"{label}: from {least} to {most}."
    return forms.FloatField(
        label=label, help_text=about, required=False, min_value=least, max_value=most
    )


class SystemForm(forms.Form):
    preset = _choice("Preset", PRESETS)
    accelerator = _choice("Accelerator", ACCELERATORS)
    clock_mhz = _rate("Clock, MHz", 1, 10_000)
    memory_mode = _choice("Memory mode", get_args(MemoryMode))
    cache_kib = _count("Dedicated SRAM, KiB", 1, 1_000_000)
    weight_buffering = _choice("Weight buffering", ("on", "off"))
    sram_bytes_per_cycle = _rate("Bytes per cycle", 0.01, 1024)
    sram_burst_bytes = _count("Burst length, bytes", 1, 4096)
    sram_read_latency_cycles = _count("Read latency, cycles", 0, 100_000)
    sram_write_latency_cycles = _count("Write latency, cycles", 0, 100_000)
    external_bytes_per_cycle = _rate("Bytes per cycle", 0.01, 1024)
    external_burst_bytes = _count("Burst length, bytes", 1, 4096)
    external_read_latency_cycles = _count("Read latency, cycles", 0, 100_000)
    external_write_latency_cycles = _count("Write latency, cycles", 0, 100_000)
    shapes = forms.CharField(
        label="Input shapes",
        help_text="Such as input=1x3x96x96. The default is the model's own.",
        required=False,
        max_length=MAX_TEXT_CHARS,
    )

    def preset_name(self) -> str:
        return str(self.cleaned_data["preset"] or DEFAULT_PRESET)

    def preset_system(self) -> System:
        return PRESETS[self.preset_name()].system

    def system(self) -> System:
        preset = self.preset_system()
        given = {name: value for name, value in self.cleaned_data.items() if value is not None}
        values = {name: given.get(name, value) for name, value in as_query(preset).items()}
        for name in MEMORIES:
            values[name] = Memory(*(values.pop(f"{name}_{key.name}") for key in fields(Memory)))
        values["weight_buffering"] = values["weight_buffering"] == "on"
        return replace(preset, **values)


def as_query(system: System) -> dict[str, Any]:
    """By the form's names."""
    values = asdict(system)
    values["weight_buffering"] = "on" if system.weight_buffering else "off"
    for name in MEMORIES:
        values |= {f"{name}_{key}": value for key, value in values.pop(name).items()}
    return values
