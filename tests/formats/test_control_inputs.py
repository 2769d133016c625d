"""Inputs whose values decide how much work is done are set in full, or asked for."""

import shlex

import numpy as np
import pytest
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper

from runners.formats.input_values import parse_values, value_options
from tests.formats import graphs
from tests.formats.graphs import (
    error_message,
    inputs_of,
    integers,
    model_of,
    node,
    prepare,
    value,
    weight,
)

INT, BOOL = TensorProto.INT64, TensorProto.BOOL


def with_setting(nodes, dims=(1,), element_type=INT, constants=(), name="n"):
    """Returns a model that computes `y` from the data `x` (batch x 12 x 4) and one more input."""
    inputs = [value("x", ["batch", 12, 4]), value(name, dims, element_type)]
    common = [integers("zero", 0), integers("one", 1), integers("[0]", [0]), integers("[1]", [1])]
    return model_of(nodes, inputs, [ValueInfoProto(name="y")], [*common, *constants], opset=15)


def body(nodes, inputs, outputs):
    return helper.make_graph(nodes, "body", inputs, outputs)


def branch(condition, output="y"):
    arms = {
        arm: body([node(op, ["x"], [f"{output}.{op}"])], [], [value(f"{output}.{op}", None)])
        for arm, op in (("then_branch", "Abs"), ("else_branch", "Neg"))
    }
    return node("If", [condition], [output], **arms)


def recurrent(*steps_to_lengths):
    nodes = [
        *steps_to_lengths,
        node("Cast", ["m" if steps_to_lengths else "n"], ["lengths"], to=TensorProto.INT32),
        node("Transpose", ["x"], ["steps"], perm=[1, 0, 2]),
        node("GRU", ["steps", "w", "r", "", "lengths"], ["y"], hidden_size=2),
    ]
    return with_setting(nodes, ["batch"], constants=[weight("w", 1, 6, 4), weight("r", 1, 6, 2)])


def in_a_function(model):
    graph = model.graph
    names = [item.name for item in (*graph.input, *graph.initializer)]
    function = helper.make_function("mine", "All", names, ["y"], graph.node, model.opset_import)
    call = node("All", names, ["y"], domain="mine")
    outer = model_of([call], graph.input, graph.output, graph.initializer, opset=15)
    outer.functions.append(function)
    return outer


def in_a_branch(model):
    """Moves the model's nodes into the branch that is taken. The other returns `x`."""
    graph = model.graph
    graph.node[-1].output[0] = "taken"
    taken = body(graph.node, [], [value("taken", None)])
    other = body([node("Identity", ["x"], ["other"])], [], [value("other", None)])
    choice = node("If", ["yes"], ["y"], then_branch=taken, else_branch=other)
    constants = [*graph.initializer, numpy_helper.from_array(np.array(True), "yes")]
    return model_of([choice], graph.input, graph.output, constants, opset=15)


def mask_from_lengths():
    nodes = [
        node("Shape", ["x"], ["shape"]),
        node("Gather", ["shape", "one"], ["steps"]),
        node("Range", ["zero", "steps", "one"], ["positions"]),
        node("Unsqueeze", ["positions", "[0]"], ["row"]),
        node("Unsqueeze", ["n", "[1]"], ["column"]),
        node("Less", ["row", "column"], ["mask"]),
        node("Cast", ["mask"], ["y"], to=TensorProto.FLOAT),
    ]
    return with_setting(nodes, ["batch"])


LENGTHS = {
    "recurrent": recurrent(),
    "in a function": in_a_function(recurrent()),
    "in a branch": in_a_branch(recurrent()),
    "mask": mask_from_lengths(),
    "slice": with_setting([node("Slice", ["x", "[0]", "n", "[1]"], ["y"])]),
    "reversal": with_setting(
        [node("ReverseSequence", ["x", "n"], ["y"], batch_axis=0, time_axis=1)], ["batch"]
    ),
}


@pytest.mark.parametrize("case", LENGTHS)
def test_a_length_is_set_to_the_whole_sequence(tmp_path, case):
    workload = prepare(LENGTHS[case], tmp_path, 3)
    assert set(inputs_of(workload)["n"]) == {12}
    assert "Input 'n' is set to the full length, 12." in workload.notes
    (output,) = graphs.run(workload)
    assert 12 in output.shape and output.all()


def test_a_given_length_is_used_as_it_is(tmp_path):
    workload = prepare(recurrent(), tmp_path, 2, values=["n=5"])
    assert (inputs_of(workload)["n"].tolist(), workload.notes) == ([5, 5], ())


def loop(count, nodes=(), carried="x", carried_type=TensorProto.FLOAT):
    """Returns a loop whose body has the carried value as `a`. By default it runs to the count."""
    inputs = [value("i", [], INT), value("go", [], BOOL), value("a", None, carried_type)]
    nodes = [*(nodes or [node("Identity", ["go"], ["again"])]), node("Neg", ["a"], ["b"])]
    outputs = [value("again", [], BOOL), value("b", None, carried_type)]
    return node("Loop", [count, "", carried], ["y"], body=body(nodes, inputs, outputs))


def switch():
    nodes = [node("Equal", ["n", "rate"], ["is_wide"]), branch("is_wide")]
    return with_setting(nodes, [], constants=[integers("rate", 48000)])


def count_from_a_branch():
    arm = body([node("Neg", ["n"], ["inner"])], [], [value("inner", None, INT)])
    choice = node("If", ["yes"], ["count"], then_branch=arm, else_branch=arm)
    yes = numpy_helper.from_array(np.array(True), "yes")
    return with_setting([choice, loop("count")], [], constants=[yes])


