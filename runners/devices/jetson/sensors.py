"""Reads a Jetson's power rails, power mode, clocks and heat."""

from __future__ import annotations

import math
import re
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from runners.devices.base import HeatAndClockMonitor, Monitor, PowerSensor
from runners.devices.system import list_paths, program_output, read_int, read_text
from runners.tool_output.tegrastats import MODULE_RAILS, scope_of

# The monitor chips average over many conversions; this is a generous allowance for that.
_AVERAGING_S = 0.5
_GPU_NODE = re.compile(r"\w+\.(gpu|gp10b|gv11b|ga10b)|gpu-gpc-0")
# Cooling devices that work by lowering a clock, which leaves out the fan.
_THROTTLER = re.compile(r"cpufreq|devfreq|-balanced$|-throttle-alert$")
# The driver gives the GPU's load in tenths of a percent, as of its last few milliseconds.
_MAX_OTHER_LOAD_PER_MILLE, _LOAD_READINGS, _LOAD_PERIOD_S = 200, 5, 0.03


@dataclass(frozen=True)
class Rail:
    """This is one power rail that a monitor chip measures."""

    name: str
    # The power is the product of these files' values: either one for power, or one each for voltage
    # and current.
    files: tuple[Path, ...]
    watts_per_unit: float

    def power_w(self) -> float | None:
        values = [value for value in map(read_int, self.files) if value is not None]
        return math.prod(values) * self.watts_per_unit if len(values) == len(self.files) else None


def monitor_chips(root: Path) -> list[Path]:
    """Finds the power monitor chips by name, since bus and hwmon numbers vary by release."""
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
    """Returns the rails that add up to the module's power, or none if any can't be read.

    A partial sum would be mistaken for the whole module's power.
    """
    found = {rail.name: rail for chip in monitor_chips(root) for rail in _rails(chip)}
    for names in MODULE_RAILS[soc]:
        if all(name in found and found[name].power_w() is not None for name in names):
            return [found[name] for name in names]
    return []


def rail_sensor(rails: list[Rail]) -> PowerSensor | None:
    """Returns a sensor for the sum of these rails, or None if there are none."""

    def total_w() -> float | None:
        powers_w = [power_w for rail in rails if (power_w := rail.power_w()) is not None]
        return sum(powers_w) if len(powers_w) == len(rails) else None

    if not rails:
        return None
    scope = scope_of(rails[0].name)
    return PowerSensor(
        scope, total_w, counts_energy=False, min_span_s=2.0, lag_s=_AVERAGING_S, period_s=0.2
    )


def power_mode(root: Path) -> tuple[str, int] | None:
    """Returns the mode's name and id, since id 0 is MAXN on one board and 15W on another."""
    program_match = re.search(
        r"NV Power Mode: *(\S.*?)\s*\n\s*(\d+)", program_output("nvpmodel", "-q")
    )
    if program_match:
        return program_match.group(1), int(program_match.group(2))
    # On some releases the program needs root, but these files don't.
    status_match = re.search(r"pmode:(\d+)", read_text(root / "var/lib/nvpmodel/status"))
    if status_match is None:
        return None
    mode_id = int(status_match.group(1))
    pattern = rf"^\s*< *POWER_MODEL +ID={mode_id} +NAME=([^\s>]+)"
    name_match = re.search(pattern, read_text(root / "etc/nvpmodel.conf"), re.MULTILINE)
    return name_match.group(1) if name_match else f"mode {mode_id}", mode_id


def _gpu_node(root: Path) -> Path | None:
    nodes = list_paths(root / "sys/class/devfreq", "*")
    return next((node for node in nodes if _GPU_NODE.fullmatch(node.name)), None)


def clocks_locked(root: Path) -> bool | None:
    """Says whether the CPUs' and the GPU's clocks are locked. Only root may read the memory's."""
    ranges = [
        (read_int(cpu / "cpufreq/scaling_min_freq"), read_int(cpu / "cpufreq/scaling_max_freq"))
        for cpu in list_paths(root / "sys/devices/system/cpu", "cpu[0-9]*")
        if read_text(cpu / "online") != "0"
    ]
    gpu = _gpu_node(root)
    ranges.append((read_int(gpu / "min_freq"), read_int(gpu / "max_freq")) if gpu else (None, None))
    if any(low and high and low != high for low, high in ranges):
        return False
    return True if all(low and high for low, high in ranges) else None


class GpuLoadMonitor(Monitor):
    """This looks for other users of the GPU just before and after a run.

    The driver does not say which process causes the load, so a reading means something only while
    the worker is not running.
    """

    needs_sampling = False

    def __init__(self, root: Path) -> None:
        self._gpu = _gpu_node(root)
        self._was_busy = self._is_busy()

    def _is_busy(self) -> bool:
        if self._gpu is None or read_int(self._gpu / "device/load") is None:
            return False
        loads = []
        for _ in range(_LOAD_READINGS):
            time.sleep(_LOAD_PERIOD_S)
            loads.append(read_int(self._gpu / "device/load") or 0)
        return median(loads) > _MAX_OTHER_LOAD_PER_MILLE

    def finish(self) -> None:
        self._was_busy = self._was_busy or self._is_busy()

    def was_shared(self) -> bool:
        return self._was_busy


class JetsonMonitor(HeatAndClockMonitor):
    """This follows a Jetson's temperature, GPU clock and power supply alarms."""

    def __init__(self, root: Path) -> None:
        super().__init__()
        thermal = root / "sys/devices/virtual/thermal"
        # The PMIC's zone is a constant, not a reading.
        self._zones = [
            zone
            for zone in list_paths(thermal, "thermal_zone*")
            if "pmic" not in read_text(zone / "type").lower()
        ]
        self._throttlers = [
            cooler
            for cooler in list_paths(thermal, "cooling_device*")
            if _THROTTLER.search(read_text(cooler / "type"))
        ]
        self._alarm_counters = list_paths(root / "sys/class/hwmon", "hwmon*/oc[0-9]_event_cnt")
        self._alarms_before = self._alarms_after = self.supply_alarms()
        self._gpu = _gpu_node(root)
        self._was_hot = False

    def supply_alarms(self) -> int:
        """Counts the alarms since boot for overcurrent or undervoltage. Each slowed the clocks."""
        return sum(read_int(counter) or 0 for counter in self._alarm_counters)

    def is_hot(self) -> bool:
        return any(read_int(cooler / "cur_state") for cooler in self._throttlers)

    def sample(self) -> None:
        self._was_hot |= self.is_hot()
        for zone in self._zones:
            millidegrees = read_int(zone / "temp")
            # A zone that is switched off reads -256 degrees.
            if millidegrees is not None and millidegrees > -100_000:
                self._temperatures_c.append(millidegrees / 1000)
        if self._gpu and (clock_hz := read_int(self._gpu / "cur_freq")):
            self._clocks_mhz.append(round(clock_hz / 1e6))

    def finish(self) -> None:
        self._alarms_after = self.supply_alarms()

    def warnings(self) -> list[str]:
        warnings = ["The Jetson was slowed by heat during the run."] if self._was_hot else []
        if self._alarms_after > self._alarms_before:
            warnings.append("The Jetson was slowed by overcurrent or undervoltage during the run.")
        return warnings
