"""Declares ONNX Runtime. New releases drop old boards, so many of its installations are pinned."""

from typing import Optional

from runners.worker.runtimes.spec import (
    BLACKWELL,
    MAXWELL_2,
    TURING,
    InstallTarget,
    JetPack,
    NvidiaCards,
    RunSettings,
    RuntimeOption,
    RuntimeSpec,
    VersionQuery,
    newer_python_advice,
    pip_install,
)

# The two packages overwrite each other.
_UNINSTALL = "pip uninstall -y onnxruntime onnxruntime-gpu && "
# Which build of onnxruntime-gpu each JetPack needs. Later ones take the usual wheel.
_JETSON_WHEELS = {
    4: "1.11, from NVIDIA's Jetson Zoo",
    5: "1.17, from NVIDIA's Jetson Zoo",
    6: "1.23, from the Jetson AI Lab's package index (on JetPack 6.0, 1.17 from the Jetson Zoo)",
}


def _install_on_jetson(jetpack: JetPack) -> str:
    if jetpack.major not in _JETSON_WHEELS:
        return _UNINSTALL + pip_install("onnxruntime-gpu>=1.32")
    major, minor = jetpack.python
    return (
        f"Download onnxruntime-gpu for JetPack {jetpack.major} and Python {major}.{minor}: "
        f"{_JETSON_WHEELS[jetpack.major]}. Then run `python3 -m pip install --upgrade pip` and "
        f"`python3 -m {pip_install(jetpack.numpy)} THAT_FILE`, and pass "
        "`--python onnxruntime=/usr/bin/python3`. The usual wheel does not run on this JetPack."
    )


def _install_for_cards(cards: NvidiaCards, is_arm: bool) -> str:
    oldest = min(cards.compute_capabilities)
    if cards.cuda < 12:
        release, python = ("1.14.1", "3.10") if oldest < MAXWELL_2 else ("1.18.0", "3.12")
        command = _UNINSTALL + pip_install(f"onnxruntime-gpu=={release}", "numpy<2")
        return f"Install CUDA 11 and cuDNN 8, then, on Python 3.8 to {python}: {command}"
    # The x86-64 wheel of 1.32 has no code for the B200 or B300. That of 1.25 has PTX, which the
    # driver compiles for them.
    needs_ptx = not is_arm and any(major == BLACKWELL[0] for major, _ in cards.compute_capabilities)
    # Before 1.21 the extras don't exist, and pip would quietly install no CUDA libraries.
    package = "onnxruntime-gpu[cuda,cudnn]>=1.21"
    if cards.cuda == 12 or needs_ptx:
        package += ",<1.26"
    cudnn = ["nvidia-cudnn-cu12<9.11"] if oldest < TURING else []
    return newer_python_advice((3, 10)) + _UNINSTALL + pip_install(package, *cudnn)


def _uses_tensorrt(settings: RunSettings) -> bool:
    return settings.options.get("provider") == "tensorrt"


class OnnxRuntimeSpec(RuntimeSpec):
    name = "onnxruntime"
    title = "ONNX Runtime"
    software_class = "optimized"
    precisions = {"cpu": ("fp32", "fp16", "int8"), "cuda": ("fp32", "tf32", "fp16", "int8")}
    options = (
        RuntimeOption("provider", ("cuda", "tensorrt"), ("cuda",)),
        RuntimeOption("conv_search", ("exhaustive", "heuristic", "default"), ("cuda",)),
        RuntimeOption("cuda_graph", ("off", "on"), ("cuda",)),
    )
    fusion_levels = ("on", "off", "basic", "extended")
    module = "onnxruntime"
    packages = ("onnxruntime",)
    telemetry_opt_outs = {"ORT_DISABLE_TELEMETRY": "1"}
    dynamic_int8_kinds = ("cpu",)
    kinds_by_place = {"tensorrt": "cuda"}
    selftest_options = {"cuda_graph": "on"}

    def install_hint(self, machine: InstallTarget) -> Optional[str]:
        if machine.jetpack:
            return _install_on_jetson(machine.jetpack)
        if machine.cards:
            return _install_for_cards(machine.cards, machine.is_arm)
        if machine.is_arm:
            # These two releases abort on Arm boards, above all when some cores are offline.
            return pip_install("onnxruntime!=1.21.*,!=1.22.*")
        return super().install_hint(machine)

    def unsupported_reason(self, settings: RunSettings) -> Optional[str]:
        if _uses_tensorrt(settings) and settings.fusion not in (None, "on"):
            return "TensorRT's fusion can't be switched off."
        return None

    def variant(
        self, settings: RunSettings, file_precision: str, version: VersionQuery
    ) -> Optional[str]:
        default_variant = super().variant(settings, file_precision, version)
        if _uses_tensorrt(settings):
            # TensorRT lowers a model to fp16 itself, and takes no zero points.
            return "int8-symmetric" if default_variant == "int8" else None
        fuses_in_cudnn = (settings.device_kind, settings.fusion) == ("cuda", "on")
        return default_variant or ("fused" if fuses_in_cudnn and file_precision == "fp32" else None)

    def builds_while_loading(self, settings: RunSettings) -> bool:
        return _uses_tensorrt(settings)
