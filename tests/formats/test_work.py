import numpy as np
import pytest
from onnx import helper, numpy_helper

from runners.formats.onnx.outline import total_macs
from runners.formats.onnx.shape_inference import infer_shapes
from tests.formats.graphs import integers, model_of, node, value, weight


def macs(nodes, shape, *weights, opset=13):
    model = model_of(nodes, [value("x", shape)], [value("y", None)], weights, opset=opset)
    return total_macs(infer_shapes(model, {"x": shape}))


@pytest.mark.parametrize(
    ("op", "attributes", "shape", "weight_shape", "expected"),
    [
        ("Conv", {"group": 2}, (1, 4, 5, 5), (6, 2, 3, 3), 6 * 3 * 3 * 2 * 9),
        ("ConvTranspose", {"strides": [2, 2]}, (1, 4, 5, 5), (4, 6, 2, 2), 4 * 25 * 6 * 4),
        ("Gemm", {"transA": 1}, (3, 2), (3, 5), 2 * 3 * 5),
        ("MatMul", {}, (2, 7, 3), (3, 5), 2 * 7 * 3 * 5),
        ("Einsum", {"equation": "bij,jk->bik"}, (2, 7, 3), (3, 5), 2 * 7 * 3 * 5),
    ],
)
def test_products_match_worked_examples(op, attributes, shape, weight_shape, expected):
    nodes = [node(op, ["x", "w"], ["y"], **attributes)]
    assert macs(nodes, shape, weight("w", *weight_shape)) == expected


def test_an_lstm_counts_four_gates_at_every_step():
    nodes = [node("LSTM", ["x", "w", "r"], ["y"], hidden_size=5)]
    weights = weight("w", 1, 20, 3), weight("r", 1, 20, 5)
    assert macs(nodes, (7, 2, 3), *weights) == 7 * 2 * 4 * 5 * (3 + 5)


def test_shapes_that_the_graph_computes_are_followed():
    nodes = [
        node("Shape", ["x"], ["shape"]),
        node("Gather", ["shape", "first"], ["batch"]),
        node("Concat", ["batch", "rest"], ["target"], axis=0),
        node("Reshape", ["x", "target"], ["rows"]),
        node("MatMul", ["rows", "w"], ["y"]),
    ]
    weights = integers("first", [0]), integers("rest", [-1, 4]), weight("w", 4, 5)
    assert macs(nodes, (2, 12), *weights, opset=11) == 2 * 3 * 4 * 5


def test_products_inside_local_functions_are_counted():
    call = node("Dense", ["x", "w"], ["y"], domain="local")
    model = model_of([call], [value("x", [1, 3])], [value("y", None)], [weight("w", 3, 5)])
    body, opsets = [node("MatMul", ["a", "b"], ["c"])], [helper.make_opsetid("", 13)]
    model.functions.append(helper.make_function("local", "Dense", "ab", "c", body, opsets))
    assert total_macs(infer_shapes(model, {"x": (1, 3)})) == 15


BRANCH = helper.make_graph([node("MatMul", ["h", "w"], ["b"])], "branch", [], [value("b", None)])


@pytest.mark.parametrize(
    "rest",
    [
        [node("FusedMatMul", ["h", "w"], ["y"], domain="com.microsoft")],
        [node("If", ["flag"], ["y"], then_branch=BRANCH, else_branch=BRANCH)],
        [node("Compress", ["h", "flag"], ["kept"], axis=0), node("MatMul", ["kept", "w"], ["y"])],
    ],
)
def test_a_partial_count_is_not_reported(rest):
    flag = numpy_helper.from_array(np.array([True]), "flag")
    assert macs([node("MatMul", ["x", "w"], ["h"]), *rest], (1, 3), weight("w", 3, 3), flag) is None


def test_a_model_without_products_has_no_count():
    assert macs([node("Relu", ["x"], ["y"])], (1, 3)) is None
