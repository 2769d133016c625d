"""The `IECore` API, for OpenVINO 2020.3: the last release that drives the first stick."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Dict, List
from xml.etree import ElementTree

from runners.worker.protobuf import read_signature
from runners.worker.runtimes.base import Arrays, BackendError
from runners.worker.runtimes.openvino.api import Api
from runners.worker.runtimes.openvino.graph import Counter, Node

_OPTIMIZER = "deployment_tools/model_optimizer/mo.py"


def _convert(path: str, inputs: Arrays, data_type: str, folder: str) -> None:
    """Writes model.xml and model.bin, since releases before 2020.4 cannot read ONNX."""
    optimizer = Path(os.environ.get("INTEL_OPENVINO_DIR", "/opt/intel/openvino"), _OPTIMIZER)
    if not optimizer.is_file():
        raise BackendError(
            "This OpenVINO reads ONNX only through its Model Optimizer, which was not found. "
            "Install the full toolkit, and run: source /opt/intel/openvino/bin/setupvars.sh"
        )
    shapes = ",".join(str(list(array.shape)).replace(" ", "") for array in inputs.values())
    command = [sys.executable, str(optimizer), "--framework", "onnx", "--input_model", path]
    command += ["--input", ",".join(inputs), "--input_shape", shapes, "--data_type", data_type]
    command += ["--output_dir", folder, "--model_name", "model"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode:
        lines = done.stdout.decode(errors="replace").strip().splitlines()
        causes = [line for line in lines if "ERROR" in line][:4] or lines[-1:]
        raise BackendError(f"The Model Optimizer could not convert the model: {' '.join(causes)}")


def _input_names(ports: List[str], inputs: Arrays) -> Dict[str, str]:
    """An input that is also an output is left with only the output's name."""
    unclaimed = [name for name in inputs if name not in ports]
    return {port: port if port in inputs else unclaimed.pop(0) for port in ports}


def _output_order(path: str, layers: List[str]) -> List[str]:
    """This API sorts outputs by name, and may name one after its node instead of its tensor."""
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


class IECoreApi(Api):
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
            self.input_names = _input_names(list(network.input_info), inputs)
            network.reshape({port: inputs[name].shape for port, name in self.input_names.items()})
        else:
            with tempfile.TemporaryDirectory(dir=".") as folder:
                _convert(path, inputs, "FP16" if device.startswith("MYRIAD") else "FP32", folder)
                network = self.core.read_network(f"{folder}/model.xml", f"{folder}/model.bin")
            self.input_names = _input_names(list(network.inputs), inputs)
        self.output_names = _output_order(path, list(network.outputs))
        self.compiled = self.core.load_network(network, device, config, num_requests=1)

    def infer(self, inputs: Arrays) -> List[Any]:
        outputs = self.compiled.infer({port: inputs[n] for port, n in self.input_names.items()})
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

    def counters(self) -> List[Counter]:
        found = self.compiled.requests[0].get_perf_counts()
        names = sorted(found, key=lambda name: found[name].get("execution_index", 0))
        fields = ("layer_type", "exec_type", "real_time")
        return [Counter(name, *(found[name][field] for field in fields)) for name in names]
