"""Which configurations a command asks for, and which of them can't be run."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from itertools import product
from typing import Callable, Iterator, Mapping, Sequence

from runners.devices.base import Device
from runners.worker.runtimes import AUTO_TUNING, RUNTIMES

PRECISIONS = ("fp32", "tf32", "fp16", "bf16", "int8")
FUSION_LEVELS = tuple(dict.fromkeys(x for r in RUNTIMES.values() for x in r.fusion_levels))
# Settings of ONNX Runtime on a GPU. The first value of each is the default.
CUDA_OPTIONS = {
    "provider": ("cuda", "tensorrt"),
    "conv_search": ("exhaustive", "heuristic", "default"),
    "cuda_graph": ("off", "on"),
}
TVM_OPTIONS = {"search": ("on", "off")}
_DEFAULT_OPTIONS = {(name, values[0]) for name, values in {**CUDA_OPTIONS, **TVM_OPTIONS}.items()}
# Devices that have no fp32. The first is their default.
_ONLY_PRECISIONS = {"myriad": ("fp16",), "dla": ("fp16", "int8"), "npu": ("fp16", "int8")}
# TensorRT dropped the DLA after 10.7, and brought it back for strongly typed networks in 11.4.1:
# docs.nvidia.com/deeplearning/tensorrt/11.3.0/inference-library/dla-strongly-typed-networks.html
_DLA_DROPPED, _DLA_RESTORED = (10, 8), (11, 4, 1)


def takes_options(runtime: str, device_kind: str) -> bool:
    return runtime != "onnxruntime" or device_kind == "cuda"


def times_itself(runtime: str) -> str:
    return (
        f"{runtime} runs in {RUNTIMES[runtime].timing_program}, which times itself "
        "back to back, so it can't be timed under load."
    )


@dataclass(frozen=True)
class Configuration:
    """None leaves the choice to the model, the device or the runtime."""

    runtime: str
    device: Device
    precision: str | None = None
    batch: int | None = None
    threads: int | None = None
    fusion: str | None = None
    tune_trials: int | str = 0
    options: Mapping[str, str] = field(default_factory=dict)
    profile: bool = False
    # Requests a second. With none, calls run back to back.
    rate_per_s: float | None = None

    @property
    def by_tensorrt(self) -> bool:
        return "tensorrt" in (self.runtime, self.options.get("provider"))

    def asked(self) -> dict[str, str | int | float | bool]:
        """The options that make it a configuration of its own on the site."""
        chosen = {"threads": self.threads, "fusion": self.fusion, "tune": self.tune_trials}
        return {**{name: value for name, value in chosen.items() if value}, **self.options}

    def obstacle(self, file_precision: str) -> str | None:
        """Why it can't be run, if that is known without trying."""
        runtime, kind = RUNTIMES[self.runtime], self.device.kind
        if kind not in runtime.device_kinds:
            return f"{self.runtime} runs on {', '.join(runtime.device_kinds)}, and not on {kind}."
        if self.rate_per_s and runtime.times_itself:
            return times_itself(self.runtime)
        if self.fusion and self.fusion not in runtime.fusion_levels:
            levels = ", ".join(runtime.fusion_levels)
            return f"{self.runtime} has no fusion level {self.fusion}. It has: {levels}."
        if self.fusion not in (None, "on") and self.by_tensorrt:
            return "TensorRT's fusion can't be switched off."
        if self.precision not in _ONLY_PRECISIONS.get(kind, [self.precision]):
            return f"A {kind} device computes only in {' or '.join(_ONLY_PRECISIONS[kind])}."
        if self.precision in (None, file_precision):
            return None
        if self.precision == "tf32" and (kind != "cuda" or self.runtime == "tvm"):
            return "tf32 is for onnxruntime and tensorrt on an NVIDIA GPU."
        if self.precision == "bf16" and self.runtime != "openvino":
            return "bf16 is for openvino."
        if file_precision != "fp32":
            return f"This file is {file_precision}, and only an fp32 file can be converted."
        return None

    def version_obstacle(self, version: Callable[[], str | None]) -> str | None:
        """Says why this release of the runtime can't run it. `version` is asked only for a DLA."""
        if (self.runtime, self.device.kind) != ("tensorrt", "dla"):
            return None
        text = version() or ""
        release = tuple(map(int, re.findall(r"[0-9]{1,9}", text)))
        if not release or release >= _DLA_RESTORED:
            return None
        if release >= _DLA_DROPPED:
            return (
                f"TensorRT {text} can't use a DLA. That takes TensorRT 10.7 or earlier, "
                "or 11.4.1 or later."
            )
        # github.com/NVIDIA/TensorRT/issues/2222
        if self.precision == "int8":
            return (
                f"With TensorRT {text}, a DLA can't run an int8 ONNX file, and every layer would "
                "fall back to the GPU. Use fp16 on the DLA, or int8 on the GPU."
            )
        return None

    def variant_name(self, file_precision: str, version: Callable[[], str | None]) -> str | None:
        """The converted file that it needs. The runtime's `version` is asked only if it matters."""
        if self.precision == "fp16" != file_precision:
            return None if self._lowers_to_fp16_itself(version) else "fp16"
        if self.precision == "int8" != file_precision:
            return "int8-symmetric" if self.by_tensorrt else "int8"
        on_cuda = (self.runtime, self.device.kind) == ("onnxruntime", "cuda")
        by_cudnn = on_cuda and not self.by_tensorrt and file_precision == "fp32"
        return "fused" if by_cudnn and self.fusion == "on" else None

    def conversion(self, variant: str) -> str:
        """Returns how that variant is to be made for this runtime.

        Only ONNX Runtime's CPU provider has integer kernels for a dynamically quantized graph.
        """
        takes_dynamic = (self.runtime, self.device.kind) == ("onnxruntime", "cpu")
        return "int8-static" if variant == "int8" and not takes_dynamic else variant

    def _lowers_to_fp16_itself(self, version: Callable[[], str | None]) -> bool:
        """Then no fp16 file is made, which spares a small board the tools for it."""
        if self.runtime == "tensorrt":
            major = (version() or "").partition(".")[0]
            return not (major.isdecimal() and int(major) >= 11)
        return self.by_tensorrt or (self.runtime == "openvino" and self.device.kind != "gpu")


