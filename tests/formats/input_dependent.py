"""Builds small models that can't be timed on seeded inputs."""

import io

import numpy as np
from onnx import TensorProto

from tests.formats.graphs import model_of, node, value, weight


def top_k_model():
    """Returns a model whose scalar input `k` decides how many of 2,048 scores are kept."""
    nodes = [node("MatMul", ["x", "w"], ["scores"]), node("TopK", ["scores", "k"], ["y", "at"])]
    inputs = [value("x", ["batch", 16]), value("k", [1], TensorProto.INT64)]
    return model_of(nodes, inputs, [value("y", ["batch", "kept"])], [weight("w", 16, 2048)])


def bright_spots_model():
    """Returns a model that keeps the scores above 100, which noise never reaches."""
    limit = node("Constant", [], ["limit"], value_float=100.0)
    nodes = [
        limit,
        node("MatMul", ["x", "w"], ["scores"]),
        node("Greater", ["scores", "limit"], ["is_bright"]),
        node("NonZero", ["is_bright"], ["y"]),
    ]
    outputs = [value("y", [2, "found"], TensorProto.INT64)]
    return model_of(nodes, [value("x", ["batch", 16])], outputs, [weight("w", 16, 32)])


def bright_samples():
    """Returns an .npz file of samples that are large enough for `bright_spots_model`."""
    np.savez(file := io.BytesIO(), x=np.full((4, 16), 1000, np.float32))
    return file.getvalue()
