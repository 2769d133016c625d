"""How to install each runtime on this machine. New releases drop old boards, so many are pins."""

from __future__ import annotations

import sys
from typing import Callable, NamedTuple

from runners.devices.base import Device
from runners.devices.cpu import CpuDevice
from runners.devices.jetson.device import Board, JetsonDevice
from runners.devices.myriad import Stick
from runners.devices.nvidia import NvidiaGpu

_MAXWELL_2, _PASCAL, _VOLTA, _TURING, _B200 = (5, 2), (6, 0), (7, 0), (7, 5), (10, 0)
_NEWEST = (99, 0)
# Later releases of apache-tvm-ffi crash while tuning.
TVM_PACKAGES = (
    "apache-tvm>=0.27,<0.28",
    "apache-tvm-ffi==0.1.14.post1",
    "cloudpickle",
    "psutil",
    "xgboost-cpu" if sys.platform == "linux" else "xgboost",
    "onnx",
)
# The two packages overwrite each other.
_UNINSTALL_ONNXRUNTIME = "pip uninstall -y onnxruntime onnxruntime-gpu && "


class JetPack(NamedTuple):
    python: tuple[int, int]
    # Which build of onnxruntime-gpu to download, and from where. None if the usual one works.
    onnxruntime_wheel: str | None
    numpy: str


# By major version. The Jetson wheels need NumPy 1, and NumPy 1.19.5, the last for Python 3.6,
# dies on a Jetson with "Illegal instruction".
_JETPACKS = {
    "4": JetPack((3, 6), "1.11, from NVIDIA's Jetson Zoo", "numpy==1.19.4"),
    "5": JetPack((3, 8), "1.17, from NVIDIA's Jetson Zoo", "numpy<2"),
    "6": JetPack(
        (3, 10),
        "1.23, from the Jetson AI Lab's package index (on JetPack 6.0, 1.17 from the Jetson Zoo)",
        "numpy<2",
    ),
    "7": JetPack((3, 12), None, "numpy"),
}


def _newer_python() -> str:
    return "Use Python 3.10 or newer, through `--python`. " if sys.version_info < (3, 10) else ""


def _is_arm(devices: list[Device]) -> bool:
    return any(isinstance(device, CpuDevice) and device.cpu.is_arm for device in devices)


def _pip(*packages: str) -> str:
    quoted = (f"'{name}'" if set(name) & set("<>[!*") else name for name in packages)
    return f"pip install {' '.join(quoted)}"


def _has(devices: list[Device], *kinds: str) -> bool:
    return any(device.kind in kinds for device in devices)


def _board(devices: list[Device]) -> Board | None:
    return next((device.board for device in devices if isinstance(device, JetsonDevice)), None)


def _jetpack(board: Board) -> str:
    """The major version. Where the release is unknown, a likely one for the SoC."""
    likely = {"tegra194": "5", "tegra234": "6", "tegra264": "7"}.get(board.soc, "4")
    return (board.jetpack or likely)[0]


def _oldest_gpu(devices: list[Device]) -> tuple[tuple[int, int], int] | None:
    """The lowest compute capability, and the newest major CUDA that its runtimes can use."""
    gpus = [device for device in devices if isinstance(device, NvidiaGpu)]
    if not gpus:
        return None
    capability = min(gpu.compute_capability or _NEWEST for gpu in gpus)
    # CUDA 12 runs on Maxwell, but the CUDA 12 builds of the runtimes start at Pascal.
    card_cuda = 11 if capability < _PASCAL else 12 if capability < _TURING else 13
    return capability, min(card_cuda, (gpus[0].driver_cuda or _NEWEST)[0])


def _onnx(devices: list[Device]) -> str:
    board = _board(devices)
    if board and _jetpack(board) == "4":
        # The pip that Ubuntu 18.04 brings can't read today's wheels.
        return (
            "sudo apt install python3.8 python3.8-venv && python3.8 -m venv ~/runner && "
            "~/runner/bin/pip install --upgrade pip && "
            "~/runner/bin/pip install numpy onnx onnxruntime"
        )
    return _pip(_JETPACKS[_jetpack(board)].numpy if board else "numpy", "onnx")


def _onnxruntime_on_jetson(board: Board) -> str:
    jetpack = _JETPACKS[_jetpack(board)]
    if jetpack.onnxruntime_wheel is None:
        return _UNINSTALL_ONNXRUNTIME + _pip("onnxruntime-gpu>=1.32")
    major, minor = jetpack.python
    return (
        f"Download onnxruntime-gpu for JetPack {_jetpack(board)} and Python {major}.{minor}: "
        f"{jetpack.onnxruntime_wheel}. Then run `python3 -m pip install --upgrade pip` and "
        f"`python3 -m {_pip(jetpack.numpy)} THAT_FILE`, and pass "
        "`--python onnxruntime=/usr/bin/python3`. The usual wheel does not run on this JetPack."
    )


