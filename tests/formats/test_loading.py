import hashlib
import pickle
import random

import onnx
import pytest
from onnx import TensorProto, helper

from runners.errors import RunnerError
from runners.formats.loading import load_model
from runners.formats.onnx import zoo
from tests.formats import graphs
from tests.formats.graphs import error_message, value


def test_a_file_is_described_without_its_path(tmp_path):
    model = graphs.load(graphs.tiny_cnn(), tmp_path)
    assert (model.name, model.origin.variant, model.origin.source) == ("tiny", None, "file")
    assert (model.parameters, model.origin.has_random_weights) == (2682, False)
    assert model.file_sha256 == hashlib.sha256(model.path.read_bytes()).hexdigest()


@pytest.mark.parametrize("path", ["yolo.onnx", "yolo/model.onnx", "yolo/onnx/model.onnx"])
def test_a_generic_file_name_gives_way_to_the_folders(tmp_path, path):
    saved = graphs.save(graphs.tiny_cnn(), tmp_path / path)
    assert load_model(str(saved), tmp_path).name == "yolo"


@pytest.mark.parametrize("spec", ["resnet5", "mobilenet_v1_1.0", "", "two\nlines"])
def test_an_unknown_name_lists_the_zoo(tmp_path, spec):
    assert ", ".join(zoo.NAMES) in error_message(load_model, spec, tmp_path)


def test_a_missing_file_and_a_folder_are_told_apart(tmp_path):
    assert "does not exist" in error_message(load_model, str(tmp_path / "no.onnx"), tmp_path)
    saved = graphs.save(graphs.tiny_cnn(), tmp_path / "a.onnx")
    assert f"folder. Give an .onnx file, such as {saved}" in error_message(
        load_model, str(tmp_path), tmp_path
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"hello, world", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"PK\x03\x04archive/data.pkl", "PyTorch"),
        (pickle.dumps({"weights": 1}, protocol=2), "PyTorch"),
        (b'\x10\0\0\0\0\0\0\0{"weight":{}}', "safetensors"),
        (b"\x1c\0\0\0TFL3\0\0", "TensorFlow Lite"),
        (graphs.weight("lone", 4).SerializeToString(), "not an ONNX model"),
    ],
)
def test_other_formats_are_named(tmp_path, content, cause):
    (tmp_path / "a.onnx").write_bytes(content)
    assert cause in error_message(load_model, str(tmp_path / "a.onnx"), tmp_path)


def test_a_file_cut_at_any_byte_is_refused(tmp_path):
    content = graphs.batch_mixing_model().SerializeToString()
    for length in range(1, len(content)):
        (tmp_path / "a.onnx").write_bytes(content[:length])
        assert "truncated" in error_message(load_model, str(tmp_path / "a.onnx"), tmp_path)


def test_damaged_bytes_never_cause_a_traceback(tmp_path):
    model = graphs.tiny_text_model(1, 4)
    model.graph.initializer[0].CopyFrom(graphs.weight("words", 2, 8))
    content, chance = model.SerializeToString(), random.Random(0)
    messages = []
    for _ in range(400):
        damaged = bytearray(content)
        damaged[chance.randrange(len(content))] = chance.randrange(256)
        (tmp_path / "a.onnx").write_bytes(damaged)
        try:
            load_model(str(tmp_path / "a.onnx"), tmp_path).prepare(2, {}, tmp_path)
        except RunnerError as error:
            messages.append(str(error))
    assert messages
    assert not [message for message in messages if "\n" in message]


def test_an_operator_name_that_is_not_text_is_refused(tmp_path):
    content = graphs.tiny_cnn().SerializeToString().replace(b"Relu", b"Re\xffu")
    (tmp_path / "a.onnx").write_bytes(content)
    assert "corrupt" in error_message(load_model, str(tmp_path / "a.onnx"), tmp_path)


def test_a_graph_with_a_missing_tensor_is_refused(tmp_path):
    model = graphs.tiny_cnn()
    del model.graph.initializer[0]
    assert "nothing in it produces 'conv.w'" in error_message(graphs.load, model, tmp_path)


@pytest.mark.parametrize(
    ("item", "kind"),
    [
        (value("text", [1], TensorProto.STRING), "string"),
        (helper.make_tensor_sequence_value_info("text", TensorProto.FLOAT, [1]), "sequence"),
    ],
)
def test_inputs_that_cannot_be_made_up_are_refused(tmp_path, item, kind):
    assert f"'text' has the type {kind}" in error_message(
        graphs.load, graphs.passthrough(item), tmp_path
    )


def test_initializers_listed_as_inputs_are_not_fed(tmp_path):
    model = graphs.tiny_cnn()
    model.graph.input.extend(value(t.name, t.dims, t.data_type) for t in model.graph.initializer)
    assert graphs.prepare(model, tmp_path).input_names == ("input",)


def test_nodes_out_of_order_are_understood(tmp_path):
    model = graphs.tiny_cnn()
    backwards = onnx.GraphProto(node=reversed(model.graph.node))
    del model.graph.node[:]
    model.graph.node.extend(backwards.node)
    assert graphs.prepare(model, tmp_path).macs_per_item == 9472


@pytest.mark.parametrize("folder", ["alice", "alice/Downloads", "home/bob/models"])
def test_a_model_is_never_named_after_a_person(tmp_path, monkeypatch, folder):
    monkeypatch.setenv("HOME", str(tmp_path / "alice"))
    saved = graphs.save(graphs.tiny_cnn(), tmp_path / folder / "model.onnx")
    model = load_model(str(saved), tmp_path)
    assert model.name == f"model-{model.graph_sha256[:8]}"
