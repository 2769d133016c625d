"""The table of runtimes. Importing it loads none of them."""

import importlib
from typing import NamedTuple, Tuple, Type

from runners.worker.backends.base import Backend

# As a number of tuning trials, this leaves the choice to the runtime, within a time budget.
AUTO_TUNING = "auto"


class Runtime(NamedTuple):
    package: str  # in this one; its backend.py has the class BACKEND
    device_kinds: Tuple[str, ...]
    # Whether one process builds an artefact that the timed ones load.
    builds_once: bool = False
    fusion_levels: Tuple[str, ...] = ("on",)
    tunes: bool = False
    times_itself: bool = False


RUNTIMES = {
    "onnxruntime": Runtime(
        "ort", ("cpu", "cuda"), fusion_levels=("on", "off", "basic", "extended")
    ),
    "tvm": Runtime(
        "tvm", ("cpu", "cuda"), builds_once=True, fusion_levels=("on", "off"), tunes=True
    ),
    "openvino": Runtime("openvino", ("cpu", "gpu", "npu", "myriad")),
    "tensorrt": Runtime("trtexec", ("cuda", "dla"), builds_once=True, times_itself=True),
}


def backend_class(runtime: str) -> Type[Backend]:
    found: Type[Backend] = importlib.import_module(
        f"{__name__}.{RUNTIMES[runtime].package}.backend"
    ).BACKEND
    return found
