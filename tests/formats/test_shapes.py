import shlex

import pytest

from runners.formats.shapes import parse_shapes
from runners.formats.workload import BatchError
from tests.formats import graphs
from tests.formats.graphs import error_message, passthrough, prepare, value


@pytest.mark.parametrize(
    "texts", [["a=1x2", "b:0=3"], ["a=1x2,b:0=3"], ["a=1x2;b:0=3;"], [" a = 1X2 , b:0=3", "a=1x2"]]
)
def test_flags_and_separators_mean_the_same(texts):
    assert parse_shapes(texts) == {"a": (1, 2), "b:0": (3,)}


@pytest.mark.parametrize(
    "text",
    ["", "a=", "a=1x", "a=1x-3", "a=1.5", "a=1xN", "1,3,8,8", "a=1,a=2", "9" * 5000],
    ids=lambda text: text[:10],
)
def test_a_malformed_shape_is_refused(text):
    assert "--shape" in error_message(parse_shapes, [text])


@pytest.mark.parametrize(
    ("exported", "batch", "shapes", "expected"),
    [
        ("batch", None, [], 1),
        (None, None, [], 1),
        (-1, 3, [], 3),
        (2, None, [], 2),
        (2, None, ["4x3x8x8"], 4),
        ("batch", 5, ["input=4x3x8x8"], 5),
    ],
)
def test_the_batch_comes_from_the_flag_then_the_shape_then_the_file(
    tmp_path, exported, batch, shapes, expected
):
    workload = prepare(graphs.tiny_cnn(exported), tmp_path, batch, *shapes)
    assert (workload.batch, workload.shape, workload.macs_per_item) == (expected, "3x8x8", 9472)
    assert graphs.run(workload)[0].shape == (expected, 10)


def test_one_inputs_shape_settles_the_others(tmp_path):
    workload = prepare(graphs.tiny_text_model(), tmp_path, None, "attention_mask=2x7")
    assert workload.shape == "input_ids=7;attention_mask=7;token_type_ids=7"
    assert workload.batched_inputs == workload.input_names
    assert graphs.run(workload)[0].shape == (2, 7, 4)


@pytest.mark.parametrize(
    ("model", "cause", "example"),
    [
        (graphs.tiny_text_model(), "dynamic dimension 'sequence'", "input_ids=1x128"),
        (passthrough(value("x", ["N", 3, "h", "w"])), "'x' has a dynamic", "x=1x3x224x224"),
        (passthrough(value("x", ["seq_len", 4])), "'seq_len'", "x=128x4"),
        (passthrough(value("x", None)), "no stated shape", "x=1x128"),
        (
            passthrough(value("a b", [None, None]), value("c", ["unk__1", "unk__2"])),
            "(axis 1)",
            "a b=1x128,c=1x128",
        ),
    ],
)
def test_an_open_dimension_is_named_with_an_example_that_works(tmp_path, model, cause, example):
    message = error_message(prepare, model, tmp_path)
    assert cause in message
    assert shlex.split(message.rpartition("--shape ")[2]) == [example]
    graphs.run(prepare(model, tmp_path, None, example))


@pytest.mark.parametrize(
    ("model", "shape", "cause"),
    [
        (graphs.tiny_cnn(), "3x8x8", "has 4 dimensions"),
        (graphs.tiny_cnn(), "image=1x3x8x8", "no input 'image'. Its inputs are: 'input'"),
        (graphs.tiny_cnn(), "1x3x9x8", "Axis 2 of input 'input' is fixed at 8"),
        (graphs.tiny_text_model(), "1x8", "needs an input's name"),
        (graphs.tiny_text_model(), "input_ids=1x8,attention_mask=2x8", "different batches"),
        (graphs.tiny_text_model(), "input_ids=1x99999999999", "smaller --shape"),
    ],
)
def test_a_shape_that_does_not_fit_is_explained(tmp_path, model, shape, cause):
    assert cause in error_message(prepare, model, tmp_path, None, shape)


@pytest.mark.parametrize("batch", [0, -1, 10**12])
def test_an_absurd_batch_spoils_only_that_batch(tmp_path, batch):
    error_message(prepare, graphs.tiny_cnn(), tmp_path, batch, kind=BatchError)


def test_inputs_without_a_batch_keep_their_whole_shape(tmp_path):
    model = passthrough(value("scales", [3]), value("x", ["N", 4]), value("t", []))
    workload = prepare(model, tmp_path, 2)
    assert (workload.shape, workload.batched_inputs) == ("scales=3;x=4;t=scalar", ("x",))
    assert [output.shape for output in graphs.run(workload)] == [(3,), (2, 4), ()]


def test_a_batch_that_is_not_the_first_axis_is_found_by_name(tmp_path):
    workload = prepare(passthrough(value("x", ["steps", "batch", 4])), tmp_path, 2, "9x1x4")
    assert (workload.shape, workload.batched_inputs) == ("9x4", ())
    assert graphs.run(workload)[0].shape == (9, 2, 4)
