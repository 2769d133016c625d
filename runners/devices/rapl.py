"""Reads the RAPL energy counters of Intel and AMD processors."""

from __future__ import annotations

from pathlib import Path

from runners.devices.base import PowerSensor
from runners.devices.system import list_paths, read_int, read_text


def package_zones(root: Path) -> list[Path]:
    """Returns the zone of each CPU package.

    Other zones would be counted twice: `core` and `uncore` lie inside a package, and `psys` and
    `intel-rapl-mmio` overlap it.
    """
    zones = list_paths(root / "sys/class/powercap", "intel-rapl:*")
    return [zone for zone in zones if read_text(zone / "name").startswith("package")]


class _EnergyCounter:
    """Sums the packages into one count that never wraps."""

    def __init__(self, zones: list[Path]) -> None:
        self._ranges_uj = {zone: read_int(zone / "max_energy_range_uj") or 0 for zone in zones}
        self._last_uj: dict[Path, int] = {}
        self._total_uj = 0

    def energy_j(self) -> float | None:
        for zone, range_uj in self._ranges_uj.items():
            now_uj = read_int(zone / "energy_uj")
            if now_uj is None:
                return None
            step_uj = now_uj - self._last_uj.get(zone, now_uj)
            self._total_uj += step_uj + range_uj if step_uj < 0 else step_uj
            self._last_uj[zone] = now_uj
        return self._total_uj / 1e6


def rapl_sensor(root: Path) -> PowerSensor | None:
    """Returns a sensor for all the CPU packages, or None if the counters can't be read."""
    zones = package_zones(root)
    counter = _EnergyCounter(zones)
    if not zones or counter.energy_j() is None:
        return None
    return PowerSensor("chip", counter.energy_j, counts_energy=True, min_span_s=1.0, period_s=0.2)
