"""The first axis is not always the batch."""

import pytest
from onnx import TensorProto

from tests.formats import graphs
from tests.formats.graphs import integers, model_of, node, passthrough, prepare, value, weight


def convolving(dims, *steps, kernel=(2, 1, 3), constants=()):
    """Takes `x` through the steps, which end in `ready`, and then through a convolution."""
    nodes = [*steps, node("Conv", ["ready", "k"], ["y"])]
    return model_of(
        nodes, [value("x", dims)], [value("y", None)], [weight("k", *kernel), *constants]
    )


def clip(size):
    reshape = node("Reshape", ["x", "target"], ["ready"])
    return convolving([size], reshape, constants=[integers("target", [1, 1, -1])])


def image(dims, order):
    steps = [node("Transpose", ["x"], ["t"], perm=order), node("Unsqueeze", ["t", "0"], ["ready"])]
    return convolving(dims, *steps, kernel=(2, 4, 3, 3), constants=[integers("0", [0])])


def message_passing(nodes, edges):
    steps = [
        node("MatMul", ["x", "w"], ["hidden"]),
        node("Gather", ["links", "0"], ["sources"]),
        node("Gather", ["hidden", "sources"], ["y"]),
    ]
    inputs = [value("x", [nodes, 4]), value("links", [2, edges], TensorProto.INT64)]
    return model_of(steps, inputs, [value("y", None)], [weight("w", 4, 4), integers("0", 0)])


def time_major():
    gru = node("GRU", ["x", "w", "r"], ["y"], hidden_size=2)
    weights = [weight("w", 1, 6, 4), weight("r", 1, 6, 2)]
    return model_of([gru], [value("x", [30, 1, 4])], [value("y", None)], weights)


UNBATCHED = {
    "clip": (clip("n"), "800", "800"),
    "clip by its axis's name": (passthrough(value("x", ["n_samples"])), "800", "800"),
    "clip of a fixed size": (passthrough(value("x", [800])), "800", "800"),
    "channels first": (image([4, "h", "w"], [0, 1, 2]), "4x9x9", "4x9x9"),
    "channels last": (image([9, 9, 4], [2, 0, 1]), "9x9x4", "9x9x4"),
    "colour image": (passthrough(value("x", [3, "h", "w"])), "3x8x9", "3x8x9"),
    "graph": (message_passing("N", "E"), "x=10x4,links=2x30", "x=10x4;links=2x30"),
    "graph of a fixed size": (message_passing(2, 2), "x=2x4", "x=2x4;links=2x2"),
    "steps first": (time_major(), "30x1x4", "30x1x4"),
}


@pytest.mark.parametrize("case", UNBATCHED)
def test_one_clip_image_or_graph_is_one_item(tmp_path, case):
    model, asked, shape = UNBATCHED[case]
    workload = prepare(model, tmp_path, None, asked)
    assert (workload.batch, workload.shape) == (1, shape)
    assert graphs.run(workload)[0].size


def test_the_length_of_a_clip_is_asked_for(tmp_path):
    assert "--shape x=" in graphs.error_message(prepare, clip("n"), tmp_path)


@pytest.mark.parametrize(("size", "batch"), [("N", 5), (None, 5), (5, None)])
def test_a_batch_of_clips_that_gains_a_channel_is_still_a_batch(tmp_path, size, batch):
    add_channel = node("Unsqueeze", ["x", "1"], ["ready"])
    workload = prepare(
        convolving([size, 80], add_channel, constants=[integers("1", [1])]), tmp_path, batch
    )
    assert (workload.batch, workload.shape) == (5, "80")


def test_a_recurrent_state_has_the_batch_second(tmp_path):
    workload = prepare(passthrough(value("h", [2, "B", 6]), value("x", ["B", 4])), tmp_path, 3)
    assert (workload.batch, workload.shape) == (3, "h=2x6;x=4")
    assert [output.shape for output in graphs.run(workload)] == [(2, 3, 6), (3, 4)]


def test_any_axis_but_the_batch_may_be_empty(tmp_path):
    model = passthrough(value("past", ["batch", "steps", 4]))
    workload = prepare(model, tmp_path, None, "past=2x0x4")
    assert (workload.batch, workload.shape) == (2, "0x4")
    assert "batch of 0" in graphs.error_message(prepare, model, tmp_path, None, "past=0x2x4")