def _onnxruntime(devices: list[Device]) -> str | None:
    if board := _board(devices):
        return _onnxruntime_on_jetson(board)
    gpu = _oldest_gpu(devices)
    if gpu is None:
        # These two releases abort on Arm boards, above all when some cores are offline.
        package = "onnxruntime!=1.21.*,!=1.22.*" if _is_arm(devices) else "onnxruntime"
        return _pip(package) if _has(devices, "cpu") else None
    capability, cuda = gpu
    if cuda < 12:
        release, python = ("1.14.1", "3.10") if capability < _MAXWELL_2 else ("1.18.0", "3.12")
        command = _UNINSTALL_ONNXRUNTIME + _pip(f"onnxruntime-gpu=={release}", "numpy<2")
        return f"Install CUDA 11 and cuDNN 8, then, on Python 3.8 to {python}: {command}"
    # The x86-64 wheel of 1.32 has no code for the B200 or B300. That of 1.25 has PTX, which the
    # driver compiles for them.
    needs_ptx = not _is_arm(devices) and any(
        isinstance(device, NvidiaGpu) and (device.compute_capability or _NEWEST)[0] == _B200[0]
        for device in devices
    )
    # Before 1.21 the extras don't exist, and pip would quietly install no CUDA libraries.
    package = "onnxruntime-gpu[cuda,cudnn]>=1.21" + (",<1.26" if cuda == 12 or needs_ptx else "")
    cudnn = ["nvidia-cudnn-cu12<9.11"] if capability < _TURING else []
    return _newer_python() + _UNINSTALL_ONNXRUNTIME + _pip(package, *cudnn)


def _tvm(devices: list[Device]) -> str | None:
    """TVM's wheel links to CUDA 13, so with an older CUDA it can use only the CPU."""
    if not _has(devices, "cpu", "cuda"):
        return None
    for_cpu = _newer_python() + _pip(*TVM_PACKAGES)
    # TVM compiles its kernels with NVRTC, through these bindings.
    for_cuda = _pip(*TVM_PACKAGES, "cuda-bindings>=13,<14")
    if board := _board(devices):
        python = _JETPACKS[_jetpack(board)].python
        if python < (3, 10):
            return (
                f"TVM needs Python 3.10, and JetPack {_jetpack(board)} has {python[0]}."
                f"{python[1]}. Use TensorRT, which comes with JetPack: `--runtime tensorrt`."
            )
        if _jetpack(board) != "6":
            return for_cuda
        lack = "JetPack 6 has CUDA 12"
    elif gpu := _oldest_gpu(devices):
        if gpu[1] >= 13:
            return f"{_newer_python()}Install the CUDA 13 toolkit, then: {for_cuda}"
        lack = "this GPU is too old for it" if gpu[0] < _TURING else "this driver is too old for it"
    else:
        return for_cpu
    return (
        f"TVM needs CUDA 13 for a GPU, and {lack}, so use `--runtime tensorrt` there. "
        f"For the CPU: {for_cpu}"
    )


def _openvino(devices: list[Device]) -> str | None:
    chips = {device.chip for device in devices if isinstance(device, Stick)}
    if chips:
        # 2020.3 is the last release for the first stick, and it drives the second too.
        first = "ma2450" in chips
        release, pythons = ("2020.3", "3.6 or 3.7") if first else ("2022.3.1", "3.7 to 3.10")
        return (
            f"Install Intel's archive of OpenVINO {release} (pip's has no MYRIAD plugin), "
            f"`source` its setupvars.sh, and pass `--python openvino=PATH` for a Python {pythons}."
        )
    drivers = [
        driver
        for kind, driver in (("gpu", "intel-opencl-icd"), ("npu", "linux-npu-driver"))
        if _has(devices, kind)
    ]
    if drivers:
        return f"Install Intel's {' and '.join(drivers)}, then: {_pip('openvino')}"
    return _pip("openvino") if _has(devices, "cpu") else None


def _tensorrt(devices: list[Device]) -> str | None:
    if _board(devices):
        return "sudo apt install nvidia-jetpack"
    gpu = _oldest_gpu(devices)
    if gpu is None:
        return None
    capability, cuda = gpu
    for newer, release in ((_PASCAL, "8.5.3"), (_VOLTA, "8.6"), (_TURING, "10.4")):
        if capability < newer:
            return (
                f"Unpack NVIDIA's archive of TensorRT {release} for CUDA {cuda}, the last for this "
                "GPU, and add its bin to PATH and its lib to LD_LIBRARY_PATH."
            )
    # pip's tensorrt has no trtexec.
    return (
        f"Add NVIDIA's CUDA repository, and install its `tensorrt` package for CUDA {cuda}. "
        "To use ONNX Runtime's `--option provider=tensorrt` too, choose TensorRT 10, and not 11."
    )


_HINTS: dict[str, Callable[[list[Device]], str | None]] = {
    "onnx": _onnx,
    "onnxruntime": _onnxruntime,
    "tvm": _tvm,
    "openvino": _openvino,
    "tensorrt": _tensorrt,
}


def install_hint(runtime: str, devices: list[Device]) -> str | None:
    """One line. None where the runtime can drive none of the devices."""
    return _HINTS[runtime](devices) if runtime in _HINTS else None
