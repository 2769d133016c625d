"""Follows a card's clocks, heat and other users."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Any

from runners.devices.base import HeatAndClockMonitor
from runners.devices.nvidia.nvml import Handle
from runners.devices.system import read_text

_GPU_SENSOR = 0
SM_CLOCK, MEMORY_CLOCK = 1, 2
# The bits of nvmlClocksEventReasons in nvml.h. Idling and clocks that were set are no trouble.
_IDLE, _POWER_CAP = 0x01, 0x04
_SLOWDOWNS = {
    _POWER_CAP: "its power limit",
    0x20 | 0x40: "heat",
    0x80: "its power supply",
}
# Set along with the last two, and by old cards that can't say which it was.
_HARDWARE_SLOWDOWN = 0x08
# A desktop that is only being displayed stays below this share of the GPU's time.
_MAX_OTHER_USE_PERCENT = 10


def slowdown_bits(card: Handle) -> int:
    bits: int = card.get("CurrentClocksEventReasons CurrentClocksThrottleReasons") or 0
    # A cap on a card that has no work slows nothing.
    return bits & ~_POWER_CAP if bits & _IDLE else bits


def slowdown_causes(bits: int) -> list[str]:
    causes = [cause for mask, cause in _SLOWDOWNS.items() if bits & mask]
    if bits & _HARDWARE_SLOWDOWN and not bits & (0x40 | 0x80):
        causes.append("heat or its power supply")
    return causes


def _is_ours(pid: int) -> bool:
    while pid > 1 and pid != os.getpid():
        # The parent follows the state, after a name that may itself hold brackets.
        fields = read_text(Path(f"/proc/{pid}/stat")).rpartition(")")[2].split()
        pid = int(fields[1]) if len(fields) > 1 else 0
    return pid == os.getpid()


class GpuMonitor(HeatAndClockMonitor):
    def __init__(self, card: Handle, instance: Handle) -> None:
        super().__init__()
        self._card, self._instance = card, instance
        self._earlier = instance.process_ids("Compute") or set()
        self._ours: set[int] = set()
        self._most_others: int | None = None
        self._slowdown_bits = 0
        self._read_until_us = int(time.time() * 1e6)
        # None until the driver has said how much each process uses, which not every card can.
        self._others_worked: bool | None = None

    def sample(self) -> None:
        self._slowdown_bits |= slowdown_bits(self._card)
        temperature_c = self._card.get("Temperature TemperatureV", _GPU_SENSOR)
        if temperature_c is not None:
            self._temperatures_c.append(temperature_c)
        pids = self._instance.process_ids("Compute")
        if pids is not None:
            self._most_others = max(self._most_others or 0, self._count_others(pids))
        self._sample_use((pids or set()) | (self._instance.process_ids("Graphics") or set()))
        # With nobody on the card, its clock says nothing about the run.
        if pids != set() and (clock_mhz := self._card.get("ClockInfo", SM_CLOCK)):
            self._clocks_mhz.append(clock_mhz)

    def _sample_use(self, pids: set[int]) -> None:
        readings = self._instance.get("ProcessUtilization", self._read_until_us)
        if not readings:
            return
        self._read_until_us = max(reading.timeStamp for reading in readings)
        # Only those still on the card count, since the worker before this one may be listed.
        working = pids & {each.pid for each in readings if each.smUtil > _MAX_OTHER_USE_PERCENT}
        self._others_worked = self._others_worked or self._count_others(working) > 0

    def was_shared(self) -> bool:
        """A process that is known only to hold memory, as an idle notebook does, is harmless."""
        return bool(self._most_others) if self._others_worked is None else self._others_worked

    def _count_others(self, pids: set[int]) -> int:
        # Remembered, because a worker that is ending leaves /proc before it leaves the card.
        self._ours |= {pid for pid in pids - self._ours if _is_ours(pid)}
        others = pids - self._ours
        # In a container NVML may give the host's numbers, so that the worker can't be recognised.
        # It must then be one of those that arrived after we began to watch.
        hides_worker = not self._ours and bool(others - self._earlier)
        return len(others) - hides_worker

    def warnings(self) -> list[str]:
        causes = slowdown_causes(self._slowdown_bits)
        return [f"The GPU was slowed by {cause} during the run." for cause in causes]

    def state(self) -> dict[str, Any]:
        return {**super().state(), "gpu_other_processes": self._most_others}
