"""The query that describes an Ethos-U system. What it leaves out is the preset's.

The estimate page's form, with the values that are in effect.

The fit check of a model on the site, with the compiler's errors that it has stored.
"""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any, get_args

from django import forms

from benchmarks_site.catalog.models import Model
from benchmarks_site.core.errors import Refusal
from benchmarks_site.core.query_fields import OneValue, one_of
from benchmarks_site.estimates.ethos_u.systems import (
    ACCELERATORS,
    DEFAULT_PRESET,
    PRESETS,
    Memory,
    MemoryMode,
    System,
)
from benchmarks_site.estimates.fit import FLOAT_BITS, SIZE_ERROR, Fit, Target, check_fit
from benchmarks_site.estimates.targets import find_target, parse_size
from benchmarks_site.fleet.roles import Role
from benchmarks_site.jobs.outlines import graph_of_model
from benchmarks_site.results.models import Result
from benchmarks_site.results.visibility import only_visible
from runners.protocol.result import MAX_COUNT, MAX_TEXT_CHARS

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


def compiler_log(given: str, model: Model | None, target: Target, role: Role) -> tuple[str, str]:
    """The log to go by, and words for where it is from: the one given, else the latest stored."""
    if model and target.rules == "ncs" and not given.strip():
        failures = only_visible(Result.objects.filter(status=Result.Status.FAILED), role).filter(
            series__model=model, series__hardware__name=target.name
        )
        for result in failures.order_by("-measured_at", "-id").iterator():
            if SIZE_ERROR.search(result.reason):
                return result.reason, f"result {result.uuid} of {result.measured_at:%Y-%m-%d}"
    return given, "the log"


class FitForm(forms.Form):
    target = forms.CharField(help_text="Hardware from the catalogue, or an Ethos-U.")
    precision = forms.ChoiceField(
        required=False,
        choices=[("", "its own"), *((name, name) for name in FLOAT_BITS)],
        help_text="By default, the file's or the target's own.",
    )
    batch = forms.IntegerField(required=False, min_value=1, max_value=MAX_COUNT)
    memory = forms.CharField(required=False, help_text="Such as 2MiB. An Ethos-U needs it.")
    shapes = forms.CharField(required=False, help_text="For dynamic inputs, such as ids=1x128.")
    log = forms.CharField(
        required=False,
        label="Compiler's error",
        help_text="From mvNCCompile. By default, the latest that was imported.",
    )

    def clean_memory(self) -> int | None:
        try:
            return parse_size(self.cleaned_data["memory"]) if self.cleaned_data["memory"] else None
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None

    def fit(self, model: Model, role: Role) -> Fit:
        """Raises Refusal."""
        given: dict[str, Any] = self.cleaned_data
        try:
            target = find_target(given["target"], given["memory"], role)
            graph = graph_of_model(model, role, given["shapes"])
            log, log_source = compiler_log(given["log"], model, target, role)
            precision = given["precision"] or None
            return check_fit(graph, target, precision, given["batch"], log, log_source)
        except ValueError as error:
            raise Refusal("target", str(error)) from None
