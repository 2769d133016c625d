"""What this machine has, as the site is told."""

from __future__ import annotations

from pathlib import Path

from runners import __version__
from runners.agent.errors import one_line
from runners.benchmark.interpreters import Interpreters
from runners.devices.base import Device
from runners.devices.discovery import find_devices
from runners.devices.system import ROOT, fingerprint, machine_id, read_text
from runners.protocol.job import (
    JOB_SCHEMA_VERSION,
    NEWEST_JOB_VERSION,
    AnnouncedDevice,
    Announcement,
)
from runners.protocol.result import MAX_NAME_CHARS
from runners.worker.runtimes import RUNTIMES

# Of a device's environment, what can change its speed but is the same after a reboot. The site
# reruns watched sweeps when one changes, so governors, clocks and power limits are left out.
SOFTWARE = ("os", "gpu_driver", "gpu_driver_cuda", "l4t", "jetpack", "kernel_driver")


def describe(device: Device, interpreters: Interpreters) -> AnnouncedDevice:
    runtimes, problems = {}, {}
    for name in (name for name, runtime in RUNTIMES.items() if device.kind in runtime.device_kinds):
        found = interpreters.installation(name)
        if found.problem:
            problems[name] = one_line(found.problem)
        elif device.kind not in found.device_kinds:
            problems[name] = one_line(f"This build of {name} {found.version} can't use it.")
        else:
            runtimes[name] = one_line(found.version or "unknown", MAX_NAME_CHARS)
    environment = device.environment()
    return AnnouncedDevice(
        device.kind,
        device.index,
        device.hardware_name,
        device.fingerprint,
        runtimes,
        {n: one_line(str(environment[n]), MAX_NAME_CHARS) for n in SOFTWARE if environment.get(n)},
        problems,
        one_line(device.obstacle) if device.obstacle else None,
        # A Jetson's GPU has the board's memory.
        environment.get("memory_bytes" if "soc" in environment else "gpu_memory_bytes") or None,
    )


def machine_key(root: Path) -> str:
    # Boards flashed from one image share a machine id, and would unplug each other's devices.
    serial = read_text(root / "proc/device-tree/serial-number")
    return fingerprint("machine", machine_id(root), *filter(None, [serial]))


def take_inventory(interpreters: Interpreters) -> Announcement:
    """Imports each runtime in a worker, so hold the machine's lock."""
    devices = [describe(device, interpreters) for device in find_devices()]
    return Announcement(
        JOB_SCHEMA_VERSION, __version__, machine_key(ROOT), devices, NEWEST_JOB_VERSION
    )
