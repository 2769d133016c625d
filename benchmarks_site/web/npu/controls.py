"""The estimate page's form, with the values that are in effect."""

from dataclasses import dataclass
from typing import Any

from django import forms

from benchmarks_site.analysis.ethos_u.systems import ACCELERATORS
from benchmarks_site.reports.ethos_u import MEMORIES, SystemForm, as_query

_CHOICES = {
    "accelerator": {name: name.title() for name in ACCELERATORS},
    "memory_mode": {
        "shared_sram": "Activations in SRAM",
        "dedicated_sram": "SRAM as a cache",
        "sram_only": "All in SRAM",
    },
    "weight_buffering": {"on": "On", "off": "Off"},
}


@dataclass
class Control:
    name: str
    field: forms.Field
    value: str
    choices: dict[str, str]
    # The preset's value, if this one is another.
    was: str | None
    is_unused: bool

    @property
    def step(self) -> str:
        return "any" if isinstance(self.field, forms.FloatField) else "1"


def _text(value: Any) -> str:
    return str(value).removesuffix(".0")


def control_groups(form: SystemForm) -> dict[str, list[Control]]:
    system, preset = form.system(), as_query(form.preset_system())
    unused = {"shared_sram": ("cache",), "sram_only": ("cache", "external", "weight")}
    groups: dict[str, list[Control]] = {"NPU": [], **{title: [] for title in MEMORIES.values()}}
    for name, value in as_query(system).items():
        choices, prefix = _CHOICES.get(name, {}), name.partition("_")[0]
        was = None if value == preset[name] else choices.get(preset[name], _text(preset[name]))
        # With shared SRAM, the external memory only streams weights, in whole bursts.
        is_unused = prefix in unused.get(system.memory_mode, ()) or (
            name in ("external_burst_bytes", "external_write_latency_cycles")
            and system.memory_mode == "shared_sram"
        )
        control = Control(name, form.fields[name], _text(value), choices, was, is_unused)
        groups[MEMORIES.get(prefix, "NPU")].append(control)
    return groups
