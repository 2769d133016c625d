import tracemalloc

import onnx
import pytest
from onnx import TensorProto

from runners.formats.loading import load_model
from tests.formats import graphs
from tests.formats.graphs import error_message, node, value


@pytest.fixture
def path(tmp_path):
    return graphs.save(graphs.fixed_batch_cnn(), tmp_path / "in" / "a.onnx", weights_file="w/a.bin")


def test_the_file_hash_covers_the_weights(tmp_path):
    one, other = (
        graphs.load(graphs.tiny_cnn(), tmp_path / name, weights_file="w.bin") for name in "ab"
    )
    assert one.file_sha256 == other.file_sha256
    weights = other.path.with_name("w.bin")
    weights.write_bytes(weights.read_bytes()[::-1])
    assert load_model(str(other.path), tmp_path).file_sha256 != one.file_sha256


def test_rewritten_copies_share_weights_that_the_runtime_accepts(path, tmp_path):
    model = load_model(str(path), tmp_path)
    for batch in (2, 4):
        workload = model.prepare(batch, {}, tmp_path / "work")
        assert graphs.run(workload)[0].shape == (batch, 10)
    assert len(list((tmp_path / "work").rglob("a.bin"))) == 1
    # onnx refuses weights that have a second hard link.
    onnx.load(path)
    onnx.load(workload.model_path)


def test_missing_weights_are_named(path, tmp_path):
    (path.parent / "w/a.bin").unlink()
    assert "'w/a.bin' is missing" in error_message(load_model, str(path), tmp_path)


def test_short_weights_are_named(path, tmp_path):
    weights = path.parent / "w/a.bin"
    weights.write_bytes(weights.read_bytes()[:-1])
    assert "'w/a.bin' is too short" in error_message(load_model, str(path), tmp_path)


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_weights_outside_the_models_folder_are_refused(path, tmp_path, way):
    outside = (path.parent / "w/a.bin").rename(tmp_path / "a.bin")
    (path.parent / "link.bin").symlink_to(outside)
    location = {"parent": "../a.bin", "absolute": str(outside), "link": "link.bin"}[way]
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = location
    graphs.save(model, path)
    assert "outside the model's folder" in error_message(load_model, str(path), tmp_path)


def test_weights_over_2_gb_are_never_loaded(tmp_path):
    rows, columns = 2**15, 2**14 + 1
    weight = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[rows, columns])
    weight.data_location = TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="w.bin")
    with (tmp_path / "w.bin").open("wb") as sparse:
        sparse.truncate(4 * rows * columns)
    inputs, outputs = [value("x", ["batch", rows])], [value("y", ["batch", columns])]
    model = graphs.model_of([node("MatMul", ["x", "w"], ["y"])], inputs, outputs, [weight])

    tracemalloc.start()
    try:
        workload = graphs.prepare(model, tmp_path, 2)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert workload.macs_per_item == rows * columns
    assert peak_bytes < 50e6
