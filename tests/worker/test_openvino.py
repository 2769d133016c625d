import os
import sys
from pathlib import Path

import numpy as np
import pytest

from runners.benchmark.worker_process import WorkerError
from runners.outputs.comparison import check_outputs
from runners.tool_output.kernels import overall_precision
from runners.tool_output.openvino import steady_time_us
from runners.worker.runtimes.openvino.backend import graph_facts
from tests.formats import graphs
from tests.formats.graphs import node, value
from tests.support import needs
from tests.worker.stand_ins import converted_models, inference_engine
from tests.worker.workers import Worker

STICKS = list(inference_engine.TEMPERATURES_C)


def old_python():
    return needs.environment("3.8", "openvino==2022.3.2")


def hiding(folder, *modules):
    """Returns environment variables under which these modules can't be imported."""
    (folder / "hidden").mkdir()
    code = f"import sys; sys.modules.update(dict.fromkeys({modules}))"
    (folder / "hidden/sitecustomize.py").write_text(code)
    return {"PYTHONPATH": str(folder / "hidden")}


@pytest.fixture(params=["current", "2022.3", "IECore"])
def release(request, tmp_path):
    if request.param == "current":
        return {}
    variables = hiding(tmp_path, "openvino.runtime") if request.param == "IECore" else None
    return {"python": old_python(), "variables": variables}


def measured(worker):
    """Returns the worker's reply, after checking that its outputs agree with ONNX Runtime's."""
    reply = worker.measure()
    precision = reply["facts"].get("precision", worker.request["precision"])
    check = check_outputs(reply["outputs"], graphs.run(worker.workload), precision)
    assert check.verdict == "pass", check.detail
    return reply


def failure(worker):
    with pytest.raises(WorkerError) as caught:
        worker.measure()
    return str(caught.value)


def two_outputs(op="Neg"):
    """Returns a model in which neither the outputs nor their nodes are in alphabetical order."""
    nodes = [node(op, ["x"], ["z"], name="second"), node("Identity", ["x"], ["a"], name="first")]
    return graphs.model_of(nodes, [value("x", ["n", 4])], [value(n, ["n", 4]) for n in "za"])


def test_fp32_really_runs_in_fp32_on_the_cpu(tmp_path, release):
    reply = measured(Worker(tmp_path, "openvino", graphs.tiny_cnn(), batch=3, **release))

    facts = reply["facts"]
    assert facts["precision"] == "fp32" and facts["notes"] == []
    assert facts["placement"] == {facts["target"]: facts["kernels"]} and facts["target"] == "CPU"
    assert facts["fused_kernels"] == 1
    assert facts["kernels"] <= 5
    assert reply["settings"]["threads"] == reply["settings"]["streams"] == 1
    assert reply["settings"]["api"] == ("IECore" if release.get("variables") else "Core")
    assert (reply["version"] == "2022.3.2") == ("python" in release)


def test_integer_inputs_reach_the_right_ports(tmp_path, release):
    measured(Worker(tmp_path, "openvino", graphs.tiny_text_model(sequence=6), batch=2, **release))


def test_outputs_come_in_the_models_order(tmp_path, release):
    measured(Worker(tmp_path, "openvino", two_outputs(), **release))


def test_a_quantised_file_runs_in_int8(tmp_path, release):
    worker = Worker(
        tmp_path, "openvino", converted_models.convolution("int8"), precision="int8", **release
    )
    assert measured(worker)["facts"]["precision"] == "int8"


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_cpu_that_substitutes_a_precision_says_so(tmp_path, precision):
    reply = measured(
        Worker(tmp_path, "openvino", converted_models.convolution(), precision=precision)
    )

    ran = reply["facts"]["precision"]
    assert reply["settings"]["inference_precision_hint"] == ran.replace("fp", "f")
    substituted = [f"Asked for {precision}, OpenVINO computed in {ran}."]
    assert reply["facts"]["notes"] == ([] if ran == precision else substituted)


def test_fp16_on_the_cpu_of_2022_is_reported_as_fp32(tmp_path):
    model = converted_models.convolution()
    worker = Worker(tmp_path, "openvino", model, precision="fp16", python=old_python())
    assert measured(worker)["facts"]["precision"] == "fp32"


