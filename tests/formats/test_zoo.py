import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from runners.formats.loading import load_model
from runners.formats.onnx import zoo
from runners.formats.onnx.outline import node_macs, total_macs
from runners.formats.onnx.shape_inference import infer_shapes
from runners.formats.onnx.zoo import cache
from tests.formats import graphs

# Parameters, and GMACs at an input size.
PUBLISHED = {
    # "num_params" and "_ops" in torchvision's models/resnet.py and models/mobilenetv2.py.
    "resnet18": (11_689_512, 224, pytest.approx(1.814, abs=0.0005)),
    "resnet50": (25_557_032, 224, pytest.approx(4.089, abs=0.0005)),
    "resnet101": (44_549_160, 224, pytest.approx(7.801, abs=0.0005)),
    "mobilenet_v2": (3_504_872, 224, pytest.approx(0.301, abs=0.0005)),
    # resnest50d and resnest101e in timm's results/benchmark-infer-amp-nchw-pt240-cu124-rtx4090.csv.
    # timm counts normalisation too: it has 4.11 for ResNet-50.
    "resnest50": (pytest.approx(27.48e6, abs=5e3), 224, pytest.approx(5.40, rel=0.007)),
    "resnest101": (pytest.approx(48.28e6, abs=5e3), 256, pytest.approx(13.38, rel=0.007)),
    # Parameters: CaffeJS's summary of the BVLC model. MACs: half the sum of the convolutions'
    # MFLOPs in movidius/ncsdk docs/tools/profile.html, plus the 1024x1000 classifier.
    "googlenet": (6_998_552, 224, pytest.approx(3163.296 / 2e3 + 0.001024, abs=0.0001)),
}
# Results are grouped by these, so a change to an architecture or to the hash must be deliberate.
GRAPH_SHA256 = {
    "resnet18": "84f1d98d23a6ded4",
    "resnet50": "3985071a94fd78b2",
    "resnet101": "1c3b502a1ec80208",
    "resnest50": "5247dd6f4cd19965",
    "resnest101": "61f9658c38a9127e",
    "googlenet": "d3ce65ec19cbfef7",
    "mobilenet_v2": "4768378799971e14",
}


@pytest.fixture(scope="module")
def cache_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module", params=zoo.NAMES)
def model(request, cache_dir):
    built = load_model(request.param, cache_dir)
    yield built
    built.path.unlink()


def test_parameters_and_macs_match_published_figures(model):
    parameters, size, gmacs = PUBLISHED[model.name]
    assert model.parameters == parameters
    assert (
        total_macs(infer_shapes(model.graph.skeleton, {"input": (1, 3, size, size)})) / 1e9 == gmacs
    )


def test_models_are_labelled_and_keep_their_graph_hash(model):
    assert (model.origin.source, model.origin.has_random_weights) == ("zoo", True)
    assert model.origin.variant == ("v1.5" if model.name in ("resnet50", "resnet101") else None)
    assert model.graph_sha256.startswith(GRAPH_SHA256[model.name])


def test_files_are_valid_and_old_runtimes_can_read_them(model):
    onnx.checker.check_model(model.path)
    assert [opset.version for opset in model.graph.skeleton.opset_import] == [13]
    assert model.graph.skeleton.ir_version <= 8
    names = [node.name for node in model.graph.skeleton.graph.node]
    assert len(set(names) - {""}) == len(names)


def test_activations_stay_near_one_and_outputs_depend_on_the_input(model, tmp_path):
    workload = model.prepare(2, {}, tmp_path)
    assert (workload.shape, workload.model_path) == ("3x224x224", model.path)
    opened = onnx.load(model.path)
    layers = [n.output[0] for n in opened.graph.node if n.op_type in ("Relu", "Clip")]
    opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in layers)
    path = graphs.save(opened, tmp_path / "opened.onnx")
    scores, *activations = graphs.session(path).run(None, graphs.inputs_of(workload))
    path.unlink()

    for activation in activations:
        assert 0.1 < np.sqrt(np.mean(activation**2)) < 5
        assert np.abs(activation).max() < 50
    assert scores.shape == (2, 1000)
    assert np.linalg.norm(scores[0] - scores[1]) > 0.08 * np.linalg.norm(scores[0])


def test_googlenet_layers_match_the_neural_compute_sticks_profile(cache_dir):
    # movidius/ncsdk docs/tools/profile.html
    published_mflops = {
        "conv1/7x7_s2": 236.028,
        "conv2/3x3": 693.633,
        "inception_3b/5x5": 120.422,
        "inception_4e/pool_proj": 26.493,
        "inception_5b/3x3": 65.028,
    }
    known = infer_shapes(
        load_model("googlenet", cache_dir).graph.skeleton, {"input": (1, 3, 224, 224)}
    )
    mflops = {node.name: round(2 * node_macs(node, known) / 1e6, 3) for node in known.nodes}
    assert published_mflops.items() <= mflops.items()
    assert [n.name for n in known.nodes if n.op_type == "LRN"] == ["pool1/norm1", "conv2/norm2"]


@pytest.mark.parametrize(
    ("spelling", "name"),
    [("ResNet-50", "resnet50"), ("MobileNetV2", "mobilenet_v2"), ("./resnet50", None)],
)
def test_common_spellings_are_understood(spelling, name):
    assert zoo.find_name(spelling) == name


def test_names_can_be_listed_with_only_the_standard_library():
    command = [sys.executable, "-S", "-c", "from runners.formats.onnx.zoo import NAMES"]
    subprocess.run(command, cwd=Path(zoo.__file__).parents[4], check=True)


def test_a_cached_file_is_reused(tmp_path):
    first = cache.zoo_file("mobilenet_v2", tmp_path).stat()
    assert cache.zoo_file("mobilenet_v2", tmp_path).stat().st_ino == first.st_ino


def test_a_damaged_cache_file_is_rebuilt_to_the_same_bytes(tmp_path):
    path = cache.zoo_file("mobilenet_v2", tmp_path)
    sound = path.read_bytes()
    path.write_bytes(sound[:5_000_000] + b"oops" + sound[5_000_004:])
    assert cache.zoo_file("mobilenet_v2", tmp_path).read_bytes() == sound


def test_a_changed_builder_replaces_the_cached_file(tmp_path, monkeypatch):
    old = cache.zoo_file("mobilenet_v2", tmp_path)
    monkeypatch.setattr(cache.inspect, "getsource", lambda module: "edited")
    new = cache.zoo_file("mobilenet_v2", tmp_path)
    assert new != old
    assert list(new.parent.iterdir()) == [new]


def test_an_unwritable_cache_is_explained(tmp_path):
    (tmp_path / "file").touch()
    assert "writable folder" in graphs.error_message(load_model, "mobilenet_v2", tmp_path / "file")
