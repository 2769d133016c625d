"""Runs a model with OpenVINO, on a CPU, an Intel GPU or NPU, or a Neural Compute Stick."""

import contextlib
import importlib
import os
import re
from functools import lru_cache
from statistics import median
from typing import Any, Callable, Dict, List

from runners.tool_output.kernels import overall_precision
from runners.tool_output.openvino import (
    Node,
    PerfCounter,
    launched_nodes,
    list_kernels,
    precision_of,
    steady_time_us,
)
from runners.worker.messages import DeviceRequest, ExecutionFacts, ModelRequest
from runners.worker.runtimes.base import BROKEN, Arrays, Backend, BackendError, InstallationError
from runners.worker.runtimes.openvino import OpenVinoSpec
from runners.worker.runtimes.openvino.api import CoreApi, IECoreApi, OpenVinoApi
from runners.worker.timing import Budget, profile_calls

_PLUGINS = {"cpu": "CPU", "gpu": "GPU", "npu": "NPU", "myriad": "MYRIAD"}

_NO_PLUGIN_ADVICE = {
    "MYRIAD": "pip's wheels have none. Install Intel's archive of 2022.3.1 (or 2020.3 for the "
    "first stick), source its setupvars.sh, and choose its Python with --python.",
    "NPU": "Run: pip install --upgrade openvino",
}
_NO_DEVICE_ADVICE = {
    "GPU": "It needs an Intel GPU, its driver (intel-opencl-icd), and access to /dev/dri.",
    "NPU": "It needs a Core Ultra, Intel's NPU driver, and access to /dev/accel.",
    "MYRIAD": "Plug the stick in, install OpenVINO's udev rules, and close programs that use it.",
}
# What each plugin can't compute in. It would quietly use fp16 instead.
_UNSUPPORTED_PRECISIONS = {"MYRIAD": ("fp32", "bf16", "int8"), "NPU": ("fp32", "bf16")}
_OPTIONS = [option.name for option in OpenVinoSpec.options]
_SETTING_NAMES = {
    "INFERENCE_NUM_THREADS": "threads",
    "CPU_THREADS_NUM": "threads",
    "NUM_STREAMS": "streams",
    "CPU_THROUGHPUT_STREAMS": "streams",
}
_CPU_DEFAULTS = ("ENABLE_CPU_PINNING", "ENABLE_HYPER_THREADING", "AFFINITY")
_ARITHMETIC = re.compile(r"convolution|fully_?connected|matmul|gemm|rnn|lstm|attention", re.I)
# Steps that OpenVINO itself split from a node, or added.
_GENERATED_NAME = re.compile(r".*/(WithoutBiases|Dequantization\w*|transpose_[ab])|Multiply_\d{4,}")


def _is_unregistered(error: RuntimeError) -> bool:
    return "is not registered" in str(error)


def _cause_of(error: Exception) -> str:
    """Returns the message, without the C++ files that it passed through."""
    lines = [line.strip() for line in str(error).splitlines()]
    return " ".join(line for line in lines if line and not line.startswith("Exception from "))


def _has_plugin(api: OpenVinoApi, plugin: str) -> bool:
    try:
        api.device_property(plugin, "AVAILABLE_DEVICES")
    except RuntimeError as error:
        return not _is_unregistered(error)
    return True


def _available_devices(api: OpenVinoApi, plugin: str) -> List[str]:
    try:
        device_ids = list(api.device_property(plugin, "AVAILABLE_DEVICES"))
    except RuntimeError as error:
        if _is_unregistered(error):
            advice = _NO_PLUGIN_ADVICE.get(plugin, "Run: pip install openvino")
            raise BackendError(f"This OpenVINO has no {plugin} plugin: {advice}") from error
        raise BackendError(
            f"OpenVINO cannot start its {plugin} plugin. {_NO_DEVICE_ADVICE[plugin]} "
            f"{_cause_of(error)}"
        ) from error
    if not device_ids:
        raise BackendError(f"OpenVINO finds no {plugin} device. {_NO_DEVICE_ADVICE[plugin]}")
    return device_ids


def _matches_stick(device_id: str, device: DeviceRequest) -> bool:
    """Says whether OpenVINO's id is that of the requested stick.

    A stick's id is like 3.1-ma2480, and loses the chip's name once the stick has booted.
    """
    port, _, chip = device_id.partition("-")
    return device.get("usb_port") in (None, port) and (
        not chip or device.get("chip") in (None, chip)
    )


