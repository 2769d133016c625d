"""Finds which Jetson this is, and offers its CPU, GPU and DLA cores as devices.

The three are one product with one power supply, so they share a name and a power sensor.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runners.devices.base import Device, Monitor, PowerSensor, UnavailableError
from runners.devices.cpu import Cpu, quota_advice
from runners.devices.jetson.sensors import (
    GpuLoadMonitor,
    JetsonMonitor,
    clocks_locked,
    module_rails,
    monitor_chips,
    power_mode,
    rail_sensor,
)
from runners.devices.system import fingerprint, machine_id, program_output, read_text
from runners.worker.messages import DeviceRequest

_COMPUTE_CAPABILITIES = {
    "tegra210": (5, 3),
    "tegra186": (6, 2),
    "tegra194": (7, 2),
    "tegra234": (8, 7),
    "tegra264": (11, 0),
}
# These ids are in /sys/devices/soc0, which a container sees even where the device tree is masked.
_SOC_IDS = {
    "33": "tegra210",
    "24": "tegra186",
    "25": "tegra194",
    "35": "tegra234",
    "38": "tegra264",
}

# Each row has a pattern for the device tree's `compatible`, the module's name and its number of DLA
# cores. The first match wins. The tree's `model` can't be used: it names the carrier board, so an
# Orin NX can call itself an Orin Nano.
MODULES = (
    (r"p3448-0003|p3541|p3542|jetson-nano-2gb", "Nano 2GB", 0),
    (r"p3448|p3450|jetson-nano", "Nano", 0),
    (r"p2371-2180|jetson-cv|jetson-tx1", "TX1", 0),
    (r"p3636", "TX2 NX", 0),
    (r"p3489-0888|p2771-0888|nvidia,lightning", "TX2 4GB", 0),
    (r"p3489|nvidia,storm", "TX2i", 0),
    (r"p3310|p2771|nvidia,quill", "TX2", 0),
    (r"p3668-0003", "Xavier NX 16GB", 2),
    (r"p3668", "Xavier NX", 2),
    (r"p2888-0008|jetson-xavier-industrial", "AGX Xavier Industrial", 2),
    (r"p2888|p2972|jetson-xavier", "AGX Xavier", 2),
    (r"p3767-0000", "Orin NX 16GB", 2),
    (r"p3767-0001", "Orin NX 8GB", 1),
    (r"p3767-0004", "Orin Nano 4GB", 0),
    (r"p3767-000[35]-super", "Orin Nano Super", 0),
    (r"p3767-000[35]", "Orin Nano 8GB", 0),
    (r"p3701-0004", "AGX Orin 32GB", 2),
    (r"p3701-0005", "AGX Orin 64GB", 2),
    (r"p3701", "AGX Orin", 2),
    (r"p3834-0008", "AGX Thor", 0),
)
# The first L4T release of each JetPack, newest first.
_JETPACKS = (
    ((38, 0, 0), "7"),
    ((36, 4, 3), "6.2"),
    ((36, 4, 0), "6.1"),
    ((36, 0, 0), "6.0"),
    ((35, 2, 0), "5.1"),
    ((34, 0, 0), "5.0"),
    ((32, 6, 0), "4.6"),
    ((32, 5, 0), "4.5"),
    ((32, 4, 0), "4.4"),
    ((31, 0, 0), "4"),
)


@dataclass(frozen=True)
class JetsonBoard:
    """This identifies a Jetson module. `l4t` is its release of Linux for Tegra."""

    hardware_name: str
    soc: str
    is_known_module: bool
    dla_cores: int
    l4t: tuple[int, ...] | None

    @property
    def compute_capability(self) -> tuple[int, int]:
        return _COMPUTE_CAPABILITIES[self.soc]

    @property
    def jetpack(self) -> str | None:
        return next((name for first, name in _JETPACKS if (self.l4t or ()) >= first), None)


def _l4t_release(root: Path) -> tuple[int, ...] | None:
    release = read_text(root / "etc/nv_tegra_release")
    match = re.search(r"R(\d+) \(release\), REVISION: (\d+)(?:\.(\d+))?", release) or re.match(
        r"(\d+)\.(\d+)(?:\.(\d+))?",
        program_output("dpkg-query", "--show", "--showformat=${Version}", "nvidia-l4t-core"),
    )
    return tuple(map(int, match.groups("0"))) if match else None


def detect_board(root: Path) -> JetsonBoard | None:
    """Returns the Jetson that this machine is, or None if it is not one."""
    compatible = read_text(root / "proc/device-tree/compatible")
    soc = next((soc for soc in _COMPUTE_CAPABILITIES if f"nvidia,{soc}" in compatible), None)
    if soc is None and read_text(root / "sys/devices/soc0/family") == "Tegra":
        soc = _SOC_IDS.get(read_text(root / "sys/devices/soc0/soc_id"))
    if soc is None:
        return None
    for pattern, module, dla_cores in MODULES:
        if re.search(pattern, compatible):
            return JetsonBoard(f"NVIDIA Jetson {module}", soc, True, dla_cores, _l4t_release(root))
    # Every Xavier has both cores; which Orins have any depends on the module.
    dla_cores = 2 if soc == "tegra194" else 0
    return JetsonBoard(
        f"NVIDIA Jetson (unknown {soc} module)", soc, False, dla_cores, _l4t_release(root)
    )


class JetsonDevice(Device):
    def __init__(self, kind: str, index: int, board: JetsonBoard, cpu: Cpu, root: Path) -> None:
        # Boards flashed from one image share a machine id.
        serial = read_text(root / "proc/device-tree/serial-number")
        identity = fingerprint(machine_id(root), serial, board.hardware_name, kind, str(index))
        super().__init__(kind, index, board.hardware_name, identity)
        self.board, self.cpu = board, cpu
        self._root = root

    def for_worker(self) -> DeviceRequest:
        facts = super().for_worker()
        if self.kind != "cpu":
            facts["compute_capability"] = list(self.board.compute_capability)
        return facts

    def options(self) -> dict[str, str]:
        mode = power_mode(self._root)
        options = {"power_mode": mode[0]} if mode else {}
        if clocks_locked(self._root):
            options["clocks"] = "locked"
        # The name stays the board's, so this is what keeps a part of its CPU apart from the whole.
        if self.kind == "cpu" and self.cpu.is_slice:
            options["vcpus"] = f"{self.cpu.vcpus:g}"
        return options

    def environment(self) -> dict[str, Any]:
        mode_name, mode_id = power_mode(self._root) or (None, None)
        rails = module_rails(self._root, self.board.soc)
        return {
            **self.cpu.environment,
            "soc": self.board.soc,
            "compute_capability": ".".join(map(str, self.board.compute_capability)),
            "l4t": ".".join(map(str, self.board.l4t or ())) or None,
            "jetpack": self.board.jetpack,
            "power_mode": mode_name,
            "power_mode_id": mode_id,
            "clocks_locked": clocks_locked(self._root),
            "power_rails": [rail.name for rail in rails] or None,
        }

    def power_sensor(self) -> PowerSensor | None:
        return rail_sensor(module_rails(self._root, self.board.soc))

    def monitors(self) -> list[Monitor]:
        monitors: list[Monitor] = [JetsonMonitor(self._root)]
        return [*monitors, GpuLoadMonitor(self._root)] if self.kind == "cuda" else monitors

    def advice(self) -> list[str]:
        advice = [*quota_advice(self.cpu), *self._power_advice()]
        if not self.board.is_known_module:
            advice.append(
                "The device tree does not say which Jetson this is, so results get no price. In "
                "Docker, add `--security-opt systempaths=unconfined`, or run outside it."
            )
        if power_mode(self._root) is None:
            advice.append(
                "The power mode is unknown, so results from different modes would be mixed. In a "
                "container, mount /var/lib/nvpmodel/status and /etc/nvpmodel.conf."
            )
        if clocks_locked(self._root) is False:
            advice.append("The clocks follow the load. Run `sudo jetson_clocks` after each boot.")
        monitor = JetsonMonitor(self._root)
        if monitor.is_hot():
            advice.append("The board is being slowed by heat. Let it cool, and check its fan.")
        if monitor.supply_alarms():
            advice.append(
                "Overcurrent or undervoltage has slowed the board since it booted. Use a stronger "
                "power supply, or a lower mode (`sudo nvpmodel -m ID`)."
            )
        return advice

    def _power_advice(self) -> list[str]:
        if self.power_sensor():
            return []
        chips = " ".join(f"/{chip.relative_to(self._root)}/" for chip in monitor_chips(self._root))
        if not chips:
            return ["Energy is not measured: this board has no power sensor."]
        return [
            "Energy is not measured: the module's rails can't be read. If only root may read "
            f"them, run `sudo chmod -R a+rX {chips}` after each boot."
        ]


def find_jetson_gpu(board: JetsonBoard, cpu: Cpu, root: Path) -> list[Device]:
    setting = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
    first = setting.partition(",")[0].strip()
    if first != "0" and not first.startswith("GPU-"):
        raise UnavailableError(f"CUDA_VISIBLE_DEVICES={setting!r} hides the GPU")
    return [JetsonDevice("cuda", 0, board, cpu, root)]


def find_dla_cores(cpu: Cpu, root: Path) -> list[Device]:
    board = detect_board(root)
    if board is None or not board.dla_cores:
        raise UnavailableError("only Jetson Xavier, AGX Orin and Orin NX have DLA cores")
    return [JetsonDevice("dla", core, board, cpu, root) for core in range(board.dla_cores)]
