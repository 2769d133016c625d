"""Checks the shapes, values and samples given for a model, without its weights.

These are the checks that preparing a workload makes, at a small part of its cost. So `run` can
make them while another run is timing, and the site can make them before it queues a sweep.
"""

from __future__ import annotations

import contextlib
import math
from pathlib import Path
from typing import Iterator, Sequence

import onnx

from runners.errors import RunnerError
from runners.formats.input_values import parse_values
from runners.formats.onnx.control_inputs import settle_control_inputs
from runners.formats.onnx.inputs import fill_input
from runners.formats.onnx.loading import ModelFile
from runners.formats.onnx.samples import load_samples
from runners.formats.onnx.shape_inference import infer
from runners.formats.onnx.shapes import check_input_names, parse_shapes, resolve_shapes
from runners.formats.onnx.signature import find_batching, read_inputs
from runners.formats.onnx.zoo.network import Network

# A larger input is not filled here, and its value is checked when the workload is prepared.
_MAX_FILLED_ELEMENTS = 2**20


class InputError(RunnerError):
    """`about` says which is missing or wrong: the `shapes`, the `values` or the `inputs`."""

    def __init__(self, about: str, message: str) -> None:
        super().__init__(message)
        self.about = about


@contextlib.contextmanager
def _checking(about: str) -> Iterator[None]:
    try:
        yield
    except RunnerError as error:
        raise InputError(about, str(error)) from None


def zoo_skeleton() -> onnx.ModelProto:
    """Returns a graph with the input that all of the zoo's models share, and no layers."""
    network = Network("zoo")
    return network.finish(network.apply("Identity", "output", network.input))


def check_inputs(
    skeleton: onnx.ModelProto,
    shape_texts: Sequence[str],
    value_texts: Sequence[str],
    samples_path: Path | None = None,
) -> None:
    """Raises InputError unless these are all that the model needs, and all fit it."""
    inputs = read_inputs(skeleton.graph)
    batching = find_batching(inputs, skeleton)
    # The checks read only a model's inputs and its graph.
    model = ModelFile("", None, Path(), "", False, "", "", 0, (), inputs, skeleton)
    with _checking("values"):
        values = parse_values(value_texts)
        check_input_names(inputs, values)
    with _checking("shapes"):
        if shape_texts and samples_path:
            raise RunnerError("The samples set the shapes, so leave out --shape")
        shapes = parse_shapes(shape_texts)
    if samples_path:
        with _checking("inputs"):
            load_samples(samples_path, model, values)
        return
    with _checking("shapes"):
        _, resolved = resolve_shapes(inputs, batching, batching.fixed_size, shapes)
    with _checking("values"):
        for item in inputs:
            shape = resolved[item.name]
            if item.name in values and math.prod(shape) <= _MAX_FILLED_ELEMENTS:
                fill_input(item, shape, batching.axes.get(item.name), values[item.name])
        settle_control_inputs(model, resolved, batching, infer(skeleton, resolved), values)
