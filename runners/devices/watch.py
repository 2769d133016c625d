"""Follows a device's power and health while a worker is timed."""

from __future__ import annotations

import threading
import time
from typing import Any, Sequence

from runners.devices.base import Device, mean_power_w

_HEALTH_PERIOD_S = 0.5
# A failing driver can block a reading for good, and must not take the runner with it.
_STOP_DEADLINE_S = 5


class Watch:
    """Enter it before the worker starts, and leave it once the worker has ended."""

    def __init__(self, device: Device) -> None:
        self._sensor = device.power_sensor()
        self._monitors = device.monitors()
        self._readings: list[tuple[float, float]] = []
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._sample, name="watch", daemon=True)
        # How long calls must run back to back for a sound power figure.
        self.busy_s = self._sensor.busy_s if self._sensor else 0.0
        self.power_scope = self._sensor.scope if self._sensor else None

    def __enter__(self) -> Watch:
        if self._sensor or any(monitor.needs_sampling for monitor in self._monitors):
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        if self._thread.is_alive():
            self._thread.join(_STOP_DEADLINE_S)
        if not self._thread.is_alive():
            for monitor in self._monitors:
                monitor.finish()

    def _sample(self) -> None:
        health_due_s = 0.0
        while True:
            if self._sensor and (value := self._sensor.read()) is not None:
                self._readings.append((time.time(), value))
            if time.monotonic() >= health_due_s:
                health_due_s = time.monotonic() + _HEALTH_PERIOD_S
                for monitor in self._monitors:
                    monitor.sample()
            if self._stop.wait(self._sensor.period_s if self._sensor else _HEALTH_PERIOD_S):
                return

    def power_w(self, window_s: Sequence[float]) -> float | None:
        """Returns the mean power between two `time.time()` values, or None if it is unknown."""
        return mean_power_w(self._sensor, self._readings, window_s) if self._sensor else None

    def was_shared(self) -> bool:
        return any(monitor.was_shared() for monitor in self._monitors)

    def warnings(self) -> list[str]:
        return [warning for monitor in self._monitors for warning in monitor.warnings()]

    def state(self) -> dict[str, Any]:
        return {key: value for each in self._monitors for key, value in each.state().items()}
