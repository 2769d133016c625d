"""A Jetson's CPU, GPU and DLA cores as devices. They are one product, with one power supply."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from runners.devices.base import Device, Monitor, UnavailableError
from runners.devices.cpu import Cpu
from runners.devices.host import quota_advice
from runners.devices.jetson.board import Board, detect_board
from runners.devices.jetson.rails import module_rails, monitor_chips, rail_sensor
from runners.devices.jetson.state import GpuLoadMonitor, JetsonMonitor, clocks_locked, power_mode
from runners.devices.power import PowerSensor
from runners.devices.system import fingerprint, machine_id, read_text


class JetsonDevice(Device):
    def __init__(self, kind: str, index: int, board: Board, cpu: Cpu, root: Path) -> None:
        # Boards flashed from one image share a machine id.
        serial = read_text(root / "proc/device-tree/serial-number")
        identity = fingerprint(machine_id(root), serial, board.hardware_name, kind, str(index))
        super().__init__(kind, index, board.hardware_name, identity)
        self.board, self.cpu = board, cpu
        self._root = root

    def for_worker(self) -> dict[str, Any]:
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


def find_jetson_gpu(board: Board, cpu: Cpu, root: Path) -> list[Device]:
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
