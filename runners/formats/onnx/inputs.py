"""Makes a model's input arrays, from the user's values or from seeded ones that it will accept."""

from __future__ import annotations

import math
import re
from typing import Any, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from runners.errors import RunnerError
from runners.formats.input_values import Numbers
from runners.formats.onnx.graph import DataFlow, attribute, moved_outputs, operator
from runners.formats.onnx.shape_inference import Inferred
from runners.formats.onnx.signature import Input

_MASK = re.compile(r"mask(?!ed)", re.IGNORECASE)
_TOKEN_TYPES = re.compile(r"token_?type|segment_?id|type_?id", re.IGNORECASE)
_POSITIONS = re.compile(r"position", re.IGNORECASE)


def make_inputs(
    inputs: Sequence[Input],
    shapes: Mapping[str, tuple[int, ...]],
    known: Inferred,
    settled: Mapping[str, NDArray[Any]],
) -> list[NDArray[Any]]:
    """Returns an array for each input: the one in `settled`, or else a seeded one."""
    flow = DataFlow(known.nodes)
    return [
        settled[item.name]
        if item.name in settled
        else np.asarray(
            _values(item, shapes[item.name], table_rows(item.name, flow, known), seed), item.dtype
        )
        for seed, item in enumerate(inputs)
    ]


def fill_input(
    item: Input, shape: tuple[int, ...], batch_axis: int | None, numbers: Numbers
) -> NDArray[Any]:
    """Makes an input from `--value`: one number for all of it, or one item's numbers in order."""
    item_shape = tuple(1 if axis == batch_axis else size for axis, size in enumerate(shape))
    count = math.prod(item_shape)
    if len(numbers) not in (1, count):
        wanted = "one number" if count < 2 else f"one number or {count}"
        raise RunnerError(f"Input {item.name!r} takes {wanted}, but --value gives {len(numbers)}.")
    for number in numbers:
        if not _fits(number, item.dtype):
            raise RunnerError(f"Input {item.name!r} is {item.dtype}, so --value can't be {number}.")
    array = np.array(numbers, item.dtype).reshape(item_shape if len(numbers) > 1 else ())
    return np.broadcast_to(array, shape).copy()


def _fits(number: float, dtype: np.dtype[Any]) -> bool:
    if dtype.kind == "f":
        return abs(number) <= float(np.finfo(dtype).max)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return isinstance(number, int) and low <= number <= high


def _is_mask(item: Input, shape: tuple[int, ...]) -> bool:
    # A float input of image rank is data, whatever its name.
    return bool(_MASK.search(item.name)) and (item.dtype.kind != "f" or len(shape) < 4)


def has_conventional_values(item: Input, shape: tuple[int, ...]) -> bool:
    """Whether the input is a mask, token types or positions, which are set as for a full text."""
    is_named = _TOKEN_TYPES.search(item.name) or _POSITIONS.search(item.name)
    return _is_mask(item, shape) or (item.dtype.kind != "f" and bool(is_named))


def _values(item: Input, shape: tuple[int, ...], rows: int | None, seed: int) -> NDArray[Any]:
    random = np.random.default_rng(seed)
    if _is_mask(item, shape):
        return np.ones(shape, item.dtype)
    if item.dtype.kind == "f" and rows is None:
        return random.standard_normal(shape, np.float32)
    if _TOKEN_TYPES.search(item.name):
        return np.zeros(shape, item.dtype)
    if _POSITIONS.search(item.name) and shape and item.dtype.kind != "b":
        positions = np.arange(shape[-1]) % (rows or shape[-1] or 1)
        return np.broadcast_to(positions.astype(item.dtype), shape).copy()

    dtype = np.dtype(np.int32) if item.dtype.kind == "f" else item.dtype
    if dtype.kind == "b":
        low, high = 0, 2
    elif rows is not None:
        low, high = 0, min(rows, np.iinfo(dtype).max + 1)
    elif dtype.itemsize == 1:  # pixels, or quantised values
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max + 1
    else:
        # Small, as it may be a count or an index, and not 0, as it may be a divisor.
        low, high = 1, 9
    if not shape or shape == (1,):
        return np.full(shape, max(low, 0), dtype)
    values: NDArray[Any] = random.integers(low, high, shape, dtype)
    if values.size:
        # Short items could be equal by chance, which would hide a batch that mixes them up.
        distinct = random.choice(high - low, min(shape[0], high - low), replace=False) + low
        values.reshape(shape[0], -1)[:, 0] = np.resize(distinct, shape[0])
    return values


def table_rows(name: str, flow: DataFlow, known: Inferred) -> int | None:
    """The size of the smallest table that this input's values index."""
    sizes = []
    for node, slot in flow.uses(name, moved_outputs):
        if node.op_type.startswith("Gather") and operator(node) != "GatherND" and slot == 1:
            sizes.append(known.axis_size(node.input[0], attribute(node, "axis", 0)))
        elif node.op_type == "EmbedLayerNormalization" and slot < 2:
            sizes.append(known.axis_size(node.input[2 + 2 * slot], 0))
    return min(filter(None, sizes), default=None)
