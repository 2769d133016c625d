"""Declares OpenVINO."""

from typing import Optional

from runners.worker.messages import DeviceRequest
from runners.worker.runtimes.spec import (
    InstallTarget,
    RunSettings,
    RuntimeOption,
    RuntimeSpec,
    VersionQuery,
)

_DRIVERS = {"gpu": "intel-opencl-icd", "npu": "linux-npu-driver"}


class OpenVinoSpec(RuntimeSpec):
    name = "openvino"
    title = "OpenVINO"
    software_class = "optimized"
    precisions = {
        "cpu": ("fp32", "fp16", "bf16", "int8"),
        "gpu": ("fp32", "fp16", "bf16", "int8"),
        "npu": ("fp16", "int8"),
        "myriad": ("fp16",),
    }
    # Only these properties are offered. The others would change how it is timed, or name files.
    options = (
        RuntimeOption("AFFINITY"),
        RuntimeOption("CPU_DENORMALS_OPTIMIZATION"),
        RuntimeOption("ENABLE_CPU_PINNING"),
        RuntimeOption("ENABLE_HYPER_THREADING"),
        RuntimeOption("MYRIAD_ENABLE_HW_ACCELERATION"),
        RuntimeOption("NPU_TURBO"),
        RuntimeOption("SCHEDULING_CORE_TYPE"),
    )
    module = "openvino"
    packages = ("openvino",)
    telemetry_opt_outs = {"OPENVINO_TELEMETRY_OPTOUT": "1"}
    # Whether its GPU plugin lowers the original to fp16 itself shows only once it is loaded.
    variants_needing_source = ("fp16",)
    measures_peaks = True
    build_labels = {"openvino_build": "OpenVINO build"}

    def install_hint(self, machine: InstallTarget) -> Optional[str]:
        if machine.stick_chips:
            # 2020.3 is the last release for the first stick, and it drives the second too.
            has_first_stick = "ma2450" in machine.stick_chips
            release, pythons = (
                ("2020.3", "3.6 or 3.7") if has_first_stick else ("2022.3.1", "3.7 to 3.10")
            )
            return (
                f"Install Intel's archive of OpenVINO {release} (pip's has no MYRIAD plugin), "
                "`source` its setupvars.sh, and pass `--python openvino=PATH` for a Python "
                f"{pythons}."
            )
        command = super().install_hint(machine)
        drivers = [driver for kind, driver in _DRIVERS.items() if kind in machine.device_kinds]
        return f"Install Intel's {' and '.join(drivers)}, then: {command}" if drivers else command

    def lacks_precision(self, precision: str, device: DeviceRequest, version: str) -> bool:
        return precision == "bf16" and device["kind"] != "cpu"

    def variant(
        self, settings: RunSettings, file_precision: str, version: VersionQuery
    ) -> Optional[str]:
        # These plugins lower a model themselves, which spares a small board the tools for it.
        if settings.precision == "fp16" and settings.device_kind != "gpu":
            return None
        return super().variant(settings, file_precision, version)
