"""Pairs the runtimes that were asked for with devices."""

from __future__ import annotations

from typing import Sequence

from runners.benchmark.interpreters import Interpreters
from runners.devices.base import Device
from runners.devices.discovery import select_device
from runners.errors import RunnerError
from runners.terminal import say
from runners.worker.runtimes import RUNTIMES

ALL = "all"
# With no --device, the first of these that a runtime can drive.
_PREFERRED_KINDS = ("cuda", "myriad", "cpu")


def choose_targets(
    runtimes: Sequence[str],
    labels: Sequence[str],
    devices: list[Device],
    interpreters: Interpreters,
) -> list[tuple[str, Device]]:
    """What the user named is tried, and may fail. What was left to us must be able to run."""

    def can_drive(runtime: str, device: Device) -> bool:
        # The table is asked first, because asking the installation starts a process.
        return (
            device.kind in RUNTIMES[runtime].device_kinds
            and device.kind in interpreters.installation(runtime).device_kinds
        )

    def best_device(runtime: str) -> Device:
        ranked = [d for kind in _PREFERRED_KINDS for d in devices if d.kind == kind]
        best = next(d for d in ranked if d.kind == "cpu" or can_drive(runtime, d))
        for passed in ranked[: ranked.index(best)]:
            if passed.kind in RUNTIMES[runtime].device_kinds:
                say(f"Found {passed!r}, but this {runtime} can't use it. `doctor` says why.")
        return best

    named = [select_device(label, devices) for label in labels if label != ALL]
    targets = []
    for runtime in RUNTIMES if ALL in runtimes else runtimes:
        for device in devices if ALL in labels else dict.fromkeys(named or [best_device(runtime)]):
            if ALL not in (*runtimes, *labels) or can_drive(runtime, device):
                targets.append((runtime, device))
    if not targets:
        raise RunnerError(
            "No installed runtime can use those devices. See: paretoboard-runner doctor"
        )
    return targets
