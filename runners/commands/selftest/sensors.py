"""Reads each device's sensors, and compares them with the vendor's own program."""

from __future__ import annotations

import re
import subprocess
import time
from statistics import mean
from typing import Iterator

from runners.commands.selftest.report import SelftestOutcome, SelftestVerdict
from runners.devices.base import Device, DeviceWatcher
from runners.devices.jetson.device import JetsonDevice
from runners.devices.nvidia import NvidiaGpu
from runners.devices.system import program_output
from runners.tool_output.tegrastats import tegrastats_powers_w

# The tolerances are wide enough for readings taken at different moments, and narrow enough to catch
# a wrong unit, a missing rail or another card.
_POWER_TOLERANCE = 0.2
_TEMPERATURE_TOLERANCE_C = 5
_PERIOD_S = 0.25


def _query_nvidia_smi(gpu: NvidiaGpu, field: str) -> list[float]:
    query = (f"--id={gpu.uuid}", f"--query-gpu={field}", "--format=csv,noheader,nounits")
    answer = program_output("nvidia-smi", *query)
    return [float(answer)] if re.fullmatch(r"\d+(\.\d+)?", answer) else []


def _tegrastats_log(span_s: float) -> str:
    command = ["tegrastats", "--interval", str(round(_PERIOD_S * 1000))]
    try:
        output = subprocess.run(command, capture_output=True, timeout=span_s).stdout
    except subprocess.TimeoutExpired as stopped:  # It runs until it is stopped.
        output = stopped.stdout or b""
    except OSError:
        output = b""
    return output.decode(errors="replace")


def _vendor_powers_w(device: Device, span_s: float) -> list[float]:
    """Collects the vendor's readings, and returns no sooner than after `span_s`."""
    end_s, powers_w = time.monotonic() + span_s, []
    if isinstance(device, JetsonDevice) and span_s:
        rails = device.environment().get("power_rails") or []
        powers_w = tegrastats_powers_w(_tegrastats_log(span_s), rails)
    while time.monotonic() < end_s:
        if isinstance(device, NvidiaGpu):
            powers_w += _query_nvidia_smi(device, "power.draw")
        time.sleep(_PERIOD_S)
    return powers_w


def _compare_readings(
    runner_reading: float, vendor_readings: list[float], unit: str, tolerance: float
) -> tuple[SelftestVerdict, str]:
    """Judges whether the runner's reading agrees with the mean of the vendor's readings."""
    reading = f"The runner read {runner_reading:.1f} {unit}"
    if not vendor_readings:
        return "unchecked", f"{reading}. There is no second source for it here."
    agrees = abs(runner_reading - mean(vendor_readings)) <= tolerance
    detail = f"{reading}, and the vendor's program {mean(vendor_readings):.1f} {unit}."
    return ("pass" if agrees else "fail"), detail


def check_sensors(device: Device) -> Iterator[SelftestOutcome]:
    """Reads the sensors while the device is idle, when two programs should see the same."""
    with DeviceWatcher(device) as watch:
        start_s = time.time()
        vendor_powers_w = _vendor_powers_w(device, watch.busy_s)
        window_s = [start_s, time.time()]

    finding: tuple[SelftestVerdict, str]
    if watch.power_scope is None:
        finding = "skip", "No power sensor can be read. `doctor` says if one could be."
    elif (power_w := watch.power_w(window_s)) is None:
        finding = "fail", "The device has a power sensor, but it gave no figure."
    else:
        finding = _compare_readings(power_w, vendor_powers_w, "W", _POWER_TOLERANCE * power_w)
    yield SelftestOutcome(device.label, None, "power", *finding)

    temperature_c = watch.state().get("temperature_max_c")
    if temperature_c is None:
        finding = "skip", "The runner reads no temperature from this device."
    else:
        vendor_readings = (
            _query_nvidia_smi(device, "temperature.gpu") if isinstance(device, NvidiaGpu) else []
        )
        finding = _compare_readings(temperature_c, vendor_readings, "C", _TEMPERATURE_TOLERANCE_C)
    yield SelftestOutcome(device.label, None, "temperature", *finding)

    for warning in watch.warnings():
        yield SelftestOutcome(device.label, None, "health", "unchecked", warning)
