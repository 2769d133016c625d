import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from runners.formats.workload import BatchError
from tests.formats import graphs
from tests.formats.graphs import error_message, integers, model_of, node, prepare, value, weight


def shared_target():
    """Returns a model in which one constant shapes the data, and a weight that must not change."""
    nodes = [
        node("Reshape", ["x", "target"], ["flat"]),
        node("Reshape", ["bias", "target"], ["row"]),
        node("Add", ["flat", "row"], ["y"]),
    ]
    weights = [integers("target", [1, 6]), weight("bias", 6)]
    return model_of(nodes, [value("x", [1, 2, 3])], [value("y", [1, 6])], weights)


def computed_target():
    nodes = [node("Shape", ["x"], ["shape"]), node("Reshape", ["x", "shape"], ["y"])]
    return model_of(nodes, [value("x", [1, 6])], [value("y", [1, 6])])


def resize_to_constant():
    nodes = [node("Resize", ["x", "", "", "sizes"], ["y"])]
    inputs, outputs = [value("x", [1, 2, 4, 4])], [value("y", [1, 2, 8, 8])]
    return model_of(nodes, inputs, outputs, [integers("sizes", [1, 2, 8, 8])])


def ir_version_3():
    model = graphs.tiny_cnn(1, flatten_to=(1, 256))
    model.ir_version, model.opset_import[0].version = 3, 8
    model.graph.input.extend(value(t.name, t.dims, t.data_type) for t in model.graph.initializer)
    return model


def branching():
    def branch(op):
        return helper.make_graph([node(op, ["x"], [op])], op, [], [value(op, [1, 6])])

    nodes = [node("If", ["flag"], ["y"], then_branch=branch("Abs"), else_branch=branch("Neg"))]
    inputs = [value("x", [1, 6]), value("flag", [], TensorProto.BOOL)]
    return model_of(nodes, inputs, [value("y", [1, 6])])


def vendor_operator():
    nodes = [node("Gelu", ["x"], ["y"], domain="com.microsoft")]
    return model_of(nodes, [value("x", [1, 6])], [value("y", [1, 6])])


SAFE = {
    "stale value_info": graphs.fixed_batch_cnn(),
    "exported at 2": graphs.fixed_batch_cnn(2),
    "constant node": graphs.tiny_cnn(1, flatten_to=(1, 256), constant_node=True),
    "several inputs": graphs.tiny_text_model(1, 5),
    "shared target": shared_target(),
    "computed target": computed_target(),
    "resize": resize_to_constant(),
    "ir version 3": ir_version_3(),
    "branching": branching(),
    "vendor operator": vendor_operator(),
}


@pytest.mark.parametrize("case", SAFE)
def test_a_rewrite_gives_what_the_original_gives_chunk_by_chunk(tmp_path, case, capfd):
    workload = prepare(SAFE[case], tmp_path, 4, values=["flag=true"] * (case == "branching"))
    step, inputs = workload.exported_batch, graphs.inputs_of(workload)
    assert workload.notes[0] == f"Exported with batch {step}; rewritten to batch 4."
    original = graphs.session(tmp_path / "tiny.onnx")
    chunks = []
    for start in range(0, 4, step):
        chunk = {name: inputs[name][start : start + step] for name in workload.batched_inputs}
        chunks.append(original.run(None, {**inputs, **chunk})[0])
    np.testing.assert_allclose(graphs.run(workload)[0], np.concatenate(chunks), atol=1e-4)
    assert not np.allclose(chunks[0], chunks[1])
    assert "[W:" not in capfd.readouterr().err  # such as for an unused constant or a stale shape


def test_the_exported_batch_needs_no_rewrite(tmp_path):
    workload = prepare(graphs.fixed_batch_cnn(2), tmp_path, 2)
    assert workload.model_path == tmp_path / "tiny.onnx"
    (note,) = workload.notes
    assert workload.exported_batch is None
    assert "first dimension, 2, is taken to be the batch" in note


def test_a_batch_can_shrink_and_the_copy_is_valid_onnx(tmp_path):
    workload = prepare(graphs.fixed_batch_cnn(8), tmp_path, 1)
    onnx.checker.check_model(workload.model_path, full_check=True)
    assert (workload.exported_batch, workload.macs_per_item) == (8, 9472)


def joined_to_one_row():
    nodes = [node("Concat", ["x", "token"], ["y"], name="join", axis=1)]
    return model_of(nodes, [value("x", [1, 6])], [value("y", [1, 8])], [weight("token", 1, 2)])


def reshaped_with_the_batch_second():
    nodes = [node("Reshape", ["x", "target"], ["y"])]
    return model_of(nodes, [value("x", [1, 6])], [value("y", None)], [integers("target", [6, 1])])


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (graphs.passthrough(value("a", [2, 3]), value("b", [3, 4])), "no common batch axis"),
        (graphs.passthrough(value("a", [])), "no common batch axis"),
        (graphs.batch_summing_model(), "output 'output' does not scale"),
        (joined_to_one_row(), "shape inference fails at Concat 'join'"),
        (reshaped_with_the_batch_second(), "[4, 6] cannot become [6, 1]"),
        (graphs.tiny_cnn("batch", flatten_to=(1, 256)), "declares a dynamic batch but"),
    ],
)
def test_an_unsafe_batch_is_refused_and_the_models_own_still_runs(tmp_path, model, cause):
    assert cause in error_message(prepare, model, tmp_path, 4, kind=BatchError)
    graphs.run(prepare(model, tmp_path))
