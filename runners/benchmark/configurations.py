"""Which configurations a command asks for, and which of them can't be run."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import product
from typing import Iterator, Mapping, Sequence

from runners.devices.base import Device
from runners.tool_output.kernels import NARROWEST_FIRST
from runners.worker.runtimes import AUTO_TUNING, RUNTIMES
from runners.worker.runtimes.spec import RunSettings, RuntimeSpec, VersionQuery

_DECLARED = {p for spec in RUNTIMES.values() for kind in spec.precisions.values() for p in kind}
PRECISIONS = tuple(sorted(_DECLARED, key=NARROWEST_FIRST.index, reverse=True))
FUSION_LEVELS = tuple(dict.fromkeys(x for r in RUNTIMES.values() for x in r.fusion_levels))


def _default_precision(spec: RuntimeSpec, device_kind: str) -> str | None:
    """Returns None if the device can run a model in the file's own precision."""
    precisions = spec.precisions.get(device_kind, ["fp32"])
    return None if "fp32" in precisions else precisions[0]


def _where_supported(precision: str) -> str:
    kinds_by_runtime = {
        name: [kind for kind, precisions in spec.precisions.items() if precision in precisions]
        for name, spec in RUNTIMES.items()
    }
    places = (
        f"{name} on {' or '.join(kinds)}" for name, kinds in kinds_by_runtime.items() if kinds
    )
    return f"{precision} is for {', and '.join(places)}."


def _applies(spec: RuntimeSpec, name: str, device_kind: str) -> bool:
    """An option that the table lacks stays in the configuration, to be refused by name."""
    option = spec.find_option(name)
    return option is None or option.applies_to(device_kind)


def _is_default(spec: RuntimeSpec, name: str, value: str) -> bool:
    option = spec.find_option(name)
    return option is not None and option.values[:1] == (value,)


def times_itself(runtime: str) -> str:
    return (
        f"{runtime} runs in {RUNTIMES[runtime].timing_program}, which times itself "
        "back to back, so it can't be timed under load."
    )


@dataclass(frozen=True)
class Configuration:
    """One way to run a model. None leaves a choice to the model, the device or the runtime."""

    runtime: str
    device: Device
    precision: str | None = None
    batch: int | None = None
    threads: int | None = None
    fusion: str | None = None
    tune_trials: int | str = 0
    options: Mapping[str, str] = field(default_factory=dict)
    profile: bool = False
    # Requests a second. With none, calls run back to back.
    rate_per_s: float | None = None

    @property
    def spec(self) -> RuntimeSpec:
        return RUNTIMES[self.runtime]

    @property
    def settings(self) -> RunSettings:
        return RunSettings(self.device.kind, self.precision, self.fusion, self.options)

    def asked(self) -> dict[str, str | int | float | bool]:
        """Returns the options that make it a configuration of its own on the site."""
        chosen = {"threads": self.threads, "fusion": self.fusion, "tune": self.tune_trials}
        return {**{name: value for name, value in chosen.items() if value}, **self.options}

    def obstacle(self, file_precision: str) -> str | None:
        """Says why it can't be run, if that is known without trying."""
        runtime, kind = self.spec, self.device.kind
        if kind not in runtime.device_kinds:
            return f"{self.runtime} runs on {', '.join(runtime.device_kinds)}, and not on {kind}."
        if self.rate_per_s and runtime.times_itself:
            return times_itself(self.runtime)
        if self.fusion and self.fusion not in runtime.fusion_levels:
            levels = ", ".join(runtime.fusion_levels)
            return f"{self.runtime} has no fusion level {self.fusion}. It has: {levels}."
        if reason := runtime.unsupported_reason(self.settings):
            return reason
        precisions = runtime.precisions[kind]
        if "fp32" not in precisions and self.precision not in precisions:
            return f"A {kind} device computes only in {' or '.join(precisions)}."
        if self.precision is None or self.precision == file_precision:
            return None
        if self.precision not in precisions:
            return _where_supported(self.precision)
        if file_precision != "fp32":
            return f"This file is {file_precision}, and only an fp32 file can be converted."
        return None

    def version_obstacle(self, version: VersionQuery) -> str | None:
        """Says why the installed release of the runtime can't run it."""
        return self.spec.version_problem(self.settings, version)

    def variant_name(self, file_precision: str, version: VersionQuery) -> str | None:
        """Names the converted file that it needs, if it needs one."""
        return self.spec.variant(self.settings, file_precision, version)

    def conversion(self, variant: str) -> str:
        """Returns how that variant is to be made for this runtime."""
        takes_dynamic = self.device.kind in self.spec.dynamic_int8_kinds
        return "int8-static" if variant == "int8" and not takes_dynamic else variant


@dataclass(frozen=True)
class Sweep:
    targets: Sequence[tuple[str, Device]]
    precisions: Sequence[str | None] = (None,)
    batches: Sequence[int | None] = (None,)
    threads: Sequence[int | None] = (None,)
    fusions: Sequence[str | None] = (None,)
    tune_trials: Sequence[int | str] = (AUTO_TUNING,)
    # By runtime, and then by name.
    options: Mapping[str, Mapping[str, Sequence[str]]] = field(default_factory=dict)
    profile: bool = False
    rates_per_s: Sequence[float | None] = (None,)

    def configurations(self) -> Iterator[Configuration]:
        """Yields every combination. A setting multiplies only the targets that it applies to."""
        for runtime, device in self.targets:
            spec = RUNTIMES[runtime]
            options = {
                name: values
                for name, values in self.options.get(runtime, {}).items()
                if _applies(spec, name, device.kind)
            }
            default_precision = _default_precision(spec, device.kind)
            for precision, batch, threads, fusion, trials, values, rate in product(
                [precision or default_precision for precision in self.precisions],
                self.batches,
                self.threads if device.kind == "cpu" else [None],
                self.fusions,
                self.tune_trials if spec.tunes else [0],
                product(*options.values()),
                self.rates_per_s,
            ):
                chosen = dict(pair for pair in zip(options, values) if not _is_default(spec, *pair))
                settings = (precision, batch, threads, fusion, trials, chosen)
                yield Configuration(runtime, device, *settings, self.profile, rate)
