"""What every kind of device tells the runner."""

from __future__ import annotations

from typing import Any

from runners.devices.power import PowerSensor


class UnavailableError(Exception):
    """Why no device of a kind can be used, as a clause: "no NVIDIA driver is loaded"."""


class Monitor:
    """Follows a device's health through one run. It is made before the worker starts."""

    # False where comparing the start with the end is enough, which spares the run a thread.
    needs_sampling = True

    def sample(self) -> None:
        pass

    def finish(self) -> None:
        pass

    def was_shared(self) -> bool:
        """Says whether another process gave the device work during the run."""
        return False

    def warnings(self) -> list[str]:
        """Free of readings, so that the same trouble in several processes is one warning."""
        return []

    def state(self) -> dict[str, Any]:
        return {}


class HeatAndClockMonitor(Monitor):
    """Gives every GPU's readings the same names in a result."""

    def __init__(self) -> None:
        self._temperatures_c: list[float] = []
        self._clocks_mhz: list[int] = []

    def state(self) -> dict[str, Any]:
        return {
            "temperature_max_c": max(self._temperatures_c, default=None),
            "gpu_clock_min_mhz": min(self._clocks_mhz, default=None),
            "gpu_clock_max_mhz": max(self._clocks_mhz, default=None),
        }


class Device:
    # Why a device that is present can't be used now, as a sentence with the fix.
    obstacle: str | None = None

    def __init__(self, kind: str, index: int, hardware_name: str, fingerprint: str) -> None:
        self.kind = kind
        self.index = index
        # As typed after --device.
        self.label = kind if kind == "cpu" else f"{kind}:{index}"
        self.hardware_name = hardware_name
        self.fingerprint = fingerprint

    def __repr__(self) -> str:
        return f"{self.label} ({self.hardware_name})"

    def variables(self) -> dict[str, str]:
        """For the worker's environment."""
        return {}

    def for_worker(self) -> dict[str, Any]:
        """`index` is the one to give the runtime, once `variables` are set."""
        return {"kind": self.kind, "index": self.index, "hardware_name": self.hardware_name}

    def options(self) -> dict[str, str]:
        """State that makes a different configuration, such as a power mode."""
        return {}

    def environment(self) -> dict[str, Any]:
        """JSON values, with None for what is unknown."""
        return {}

    def advice(self) -> list[str]:
        """What would spoil a measurement right now, each with its fix."""
        return []

    def power_sensor(self) -> PowerSensor | None:
        """None unless a sensor can be read now."""
        return None

    def monitors(self) -> list[Monitor]:
        return []
