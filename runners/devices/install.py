"""Describes this machine to a runtime, so that it can say how to install it here."""

from __future__ import annotations

from runners.devices.base import Device
from runners.devices.cpu import CpuDevice
from runners.devices.jetson.device import JetsonBoard, JetsonDevice
from runners.devices.myriad import MyriadStick
from runners.devices.nvidia import NvidiaGpu
from runners.worker.runtimes import REFERENCE_RUNTIME, RUNTIMES
from runners.worker.runtimes.spec import (
    PASCAL,
    TURING,
    InstallTarget,
    JetPack,
    NvidiaCards,
    pip_install,
)

_NEWEST = (99, 0)
# The Jetson wheels need NumPy 1, and NumPy 1.19.5, the last for Python 3.6, dies on a Jetson with
# "Illegal instruction".
_JETPACKS = {
    "4": JetPack(4, (3, 6), "numpy==1.19.4"),
    "5": JetPack(5, (3, 8), "numpy<2"),
    "6": JetPack(6, (3, 10), "numpy<2"),
    "7": JetPack(7, (3, 12), "numpy"),
}


def _jetpack(board: JetsonBoard) -> JetPack:
    """Returns the board's JetPack or, where that is unknown, a likely one for its SoC."""
    likely = {"tegra194": "5", "tegra234": "6", "tegra264": "7"}.get(board.soc, "4")
    return _JETPACKS[(board.jetpack or likely)[0]]


def _describe_cards(gpus: list[NvidiaGpu]) -> NvidiaCards:
    capabilities = [gpu.compute_capability or _NEWEST for gpu in gpus]
    # CUDA 12 runs on Maxwell, but the CUDA 12 builds of the runtimes start at Pascal.
    if min(capabilities) < PASCAL:
        card_cuda = 11
    elif min(capabilities) < TURING:
        card_cuda = 12
    else:
        card_cuda = 13
    return NvidiaCards(capabilities, min(card_cuda, (gpus[0].driver_cuda or _NEWEST)[0]))


def _describe_machine(devices: list[Device]) -> InstallTarget:
    boards = [device.board for device in devices if isinstance(device, JetsonDevice)]
    gpus = [device for device in devices if isinstance(device, NvidiaGpu)]
    return InstallTarget(
        device_kinds=frozenset(device.kind for device in devices),
        is_arm=any(isinstance(device, CpuDevice) and device.cpu.is_arm for device in devices),
        jetpack=_jetpack(boards[0]) if boards else None,
        cards=_describe_cards(gpus) if gpus else None,
        stick_chips=frozenset(device.chip for device in devices if isinstance(device, MyriadStick)),
    )


def _onnx_install_command(jetpack: JetPack | None) -> str:
    if jetpack and jetpack.major == 4:
        # The pip that Ubuntu 18.04 brings can't read today's wheels.
        return (
            "sudo apt install python3.8 python3.8-venv && python3.8 -m venv ~/runner && "
            "~/runner/bin/pip install --upgrade pip && "
            f"~/runner/bin/{pip_install('numpy', 'onnx', *RUNTIMES[REFERENCE_RUNTIME].packages)}"
        )
    return pip_install(jetpack.numpy if jetpack else "numpy", "onnx")


def install_hint(name: str, devices: list[Device]) -> str | None:
    """Says in one line how to install a runtime, or `onnx`, which prepares the models.

    Returns None for a runtime that can drive none of the devices.
    """
    machine = _describe_machine(devices)
    if name == "onnx":
        return _onnx_install_command(machine.jetpack)
    return RUNTIMES[name].install_hint(machine)
