"""Chooses values for the inputs of an ONNX model that the user left open.

Most get seeded values that the model will accept. An input that decides how much work is done can't
be seeded: a length of 1 runs one step of an LSTM, and a sample rate of 1 takes the wrong branch. It
gets the value that does the full work if the graph shows one. Otherwise the user must give it.
"""

from __future__ import annotations

import math
import re
from functools import lru_cache
from typing import Any, Iterable, Mapping, Sequence

import numpy as np
import onnx
from numpy.typing import NDArray

from runners.formats.input_values import FlagExampleError, Numbers
from runners.formats.onnx.graph import (
    LAYER_OPERATORS,
    RECURRENT_OPERATORS,
    DataFlow,
    attribute,
    moved_outputs,
    operator,
    subgraphs,
)
from runners.formats.onnx.shape_inference import Inferred, with_branches
from runners.formats.shapes import Batching, Input
from runners.setting_names import setting

_MASK = re.compile(r"mask(?!ed)", re.IGNORECASE)
_TOKEN_TYPES = re.compile(r"token_?type|segment_?id|type_?id", re.IGNORECASE)
_POSITIONS = re.compile(r"position", re.IGNORECASE)

# An input with at most this many numbers for each item is a setting. A larger one is data.
MAX_SETTING_NUMBERS = 8

_LENGTH, _SHAPE, _COUNT = "a sequence's length", "a tensor's shape", "how many items are kept"
# For each operator, the positions of the inputs that set its work, and what they decide.
# Operators of other domains go by their bare names.
_CONTROLS: dict[str, tuple[Sequence[int], str]] = {
    "If": ((0,), "which branch runs"),
    "Loop": ((0, 1), "how often a loop runs"),
    **dict.fromkeys((*RECURRENT_OPERATORS, "DynamicQuantizeLSTM"), ((4,), _LENGTH)),
    "ReverseSequence": ((1,), _LENGTH),
    "GroupQueryAttention": ((5, 6), _LENGTH),
    **dict.fromkeys(("BeamSearch", "WhisperBeamSearch"), ((1, 2, 3, 4), "how much is generated")),
    **dict.fromkeys(("GreedySearch", "Sampling"), ((1, 2), "how much is generated")),
    "Slice": ((1, 2, 3, 4), "the size of a slice"),
    **dict.fromkeys(("Split", "SplitToSequence"), ((1,), "the size of a slice")),
    **dict.fromkeys(("Reshape", "Expand", "Tile", "Pad", "Upsample", "OneHot"), ((1,), _SHAPE)),
    **dict.fromkeys(("CenterCropPad", "AffineGrid", "Col2Im", "DFT"), ((1,), _SHAPE)),
    **dict.fromkeys(("ConstantOfShape", "HannWindow", "HammingWindow"), ((0,), _SHAPE)),
    "Range": ((0, 1, 2), _SHAPE),
    "Resize": ((1, 2, 3), _SHAPE),
    "STFT": ((1, 3), _SHAPE),
    "MaxUnpool": ((2,), _SHAPE),
    "TopK": ((1,), _COUNT),
    "NonMaxSuppression": ((2, 3, 4), _COUNT),
}
# These keep as many items as pass a test. A threshold that reaches one is a control. Data that
# reaches one is not: skipped_work.py sees from the outputs whether anything passed.
_FILTERS = {"NonZero": 0, "Compress": 1, "Unique": 0}
# What comes out of a learnt layer is the model's own doing, and no longer the input's value.
_LEARNT_LAYER = re.compile("|".join((*LAYER_OPERATORS, "EmbedLayerNorm")))
_IGNORES_VALUES = {"Shape", "Size", "EyeLike", "RandomNormalLike", "RandomUniformLike"}
_ORDERINGS = {"Less", "LessOrEqual", "Greater", "GreaterOrEqual"}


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
            _values(item, shapes[item.name], _table_rows(item.name, flow, known), seed), item.dtype
        )
        for seed, item in enumerate(inputs)
    ]


def _is_mask(item: Input, shape: tuple[int, ...]) -> bool:
    # A float input of image rank is data, whatever its name.
    return bool(_MASK.search(item.name)) and (item.dtype.kind != "f" or len(shape) < 4)


