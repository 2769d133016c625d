import numpy as np
import pytest
from onnx import numpy_helper

from tests.formats import graphs
from tests.formats.graphs import node, value


@pytest.fixture
def hash_of(tmp_path):
    return lambda model, **options: graphs.load(model, tmp_path, **options).graph_sha256


def test_weights_and_where_they_are_kept_do_not_count(hash_of):
    expected = hash_of(graphs.tiny_cnn())
    assert hash_of(graphs.tiny_cnn(seed=1)) == expected
    assert hash_of(graphs.tiny_cnn(constant_node=True)) == expected
    assert hash_of(graphs.tiny_cnn(), weights_file="w.bin", threshold_bytes=0) == expected


def test_names_and_doc_strings_do_not_count(hash_of):
    model = graphs.tiny_cnn(batch="N")
    model.producer_name = model.doc_string = model.graph.doc_string = "other"
    for item in model.graph.node:
        item.name = item.doc_string = "other"
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = "renamed"
    assert hash_of(model) == hash_of(graphs.tiny_cnn())


def test_operators_attributes_and_shapes_count(hash_of):
    models = [graphs.tiny_cnn() for _ in range(4)] + [graphs.tiny_cnn(flatten_to=(-1, 256))]
    models[1].graph.node[1].op_type = "Tanh"
    models[2].graph.node[0].attribute[0].ints[0] = 0
    models[3].graph.initializer[0].CopyFrom(graphs.weight("conv.w", 4, 3, 1, 1))
    assert len(set(map(hash_of, models))) == len(models)


def test_resize_scales_count_although_they_are_floats(hash_of):
    def resize(factor):
        scales = numpy_helper.from_array(np.array([1, 1, factor, factor], np.float32), "scales")
        nodes = [node("Resize", ["x", "", "scales"], ["y"])]
        return graphs.model_of(nodes, [value("x", [1, 1, 4, 4])], [value("y", None)], [scales])

    assert hash_of(resize(2)) != hash_of(resize(4))
