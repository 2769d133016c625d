import platform
import sys
import tomllib

import pytest

from runners.devices.discovery import find_devices
from runners.devices.install import install_hint
from runners.worker.runtimes import RUNTIMES
from tests.devices.stand_ins import jetson, stick
from tests.support.processes import ROOT


@pytest.fixture
def hint(root, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    return lambda runtime: install_hint(runtime, find_devices(root))


def test_a_plain_computer_gets_plain_commands_and_no_tensorrt(hint):
    assert [hint(name) for name in ("onnx", "onnxruntime", "openvino", "tensorrt")] == [
        "pip install numpy onnx",
        "pip install onnxruntime",
        "pip install openvino",
        None,
    ]
    assert "cuda" not in hint("tvm")


def test_tvms_pins_are_the_projects():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    both = extras["tvm"], RUNTIMES["tvm"].packages
    pins = [{p for p in packages if "tvm" in p} for packages in both]
    assert pins[0] == pins[1]


@pytest.mark.parametrize(
    ("capability", "cuda", "onnxruntime", "tensorrt"),
    [
        ([3, 7], 11040, "==1.14.1 'numpy<2'", "8.5.3"),
        ([5, 2], 12040, "==1.18.0 'numpy<2'", "8.5.3 for CUDA 11"),
        ([6, 1], 13000, "<1.26' 'nvidia-cudnn-cu12<9.11'", "8.6"),
        ([7, 0], 12040, "<1.26' 'nvidia-cudnn-cu12<9.11'", "10.4"),
        ([7, 5], 11080, "==1.18.0 'numpy<2'", "CUDA 11"),
        ([8, 9], 12080, "<1.26'", "CUDA 12"),
        ([9, 0], 13000, "[cuda,cudnn]>=1.21'", "CUDA 13"),
        ([10, 0], 13000, "<1.26'", "choose TensorRT 10"),
        ([10, 3], 13000, "<1.26'", "CUDA 13"),
        ([12, 0], 13000, ">=1.21'", "CUDA 13"),
    ],
)
def test_pins_follow_the_card_and_its_driver(hint, nvml, capability, cuda, onnxruntime, tensorrt):
    nvml(compute_capability=capability, cuda=cuda)
    assert hint("onnxruntime").endswith(onnxruntime)
    assert tensorrt in hint("tensorrt")
    runs_cuda_13 = cuda >= 13000 and capability >= [7, 5]
    assert ("cuda-bindings" if runs_cuda_13 else "TVM needs CUDA 13") in hint("tvm")
    assert ("cuda-bindings" in hint("tvm")) == runs_cuda_13


def test_an_old_python_is_not_offered_a_release_that_lacks_the_cuda_extras(hint, nvml, monkeypatch):
    nvml(compute_capability=[8, 9], cuda=12080)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", (3, 9, 0))
        text = hint("onnxruntime")
    assert text.startswith("Use Python 3.10 or newer") and ">=1.21" in text


def test_an_arm_board_avoids_the_releases_that_abort_there(hint, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    assert hint("onnxruntime") == "pip install 'onnxruntime!=1.21.*,!=1.22.*'"


@pytest.mark.parametrize(("board", "numpy"), [("nano", "numpy==1.19.4"), ("agx orin", "'numpy<2'")])
def test_a_jetson_gets_a_numpy_that_its_wheel_runs_with(root, hint, board, numpy):
    jetson(root, board)
    assert numpy in hint("onnxruntime")
    assert board == "nano" or numpy in hint("onnx")
    assert "cuda-bindings" not in hint("tvm")


def test_jetpack_7_takes_the_usual_wheels(root, hint):
    jetson(root, "thor")
    assert hint("onnxruntime").endswith("pip install 'onnxruntime-gpu>=1.32'")
    assert "cuda-bindings>=13" in hint("tvm")


@pytest.mark.parametrize(
    ("board", "onnxruntime", "has_tvm"),
    [("nano", "1.11", False), ("xavier nx", "1.17", False), ("agx orin", "1.23", True)],
)
def test_a_jetson_gets_its_own_builds_and_tensorrt_in_place_of_tvm(
    root, hint, board, onnxruntime, has_tvm
):
    jetson(root, board)
    assert onnxruntime in hint("onnxruntime") and "Jetson Zoo" in hint("onnxruntime")
    assert ("pip install" if has_tvm else "--runtime tensorrt") in hint("tvm")
    assert ("python3.8" in hint("onnx")) == (board == "nano")
    assert hint("tensorrt") == "sudo apt install nvidia-jetpack"


@pytest.mark.parametrize(("product", "release"), [("2150", "2020.3"), ("2485", "2022.3.1")])
def test_a_stick_gets_the_last_archive_that_drives_it(root, hint, product, release):
    stick(root, product)
    assert f"archive of OpenVINO {release}" in hint("openvino")
    assert install_hint("onnxruntime", find_devices(root)[1:]) is None