def _has_conventional_values(item: Input, shape: tuple[int, ...]) -> bool:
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


def _table_rows(name: str, flow: DataFlow, known: Inferred) -> int | None:
    """The size of the smallest table that this input's values index."""
    sizes = []
    for node, slot in flow.uses(name, moved_outputs):
        if node.op_type.startswith("Gather") and operator(node) != "GatherND" and slot == 1:
            sizes.append(known.axis_size(node.input[0], attribute(node, "axis", 0)))
        elif node.op_type == "EmbedLayerNormalization" and slot < 2:
            sizes.append(known.axis_size(node.input[2 + 2 * slot], 0))
    return min(filter(None, sizes), default=None)


def settle_control_inputs(
    skeleton: onnx.ModelProto,
    inputs: Sequence[Input],
    shapes: Mapping[str, tuple[int, ...]],
    batching: Batching,
    known: Inferred,
    given: Iterable[str],
) -> dict[str, int]:
    """Returns the full length for each input that is one, apart from those that were `given`.

    Raises RunnerError if any other input decides the work.
    """
    flow, settled = DataFlow(known.nodes), set(given)
    lengths: dict[str, int] = {}
    open_inputs: list[tuple[Input, str]] = []
    # This is slow for a decoder that is all inside one branch, so it waits until it is needed.
    known_inside = lru_cache(maxsize=1)(lambda: with_branches(known, skeleton))
    for item in inputs:
        if item.name in settled or 0 in shapes[item.name]:
            continue
        is_setting = _is_setting(item, shapes[item.name], batching)
        if not is_setting and _is_seeded_in_full(item, shapes[item.name], flow, known):
            continue
        may_be_length = (
            is_setting
            and item.dtype.kind != "b"
            and not _has_conventional_values(item, shapes[item.name])
        )
        length = _full_length(item, inputs, flow, known_inside()) if may_be_length else None
        if length is not None:
            lengths[item.name] = length
        elif decision := _decision(item.name, is_setting, flow, known):
            open_inputs.append((item, decision))
    if open_inputs:
        raise _ask_for_values(open_inputs, shapes, batching, flow, known)
    return lengths


def _numbers_per_item(item: Input, shape: tuple[int, ...], batching: Batching) -> int:
    return math.prod(n for axis, n in enumerate(shape) if axis != batching.axes.get(item.name))


def _is_setting(item: Input, shape: tuple[int, ...], batching: Batching) -> bool:
    # A short sequence of tokens is still data, so a matrix must be small as declared.
    dims = item.dims or shape
    grows = len(dims) > 1 and any(
        isinstance(size, str) and axis != batching.axes.get(item.name)
        for axis, size in enumerate(dims)
    )
    return not grows and _numbers_per_item(item, shape, batching) <= MAX_SETTING_NUMBERS


def _is_seeded_in_full(
    item: Input, shape: tuple[int, ...], flow: DataFlow, known: Inferred
) -> bool:
    """Whether the seeded values are a full-length sequence: tokens, positions or a mask of ones."""
    if "pad" in item.name.lower() and "mask" in item.name.lower():
        return False  # In a padding mask, a one may mean either "keep" or "skip".
    return _has_conventional_values(item, shape) or _table_rows(item.name, flow, known) is not None


def _decision(name: str, is_setting: bool, flow: DataFlow, known: Inferred) -> str | None:
    """Says what the input's value decides, if anything."""

    def computed_outputs(node: onnx.NodeProto, slot: int) -> Iterable[str]:
        op = node.op_type
        # A table of weights is too large to have kept its values, and a table of sizes is not.
        is_lookup = op.startswith("Gather") and slot == 1 and node.input[0] not in known.values
        stops = (
            is_lookup
            or op in (*_IGNORES_VALUES, *_FILTERS, "NonMaxSuppression")
            or (op == "CastLike" and slot == 1)
            or _LEARNT_LAYER.search(op)
            or any(True for _ in subgraphs(node))
        )
        return () if stops else node.output

    reaches_filter = False
    for node, slot in flow.uses(name, computed_outputs):
        slots, decision = _CONTROLS.get(node.op_type, ((), ""))
        # From opset 11, Resize's second input is a region, which leaves the size as it is.
        is_region = node.op_type == "Resize" and slot == 1 and len(node.input) > 2
        if slot in slots and not is_region:
            return decision
        reaches_filter |= _FILTERS.get(node.op_type) == slot
    return _COUNT if is_setting and reaches_filter else None