@dataclass(frozen=True)
class Sweep:
    targets: Sequence[tuple[str, Device]]
    precisions: Sequence[str | None] = (None,)
    batches: Sequence[int | None] = (None,)
    threads: Sequence[int | None] = (None,)
    fusions: Sequence[str | None] = (None,)
    tune_trials: Sequence[int | str] = (AUTO_TUNING,)
    # By runtime, and then by name.
    options: Mapping[str, Mapping[str, Sequence[str]]] = field(default_factory=dict)
    profile: bool = False
    rates_per_s: Sequence[float | None] = (None,)

    def configurations(self) -> Iterator[Configuration]:
        """Every combination. A setting multiplies only the targets that it means something to."""
        for runtime, device in self.targets:
            options = self.options.get(runtime, {}) if takes_options(runtime, device.kind) else {}
            default_precision = _ONLY_PRECISIONS.get(device.kind, [None])[0]
            for precision, batch, threads, fusion, trials, values, rate in product(
                [precision or default_precision for precision in self.precisions],
                self.batches,
                self.threads if device.kind == "cpu" else [None],
                self.fusions,
                self.tune_trials if RUNTIMES[runtime].tunes else [0],
                product(*options.values()),
                self.rates_per_s,
            ):
                chosen = dict(pair for pair in zip(options, values) if pair not in _DEFAULT_OPTIONS)
                settings = (precision, batch, threads, fusion, trials, chosen)
                yield Configuration(runtime, device, *settings, self.profile, rate)
