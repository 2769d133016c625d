"""Stands in for OpenVINO 2020.3 with sticks plugged in. It runs on Python 3.6.

`install` copies this file to be `openvino.inference_engine`, and the Model Optimizer too. Only
Identity and Neg nodes can be run, and each output is named after its node.
"""

import json
import os
import shutil
import sys
from pathlib import Path

TEMPERATURES_C = {"1.2-ma2450": 41.26, "3.1-ma2450": 47.5, "3.2-ma2480": 52.0}


def install(folder, sticks, model):
    """Returns the variables that make a worker use it. `model` is the graph that it will run."""
    optimizer = folder / "deployment_tools/model_optimizer/mo.py"
    for target in (folder / "openvino/inference_engine.py", optimizer):
        target.parent.mkdir(parents=True)
        shutil.copy(__file__, target)
    (folder / "openvino/__init__.py").touch()
    layers = {node.name: [node.op_type, node.input[0]] for node in model.graph.node}
    return {
        "PYTHONPATH": str(folder),
        "INTEL_OPENVINO_DIR": str(folder),
        "STAND_IN_STICKS": " ".join(sticks),
        "STAND_IN_LAYERS": json.dumps(layers),
    }


def get_version():
    return "2.1.2020.3.0-3467-15f2c61a-releases/2020/3"


class IENetwork:
    def __init__(self, converted):
        self.inputs = converted["shapes"]
        self.outputs = dict(sorted(converted["layers"].items()))


class ExecutableNetwork:
    def __init__(self, network, is_counting):
        self.network, self.is_counting, self.requests, self.calls = network, is_counting, [self], 0

    def get_perf_counts(self):
        """Returns the last call's times: 40 microseconds a layer, but 9,000 on the first call."""
        assert self.is_counting
        time_us = 9000 if self.calls == 1 else 40
        ran = {"exec_type": "Power", "real_time": time_us}
        return {
            name: dict(ran, layer_type=op, execution_index=-index)
            for index, (name, (op, _)) in enumerate(self.network.outputs.items())
        }

    def infer(self, inputs):
        self.calls += 1
        assert {name: list(array.shape) for name, array in inputs.items()} == self.network.inputs
        return {
            name: (inputs[source] * (-1 if op == "Neg" else 1)).astype("float16").astype("float32")
            for name, (op, source) in self.network.outputs.items()
        }

    def get_config(self, name):
        raise RuntimeError("[NOT_IMPLEMENTED]")

    def get_exec_graph_info(self):
        raise RuntimeError("[NOT_IMPLEMENTED]")


class IECore:
    def __init__(self):
        self.sticks, self.opened = os.environ["STAND_IN_STICKS"].split(), None

    def _stick(self, device_name):
        plugin, _, unit = device_name.partition(".")
        if plugin != "MYRIAD":
            raise RuntimeError(f'Device with "{plugin}" name is not registered')
        return unit or next(iter(self.sticks), None)

    def get_metric(self, device_name, metric_name):
        stick = self._stick(device_name)
        if metric_name == "AVAILABLE_DEVICES":
            return self.sticks
        if metric_name == "DEVICE_THERMAL" and stick == self.opened:
            return TEMPERATURES_C[stick]
        raise RuntimeError("[NOT_IMPLEMENTED]")

    def read_network(self, model, weights):
        assert model.endswith(".xml") and Path(weights).exists()
        return IENetwork(json.loads(Path(model).read_text()))

    def load_network(self, network, device_name, config=None, num_requests=1):
        config = dict(config or {})
        is_counting = config.pop("PERF_COUNT", "NO") == "YES"
        if config:
            raise RuntimeError(f"[NOT_FOUND] {next(iter(config))} key is not supported for VPU")
        self.opened = self._stick(device_name)
        return ExecutableNetwork(network, is_counting)


def optimize(arguments):
    flags = {arguments[at]: arguments[at + 1] for at in range(0, len(arguments), 2)}
    assert flags["--data_type"] == "FP16" and Path(flags["--input_model"]).exists()
    layers = json.loads(os.environ["STAND_IN_LAYERS"])
    for op, _ in layers.values():
        if op not in ("Identity", "Neg"):
            sys.exit(f"[ ERROR ]  There is no registered infer function for op {op}")
    sizes = json.loads(f"[{flags['--input_shape']}]")
    shapes = {name: sizes[at] for at, name in enumerate(flags["--input"].split(","))}
    path = Path(flags["--output_dir"], flags["--model_name"])
    path.with_suffix(".xml").write_text(json.dumps({"shapes": shapes, "layers": layers}))
    path.with_suffix(".bin").touch()


if __name__ == "__main__":
    optimize(sys.argv[1:])
