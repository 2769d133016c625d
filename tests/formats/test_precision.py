import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.formats import graphs
from tests.formats.graphs import model_of, node, value


def precision(tmp_path, nodes, weights):
    model = model_of(nodes, [value("x", [1, 4])], [value("y", [1, 4])], weights, opset=21)
    return graphs.prepare(model, tmp_path).precision


@pytest.mark.parametrize(
    ("types", "expected"),
    [
        ([TensorProto.FLOAT], "fp32"),
        ([TensorProto.FLOAT16], "fp16"),
        ([TensorProto.BFLOAT16], "bf16"),
        ([TensorProto.FLOAT16, TensorProto.FLOAT], "mixed"),
        ([TensorProto.DOUBLE], "unknown"),
    ],
)
def test_the_products_decide_and_not_the_inputs(tmp_path, types, expected):
    nodes, weights, last = [], [], "x"
    for i, element_type in enumerate(types):
        weights.append(helper.make_tensor(f"w{i}", element_type, [4, 4], [1.0] * 16))
        nodes.append(node("Cast", [last], [f"cast{i}"], to=element_type))
        nodes.append(node("MatMul", [f"cast{i}", f"w{i}"], [last := f"product{i}"]))
    nodes.append(node("Cast", [last], ["y"], to=TensorProto.FLOAT))
    assert precision(tmp_path, nodes, weights) == expected


@pytest.mark.parametrize(
    ("element_type", "expected"), [(TensorProto.INT8, "int8"), (TensorProto.INT4, "int4")]
)
def test_quantised_weights_give_their_type(tmp_path, element_type, expected):
    nodes = [node("DequantizeLinear", ["q", "scale"], ["w"]), node("MatMul", ["x", "w"], ["y"])]
    weights = [
        helper.make_tensor("q", element_type, [4, 4], [1] * 16),
        numpy_helper.from_array(np.array(0.1, np.float32), "scale"),
    ]
    assert precision(tmp_path, nodes, weights) == expected
