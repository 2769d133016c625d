"""Builds chains of layers, as ONNX models and as outlines."""

from runners.formats.onnx.outline import make_outline
from runners.formats.onnx.skeleton import make_skeleton
from tests.formats.graphs import model_of, node, value, weight


def conv(channels, kernel=1, stride=1, groups=1, name=None):
    return channels, kernel, stride, groups, name


def chain_model(shape, *steps):
    """Builds a model from steps, each a `conv` or the name of an operator with one input.

    The named operators get no attributes.
    """
    nodes, weights, last, depth = [], [], "input", shape[1]
    for index, step in enumerate(steps):
        made = f"t{index}"
        if isinstance(step, str):
            nodes.append(node(step, [last], [made], name=f"{step.lower()}{index}"))
        else:
            channels, kernel, stride, groups, name = step
            weights.append(weight(f"w{index}", channels, depth // groups, kernel, kernel))
            window = {"strides": [stride] * 2, "pads": [kernel // 2] * 4, "group": groups}
            nodes.append(
                node("Conv", [last, f"w{index}"], [made], name or f"conv{index}", **window)
            )
            depth = channels
        last = made
    return model_of(nodes, [value("input", shape)], [value(last, None)], weights)


def outline_of(model):
    (first, *_) = model.graph.input
    shape = tuple(dim.dim_value for dim in first.type.tensor_type.shape.dim)
    return make_outline(make_skeleton(model, None), {first.name: shape})


def chain(shape, *steps):
    return outline_of(chain_model(shape, *steps))