def _sorted_or_moved_outputs(node: onnx.NodeProto, slot: int) -> Iterable[str]:
    # Packing sequences sorts their lengths, and padding them takes the longest.
    if operator(node) in ("TopK", "ReduceMax") and slot == 0:
        return [node.output[0]]
    return moved_outputs(node, slot)


def _full_length(
    item: Input, inputs: Sequence[Input], flow: DataFlow, known: Inferred
) -> int | None:
    """The size of the axis along which this input is a length, if all its uses agree on one."""
    data = {
        node.input[slot]
        for other in inputs
        if other is not item
        for node, slot in flow.uses(other.name, lambda node, _: node.output)
    }
    sizes: set[int | None] = set()
    for node, slot in flow.uses(item.name, _sorted_or_moved_outputs):
        op = node.op_type
        if op in (*RECURRENT_OPERATORS, "DynamicQuantizeLSTM") and slot == 4:
            sizes.add(known.axis_size(node.input[0], attribute(node, "layout", 0)))
        elif op == "ReverseSequence" and slot == 1:
            sizes.add(known.axis_size(node.input[0], attribute(node, "time_axis", 0)))
        elif op == "Slice" and slot == 2 and node.input[0] in data:
            sizes.update(_sliced_sizes(node, known))
        elif op in _ORDERINGS:
            sizes.update(_count_of_positions(node.input[1 - slot], flow, known))
        elif op.startswith(("Slice", "Gather", "Scatter")) and slot == 1:
            return None  # It is a position, for which the axis's size is out of range.
    size = sizes.pop() if len(sizes) == 1 else None
    return size if size and (item.dtype.kind == "f" or size <= np.iinfo(item.dtype).max) else None


def _sliced_sizes(node: onnx.NodeProto, known: Inferred) -> list[int | None]:
    data, starts, _, axes, steps = [*node.input, "", ""][:5]
    if any(name and name not in known.values for name in (starts, axes, steps)):
        return [None]
    if steps and (known.values[steps] < 0).any():
        return [None]
    listed = known.values[axes].flat if axes else range(known.values[starts].size)
    return [known.axis_size(data, int(axis)) for axis in listed]


def _count_of_positions(name: str, flow: DataFlow, known: Inferred) -> list[int | None]:
    """A mask is made by comparing a length with the positions 0, 1, 2 and so on."""
    origin = flow.origin(name)
    values, maker = known.values.get(origin), flow.producers.get(origin)
    if maker is not None and operator(maker) == "Range":
        start, step = (known.values.get(maker.input[slot]) for slot in (0, 2))
        return [known.axis_size(origin, 0)] if start == 0 and step == 1 else []
    if values is not None and values.size > 1 and (values.ravel() == range(values.size)).all():
        return [values.size]
    return []


def _compared_constant(name: str, flow: DataFlow, known: Inferred) -> Numbers:
    for node, slot in flow.uses(name, moved_outputs):
        other = known.values.get(node.input[1 - slot]) if operator(node) == "Equal" else None
        if other is not None and other.size == 1:
            return (other.item(),)
    return ()


def _ask_for_values(
    open_inputs: Sequence[tuple[Input, str]],
    shapes: Mapping[str, tuple[int, ...]],
    batching: Batching,
    flow: DataFlow,
    known: Inferred,
) -> FlagExampleError:
    causes, examples = [], []
    for item, decision in open_inputs:
        causes.append(f"Input {item.name!r} decides {decision}.")
        count = _numbers_per_item(item, shapes[item.name], batching)
        example = ",".join(["NUMBER"] * (count if count <= MAX_SETTING_NUMBERS else 1))
        if item.dtype.kind == "b":
            example = "true"
        elif count == 1 and (compared := _compared_constant(item.name, flow, known)):
            example = str(compared[0])
        examples.append(f"{item.name}={example}")
    return FlagExampleError(
        f"{' '.join(causes)} A made-up value could skip most of the work. Give real samples with "
        f"{setting('--inputs FILE.npz')}, or the value that you use, as in",
        "value",
        examples,
    )
