"""Declares Apache TVM."""

import sys
from typing import Optional

from runners.worker.runtimes.spec import (
    TURING,
    InstallTarget,
    RuntimeOption,
    RuntimeSpec,
    newer_python_advice,
    pip_install,
)


class TvmSpec(RuntimeSpec):
    name = "tvm"
    title = "TVM"
    software_class = "optimized"
    precisions = {"cpu": ("fp32", "fp16", "int8"), "cuda": ("fp32", "fp16", "int8")}
    options = (
        RuntimeOption(
            "search", ("on", "off"), needs_tuning=True, help="off uses only stored trials"
        ),
    )
    fusion_levels = ("on", "off")
    tunes = True
    oldest_python = (3, 10)
    old_python_advice = (
        "Name a newer one with --python, or on an older Jetson use --runtime tensorrt."
    )
    module = "tvm"
    packages = (
        "apache-tvm>=0.27,<0.28",
        # Later releases crash while tuning.
        "apache-tvm-ffi==0.1.14.post1",
        "cloudpickle",
        "psutil",
        "xgboost-cpu" if sys.platform == "linux" else "xgboost",
        "onnx",
    )
    builds_once = True

    def install_hint(self, machine: InstallTarget) -> Optional[str]:
        """Says how to install TVM, whose wheel can use a GPU only with CUDA 13."""
        jetpack, cards = machine.jetpack, machine.cards
        for_cpu = super().install_hint(machine)
        # TVM compiles its kernels with NVRTC, through these bindings.
        for_cuda = pip_install(*self.packages, "cuda-bindings>=13,<14")
        if jetpack:
            if jetpack.python < self.oldest_python:
                major, minor = jetpack.python
                return (
                    f"TVM needs Python 3.10, and JetPack {jetpack.major} has {major}.{minor}. "
                    "Use TensorRT, which comes with JetPack: `--runtime tensorrt`."
                )
            if jetpack.major != 6:
                return for_cuda
            cuda_problem = "JetPack 6 has CUDA 12"
        elif cards:
            if cards.cuda >= 13:
                advice = newer_python_advice(self.oldest_python)
                return f"{advice}Install the CUDA 13 toolkit, then: {for_cuda}"
            part = "GPU" if min(cards.compute_capabilities) < TURING else "driver"
            cuda_problem = f"this {part} is too old for it"
        else:
            return for_cpu
        return (
            f"TVM needs CUDA 13 for a GPU, and {cuda_problem}, so use `--runtime tensorrt` there. "
            f"For the CPU: {for_cpu}"
        )