def test_each_call_uses_its_own_inputs(tmp_path):
    worker = Worker(tmp_path, "openvino", graphs.tiny_cnn(), batch=2)
    worker.request |= {"batched": {"input": 0}, "chunk_items": 2}
    inputs = graphs.inputs_of(worker.workload)["input"]
    np.savez(tmp_path / "samples.npz", np.concatenate([inputs, -inputs]))
    worker.request["samples_path"] = str(tmp_path / "samples.npz")
    worker.do("classify")
    session = graphs.session(worker.workload.model_path)
    expected = [session.run(None, {"input": x})[0].argmax(1) for x in (inputs, -inputs)]
    with np.load(tmp_path / "outputs.npz") as picks:
        assert list(picks["arr_0"]) == [*expected[0], *expected[1]]


def test_nothing_is_written_to_the_home_folder(tmp_path, release):
    home = tmp_path / "home"
    home.mkdir()
    variables = (release.get("variables") or {}) | {"HOME": str(home), "CI": ""}
    worker = Worker(tmp_path, "openvino", two_outputs(), **release | {"variables": variables})

    kinds = worker.do("probe")["device_kinds"]
    assert "cpu" in kinds and "myriad" not in kinds
    assert list(home.iterdir()) == []


def test_pips_wheel_says_that_it_cannot_drive_a_stick(tmp_path, release):
    worker = Worker(tmp_path, "openvino", two_outputs(), device={"kind": "myriad"}, **release)
    assert "no MYRIAD plugin: pip's wheels have none" in failure(worker)


@pytest.mark.parametrize("kind", ["gpu", "npu"])
def test_an_absent_device_is_never_replaced_by_the_cpu(tmp_path, kind):
    device = {"kind": kind, "index": 9}
    worker = Worker(tmp_path, "openvino", two_outputs(), device=device, precision="fp16")
    assert kind.upper() in failure(worker)


def test_a_missing_runtime_gives_the_install_command(tmp_path):
    worker = Worker(tmp_path, "openvino", two_outputs(), variables=hiding(tmp_path, "openvino"))
    assert "not installed for this Python. Run: pip install openvino" in failure(worker)


def test_a_model_that_cannot_be_compiled_names_the_operator(tmp_path):
    nodes = [node("Mystery", ["x"], ["y"], domain="custom")]
    model = graphs.model_of(nodes, [value("x", [1, 4])], [value("y", [1, 4])])
    assert "Mystery" in failure(Worker(tmp_path, "openvino", model))


def test_options_are_applied_but_cannot_switch_on_a_cache(tmp_path):
    worker = Worker(tmp_path, "openvino", two_outputs(), options={"enable_cpu_pinning": "NO"})
    assert worker.measure()["settings"]["enable_cpu_pinning"] is False

    worker.request["options"] = {"CACHE_DIR": "cache"}
    assert "not CACHE_DIR" in failure(worker)


def on_a_stick(folder, sticks, model=None, *, python=sys.executable, precision="fp16", **device):
    model = model or two_outputs()
    variables = inference_engine.install(folder / "toolkit", sticks, model)
    fields = {"precision": precision, "device": {"kind": "myriad", "index": 0} | device}
    return Worker(folder, "openvino", model, batch=2, python=python, variables=variables, **fields)


def test_a_sticks_profile_is_in_its_own_order_without_the_first_call(tmp_path):
    layers, _ = on_a_stick(tmp_path, STICKS[:1]).profile()

    assert [(x.source_nodes, x.time_ms, x.place) for x in layers] == [
        (["second"], 0.04, "MYRIAD"),
        (["first"], 0.04, "MYRIAD"),
    ]


def test_every_release_profiles_each_node_once(tmp_path, release):
    layers, profile = Worker(tmp_path, "openvino", graphs.residual_cnn(), **release).profile()

    names = sorted(name for layer in layers for name in layer.source_nodes)
    assert (names, profile.notes) == (sorted(n.name for n in graphs.residual_cnn().graph.node), [])
    assert layers[-1].op == "Gemm"


