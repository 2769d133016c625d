"""Puts one interface in front of the two generations of OpenVINO's Python API."""

import os
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from functools import reduce
from operator import mul
from pathlib import Path
from typing import Any, Dict, List
from xml.etree import ElementTree

from runners.tool_output.openvino import Node, PerfCounter
from runners.worker.protobuf import read_signature
from runners.worker.runtimes.base import Arrays, BackendError

_PRECISION_HINTS = {"fp16": "f16", "bf16": "bf16"}
_NODE_FIELDS = (
    *("layerType", "primitiveType", "runtimePrecision", "originalLayersNames"),
    *("execOrder", "outputLayouts", "outputPrecisions"),
)
_MODEL_OPTIMIZER_PATH = "deployment_tools/model_optimizer/mo.py"


class OpenVinoApi(ABC):
    """This is the interface that the back end uses.

    A plugin raises RuntimeError for a property or a graph that it does not offer.
    """

    name: str

    @abstractmethod
    def build_name(self) -> str:
        """Returns the release, with its build number and branch."""

    @abstractmethod
    def device_property(self, device: str, name: str) -> Any: ...

    @abstractmethod
    def model_property(self, name: str) -> Any:
        """Returns a property of the compiled model."""

    @abstractmethod
    def latency_config(self, plugin: str, precision: str, threads: int) -> Dict[str, str]:
        """Returns the properties for one call at a time, in this precision."""

    @abstractmethod
    def compile(self, path: str, inputs: Arrays, device: str, config: Dict[str, str]) -> None:
        """Compiles for the shapes of these inputs alone."""

    @abstractmethod
    def infer(self, inputs: Arrays) -> List[Any]: ...

    @abstractmethod
    def compiled_nodes(self) -> List[Node]:
        """Returns the nodes of the graph that the plugin compiled."""

    @abstractmethod
    def counters(self) -> List[PerfCounter]:
        """Returns the counters after the last call. The model must be compiled with PERF_COUNT."""


def _input_names(ports: List[Any], inputs: Arrays) -> List[str]:
    """Returns each port's input name. An input that is also an output may have lost its own."""
    return [
        next((name for name in port.get_names() if name in inputs), by_position)
        for port, by_position in zip(ports, inputs)
    ]


def _text(value: Any) -> str:
    return str(value.astype(str) if hasattr(value, "astype") else value)


def _describe_node(op: Any) -> Node:
    info = op.get_rt_info()
    node: Node = {key: _text(info[key]) for key in _NODE_FIELDS if key in info}
    sources = [value.get_node().get_name() for value in op.input_values()]
    if op.get_output_size() == 1 and op.get_output_partial_shape(0).is_static:
        bits = op.get_output_element_type(0).bitwidth
        node["size_bytes"] = reduce(mul, op.get_output_shape(0), bits) // 8
    return {**node, "id": op.get_name(), "name": op.get_friendly_name(), "sources": sources}


class CoreApi(OpenVinoApi):
    """This wraps the API of OpenVINO 2022.1 and later."""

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
        # Without the hint, a CPU that has bf16 uses it for fp32 models, and a GPU uses fp16.
        hint = _PRECISION_HINTS.get(precision, "f32")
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
        supported = self.device_property(plugin, "SUPPORTED_PROPERTIES")
        return {name: value for name, value in config.items() if name in supported}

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
        return [_describe_node(op) for op in self.compiled.get_runtime_model().get_ordered_ops()]

    def counters(self) -> List[PerfCounter]:
        return [
            PerfCounter(
                counter.node_name,
                counter.node_type,
                counter.exec_type,
                round(counter.real_time.total_seconds() * 1e6),
            )
            for counter in self.call.profiling_info
        ]


def _run_model_optimizer(path: str, inputs: Arrays, data_type: str, folder: str) -> None:
    """Writes model.xml and model.bin, since releases before 2020.4 cannot read ONNX."""
    optimizer = Path(
        os.environ.get("INTEL_OPENVINO_DIR", "/opt/intel/openvino"), _MODEL_OPTIMIZER_PATH
    )
    if not optimizer.is_file():
        raise BackendError(
            "This OpenVINO reads ONNX only through its Model Optimizer, which was not found. "
            "Install the full toolkit, and run: source /opt/intel/openvino/bin/setupvars.sh"
        )
    shapes = ",".join(str(list(array.shape)).replace(" ", "") for array in inputs.values())
    command = [sys.executable, str(optimizer), "--framework", "onnx", "--input_model", path]
    command += ["--input", ",".join(inputs), "--input_shape", shapes, "--data_type", data_type]
    command += ["--output_dir", folder, "--model_name", "model"]
    process = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if process.returncode:
        lines = process.stdout.decode(errors="replace").strip().splitlines()
        causes = [line for line in lines if "ERROR" in line][:4] or lines[-1:]
        raise BackendError(f"The Model Optimizer could not convert the model: {' '.join(causes)}")


