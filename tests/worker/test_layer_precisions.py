"""One rule names the precision when layers differ, whichever runtime ran them."""

import pytest

from runners.tool_output.kernels import overall_precision
from runners.tool_output.onnxruntime import KernelEvent
from runners.worker.runtimes.onnxruntime import evidence
from runners.worker.runtimes.onnxruntime.providers import CPU
from runners.worker.runtimes.openvino.backend import graph_facts
from runners.worker.runtimes.tensorrt.backend import engine_facts


def by_onnxruntime(layers, folder):
    types = {"fp16": "float16", "fp32": "float"}
    kernels = [KernelEvent("Conv", "CPU", types[layer]) for layer in layers]
    return evidence.execution_facts(kernels, folder / "no-graph", CPU, {"precision": "fp16"})


def by_openvino(layers, folder):
    return graph_facts([{"layerType": "Convolution", "runtimePrecision": p} for p in layers])


def by_tensorrt(layers, folder):
    described = [{"LayerType": "Convolution", "Inputs": [{"Datatype": p}]} for p in layers]
    return engine_facts(described, "", "fp16", on_dla=False)


def by_tvm(layers, folder):
    from runners.worker.runtimes.tvm.graph import RelaxGraph  # slow to import

    return RelaxGraph(None, [], [], {}, set(), layers, []).facts("CPU")


@pytest.mark.parametrize("read", [by_onnxruntime, by_openvino, by_tensorrt, by_tvm])
@pytest.mark.parametrize(
    ("halves", "singles", "name"), [(3, 1, "fp16"), (2, 2, "mixed"), (1, 3, "mixed")]
)
def test_the_narrowest_type_needs_most_layers_and_a_note_counts_them(
    tmp_path, read, halves, singles, name
):
    facts = read(["fp16"] * halves + ["fp32"] * singles, tmp_path)
    assert facts["precision"] == name
    assert facts["notes"] == [
        f"Arithmetic layers ran as follows: {halves} in fp16, {singles} in fp32."
    ]


def test_layers_of_a_type_with_no_name_count_against_the_others():
    assert overall_precision(["unknown"]) == ("unknown", [])
    assert overall_precision(["unknown", "fp32"])[0] == "mixed"
