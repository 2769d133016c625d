"""A Jetson's power rails, and which of them add up to the module's power."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

from runners.devices.power import PowerSensor
from runners.devices.system import list_paths, read_int, read_text
from runners.protocol import PowerScope

# For each SoC, the sets of rails that cover a module once. Every other rail lies inside one of
# these, as VDDQ_VDD2_1V8AO does in VIN_SYS_5V0, or belongs to the carrier board.
MODULE_RAILS: dict[str, list[tuple[str, ...]]] = {
    "tegra210": [("POM_5V_IN",), ("VDD_IN",)],
    "tegra186": [("VDD_IN",)],
    "tegra194": [("GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"), ("VDD_IN",)],
    "tegra234": [("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"), ("VDD_IN",)],
    "tegra264": [("VIN",)],
}
# The monitor chips average over many conversions; this is a generous allowance for that.
_AVERAGING_S = 0.5


@dataclass(frozen=True)
class Rail:
    name: str
    # Their product is the power: one file of it, or one each of voltage and current.
    files: tuple[Path, ...]
    watts_per_unit: float

    def power_w(self) -> float | None:
        values = [value for value in map(read_int, self.files) if value is not None]
        return math.prod(values) * self.watts_per_unit if len(values) == len(self.files) else None


def monitor_chips(root: Path) -> list[Path]:
    """Found by name, since bus and hwmon numbers change from one release to the next."""
    chips = list_paths(root / "sys/bus/i2c/devices", "*")
    return [chip for chip in chips if read_text(chip / "name").startswith(("ina3221", "ina238"))]


def _rails(chip: Path) -> list[Rail]:
    if read_text(chip / "name") == "ina238":
        return [Rail("VIN", (path,), 1e-6) for path in list_paths(chip, "hwmon/*/power1_input")]
    rails = []
    # JetPack 4 gives milliwatts.
    for label in list_paths(chip, "iio:device*/rail_name_[0-2]"):
        power = label.with_name(f"in_power{label.name[-1]}_input")
        rails.append(Rail(read_text(label), (power,), 1e-3))
    # Later releases give millivolts and milliamperes.
    for label in list_paths(chip, "hwmon/hwmon*/in[1-3]_label"):
        files = tuple(label.with_name(f"{unit}{label.name[2]}_input") for unit in ("in", "curr"))
        rails.append(Rail(read_text(label), files, 1e-6))
    return rails


def module_rails(root: Path, soc: str) -> list[Rail]:
    """Empty unless a whole set can be read: part of one would pass for the module's power."""
    found = {rail.name: rail for chip in monitor_chips(root) for rail in _rails(chip)}
    for names in MODULE_RAILS[soc]:
        if all(name in found and found[name].power_w() is not None for name in names):
            return [found[name] for name in names]
    return []


def scope_of(first_rail: str) -> PowerScope:
    """Thor's one rail feeds the carrier board too."""
    return "system" if first_rail == "VIN" else "board"


def rail_sensor(rails: list[Rail]) -> PowerSensor | None:
    def total_w() -> float | None:
        powers_w = [power_w for rail in rails if (power_w := rail.power_w()) is not None]
        return sum(powers_w) if len(powers_w) == len(rails) else None

    if not rails:
        return None
    scope = scope_of(rails[0].name)
    return PowerSensor(
        scope, total_w, counts_energy=False, min_span_s=2.0, lag_s=_AVERAGING_S, period_s=0.2
    )
