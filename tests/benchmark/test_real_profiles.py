"""Profiles real models with ONNX Runtime and OpenVINO."""

import json

import pytest
from onnx import TensorProto, helper

from runners.benchmark.effort import EFFORTS, Effort
from runners.worker.runtimes.onnxruntime.evidence import read_profile
from runners.worker.timing import Budget
from tests.formats import graphs
from tests.formats.graphs import node, value
from tests.support import warm
from tests.worker.workers import Worker

ONE_CALL = Budget(0, 0, 1, 5, 1)._asdict()


def products(layers):
    return [layer for layer in layers if layer.op in ("Conv", "Gemm")]


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_every_node_of_resnet_18_is_in_one_layer(tmp_path, runtime):
    worker = Worker(tmp_path, runtime, "resnet18", budget=ONE_CALL)
    layers, profile = worker.profile()

    names = [name for layer in layers for name in layer.source_nodes]
    assert (len(names), len(set(names)), profile.notes) == (69, 69, [])
    assert len(products(layers)) == 21
    total_mflops = sum(layer.mflops for layer in products(layers))
    assert total_mflops == pytest.approx(2 * worker.workload.macs_per_item / 1e6)
    assert products(layers)[0].source_nodes == ["conv1", "bn1", "relu"]
    assert {layer.role for layer in layers if not layer.source_nodes} <= {"layout"}
    assert all(earlier < at for at, layer in enumerate(layers) for earlier in layer.after)


def test_googlenets_layers_have_the_work_that_intels_profiler_prints(tmp_path):
    layers, _ = Worker(tmp_path, "onnxruntime", "googlenet", budget=ONE_CALL).profile()
    mflops = {layer.source_nodes[0]: round(layer.mflops, 3) for layer in products(layers)}
    assert (mflops["conv1/7x7_s2"], mflops["conv2/3x3"]) == (236.028, 693.633)


@pytest.mark.parametrize(
    ("fusion", "stem_ops"), [("off", 1), ("basic", 2), ("extended", 3), ("on", 3)]
)
def test_unnamed_nodes_are_found_at_each_level_of_fusion(tmp_path, fusion, stem_ops):
    model = graphs.residual_cnn(named=False)
    layers, profile = Worker(tmp_path, "onnxruntime", model, fusion=fusion).profile()

    ops = sorted(op for layer in layers for op in layer.source_ops)
    assert (ops, profile.notes) == (sorted(n.op_type for n in model.graph.node), [])
    assert products(layers)[0].source_ops == ["Conv", "BatchNormalization", "Relu"][:stem_ops]
    ends = [layer.after for layer in products(layers) if "Conv:shortcut.out" in layer.source_nodes]
    assert [layers[at].op for at in ends[0]][:1] == ["MaxPool"]


@pytest.mark.parametrize(
    ("runtime", "precisions"), [("onnxruntime", "fp16,int8"), ("openvino", "int8")]
)
def test_converted_files_keep_their_work_and_shrink_their_weights(
    run, warm_workers, runtime, precisions, monkeypatch
):
    monkeypatch.setitem(EFFORTS, "standard", Effort("standard", 1, Budget(**ONE_CALL)))
    monkeypatch.setattr("runners.benchmark.measurement.measure_peaks", lambda *_: None)
    flags = ["--runtime", runtime, "--python", f"{runtime}={warm.python(runtime)}", "--profile"]
    _, results, _ = run(graphs.residual_cnn(named=False), "--precision", precisions, *flags)

    for result in results:
        convs = [layer for layer in result["layers"] if layer.get("op") == "Conv"]
        assert result["profile"]["notes"] == []
        assert sorted(x["mflops"] for x in convs) == [0.032768, 0.221184, 0.294912, 0.294912]
        largest = max(convs, key=lambda layer: layer["weight_bytes"])
        item_bytes = {"fp32": 4, "fp16": 2, "int8": 1}[largest["precision"]]
        assert largest["weight_bytes"] // (16 * 16 * 9) == item_bytes
    assert largest["precision"] == "int8"


def test_a_branchs_body_is_not_counted_beside_it(tmp_path):
    def branch(op):
        return helper.make_graph([node(op, ["x"], [op])], op, [], [value(op, [1, 4])])

    nodes = [
        node("ReduceMax", ["x"], ["most"], keepdims=0, name="max"),
        node("Cast", ["most"], ["any"], to=TensorProto.BOOL, name="cast"),
        node("If", ["any"], ["y"], then_branch=branch("Exp"), else_branch=branch("Neg"), name="if"),
    ]
    model = graphs.model_of(nodes, [value("x", [1, 4])], [value("y", [1, 4])])
    layers, _ = Worker(tmp_path, "onnxruntime", model, values={"x": (1,)}).profile()
    assert [(x.op, x.role) for x in layers] == [
        ("ReduceMax", "compute"),
        ("Cast", "cast"),
        ("If", "compute"),
    ]
    assert layers[-1].mflops is None


def read_trace(folder, *calls):
    """Reads a made-up trace of these calls.

    Each call lists its nodes: the operator, the provider, the host time and the GPU times.
    """
    events = []
    for call in calls:
        for op, place, host_us, *gpu_us in call:
            about = {"op_name": op, "provider": f"{place}ExecutionProvider"}
            name, at = f"{op}_kernel_time", len(events)
            events.append({"cat": "Node", "name": name, "ts": at, "dur": host_us, "args": about})
            events += [
                {"cat": "Kernel", "name": f"k{us}", "dur": us, "args": about} for us in gpu_us
            ]
        events.append({"cat": "Session", "name": "model_run"})
    (folder / "trace.json").write_text(json.dumps(events))
    return read_profile(
        folder / "trace.json", folder / "unsaved.onnx", folder / "absent.onnx", warmups=1
    )


def test_the_figure_is_the_median_after_the_warm_up(tmp_path):
    found = read_trace(tmp_path, *([("Conv", "CPU", us)] for us in (9000, 10, 500, 20)))
    assert (found["clock"], found["calls"], found["kernels"][0]["time_ms"]) == ("device", 3, 0.02)


def test_launch_times_do_not_pass_for_a_gpus(tmp_path):
    found = read_trace(tmp_path, *[[("Conv", "CUDA", 7)]] * 2)
    assert found["clock"] == "host" and "not the GPU's" in found["notes"][0]


def test_a_gpus_own_times_are_used_where_the_build_has_them(tmp_path):
    call = [("Conv", "CUDA", 7, 100, 300), ("Reshape", "CUDA", 5), ("TopK", "CPU", 50)]
    found = read_trace(tmp_path, call, call)
    assert (found["clock"], [k["time_ms"] for k in found["kernels"]]) == ("device", [0.4, 0, 0.05])
    assert found["kernels"][0]["implementation"] == "k300"


def test_tensorrts_one_node_says_that_it_hides_its_layers(tmp_path):
    found = read_trace(tmp_path, *[[("TRTKernel_0", "Tensorrt", 7)]] * 2)
    assert found["clock"] == "host" and "can't see inside" in found["notes"][1]