def _device_name(api: OpenVinoApi, device: DeviceRequest) -> str:
    """Returns OpenVINO's name for the device. It is never AUTO, HETERO or a substitute."""
    if device["kind"] not in _PLUGINS:
        raise BackendError(f"OpenVINO runs on {', '.join(_PLUGINS)}, not on {device['kind']}.")
    plugin, index = _PLUGINS[device["kind"]], device.get("index") or 0
    if plugin == "CPU":
        return plugin
    device_ids = _available_devices(api, plugin)
    if plugin == "MYRIAD" and (device.get("usb_port") or device.get("chip")):
        wanted = "-".join(filter(None, (device.get("usb_port"), device.get("chip"))))
        matches = [device_id for device_id in device_ids if _matches_stick(device_id, device)]
        # The index counts every stick, so it only settles a tie.
        chosen = [
            device_id for device_id in device_ids[index : index + 1] if device_id in matches
        ] or matches
    else:
        wanted, chosen = f"number {index}", device_ids[index : index + 1]
    if not chosen:
        raise BackendError(f"OpenVINO finds no {plugin} {wanted}, only: {', '.join(device_ids)}.")
    return plugin if len(device_ids) == 1 else f"{plugin}.{chosen[0]}"


@lru_cache(maxsize=None)
def _load_api() -> OpenVinoApi:
    # The first event is sent on import.
    os.environ.update(OpenVinoSpec.telemetry_opt_outs)
    # Intel's GPU driver would answer a second compilation from its own cache.
    os.environ["NEO_CACHE_PERSISTENT"] = "0"
    import_error = ""
    for name in ("openvino", "openvino.runtime", "openvino.inference_engine"):
        try:
            module = importlib.import_module(name)
        except ImportError as error:
            if not (isinstance(error, ModuleNotFoundError) and name.startswith(str(error.name))):
                import_error = import_error or str(error)
            continue
        if hasattr(module, "Core"):
            return CoreApi(module)
        if hasattr(module, "IECore"):
            return IECoreApi(module)
    if import_error:
        raise InstallationError(
            BROKEN,
            f"OpenVINO can't be imported: {import_error}. If it is Intel's archive, source its "
            "setupvars.sh first. Otherwise run: pip install --force-reinstall openvino",
        )
    raise OpenVinoSpec().not_installed()


def _read_or_none(read: Callable[..., Any], *arguments: str) -> Any:
    """Returns what `read` gives, or None if the plugin does not offer it."""
    # The bindings raise TypeError for a value that they can't convert.
    with contextlib.suppress(RuntimeError, TypeError):
        return read(*arguments)
    return None


def _to_json_value(value: Any) -> Any:
    if hasattr(value, "get_type_name"):
        return value.get_type_name()
    if isinstance(value, (bool, int, float)):
        return value
    text = str(getattr(value, "name", value))
    return int(text) if text.isdigit() else text


def _is_fused(node: Node) -> bool:
    names = node.get("originalLayersNames", "").split(",")
    return len({name for name in names if name and not _GENERATED_NAME.fullmatch(name)}) > 1


def graph_facts(nodes: List[Node]) -> ExecutionFacts:
    """Returns the kernel counts and the precision that the compiled graph shows."""
    kernels = launched_nodes(nodes)
    if not kernels:
        return {}
    facts: ExecutionFacts = {"kernels": len(kernels), "fused_kernels": sum(map(_is_fused, kernels))}
    # Conversions at the edges are fp32 whatever the model computes in.
    arithmetic = [node for node in kernels if _ARITHMETIC.search(node["layerType"])]
    others = [node for node in kernels if node["layerType"].lower() not in ("reorder", "convert")]
    precisions = list(filter(None, map(precision_of, arithmetic or others)))
    if precisions:
        facts["precision"], facts["notes"] = overall_precision(precisions)
    return facts


