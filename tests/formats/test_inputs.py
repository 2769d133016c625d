import numpy as np
import pytest
from onnx import TensorProto

from tests.formats import graphs
from tests.formats.graphs import inputs_of, node, prepare, value


def test_floats_are_normal_and_the_same_every_time(tmp_path):
    one, other = (inputs_of(prepare(graphs.tiny_cnn(), tmp_path / n, 16))["input"] for n in "ab")
    assert np.array_equal(one, other)
    assert (one.mean(), one.std()) == pytest.approx((0, 1), abs=0.1)


def test_text_inputs_are_valid(tmp_path):
    inputs = inputs_of(prepare(graphs.tiny_text_model(), tmp_path, None, "input_ids=4x256"))
    assert set(inputs["input_ids"].flat) == set(range(50))
    assert inputs["attention_mask"].all()
    assert not inputs["token_type_ids"].any()


def test_indices_fit_the_smallest_table_even_after_a_cast(tmp_path):
    nodes = [
        node("Cast", ["x"], ["index"], to=TensorProto.INT64),
        node("Gather", ["large", "index"], ["a"]),
        node("Gather", ["small", "index"], ["b"], axis=1),
    ]
    weights = [graphs.weight("large", 100, 2), graphs.weight("small", 100, 3)]
    inputs = [value("x", [1, 200], TensorProto.INT32)]
    model = graphs.model_of(nodes, inputs, [value("a", None), value("b", None)], weights)
    assert set(inputs_of(prepare(model, tmp_path))["x"].flat) == {0, 1, 2}


@pytest.mark.parametrize("dims", [[], ["N"], ["N", 5]])
@pytest.mark.parametrize("name", ["FLOAT16", "DOUBLE", "BOOL", "UINT8", "INT8", "INT32", "UINT64"])
def test_every_numeric_type_is_fed_as_declared(tmp_path, name, dims):
    model = graphs.passthrough(value("x", dims, getattr(TensorProto, name)))
    workload = prepare(model, tmp_path)
    assert workload.shape == ("5" if len(dims) == 2 else "scalar")
    assert graphs.run(workload)[0].ndim == len(dims)


def test_even_one_number_items_differ_within_a_batch(tmp_path):
    model = graphs.passthrough(value("x", [1, 1], TensorProto.INT64))
    assert len(set(inputs_of(prepare(model, tmp_path, 8))["x"].flat)) == 8
