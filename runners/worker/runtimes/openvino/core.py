"""The `Core` API, of OpenVINO 2022.1 and later."""

from functools import reduce
from operator import mul
from typing import Any, Dict, List

from runners.worker.runtimes.base import Arrays
from runners.worker.runtimes.openvino.api import Api
from runners.worker.runtimes.openvino.graph import Counter, Node

_HINTS = {"fp16": "f16", "bf16": "bf16"}
_NODE_FIELDS = (
    *("layerType", "primitiveType", "runtimePrecision", "originalLayersNames"),
    *("execOrder", "outputLayouts", "outputPrecisions"),
)


def _input_names(ports: List[Any], inputs: Arrays) -> List[str]:
    """An input that is also an output may be left with only the output's name."""
    return [
        next((name for name in port.get_names() if name in inputs), by_position)
        for port, by_position in zip(ports, inputs)
    ]


def _text(value: Any) -> str:
    return str(value.astype(str) if hasattr(value, "astype") else value)


def _node(op: Any) -> Node:
    info = op.get_rt_info()
    node: Node = {key: _text(info[key]) for key in _NODE_FIELDS if key in info}
    sources = [value.get_node().get_name() for value in op.input_values()]
    if op.get_output_size() == 1 and op.get_output_partial_shape(0).is_static:
        bits = op.get_output_element_type(0).bitwidth
        node["size_bytes"] = reduce(mul, op.get_output_shape(0), bits) // 8
    return {**node, "id": op.get_name(), "name": op.get_friendly_name(), "sources": sources}


class CoreApi(Api):
    name = "Core"

    def __init__(self, module: Any) -> None:
        self.module = module
        self.core = module.Core()

    def build_name(self) -> str:
        return str(self.module.get_version())

    def device_property(self, device: str, name: str) -> Any:
        return self.core.get_property(device, name)

    def model_property(self, name: str) -> Any:
        return self.compiled.get_property(name)

    def latency_config(self, plugin: str, precision: str, threads: int) -> Dict[str, str]:
        config = {"PERFORMANCE_HINT": "LATENCY"}
        # Left alone, a CPU that has bf16 uses it for fp32 models, and a GPU uses fp16.
        hint = _HINTS.get(precision, "f32")
        if plugin == "CPU":
            if hint == "f16" and self.build_name().startswith("2022."):
                hint = "f32"  # Its CPU plugin refuses the hint.
            config.update(NUM_STREAMS="1", INFERENCE_PRECISION_HINT=hint)
            if threads:
                config["INFERENCE_NUM_THREADS"] = str(threads)
            return config
        if plugin == "GPU":
            config["INFERENCE_PRECISION_HINT"] = hint
        if plugin == "NPU":
            # The driver keeps its own cache of compiled models.
            config["NPU_BYPASS_UMD_CACHING"] = "YES"
        # These plugins refuse a property that their release or driver lacks.
        known = self.device_property(plugin, "SUPPORTED_PROPERTIES")
        return {name: value for name, value in config.items() if name in known}

    def compile(self, path: str, inputs: Arrays, device: str, config: Dict[str, str]) -> None:
        model = self.core.read_model(path)
        names = _input_names(model.inputs, inputs)
        shapes = [self.module.PartialShape(list(inputs[name].shape)) for name in names]
        model.reshape(dict(enumerate(shapes)))
        self.compiled = self.core.compile_model(model, device, config)
        self.call = self.compiled.create_infer_request()
        self.buffers = [
            (name, self.call.get_input_tensor(index).data) for index, name in enumerate(names)
        ]

    def infer(self, inputs: Arrays) -> List[Any]:
        # Handing `infer` the arrays makes the same copy, after some 20 µs of type dispatch.
        for name, buffer in self.buffers:
            buffer[...] = inputs[name]
        return list(self.call.infer().values())

    def compiled_nodes(self) -> List[Node]:
        return [_node(op) for op in self.compiled.get_runtime_model().get_ordered_ops()]

    def counters(self) -> List[Counter]:
        return [
            Counter(c.node_name, c.node_type, c.exec_type, round(c.real_time.total_seconds() * 1e6))
            for c in self.call.profiling_info
        ]
