"""Chooses ONNX Runtime's execution providers and their options."""

import re
from typing import Dict, List, Tuple

from runners.worker.messages import ModelRequest
from runners.worker.runtimes.base import BackendError

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
_Providers = List[Tuple[str, Dict[str, str]]]

_GRAPH_OPTIONS = {CUDA: "enable_cuda_graph", TENSORRT: "trt_cuda_graph_enable"}
_RECORDED_OPTIONS = (
    *_GRAPH_OPTIONS.values(),
    *("use_tf32", "cudnn_conv_algo_search", "cudnn_conv_use_max_workspace"),
    *("prefer_nhwc", "fuse_conv_bias"),
    *("trt_fp16_enable", "trt_int8_enable", "trt_builder_optimization_level"),
)


def _parse_release(version: str) -> Tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def startup_advice(provider: str, version: str) -> str:
    """Says what to check when a provider does not start."""
    cuda = "that the driver, CUDA and cuDNN suit this release: see `paretoboard-runner doctor`."
    if provider != TENSORRT:
        return f"Check {cuda}"
    major = 10 if _parse_release(version) >= (1, 18) else 8
    return (
        f"This provider needs TensorRT {major}, and no later one: put libnvinfer.so.{major} on "
        f"the library path, or use `--runtime tensorrt`, which takes any. Also check {cuda}"
    )


def choose(request: ModelRequest, version: str) -> _Providers:
    """Returns the providers with their options, starting with the requested one.

    Options depend on the release, because one that a release does not know is a fatal error.
    """
    if request["device"]["kind"] == "cpu":
        return [(CPU, {})]
    release = _parse_release(version)
    requested, precision = request["options"], request["precision"]
    cuda = {"cudnn_conv_algo_search": requested.get("conv_search", "exhaustive").upper()}
    if release >= (1, 18):
        cuda["use_tf32"] = "1" if precision == "tf32" else "0"
    if release >= (1, 20) and request["fusion"] == "on":
        cuda["fuse_conv_bias"] = "1"
    providers = [(CUDA, cuda), (CPU, {})]

    if requested.get("provider") == "tensorrt":
        flags = {"fp16": "trt_fp16_enable", "int8": "trt_int8_enable"}
        tensorrt = {flags[precision]: "True"} if precision in flags else {}
        # All of this configuration's processes share one engine. The folder starts out empty.
        tensorrt.update(
            trt_engine_cache_enable="True", trt_engine_cache_path=request["artefact_dir"]
        )
        providers.insert(0, (TENSORRT, tensorrt))
    if requested.get("cuda_graph") == "on":
        name, options = providers[0]
        if release < ((1, 16) if name == TENSORRT else (1, 12)):
            raise BackendError(f"ONNX Runtime {version} is too old for CUDA graphs on {name}.")
        options[_GRAPH_OPTIONS[name]] = "True" if name == TENSORRT else "1"
    return providers


def without_cuda_graphs(providers: _Providers) -> _Providers:
    """Turns CUDA graphs off, because a replayed graph's nodes don't show in a profile."""
    return [
        (name, {key: value for key, value in options.items() if key != _GRAPH_OPTIONS.get(name)})
        for name, options in providers
    ]


def recorded_options(provider_options: Dict[str, Dict[str, str]]) -> Dict[str, str]:
    """Returns the provider options that are recorded in a result's settings."""
    return {
        name: options[name]
        for options in provider_options.values()
        for name in _RECORDED_OPTIONS
        if name in options
    }
