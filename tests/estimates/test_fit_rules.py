from math import prod

import pytest

from benchmarks_site.estimates.fit import FitTarget, OutlinedModel, check_fit, footprint
from runners.protocol.outline import Node, Outline, Tensor

NCS = FitTarget("stick", "ncs", precision="fp16")
ERROR = '[Error 25] Myriad Error: "Matmul scratch memory [112640] lower than required [165392]"'


def outline(*nodes, **shapes):
    """Builds an outline from nodes that are written as `op output inputs...`.

    The input is x, and tensors whose names start with w are weights.
    """
    made = [Node(f"{op}:{out}", op, ins, [out], 1) for op, out, *ins in map(str.split, nodes)]
    tensors = {name: Tensor(shape, 32, True, name[0] == "w") for name, shape in shapes.items()}
    return Outline(made, tensors, ["x"], made[-1].outputs)


def conv(output=(1, 64, 112, 112), weights=(64, 3, 7, 7), batch=1):
    shapes = {"x": [1, 3, 224, 224], "w": list(weights), "y": output and list(output)}
    return OutlinedModel(outline("Conv y x w", **shapes), batch, "fp32")


def verdicts(fit):
    return {limit.name: limit.verdict for limit in fit.limits}


def test_a_shortcut_stays_alive_and_activations_work_in_place():
    nodes = "Conv a x w", "Relu b a", "Conv c b w", "Add y c x"
    needs = footprint(outline(*nodes, x=[10], a=[100], b=[100], c=[10], y=[10], w=[7]))
    assert (needs.weight_bytes, needs.peak_bytes, needs.peak_node) == (28, 480, "Conv:c")
    assert (needs.largest_name, needs.total_activation_bytes) == ("a", 920)


def test_the_stick_counts_two_bytes_a_value_and_cannot_tell_its_scratch():
    fit = check_fit(conv(), NCS)
    graph_file, buffer, scratch = fit.limits
    assert (graph_file.verdict, graph_file.needed_bytes) == ("pass", 2 * 64 * 147)
    assert (buffer.verdict, buffer.margin_bytes) == ("pass", 100_000_000 - 2 * 64 * 112 * 112)
    assert "y: 1×64×112×112" in buffer.detail and "leaves 98.4 MB" in buffer.detail
    assert (scratch.verdict, scratch.needed_bytes, fit.verdict) == ("unknown", None, "unknown")


@pytest.mark.parametrize(
    ("graph", "options", "failed"),
    [
        (conv(weights=[160_000_000]), {}, "graph_file"),
        (conv(output=[1, 50_000_000]), {}, "intermediate_buffer"),
        (conv(), {"batch": 63}, "intermediate_buffer"),
        (conv(), {"log": f"mvNCCompile v02.00\n{ERROR}\n"}, "scratch"),
    ],
)
def test_each_of_the_sticks_limits_fails_alone(graph, options, failed):
    fit = check_fit(graph, NCS, **options)
    assert [name for name, verdict in verdicts(fit).items() if verdict == "fail"] == [failed]
    assert fit.verdict == "fail"


def test_a_lack_of_resources_fails_the_check_without_blaming_a_limit():
    log = "[Error 35] Setup Error: Not enough resources on Myriad to process this network"
    fit = check_fit(conv(), NCS, log=log)
    assert (fit.verdict, fit.largest_batch) == ("fail", 0)
    assert set(verdicts(fit).values()) == {"unknown"}
    graph_file, buffer, _ = check_fit(conv(weights=[160_000_000]), NCS, log=log).limits
    assert "ran out of resources" in graph_file.detail and buffer.verdict == "pass"


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_the_largest_batch_is_the_last_that_passes(precision):
    board = FitTarget("board", memory_bytes=2**30)
    largest = check_fit(conv(), board, precision).largest_batch
    item_bytes = (prod((3, 224, 224)) + prod((64, 112, 112))) * {"fp32": 4, "fp16": 2, "int8": 1}[
        precision
    ]
    assert largest == pytest.approx(2**30 / item_bytes, abs=1)
    fits = [check_fit(conv(), board, precision, batch).verdict for batch in (largest, largest + 1)]
    assert fits == ["pass", "fail"]


def test_a_tensor_of_unknown_size_can_fail_a_check_but_never_pass_it():
    fit = check_fit(conv(output=None), FitTarget("board", memory_bytes=2**30))
    assert (fit.verdict, fit.limits[0].needed_bytes, fit.largest_batch) == ("unknown", None, None)
    assert check_fit(conv(output=None), FitTarget("chip", memory_bytes=1000)).verdict == "fail"


def test_what_a_target_or_a_model_cannot_do_is_refused():
    with pytest.raises(ValueError, match="only in fp16"):
        check_fit(conv(), NCS, "fp32")
    with pytest.raises(ValueError, match="no batch axis"):
        check_fit(conv(batch=None), NCS, batch=2)


def test_weights_of_unknown_size_do_not_pass_as_none():
    graph = conv()
    graph.outline.tensors["w"].shape = None
    graph_file = check_fit(graph, NCS).limits[0]
    assert (graph_file.verdict, graph_file.needed_bytes) == ("unknown", None)


@pytest.mark.parametrize("target", [NCS, FitTarget("board", memory_bytes=2**30)])
def test_a_graph_with_a_branch_cannot_pass_since_the_branch_may_hold_weights(target):
    fit = check_fit(OutlinedModel(outline("If y x", x=[1], y=[1]), 1, "fp32"), target)
    assert (set(verdicts(fit).values()), fit.largest_batch) == ({"unknown"}, None)
    assert "inside its If" in fit.limits[0].detail


def test_quantised_weights_count_once_and_take_two_bytes_each_on_the_stick():
    nodes = "DequantizeLinear w1 w", "DequantizeLinear w2 w", "MatMul a x w1", "MatMul y a w2"
    made = outline(*nodes, **dict.fromkeys(["w", "w1", "w2", "x", "a", "y"], (10, 10)))
    made.tensors["w"] = Tensor([10, 10], 8, is_weight=True)
    made.nodes[0].is_constant = made.nodes[1].is_constant = True
    assert footprint(made).weight_bytes == 100
    assert check_fit(OutlinedModel(made, 1, "int8"), NCS).limits[0].needed_bytes == 200


def test_an_fp16_file_checked_as_fp32_needs_what_the_fp32_file_does():
    half, board = conv().outline, FitTarget("board", memory_bytes=2**30)
    for tensor in half.tensors.values():
        tensor.item_bits = 16
    assert check_fit(OutlinedModel(half, 1, "fp16"), board, "fp32") == check_fit(conv(), board)
