"""Compiles a graph of kernels into files, and loads them in another process."""

import importlib.util
import os
import shutil
from pathlib import Path
from typing import Any

import tvm
from tvm import relax
from tvm.relax.backend.cpu_generic import pipeline as cpu_stages
from tvm.relax.backend.cuda import pipeline as cuda_stages
from tvm.support import cc

from runners.worker.runtimes.base import BackendError
from runners.worker.runtimes.tvm.seeds import apply_default_gpu_schedule
from runners.worker.runtimes.tvm.target import is_cuda

# The weights stay out of the library, since passing them through LLVM and a linker is slow.
_PROGRAM, _LIBRARY, _LLVM_IR = "program.bin", "kernels.so", "kernels.ll"


def choose_cuda_compiler() -> None:
    """Falls back to nvcc if TVM's default, NVRTC, lacks the package that TVM doesn't install."""
    if cc.get_cc() is None:
        raise BackendError("TVM needs a C++ compiler to link CUDA kernels. Install g++.")
    if "TVM_CUDA_COMPILE_MODE" in os.environ:
        return
    if importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.bindings"):
        return
    if not shutil.which("nvcc"):
        raise BackendError(
            "TVM has no CUDA compiler. Put the toolkit's nvcc on the path, "
            "or run: pip install cuda-bindings"
        )
    os.environ["TVM_CUDA_COMPILE_MODE"] = "nvcc"


def compile_module(module: Any, target: Any) -> Any:
    """Compiles the module with only the last stages of TVM's pipelines, which would fuse again."""
    stages = cuda_stages if is_cuda(target) else cpu_stages
    if is_cuda(target):
        module = apply_default_gpu_schedule(module, target)
    passes = [*stages.dataflow_lower_passes(target), *stages.finalize_passes(target)]
    return relax.build(module, target, relax_pipeline=tvm.transform.Sequential(passes)).mod


def save(program: Any, folder: Path) -> None:
    """Writes the program and its kernels, which are kept as LLVM IR if there is no C compiler."""
    program.write_to_file(str(folder / _PROGRAM))
    for kernels in program.imports:
        if cc.get_cc() is None:
            kernels.write_to_file(str(folder / _LLVM_IR))
        else:
            kernels.export_library(str(folder / _LIBRARY))


def load(folder: Path) -> Any:
    read_program = tvm.get_global_func("ffi.Module.load_from_file.relax.VMExecutable")
    program = read_program(str(folder / _PROGRAM))
    for path in (folder / _LIBRARY, folder / _LLVM_IR):
        if path.exists():
            program.import_module(tvm.runtime.load_module(str(path)))
    return program