@pytest.mark.parametrize(("steady_us", "error_us"), [(3, 2), (40, 3), (5000, 30)])
def test_running_means_lose_their_warm_up_and_a_stall(steady_us, error_us):
    times_us = [90_000, 700] + [steady_us] * 30
    times_us[20] += 4 * steady_us if steady_us > 1000 else 0
    means_us = [sum(times_us[:count]) // count for count in range(1, len(times_us) + 1)]

    assert steady_time_us(means_us, warmups=2) == pytest.approx(steady_us, abs=error_us)


def test_the_first_stick_runs_on_python_3_6(tmp_path):
    reply = measured(on_a_stick(tmp_path, STICKS[:1], python=needs.environment("3.6", "numpy")))

    assert reply["version"] == "2020.3.0"
    assert reply["facts"]["precision"] == "fp16"
    assert reply["facts"]["placement"] == {"MYRIAD": 1}
    assert reply["facts"]["environment"]["temperature_c"] == 41.3


@pytest.mark.parametrize(
    ("device", "chosen"),
    [
        ({"usb_port": "3.1", "chip": "ma2450"}, "3.1-ma2450"),
        ({"chip": "ma2480"}, "3.2-ma2480"),
        ({"index": 1}, "3.1-ma2450"),
    ],
)
def test_the_stick_asked_for_is_the_one_that_runs(tmp_path, device, chosen):
    reply = on_a_stick(tmp_path, STICKS, **device).measure()

    assert reply["settings"]["device"] == f"MYRIAD.{chosen}"
    assert reply["facts"]["environment"]["temperature_c"] == inference_engine.TEMPERATURES_C[chosen]


@pytest.mark.parametrize(
    ("sticks", "fields", "reason"),
    [
        ([], {}, "finds no MYRIAD device. Plug the stick in"),
        (STICKS[:1], {"usb_port": "3.1"}, "finds no MYRIAD 3.1, only: 1.2-ma2450"),
        (STICKS, {"precision": "fp32"}, "can't compute in fp32. Use --precision fp16"),
        (STICKS, {"model": two_outputs("Erf")}, "no registered infer function for op Erf"),
    ],
)
def test_a_stick_that_cannot_do_the_job_says_why(tmp_path, sticks, fields, reason):
    assert reason in failure(on_a_stick(tmp_path, sticks, **fields))


@pytest.mark.parametrize(
    ("layers", "overall"),
    [
        (["int8", "int8", "fp32"], "int8"),
        (["int8", "fp32", "fp32"], "mixed"),
        (["tf32", "fp32", "fp32"], "tf32"),
    ],
)
def test_layers_that_differ_in_precision_are_counted_in_a_note(layers, overall):
    precision, notes = overall_precision(layers)
    assert precision == overall and f"{layers.count('fp32')} in fp32" in notes[0]


def test_a_graph_without_precisions_is_read_from_its_kernels_names():
    nodes = [{"layerType": "Convolution", "primitiveType": "jit_avx2_FP32"}, {"layerType": "Input"}]
    assert graph_facts(nodes) == {
        "kernels": 1,
        "fused_kernels": 0,
        "precision": "fp32",
        "notes": [],
    }


def test_work_on_weights_alone_is_not_counted_as_a_kernel():
    graph = [("Input", ""), ("Const", ""), ("Reorder", "1"), ("Convolution", "02")]
    nodes = [
        {"id": str(index), "layerType": kind, "sources": list(sources)}
        for index, (kind, sources) in enumerate(graph)
    ]
    assert graph_facts(nodes)["kernels"] == 1


def has_hardware(kind):
    pattern, vendor = {
        "myriad": ("bus/usb/devices/*/idVendor", "03e7"),
        "gpu": ("class/drm/renderD*/device/vendor", "0x8086"),
        "npu": ("class/accel/*/device/vendor", "0x8086"),
    }[kind]
    return any(path.read_text().strip() == vendor for path in Path("/sys").glob(pattern))


@pytest.mark.parametrize("kind", ["gpu", "npu", "myriad"])
def test_real_hardware_runs_the_model(tmp_path, kind):
    """For a stick, set PARETOBOARD_TEST_STICK_PYTHON to the Python that has Intel's archive."""
    if not has_hardware(kind):
        pytest.skip(f"no Intel {kind} here")
    python = os.environ.get("PARETOBOARD_TEST_STICK_PYTHON") if kind == "myriad" else None
    fields = {"precision": "fp16", "device": {"kind": kind, "index": 0}}
    worker = Worker(
        tmp_path, "openvino", graphs.tiny_cnn(), python=python or sys.executable, **fields
    )
    if kind not in worker.do("probe")["device_kinds"]:
        pytest.skip(f"this OpenVINO has no {kind} plugin")

    facts = measured(worker)["facts"]
    assert facts["target"] == kind.upper()
    assert kind != "myriad" or 0 < facts["environment"]["temperature_c"] < 110
