"""Tests which layers get the graph's nodes that a runtime does not name."""

import pytest

from runners.benchmark.profiles import layers as profile_layers
from runners.benchmark.profiles.layers import make_layers, read_profile
from runners.protocol.outline import Node, Outline, Tensor

FLOPS = {"Conv": 1000, "Reshape": 0, "Mystery": None}


def graph(*lines):
    """Builds a graph from lines that give a node's name, operator and inputs.

    Each node's output has the node's name.
    """
    nodes = [
        Node(name, op, read, [name], FLOPS.get(op, 10), is_product=op == "Conv")
        for name, op, *read in map(str.split, lines)
    ]
    tensors = {name: Tensor([10], 32, True) for name in ["x", *(n.name for n in nodes)]}
    return Outline(nodes, tensors, ["x"], [nodes[-1].name])


def kernel(op, *nodes, time_ms=1, **hints):
    return {"name": op, "op": op, "time_ms": time_ms, "nodes": nodes, **hints}


def mapped(outline, *kernels):
    layers, notes = make_layers(kernels, outline)
    return [" ".join(layer.source_nodes) for layer in layers], notes


def test_an_activation_goes_to_the_product_before_it_and_not_the_one_after():
    outline = graph("a Conv x", "r Relu a", "f Reshape r", "b Conv f")
    assert mapped(outline, kernel("Conv", "a"), kernel("Conv", "b")) == (["a r", "f b"], [])


def test_a_product_goes_only_to_a_kernel_that_multiplies():
    outline = graph("a Conv x", "r Relu a")
    assert mapped(outline, kernel("Convolution", "r")) == (["a r"], [])
    assert mapped(outline, kernel("Eltwise", "r"))[0] == ["r"]


@pytest.mark.parametrize("reads", [None, [[], [0], [1]]])
def test_a_kernel_that_names_nothing_has_unknown_work_and_its_neighbours_take_none_of_it(reads):
    kernels = [kernel("Conv", "a"), kernel("Jit"), kernel("Softmax", "c")]
    for each, read in zip(kernels, reads or (), strict=False):
        each["reads"] = read
    layers, notes = make_layers(kernels, graph("a Conv x", "b Erf a", "c Softmax b"))

    assert [(x.source_nodes, x.mflops) for x in layers] == [
        (["a"], 1e-3),
        ([], None),
        (["c"], 1e-5),
    ]
    assert [note[:14] for note in notes] == ["1 of 3 kernels", "1 of 3 nodes a"]


def test_a_duplicate_that_the_runtime_removed_is_in_no_layer():
    outline = graph("p Relu x", "a Erf p", "twin Erf p", "sum Add a twin")
    kernels = [kernel("Relu", "p", reads=[]), kernel("Erf", "a", reads=[0])]
    found, notes = mapped(outline, *kernels, kernel("Add", "sum", reads=[1]))
    assert found == ["p", "a", "sum"] and notes[0].startswith("1 of 4 nodes")


def test_two_nameless_kernels_that_read_the_same_are_not_guessed_at():
    outline = graph("p Relu x", "a Erf p", "b Erf p", "sum Add a b")
    twin = kernel("Erf", like="Erf", reads=[0])
    found, _ = mapped(outline, kernel("Relu", "p", reads=[]), twin, twin, kernel("Add", "sum"))
    assert found == ["p", "", "", "sum"]


def test_a_node_split_among_kernels_is_counted_once():
    kernels = [kernel("Pack", "a", time_ms=5), kernel("Conv", "a"), kernel("Conv", "a", time_ms=2)]
    found, (note,) = mapped(graph("a Conv x"), *kernels)
    assert found == ["", "", "a"] and note.startswith("2 of 3 kernels did part of a node")


def test_an_operator_of_unknown_work_is_not_zero():
    (layer,), _ = make_layers([kernel("Fused", "a", "m")], graph("a Conv x", "m Mystery a"))
    assert (layer.op, layer.mflops) == ("Conv", None)


def test_five_thousand_layers_are_mapped_and_fit_in_a_request():
    lines, kernels = [], []
    for at in range(5000):
        lines += [f"c{at} Conv {f'r{at - 1}' if at else 'x'}", f"r{at} Relu c{at}"]
        kernels.append(kernel("Conv", f"r{at}"))
    layers, profile = read_profile({"clock": "device", "kernels": kernels}, graph(*lines))
    assert (layers[-1].source_nodes, layers[-1].after, profile.notes) == (
        ["c4999", "r4999"],
        [4998],
        [],
    )


def test_a_profile_too_large_to_upload_is_refused(monkeypatch):
    monkeypatch.setattr(profile_layers, "MAX_LAYERS_BYTES", 2**20)
    with pytest.raises(ValueError, match="1 layers take more than 1 MiB"):
        read_profile(
            {"clock": "device", "kernels": [kernel("Conv")]}, graph(f"{'a' * 2**20} Conv x")
        )