def _input_names_by_port(ports: List[str], inputs: Arrays) -> Dict[str, str]:
    """Maps ports to input names. An input that is also an output has only the output's name."""
    unclaimed = [name for name in inputs if name not in ports]
    return {port: port if port in inputs else unclaimed.pop(0) for port in ports}


def _output_order(path: str, layers: List[str]) -> List[str]:
    """Returns the output layers in the model's order.

    This API sorts outputs by name, and may name one after its node instead of its tensor.
    """
    if len(layers) == 1:
        return layers
    signature, order = read_signature(path), []
    for output in signature.outputs:
        node, port = signature.producers.get(output.name, ("", 0))
        matches = [name for name in (output.name, f"{node}.{port}", node) if name in layers]
        if not matches:
            raise BackendError(f"OpenVINO renamed the output {output.name}, so it can't be found.")
        order.append(matches[0])
    return order


class IECoreApi(OpenVinoApi):
    """This wraps the API of OpenVINO 2020.3, the last release that drives the first stick."""

    name = "IECore"

    def __init__(self, module: Any) -> None:
        self.module = module
        self.core = module.IECore()

    def build_name(self) -> str:
        return str(self.module.get_version())

    def device_property(self, device: str, name: str) -> Any:
        return self.core.get_metric(device, name)

    def model_property(self, name: str) -> Any:
        return self.compiled.get_config(name)

    def latency_config(self, plugin: str, precision: str, threads: int) -> Dict[str, str]:
        if plugin != "CPU":
            return {}
        config = {"CPU_THROUGHPUT_STREAMS": "1", "CPU_THREADS_NUM": str(threads or 0)}
        if "ENFORCE_BF16" in self.device_property(plugin, "SUPPORTED_CONFIG_KEYS"):
            config["ENFORCE_BF16"] = "YES" if precision == "bf16" else "NO"
        return config

    def compile(self, path: str, inputs: Arrays, device: str, config: Dict[str, str]) -> None:
        # `input_info` came in the same release as the ONNX reader.
        if hasattr(self.module.IENetwork, "input_info"):
            network = self.core.read_network(path)
            self.input_names = _input_names_by_port(list(network.input_info), inputs)
            network.reshape({port: inputs[name].shape for port, name in self.input_names.items()})
        else:
            with tempfile.TemporaryDirectory(dir=".") as folder:
                _run_model_optimizer(
                    path, inputs, "FP16" if device.startswith("MYRIAD") else "FP32", folder
                )
                network = self.core.read_network(f"{folder}/model.xml", f"{folder}/model.bin")
            self.input_names = _input_names_by_port(list(network.inputs), inputs)
        self.output_names = _output_order(path, list(network.outputs))
        self.compiled = self.core.load_network(network, device, config, num_requests=1)

    def infer(self, inputs: Arrays) -> List[Any]:
        outputs = self.compiled.infer(
            {port: inputs[name] for port, name in self.input_names.items()}
        )
        return [outputs[name] for name in self.output_names]

    def compiled_nodes(self) -> List[Node]:
        with tempfile.TemporaryDirectory(dir=".") as folder:
            self.compiled.get_exec_graph_info().serialize(f"{folder}/ran.xml", f"{folder}/ran.bin")
            graph = ElementTree.parse(f"{folder}/ran.xml")
        nodes: Dict[str, Node] = {}
        for layer in graph.findall("layers/layer"):
            node: Node = {key: text for data in layer.findall("data") for key, text in data.items()}
            node.update(
                id=layer.get("id"), name=layer.get("name"), layerType=layer.get("type"), sources=[]
            )
            nodes[node["id"]] = node
        for edge in graph.findall("edges/edge"):
            nodes[edge.attrib["to-layer"]]["sources"].append(edge.get("from-layer"))
        return list(nodes.values())

    def counters(self) -> List[PerfCounter]:
        counts = self.compiled.requests[0].get_perf_counts()
        names = sorted(counts, key=lambda name: counts[name].get("execution_index", 0))
        fields = ("layer_type", "exec_type", "real_time")
        return [PerfCounter(name, *(counts[name][field] for field in fields)) for name in names]
