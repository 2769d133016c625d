import pytest

from runners.benchmark.configurations import Configuration, SweepSpec
from runners.benchmark.interpreters import Installation, Interpreters
from runners.benchmark.planning import choose_targets
from runners.devices.base import Device
from runners.errors import RunnerError

CPU, GPU, DLA, STICK = (Device(kind, 0, kind, kind) for kind in ("cpu", "cuda", "dla", "myriad"))


def test_a_setting_multiplies_only_the_targets_that_it_means_something_to():
    sweep = SweepSpec(
        [("onnxruntime", CPU), ("onnxruntime", GPU), ("tvm", GPU), ("openvino", STICK)],
        threads=[1, 2],
        tune_trials=[0, 8],
        options={
            "onnxruntime": {"provider": ["cuda", "tensorrt"]},
            "openvino": {"NPU_TURBO": ["NO"]},
        },
    )
    assert [(c.runtime, c.precision, c.result_options()) for c in sweep.configurations()] == [
        ("onnxruntime", None, {"threads": 1}),
        ("onnxruntime", None, {"threads": 2}),
        ("onnxruntime", None, {}),
        ("onnxruntime", None, {"provider": "tensorrt"}),
        ("tvm", None, {}),
        ("tvm", None, {"tune": 8}),
        ("openvino", "fp16", {"NPU_TURBO": "NO"}),
    ]


@pytest.mark.parametrize(
    ("configuration", "file_precision", "words"),
    [
        (Configuration("tensorrt", CPU), "fp32", "not on cpu"),
        (Configuration("openvino", CPU, fusion="off"), "fp32", "no fusion level off"),
        (Configuration("tensorrt", DLA, "fp32"), "fp32", "only in fp16 or int8"),
        (Configuration("tvm", CPU, "bf16"), "fp32", "bf16 is for openvino"),
        (Configuration("tvm", CPU, "fp32"), "int8", "This file is int8"),
    ],
)
def test_an_unsupported_combination_has_a_reason(configuration, file_precision, words):
    assert words in configuration.unsupported_reason(file_precision)


@pytest.mark.parametrize(
    ("device", "precision", "version", "words"),
    [
        (DLA, "int8", "8.5.2", "can't run an int8 ONNX file"),
        (DLA, "int8", "10.7.0", "can't run an int8 ONNX file"),
        (DLA, "fp16", "10.7.0", None),
        (DLA, "fp16", "10.8.0", "TensorRT 10.8.0 can't use a DLA"),
        (DLA, "fp16", "11.4.0", "TensorRT 11.4.0 can't use a DLA"),
        (DLA, "int8", "11.4.1", None),
        (GPU, "int8", "10.16.0", None),
    ],
)
def test_a_dla_is_refused_what_its_tensorrt_cannot_do(device, precision, version, words):
    reason = Configuration("tensorrt", device, precision).version_problem(lambda: version)
    assert words in reason if words else reason is None


class Installed(Interpreters):
    def __init__(self, **kinds):
        self.kinds = kinds

    def installation(self, runtime):
        return Installation("1", self.kinds.get(runtime, []))


@pytest.mark.parametrize(
    ("runtimes", "labels", "expected"),
    [
        (["onnxruntime", "tvm"], [], ["onnxruntime cuda:0", "tvm cpu"]),
        (["tvm"], ["cuda"], ["tvm cuda:0"]),
        (["all"], [], ["onnxruntime cuda:0", "tvm cpu"]),
        (["all"], ["all"], ["onnxruntime cpu", "onnxruntime cuda:0", "tvm cpu"]),
    ],
)
def test_what_was_named_is_tried_and_what_was_left_to_us_can_run(runtimes, labels, expected):
    installed = Installed(onnxruntime=["cpu", "cuda"], tvm=["cpu"])
    targets = choose_targets(runtimes, labels, [CPU, GPU], installed)
    assert [f"{runtime} {device.label}" for runtime, device in targets] == expected


def test_passing_over_a_gpu_is_said(capsys):
    choose_targets(["onnxruntime"], [], [CPU, GPU], Installed(onnxruntime=["cpu"]))
    assert "Found cuda:0" in capsys.readouterr().err


def test_nothing_to_run_is_an_error():
    with pytest.raises(RunnerError, match="No installed runtime"):
        choose_targets(["all"], [], [CPU], Installed())
