"""Tests the GPU code as far as is possible without a GPU, and in full where there is one."""

import json

import numpy as np
import pytest
from onnx import TensorProto

from runners.devices.discovery import find_devices
from runners.tool_output.onnxruntime import KernelEvent, precision_of
from runners.worker.runtimes.onnxruntime import evidence as ort_evidence
from runners.worker.runtimes.onnxruntime import providers as ort_providers
from runners.worker.runtimes.onnxruntime.backend import BoundCall
from tests.devices.stand_ins import nvml_variables
from tests.formats import graphs
from tests.support import needs
from tests.support.commands import QUICK_RUNNER_CODE
from tests.support.processes import ROOT, Site

HAS_GPU = any(device.kind == "cuda" for device in find_devices())


def gpu_python():
    pins = (ROOT / "requirements-gpu.txt").read_text().split()
    return needs.environment("3.11", next(pin for pin in pins if pin.startswith("onnxruntime-gpu")))


@pytest.mark.skipif(HAS_GPU, reason="this machine has a real GPU")
@pytest.mark.parametrize("package", ["onnxruntime", "onnxruntime-gpu"])
def test_a_cpu_run_never_passes_as_a_gpu_run(tmp_path, package):
    """NVML is a stand-in that shows a T4. ONNX Runtime is real, and finds no CUDA."""
    python = ["--python", gpu_python()] if package == "onnxruntime-gpu" else []
    model = graphs.save(graphs.tiny_cnn(), tmp_path / "tiny.onnx")
    arguments = [
        "--device",
        "cuda",
        "--option",
        "provider=cuda,tensorrt",
        "--fusion",
        "on",
        *python,
    ]
    done = Site(tmp_path, **nvml_variables(tmp_path / "nvml")).run(
        "python", "-c", QUICK_RUNNER_CODE, "run", model, *arguments, "--output", "out.json"
    )
    cuda, tensorrt = results = json.loads((tmp_path / "out.json").read_text())
    assert done.returncode == 1
    for result in results:
        assert (result["status"], result["runs"], "power_w" in result) == ("failed", [], False)
    assert ("fell back" if python else "built without") in cuda["reason"]
    assert ("needs TensorRT 10" if python else "without Tensorrt") in tensorrt["reason"]
    assert any("FusedConv, for cuDNN's fused kernel: 1" in note for note in cuda["notes"])


@pytest.mark.skipif(HAS_GPU, reason="this machine has a real GPU")
def test_asking_for_a_gpu_that_is_not_there_stores_nothing(run):
    code, results, output = run(graphs.tiny_cnn(), "--device", "cuda")
    (line,) = output.err.splitlines()
    assert (code, results, "cuda" in line) == (1, [], True)


def test_bound_buffers_take_each_calls_own_inputs(tmp_path):
    session = graphs.session(graphs.save(graphs.tiny_cnn(), tmp_path / "tiny.onnx"))
    first, second = ({"input": np.full((2, 3, 8, 8), value, np.float32)} for value in (1, -2))
    call = BoundCall(session, first, "cpu")
    for inputs in (first, second, first):
        np.testing.assert_array_equal(call(inputs)[0], session.run(None, inputs)[0])
    assert (first["input"] == 1).all()


def test_bound_outputs_may_change_shape_with_the_data(tmp_path):
    output = graphs.value("y", [1, "count"], TensorProto.INT64)
    model = graphs.model_of(
        [graphs.node("NonZero", ["x"], ["y"])], [graphs.value("x", [3])], [output]
    )
    few, many = ({"x": np.array(values, np.float32)} for values in ([0, 1, 0], [1, 1, 1]))
    call = BoundCall(graphs.session(graphs.save(model, tmp_path / "m.onnx")), few, "cpu")
    assert [call(inputs)[0].size for inputs in (few, few, many, few)] == [1, 1, 3, 1]


def request(precision="fp32", fusion=None, major=8, **options):
    device = {"kind": "cuda", "compute_capability": [major, 0]}
    return {
        "device": device,
        "precision": precision,
        "fusion": fusion,
        "options": options,
        "artefact_dir": "engines",
    }


def test_fp32_is_not_tf32_and_old_releases_get_no_option_that_they_would_refuse():
    asked = request(fusion="on", conv_search="heuristic")
    assert ort_providers.choose(asked, "1.32.0")[0][1] == {
        "cudnn_conv_algo_search": "HEURISTIC",
        "use_tf32": "0",
        "fuse_conv_bias": "1",
    }
    assert list(ort_providers.choose(asked, "1.11.0")[0][1]) == ["cudnn_conv_algo_search"]


def test_tensorrt_comes_first_with_its_precision_and_cuda_graph():
    providers = ort_providers.choose(
        request("fp16", provider="tensorrt", cuda_graph="on"), "1.32.0"
    )
    assert [name for name, _ in providers] == [
        ort_providers.TENSORRT,
        ort_providers.CUDA,
        ort_providers.CPU,
    ]
    kept = {"trt_fp16_enable", "trt_engine_cache_enable", "trt_engine_cache_path"}
    assert set(providers[0][1]) == {*kept, "trt_cuda_graph_enable"}
    assert set(ort_providers.without_cuda_graphs(providers)[0][1]) == kept


@pytest.mark.parametrize(("major", "precision"), [(8, "tf32"), (7, "fp32")])
def test_a_profile_gives_placement_without_the_copies(tmp_path, major, precision):
    nodes = [("MemcpyFromHost", "CUDA"), ("Conv", "CUDA"), ("Gemm", "CUDA"), ("Gather", "CPU")]
    events = [
        {
            "cat": "Node",
            "name": f"{op}_kernel_time",
            "args": {
                "op_name": op,
                "provider": f"{place}ExecutionProvider",
                "input_type_shape": [{"float": [1]}],
            },
        }
        for op, place in nodes
    ]
    (tmp_path / "profile.json").write_text(json.dumps(events))
    kernels = ort_evidence.read_kernels(tmp_path / "profile.json")
    facts = ort_evidence.execution_facts(
        kernels, tmp_path / "none", ort_providers.CUDA, request("tf32", major=major)
    )
    assert facts == {
        "placement": {"CUDA": 2, "CPU": 1},
        "target": "CUDA",
        "kernels": 3,
        "precision": precision,
    }


@pytest.mark.parametrize(
    ("kernels", "precision"),
    [
        ([("Cast", "float"), ("Conv", "float16"), ("Softmax", "float")], "fp16"),
        ([("QLinearConv", "uint8"), ("Conv", "float")], "mixed"),
        ([("DynamicQuantizeMatMul", "float")], "int8"),
        ([("Conv", None)], None),
    ],
)
def test_the_products_decide_the_precision(kernels, precision):
    assert precision_of([KernelEvent(op, "CPU", kind) for op, kind in kernels]) == precision


@pytest.mark.skipif(not HAS_GPU, reason="needs an NVIDIA GPU, with CUDA and cuDNN")
def test_a_real_gpu_runs_fused_and_unfused_with_and_without_cuda_graphs(run):
    arguments = ["--device", "cuda", "--fusion", "on,off", "--option", "cuda_graph=off,on"]
    code, results, _ = run("resnet18", *arguments, "--python", gpu_python())
    assert code == 0
    assert [result["fusion"]["fused_kernels"] > 0 for result in results] == [
        True,
        True,
        False,
        False,
    ]
    assert all(result["placement"]["nodes"]["CUDA"] and result["power_w"] for result in results)
