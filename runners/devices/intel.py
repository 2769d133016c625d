"""Finds Intel's GPUs and NPUs in sysfs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from runners.devices.base import Device, PowerSensor, UnavailableError
from runners.devices.cpu import Cpu
from runners.devices.rapl import rapl_sensor
from runners.devices.system import (
    fingerprint,
    is_writable,
    list_paths,
    machine_id,
    read_int,
    read_text,
)

_INTEL_VENDOR_ID = "0x8086"
_INTEGRATED_GPU_ADDRESS = "0000:00:02.0"
# A card's energy counters in hwmon, by driver, with what each covers. The widest is first.
_CARD_COUNTERS = {
    "xe": (("energy1_input", "board"), ("energy2_input", "chip")),
    "i915": (("energy1_input", "chip"),),
}


def _driver_name(folder: Path) -> str | None:
    link = folder / "device/driver"
    return link.resolve().name if link.exists() else None


def _pci_address(folder: Path) -> str:
    return (folder / "device").resolve().name


class _IntelDevice(Device):
    def __init__(self, kind: str, index: int, node: Path, folder: Path, cpu: Cpu, root: Path):
        self._node, self._folder, self._cpu, self._root = node, folder, cpu, root
        self._pci_id = f"8086:{read_text(folder / 'device/device')[2:]}"
        self._is_integrated = kind == "npu" or _pci_address(folder) == _INTEGRATED_GPU_ADDRESS
        # The name must differ from the CPU's, or the two would be one point on a chart.
        if self._is_integrated:
            name = f"{cpu.environment['cpu']} integrated {kind.upper()}"
        else:
            name = f"Intel GPU {self._pci_id}"
        super().__init__(
            kind, index, name, fingerprint(machine_id(root), name, _pci_address(folder))
        )

    def environment(self) -> dict[str, Any]:
        return {"pci_id": self._pci_id, "kernel_driver": _driver_name(self._folder)}

    def power_sensor(self) -> PowerSensor | None:
        if self._is_integrated:
            return None if self._cpu.is_slice else rapl_sensor(self._root)
        for name, scope in _CARD_COUNTERS.get(_driver_name(self._folder) or "", ()):
            for path in list_paths(self._folder, f"device/hwmon/hwmon*/{name}"):
                if read_int(path):
                    return _card_sensor(path, scope)
        return None

    def advice(self) -> list[str]:
        advice = []
        if not is_writable(self._node):
            advice.append(
                f"This user can't open {self._node.name}. Run `sudo usermod -aG render $USER`, "
                "and log in again."
            )
        if not self.power_sensor():
            advice.append("Energy is not measured: no counter for this device can be read.")
        return advice


def _card_sensor(counter: Path, scope: str) -> PowerSensor:
    def energy_j() -> float | None:
        energy_uj = read_int(counter)
        return None if energy_uj is None else energy_uj / 1e6

    return PowerSensor(scope, energy_j, counts_energy=True, min_span_s=1.0, period_s=0.2)


def _make_devices(
    kind: str, folders: list[Path], dev_folder: str, cpu: Cpu, root: Path
) -> list[Device]:
    if not folders:
        raise UnavailableError(f"no Intel {kind.upper()} has a kernel driver loaded")
    # A container sees all of the host's devices in sysfs, but only its own in /dev.
    accessible = [folder for folder in folders if (root / dev_folder / folder.name).exists()]
    if not accessible:
        raise UnavailableError(
            f"/{dev_folder} is missing (a container needs `--device /{dev_folder}`)"
        )
    return [
        _IntelDevice(kind, index, root / dev_folder / folder.name, folder, cpu, root)
        for index, folder in enumerate(accessible)
    ]


def find_intel_gpus(cpu: Cpu, root: Path) -> list[Device]:
    folders = list_paths(root / "sys/class/drm", "renderD*")
    intel = [
        folder for folder in folders if read_text(folder / "device/vendor") == _INTEL_VENDOR_ID
    ]
    # OpenVINO numbers an integrated GPU 0, and so does this: it has the lowest address.
    return _make_devices("gpu", sorted(intel, key=_pci_address), "dev/dri", cpu, root)


def find_intel_npus(cpu: Cpu, root: Path) -> list[Device]:
    folders = list_paths(root / "sys/class/accel", "accel*")
    npus = [folder for folder in folders if _driver_name(folder) == "intel_vpu"]
    return _make_devices("npu", npus, "dev/accel", cpu, root)
