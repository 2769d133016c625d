"""Runs models whose work depends on the values of their inputs."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

from runners.outputs.skipped_work import check_work_done
from tests.formats import graphs
from tests.formats.graphs import model_of, node, value

pytestmark = pytest.mark.usefixtures("warm_workers")


def detector(*extra_nodes):
    """Keeps the scores above 10, which noise never reaches, and also returns all of them."""
    nodes = [
        node("Greater", ["scores", "limit"], ["passes"]),
        node("NonZero", ["passes"], ["found"]),
        node("Neg", ["scores"], ["all"]),
        *extra_nodes,
    ]
    outputs = [value("all", None), value("found", None, TensorProto.INT64)]
    limit = numpy_helper.from_array(np.array(10, np.float32), "limit")
    return model_of(nodes, [value("scores", [1, 20])], outputs, [limit])


@pytest.mark.parametrize("extra_nodes", [[], [node("RandomNormalLike", ["scores"], ["unused"])]])
def test_a_detector_that_finds_nothing_is_invalid_with_or_without_a_reference(run, extra_nodes):
    code, (result,), _ = run(detector(*extra_nodes))
    assert (code, result["status"], result["output_shapes"]) == (1, "invalid", [[1, 20], [2, 0]])
    assert "Output 1 is empty" in result["reason"] and "--inputs" in result["reason"]


def test_samples_make_it_valid_and_are_part_of_the_configuration(run, tmp_path):
    options = []
    for score in (11, 12):
        np.savez(tmp_path / "samples.npz", scores=np.full((1, 20), score, np.float32))
        code, (result,), _ = run(detector(), "--inputs", tmp_path / "samples.npz")
        assert (code, result["output_shapes"]) == (0, [[1, 20], [2, 20]])
        options.append(result["options"]["inputs"])
    assert options[0] != options[1]


def test_samples_may_have_the_batch_second_an_empty_axis_and_values_beside_them(run, tmp_path):
    model = graphs.passthrough(
        value("x", ["batch", 4]),
        value("state", [2, "batch", 6]),
        value("past", ["batch", "steps"]),
        value("rate", [], TensorProto.INT64),
    )
    scores = np.eye(4)[:3]
    arrays = {"x": scores, "state": np.ones((2, 3, 6)), "past": np.ones((3, 0))}
    np.savez(tmp_path / "samples.npz", **arrays, labels=[0, 1, 0])
    flags = ["--inputs", tmp_path / "samples.npz", "--value", "rate=8000", "--batch", 2]
    code, (result,), _ = run(model, *flags)
    assert (code, result["output_shapes"]) == (0, [[2, 4], [2, 2, 6], [2, 0], []])
    assert result["options"]["value.rate"] == "8000"
    assert result["accuracy"]["top1"] == pytest.approx(2 / 3)


def test_a_model_with_no_batch_axis_takes_one_sample(run, tmp_path):
    np.savez(tmp_path / "clip.npz", clip=np.linspace(0, 1, 50), labels=[49])
    model = graphs.passthrough(value("clip", ["samples"]))
    _, (result,), _ = run(model, "--inputs", tmp_path / "clip.npz")
    assert (result["batch"], result["model"]["shape"], result["accuracy"]["top1"]) == (1, "50", 1)


@pytest.mark.parametrize(
    ("outputs", "has_filter", "is_skipped"),
    [
        ([np.zeros((1, 1, 5)), np.full((1, 1, 9, 9), 0.5)], True, True),  # one dummy box
        ([np.zeros((1, 1), int), np.full((1, 100), -1)], True, True),  # a count, and classes
        ([np.ones((1, 3, 5)), np.zeros((1, 3), int)], True, False),  # all of class 0
        ([np.zeros((1, 5))], False, False),
        ([np.zeros((1, 0))], False, True),
    ],
)
def test_padding_counts_as_nothing_found(outputs, has_filter, is_skipped):
    assert bool(check_work_done(outputs, has_filter, has_samples=False)) == is_skipped


def test_int8_calibration_keeps_a_given_value(run):
    """Calibrated on noise in its place, the large gains would be clipped and fail the check."""
    nodes = [node("Mul", ["x", "gain"], ["scaled"]), node("MatMul", ["scaled", "w"], ["y"])]
    inputs = [value("x", [1, 64, 4]), value("gain", [4])]
    model = model_of(nodes, inputs, [value("y", None)], [graphs.weight("w", 4, 8)])
    code, (result,), _ = run(model, "--precision", "int8", "--value", "gain=100,200,300,400")
    assert (code, result["status"], result["quantization"]) == (0, "ok", "static")