def stretch():
    """Returns a model with an input that scales predicted durations, like a voice's speed."""
    nodes = [
        node("MatMul", ["x", "w"], ["durations"]),
        node("Div", ["durations", "n"], ["scaled"]),
        node("ReduceSumSquare", ["scaled"], ["total"], keepdims=0),
        node("Cast", ["total"], ["frames"], to=INT),
        node("Range", ["zero", "frames", "one"], ["y"]),
    ]
    return with_setting(nodes, [1], TensorProto.FLOAT, [weight("w", 4, 1)])


def threshold():
    nodes = [node("Greater", ["x", "n"], ["passes"]), node("NonZero", ["passes"], ["y"])]
    return with_setting(nodes, [], TensorProto.FLOAT)


def summed(name, element_type=INT):
    """Sums an input of batch x 12 to get the end of a slice."""
    nodes = [
        node("Cast", [name], ["numbers"], to=INT),
        node("ReduceSum", ["numbers"], ["total"], keepdims=0),
        node("Unsqueeze", ["total", "[0]"], ["end"]),
        node("Slice", ["x", "[0]", "end", "[1]"], ["y"]),
    ]
    return with_setting(nodes, ["batch", 12], element_type, name=name)


UNKNOWN = {
    "branch": (switch(), "which branch"),
    "branch in a function": (in_a_function(switch()), "which branch"),
    "loop count": (with_setting([loop("n")], []), "how often"),
    "loop condition on a carried value": (
        with_setting([loop("one", [node("Less", ["i", "a"], ["again"])], "n", INT)], []),
        "how often",
    ),
    "count from a branch": (count_from_a_branch(), "how often"),
    "halved length": (recurrent(node("Div", ["n", "[1]"], ["m"])), "length"),
    "start of a slice": (with_setting([node("Slice", ["x", "n", "[1]", "[1]"], ["y"])]), "slice"),
    "slice of a table": (
        with_setting([node("Slice", ["t", "[0]", "n"], ["y"])], constants=[weight("t", 500, 4)]),
        "slice",
    ),
    "repeats": (with_setting([node("Tile", ["x", "n"], ["y"])], [3]), "shape"),
    "top k": (with_setting([node("TopK", ["x", "n"], ["y", "where"])]), "how many"),
    "speed": (stretch(), "shape"),
    "threshold": (threshold(), "how many"),
    "durations": (summed("n"), "slice"),
    "padding mask": (summed("padding_mask", BOOL), "slice"),
}


@pytest.mark.parametrize("case", UNKNOWN)
def test_an_input_that_decides_the_work_is_asked_for(tmp_path, case):
    model, decision = UNKNOWN[case]
    name = model.graph.input[1].name
    message = error_message(prepare, model, tmp_path)
    assert message.startswith(f"Input {name!r} decides") and decision in message
    assert f"--value {name}=" in message and "--inputs" in message
    assert (inputs_of(prepare(model, tmp_path, values=[f"{name}=1"]))[name] == 1).all()


def test_the_flag_that_is_printed_works(tmp_path):
    flag, text = shlex.split(error_message(prepare, switch(), tmp_path).rpartition(": ")[2])
    assert (flag, text) == ("--value", "n=48000")
    assert (graphs.run(prepare(switch(), tmp_path, values=[text]))[0] >= 0).all()


HARMLESS = {
    "attention mask": summed("attention_mask"),
    "only its shape is read": with_setting(
        [node("Shape", ["n"], ["size"]), node("Expand", ["x", "size"], ["y"])]
    ),
    "a factor": with_setting([node("Mul", ["x", "n"], ["y"])], [], TensorProto.FLOAT),
    "data that is filtered": with_setting([node("NonZero", ["x"], ["y"])]),
    "a speaker's number": with_setting(
        [node("Gather", ["voices", "n"], ["voice"]), node("NonZero", ["voice"], ["y"])],
        constants=[weight("voices", 20, 8)],
    ),
}


@pytest.mark.parametrize("case", HARMLESS)
def test_other_inputs_need_no_value(tmp_path, case):
    workload = prepare(HARMLESS[case], tmp_path)
    assert workload.notes == ()
    assert graphs.run(workload)[0].size


def test_several_numbers_are_one_items_and_repeat_along_the_batch(tmp_path):
    model = graphs.passthrough(value("size", ["batch", 2], INT), value("scales", [3]))
    inputs = inputs_of(prepare(model, tmp_path, 2, values=["size=480,640", "scales=0.5,1,2e0"]))
    assert inputs["size"].tolist() == [[480, 640], [480, 640]]
    assert inputs["scales"].tolist() == [0.5, 1, 2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("n", "Cannot read --value"),
        ("=1", "Cannot read --value"),
        ("n=", "Cannot read --value"),
        ("n=nan", "Cannot read --value"),
        ("n=1;n=2", "twice"),
        ("n=" + "1," * 64 + "1", "--inputs"),
        ("m=1", "no input 'm'"),
        ("n=1,2", "takes one number, but"),
        ("n=1.5", "is int64"),
        ("n=99999999999999999999", "is int64"),
        ("n=1;x=1e39", "is float32"),
    ],
    ids=lambda text: text[:12],
)
def test_a_bad_value_is_explained(tmp_path, text, cause):
    assert cause in error_message(lambda: prepare(switch(), tmp_path, values=[text]))


def test_equal_values_are_one_configuration_and_long_ones_stay_distinct():
    assert value_options(parse_values(["a=1.0,0.50;b=TRUE"])) == {
        "value.a": "1,0.5",
        "value.b": "1",
    }
    one, other = (value_options({"a": (0.123456,) * 63 + (last,)})["value.a"] for last in (1, 2))
    assert one != other and len(one) < 200
