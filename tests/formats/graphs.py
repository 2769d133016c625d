"""Builds small ONNX models for tests, and saves and runs them."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from runners.errors import RunnerError
from runners.formats.input_values import parse_values
from runners.formats.loading import load_model
from runners.formats.shapes import parse_shapes

node = helper.make_node


def value(name, dims, element_type=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, element_type, dims)


def weight(name, *dims, seed=0, dtype=np.float32):
    values = np.random.default_rng([seed, *dims]).standard_normal(dims)
    return numpy_helper.from_array((values / 4).astype(dtype), name)


def integers(name, values):
    return numpy_helper.from_array(np.array(values, np.int64), name)


def model_of(nodes, inputs, outputs, weights=(), *, opset=13, ir_version=8):
    opsets = [helper.make_opsetid("", opset)]
    opsets += [helper.make_opsetid(domain, 1) for domain in {n.domain for n in nodes} - {""}]
    graph = helper.make_graph(nodes, "test", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)


def tiny_cnn(batch="batch", *, seed=0, flatten_to=(0, -1), constant_node=False):
    """Returns a CNN from `input` (batch x 3x8x8) to `scores` (batch x 10).

    It has 2,682 parameters, and takes 9,472 MACs for each item.
    """
    nodes = [
        node("Conv", ["input", "conv.w", "conv.b"], ["conv"], name="conv", pads=[1] * 4),
        node("Relu", ["conv"], ["relu"], name="relu"),
        node("Reshape", ["relu", "target"], ["flat"], name="flatten"),
        node("Gemm", ["flat", "fc.w", "fc.b"], ["scores"], name="fc"),
    ]
    sizes = {"conv.w": (4, 3, 3, 3), "conv.b": (4,), "fc.w": (256, 10), "fc.b": (10,)}
    weights = [weight(name, *dims, seed=seed) for name, dims in sizes.items()]
    if constant_node:
        nodes.insert(0, node("Constant", [], ["target"], value=integers("", flatten_to)))
    else:
        weights.append(integers("target", flatten_to))
    inputs, outputs = [value("input", [batch, 3, 8, 8])], [value("scores", [batch, 10])]
    return model_of(nodes, inputs, outputs, weights)


def fixed_batch_cnn(batch=1):
    """Returns the CNN with its batch in the input, a Reshape and every value_info, as exported."""
    return onnx.shape_inference.infer_shapes(tiny_cnn(batch, flatten_to=(batch, -1)))


def residual_cnn(named=True):
    """Returns a stem and a block with a shortcut convolution, wide enough for blocked layouts."""
    nodes, weights = [], [weight("fc.w", 16, 10)]

    def add(op, name, *inputs, **attributes):
        nodes.append(node(op, inputs, [f"{name}.out"], name=name if named else "", **attributes))
        return f"{name}.out"

    def conv(name, source, channels, size):
        weights.append(weight(f"{name}.w", 16, channels, size, size, seed=len(nodes)))
        norms = [f"{name}.{part}" for part in ("scale", "shift", "mean", "variance")]
        values = np.random.default_rng(len(nodes)).uniform(1, 2, (4, 16)).astype(np.float32)
        weights.extend(map(numpy_helper.from_array, values, norms))
        made = add("Conv", name, source, f"{name}.w", pads=[size // 2] * 4)
        return add("BatchNormalization", f"{name}.bn", made, *norms)

    stem = add("Relu", "stem.relu", conv("stem", "input", 3, 3))
    pooled = add("MaxPool", "pool", stem, kernel_shape=[2, 2], strides=[2, 2])
    body = conv("b", add("Relu", "a.relu", conv("a", pooled, 16, 3)), 16, 3)
    block = add("Relu", "relu", add("Add", "sum", body, conv("shortcut", pooled, 16, 1)))
    add("Gemm", "fc", add("Flatten", "flatten", add("GlobalAveragePool", "mean", block)), "fc.w")
    return model_of(nodes, [value("input", [1, 3, 16, 16])], [value("fc.out", [1, 10])], weights)


def tiny_text_model(batch="batch", sequence="sequence"):
    """Returns a model of 50 words that takes `input_ids`, `attention_mask` and `token_type_ids`."""
    nodes = [
        node("Gather", ["words", "input_ids"], ["word"]),
        node("Gather", ["types", "token_type_ids"], ["type"]),
        node("Add", ["word", "type"], ["embedded"]),
        node("Cast", ["attention_mask"], ["mask"], to=TensorProto.FLOAT),
        node("Unsqueeze", ["mask", "last"], ["column"]),
        node("Mul", ["embedded", "column"], ["masked"]),
        node("MatMul", ["masked", "dense"], ["hidden"]),
    ]
    names = ("input_ids", "attention_mask", "token_type_ids")
    inputs = [value(name, [batch, sequence], TensorProto.INT64) for name in names]
    weights = [weight("words", 50, 8), weight("types", 2, 8), weight("dense", 8, 4)]
    outputs = [value("hidden", [batch, sequence, 4])]
    return model_of(nodes, inputs, outputs, [*weights, integers("last", [2])])


def batch_mixing_model():
    """Returns a model fixed at batch 1. Rebatching passes shape checks but changes its outputs."""
    nodes = [node("Softmax", ["input"], ["output"], axis=0)]
    return model_of(nodes, [value("input", [1, 8])], [value("output", [1, 8])])


def batch_summing_model():
    """Returns a model fixed at batch 1, which has one output row whatever the batch."""
    nodes = [node("ReduceMean", ["input"], ["output"], axes=[0])]
    return model_of(nodes, [value("input", [1, 8])], [value("output", [1, 8])])


def passthrough(*inputs):
    """Returns a model that copies each of these inputs to an output."""
    nodes = [node("Identity", [item.name], [f"{item.name}.out"]) for item in inputs]
    outputs = [helper.make_value_info(f"{item.name}.out", item.type) for item in inputs]
    return model_of(nodes, inputs, outputs)


def save(model, path, *, weights_file=None, threshold_bytes=256):
    path.parent.mkdir(parents=True, exist_ok=True)
    if weights_file:
        (path.parent / weights_file).parent.mkdir(parents=True, exist_ok=True)
        model = onnx.load_from_string(model.SerializeToString())
        options = {"location": weights_file, "size_threshold": threshold_bytes}
        onnx.save(model, path, save_as_external_data=True, **options)
    else:
        path.write_bytes(model.SerializeToString())
    return path


def load(model, folder, **options):
    return load_model(str(save(model, folder / "tiny.onnx", **options)), folder / "cache")


def prepare(model, folder, batch=None, *shapes, values=()):
    loaded, work = load(model, folder), folder / "work"
    return loaded.prepare(batch, parse_shapes(shapes), work, parse_values(values))


def inputs_of(workload):
    with np.load(workload.inputs_path) as arrays:
        return {name: arrays[f"arr_{i}"] for i, name in enumerate(workload.input_names)}


def session(path):
    return onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])


def run(workload):
    return session(workload.model_path).run(None, inputs_of(workload))


def error_message(function, *arguments, kind=RunnerError):
    """Returns the message of the error that the call must raise, which must be one line."""
    with pytest.raises(kind) as caught:
        function(*arguments)
    assert "\n" not in str(caught.value)
    return str(caught.value)
