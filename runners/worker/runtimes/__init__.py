"""The table of runtimes. Importing it loads none of them."""

import importlib
from typing import NamedTuple, Tuple, Type

from runners.worker.runtimes.base import Backend

# As a number of tuning trials, this leaves the choice to the runtime, within a time budget.
AUTO_TUNING = "auto"


class Runtime(NamedTuple):
    package: str  # in this one; its backend.py has the class BACKEND
    device_kinds: Tuple[str, ...]
    # Whether one process builds an artefact that the timed ones load.
    builds_once: bool = False
    formats: Tuple[str, ...] = ("onnx",)
    fusion_levels: Tuple[str, ...] = ("on",)
    tunes: bool = False
    # The vendor's program that does the timing, where our own loop cannot.
    timing_program: str = ""

    @property
    def times_itself(self) -> bool:
        return bool(self.timing_program)


RUNTIMES = {
    "onnxruntime": Runtime(
        "onnxruntime", ("cpu", "cuda"), fusion_levels=("on", "off", "basic", "extended")
    ),
    "tvm": Runtime(
        "tvm", ("cpu", "cuda"), builds_once=True, fusion_levels=("on", "off"), tunes=True
    ),
    "openvino": Runtime("openvino", ("cpu", "gpu", "npu", "myriad")),
    "tensorrt": Runtime("tensorrt", ("cuda", "dla"), builds_once=True, timing_program="trtexec"),
}


def backend_class(runtime: str) -> Type[Backend]:
    found: Type[Backend] = importlib.import_module(
        f"{__name__}.{RUNTIMES[runtime].package}.backend"
    ).BACKEND
    return found
