"""Finds Intel's Neural Compute Sticks by their USB ids. They have no power sensor."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from runners.devices.base import Device, UnavailableError
from runners.devices.system import (
    fingerprint,
    is_writable,
    list_paths,
    machine_id,
    read_int,
    read_text,
)
from runners.worker.messages import DeviceRequest

_MOVIDIUS_VENDOR_ID = "03e7"
_PRODUCTS = {
    "2150": ("Intel Neural Compute Stick", "ma2450"),
    "2485": ("Intel Neural Compute Stick 2", "ma2480"),
    # Both sticks take this id once a program has loaded their firmware.
    "f63b": ("Intel Movidius stick (in use)", None),
}
_USB_3_MBIT_S = 5000


class MyriadStick(Device):
    def __init__(self, index: int, folder: Path, product: str, root: Path) -> None:
        name, self.chip = _PRODUCTS[product]
        # Linux's "3-1.2" is OpenVINO's "3.1.2": the bus, then the ports on the way.
        self.usb_port = folder.name.replace("-", ".")
        # A stick has no serial number until it is booted, so its port identifies it.
        super().__init__("myriad", index, name, fingerprint(machine_id(root), name, self.usb_port))
        self._folder, self._root = folder, root
        if self.chip is None:
            self.unavailable_reason = (
                "Another program has booted the stick. Stop it, or replug the stick."
            )

    def for_worker(self) -> DeviceRequest:
        return {**super().for_worker(), "usb_port": self.usb_port, "chip": self.chip}

    def _has_usb_3(self) -> bool | None:
        if (read_int(self._folder / "speed") or 0) >= _USB_3_MBIT_S:
            return True
        if self.chip is None:
            return False
        # A stick speaks USB 2 until it is booted, whatever the port. But a USB 3 port is two
        # ports to Linux, each the other's peer.
        port = self._folder / "port"
        return (port / "peer").exists() if port.exists() else None

    def environment(self) -> dict[str, Any]:
        return {"myriad_chip": self.chip, "usb_port": self.usb_port, "usb_3": self._has_usb_3()}

    def advice(self) -> list[str]:
        advice = [self.unavailable_reason] if self.unavailable_reason else []
        if self._has_usb_3() is False:
            advice.append("The port seems to be USB 2, which slows every copy. Use a USB 3 port.")
        bus, number = (read_int(self._folder / name) or 0 for name in ("busnum", "devnum"))
        node = self._root / f"dev/bus/usb/{bus:03}/{number:03}"
        if not is_writable(node):
            advice.append(
                "This user can't open the stick. Install 97-myriad-usbboot.rules from OpenVINO's "
                "archive, join the `users` group and replug it. A container needs /dev/bus/usb."
            )
        return advice


def find_sticks(root: Path) -> list[Device]:
    usb_devices = [
        (folder, read_text(folder / "idProduct"))
        for folder in list_paths(root / "sys/bus/usb/devices", "*")
        if read_text(folder / "idVendor") == _MOVIDIUS_VENDOR_ID
    ]
    sticks = [(folder, product) for folder, product in usb_devices if product in _PRODUCTS]
    if not sticks:
        raise UnavailableError(
            f"no Neural Compute Stick (USB vendor {_MOVIDIUS_VENDOR_ID}) is plugged in"
        )
    return [MyriadStick(index, *stick, root) for index, stick in enumerate(sticks)]
