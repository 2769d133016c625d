"""Declares TensorRT, which the worker drives through its trtexec program."""

import re
from typing import Optional

from runners.worker.messages import DeviceRequest
from runners.worker.runtimes.spec import (
    PASCAL,
    TURING,
    VOLTA,
    InstallTarget,
    RunSettings,
    RuntimeOption,
    RuntimeSpec,
    VersionQuery,
)

# From this release on, the file alone sets the precision.
STRONGLY_TYPED_MAJOR = 11
# TensorRT dropped the DLA after 10.7, and brought it back for strongly typed networks in 11.4.1:
# docs.nvidia.com/deeplearning/tensorrt/11.3.0/inference-library/dla-strongly-typed-networks.html
_DLA_DROPPED, _DLA_RESTORED = (10, 8), (11, 4, 1)


def precision_problem(precision: str, device: DeviceRequest, major: int) -> Optional[str]:
    """Says why this GPU or this major release of TensorRT lacks a precision, if it does."""
    capability = tuple(device.get("compute_capability") or (99, 0))
    if precision in ("tf32", "bf16") and capability < (8, 0):
        return f"{precision} needs a GPU of compute capability 8.0 or later."
    if precision == "int8" and capability < (6, 1):
        return "int8 needs a GPU of compute capability 6.1 or later."
    if precision == "int8" and major < 8:
        return "Quantised ONNX models need TensorRT 8 or later."
    return None


class TensorRtSpec(RuntimeSpec):
    name = "tensorrt"
    title = "TensorRT"
    software_class = "optimized"
    precisions = {"cuda": ("fp32", "tf32", "fp16", "int8"), "dla": ("fp16", "int8")}
    # Each takes a whole number. All but the last are flags of trtexec's builder.
    options = (
        RuntimeOption("avgTiming"),
        RuntimeOption("builderOptimizationLevel"),
        RuntimeOption("maxAuxStreams"),
        RuntimeOption("workspace_mib"),
    )
    builds_once = True
    timing_program = "trtexec"

    def install_hint(self, machine: InstallTarget) -> Optional[str]:
        if machine.jetpack:
            return "sudo apt install nvidia-jetpack"
        if machine.cards is None:
            return None
        oldest, cuda = min(machine.cards.compute_capabilities), machine.cards.cuda
        for newer, release in ((PASCAL, "8.5.3"), (VOLTA, "8.6"), (TURING, "10.4")):
            if oldest < newer:
                return (
                    f"Unpack NVIDIA's archive of TensorRT {release} for CUDA {cuda}, the last for "
                    "this GPU, and add its bin to PATH and its lib to LD_LIBRARY_PATH."
                )
        # pip's tensorrt has no trtexec.
        return (
            f"Add NVIDIA's CUDA repository, and install its `tensorrt` package for CUDA {cuda}. "
            "To use ONNX Runtime's `--option provider=tensorrt` too, choose TensorRT 10, and not "
            "11."
        )

    def version_problem(self, settings: RunSettings, version: VersionQuery) -> Optional[str]:
        if settings.device_kind != "dla":
            return None
        installed = version() or ""
        release = tuple(map(int, re.findall(r"[0-9]{1,9}", installed)))
        if not release or release >= _DLA_RESTORED:
            return None
        if release >= _DLA_DROPPED:
            return (
                f"TensorRT {installed} can't use a DLA. That takes TensorRT 10.7 or earlier, "
                "or 11.4.1 or later."
            )
        # github.com/NVIDIA/TensorRT/issues/2222
        if settings.precision == "int8":
            return (
                f"With TensorRT {installed}, a DLA can't run an int8 ONNX file, and every layer "
                "would fall back to the GPU. Use fp16 on the DLA, or int8 on the GPU."
            )
        return None

    def lacks_precision(self, precision: str, device: DeviceRequest, version: str) -> bool:
        return precision_problem(precision, device, int(version.partition(".")[0])) is not None

    def variant(
        self, settings: RunSettings, file_precision: str, version: VersionQuery
    ) -> Optional[str]:
        default_variant = super().variant(settings, file_precision, version)
        if default_variant == "fp16":
            # Earlier releases lower a model themselves, which spares a small board the tools.
            major = (version() or "").partition(".")[0]
            return (
                default_variant
                if major.isdecimal() and int(major) >= STRONGLY_TYPED_MAJOR
                else None
            )
        # TensorRT takes no zero points.
        return "int8-symmetric" if default_variant == "int8" else None