class OpenVino(Backend):
    def __init__(self, request: ModelRequest, inputs: Arrays) -> None:
        super().__init__(request, inputs)
        self.api = _load_api()
        self.device = _device_name(self.api, request["device"])
        self.plugin, precision = self.device.partition(".")[0], request["precision"]
        if precision == "tf32":
            raise BackendError("OpenVINO has no tf32. Use --precision fp32 or bf16.")
        if precision in _UNSUPPORTED_PRECISIONS.get(self.plugin, ()):
            raise BackendError(
                f"OpenVINO's {self.plugin} device can't compute in {precision}. "
                "Use --precision fp16."
            )
        options = {name.upper(): value for name, value in request["options"].items()}
        unknown = sorted(options.keys() - set(_OPTIONS))
        if unknown:
            raise BackendError(f"OpenVINO's options are {', '.join(_OPTIONS)}, not {unknown[0]}.")
        self.config = self.api.latency_config(self.plugin, precision, request["threads"])
        self.config.update(options)

    @staticmethod
    def version() -> str:
        # 2020.3 calls itself 2.1.2020.3.0-3467-15f2c61a-releases/2020/3.
        build_name = _load_api().build_name()
        release = re.search(r"(?<!\d)20\d\d[./]\d+(\.\d+)?", build_name)
        return release.group().replace("/", ".") if release else build_name

    @staticmethod
    def device_kinds() -> List[str]:
        return [kind for kind, plugin in _PLUGINS.items() if _has_plugin(_load_api(), plugin)]

    def load(self) -> None:
        # A plugin lowers to fp16 itself, and keeps wide the layers that would overflow. Only
        # IECore's GPU plugin goes by the file.
        converts_itself = self.request["precision"] == "fp16" and (
            self.plugin != "GPU" or "INFERENCE_PRECISION_HINT" in self.config
        )
        path = self.request["source_path" if converts_itself else "model_path"]
        try:
            self.api.compile(path, self.inputs, self.device, self.config)
        except RuntimeError as error:
            raise BackendError(
                f"OpenVINO {self.version()} can't compile this for {self.device}: "
                f"{_cause_of(error)}"
            ) from error
        # The oldest releases don't say, but they never substitute a device that was named.
        places = _read_or_none(self.api.model_property, "EXECUTION_DEVICES") or [self.device]
        places = [places] if isinstance(places, str) else places
        if {place.partition(".")[0] for place in places} != {self.plugin}:
            raise BackendError(f"OpenVINO chose {', '.join(places)} instead of {self.device}.")

    def infer(self, inputs: Arrays) -> List[Any]:
        return self.api.infer(inputs)

    def settings(self) -> Dict[str, Any]:
        settings = {"api": self.api.name, "device": self.device}
        for name in [*self.config, *(_CPU_DEFAULTS if self.plugin == "CPU" else ())]:
            value = _read_or_none(self.api.model_property, name)
            if value is not None:
                settings[_SETTING_NAMES.get(name, name.lower())] = _to_json_value(value)
        return settings

    def inspect(self) -> ExecutionFacts:
        # This is read before anything slow, while the stick is still warm.
        environment = self._environment()
        facts = graph_facts(_read_or_none(self.api.compiled_nodes) or [])
        notes, requested = facts.setdefault("notes", []), self.request["precision"]
        if self.plugin == "MYRIAD" or (self.plugin, requested) == ("NPU", "fp16"):
            # fp16 is their only floating-point type, whatever the graph shows at its edges.
            facts.update({"precision": "fp16", "notes": []})
        elif "precision" not in facts:
            notes.append(f"OpenVINO does not show what {self.plugin} computed in.")
        elif facts["precision"] != requested and requested != "unknown":
            notes.append(f"Asked for {requested}, OpenVINO computed in {facts['precision']}.")
        # If the plugin does not show its graph, the model counts as one node.
        placement = {self.plugin: facts.get("kernels", 1)}
        return {**facts, "placement": placement, "target": self.plugin, "environment": environment}

    def profile(self, budget: Budget) -> Dict[str, Any]:
        self.config["PERF_COUNT"] = "YES"
        self.load()
        readings: List[List[PerfCounter]] = []
        calls = profile_calls(
            lambda: self.infer(self.inputs), budget, lambda: readings.append(self.api.counters())
        )
        # These two plugins keep running means. The others give the last call's times.
        are_means = self.plugin in ("CPU", "GPU")
        counters = []
        for series in zip(*readings):
            times_us = [counter.time_us for counter in series]
            warm_us = times_us[calls.warmups :]
            time_us = steady_time_us(times_us, calls.warmups) if are_means else median(warm_us)
            counters.append(series[-1]._replace(time_us=time_us))
        kernels = list_kernels(counters, _read_or_none(self.api.compiled_nodes) or [])
        for kernel in kernels:
            kernel["place"] = self.plugin
            if self.plugin == "MYRIAD":
                kernel["precision"] = "fp16"
        return {
            "clock": "device",
            "calls": calls.counted,
            "call_ms": calls.median_ms,
            "kernels": kernels,
        }

    def _environment(self) -> Dict[str, Any]:
        environment: Dict[str, Any] = {"openvino_build": self.api.build_name()}
        name = _read_or_none(self.api.device_property, self.device, "FULL_DEVICE_NAME")
        if name:
            environment["openvino_device"] = str(name).strip()
        if self.plugin == "MYRIAD":
            temperature_c = _read_or_none(self.api.device_property, self.device, "DEVICE_THERMAL")
            if temperature_c:
                environment["temperature_c"] = round(float(temperature_c), 1)
        return environment


BACKEND = OpenVino
