"""Chooses the target that TVM compiles for, and opens the device that runs the code."""

from typing import Any, Sequence

import tvm

from runners.worker.messages import DeviceRequest
from runners.worker.runtimes.base import BackendError


def _cpu_target(threads: int) -> Any:
    codegen = tvm.target.codegen
    return tvm.target.Target(
        {
            "kind": "llvm",
            "mtriple": codegen.llvm_get_system_triple(),
            "mcpu": codegen.llvm_get_system_cpu(),
            "num-cores": threads,
        }
    )


def cuda_target(compute_capability: Sequence[int]) -> Any:
    major, minor = compute_capability
    # The search needs these limits, which every GPU since compute capability 2.0 meets.
    limits = {"max_threads_per_block": 1024, "max_shared_memory_per_block": 48 * 1024}
    return tvm.target.Target({"kind": "cuda", "arch": f"sm_{major}{minor}", **limits}, host="llvm")


def is_cuda(target: Any) -> bool:
    return bool(target.kind.name == "cuda")


def vector_lanes(target: Any) -> int:
    """Returns how many 32-bit numbers one of the CPU's vector registers holds."""
    features = tvm.target.codegen.llvm_get_cpu_features(target)
    return 16 if "avx512f" in features else 8 if "avx" in features else 4


def open_device(kind: str) -> Any:
    if kind == "cpu":
        return tvm.cpu()
    if kind != "cuda":
        raise BackendError(f"TVM runs on cpu and cuda devices, not on {kind}.")
    if not tvm.cuda(0).exist:
        raise BackendError(
            "TVM finds no CUDA GPU. Its wheel works only with CUDA 13: check that nvidia-smi "
            "lists a GPU and CUDA 13 or later, and that libcudart.so.13 is on the library path."
        )
    return tvm.cuda(0)


def target_for(device: DeviceRequest, threads: int) -> Any:
    opened = open_device(device["kind"])
    if device["kind"] == "cpu":
        return _cpu_target(threads)
    return cuda_target(device.get("compute_capability") or opened.compute_version.split("."))
