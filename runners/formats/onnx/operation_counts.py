"""Counts the work of operators that are not products, from their shapes alone."""

from __future__ import annotations

import math
from typing import Sequence

# These only move values, or rename them.
_NO_ARITHMETIC = {
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout", "Shape", "Size"),
    *("Concat", "Split", "Slice", "Pad", "Transpose", "Expand", "Tile", "Cast", "CastLike"),
    *("Gather", "GatherND", "GatherElements", "ScatterND", "ScatterElements", "Trilu"),
    *("DepthToSpace", "SpaceToDepth", "Constant", "ConstantOfShape", "Range"),
}
# Operations for each output element. A function such as exp counts as one, by convention.
_PER_OUTPUT = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Neg", "Abs", "Min", "Max"), 1),
    **dict.fromkeys(("Sum", "Sqrt", "Exp", "Log", "Erf", "Tanh", "Sin", "Cos", "Reciprocal"), 1),
    **dict.fromkeys(("Relu", "LeakyRelu", "PRelu", "Elu", "Sigmoid", "Softplus", "Gelu"), 1),
    **dict.fromkeys(("Clip", "HardSigmoid", "HardSwish", "Mish", "Floor", "Ceil", "Round"), 1),
    **dict.fromkeys(("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Where"), 1),
    **dict.fromkeys(("Not", "And", "Or", "Xor", "Sign", "IsNaN", "CumSum"), 1),
    **dict.fromkeys(("BatchNormalization", "QuantizeLinear", "DequantizeLinear"), 2),
    # The maximum, a subtraction, exp, the sum and a division.
    **dict.fromkeys(("Softmax", "LogSoftmax"), 5),
    # The mean, three for the variance, and then a division, a scale and a shift.
    **dict.fromkeys(("LayerNormalization", "InstanceNormalization", "GroupNormalization"), 7),
}
_PER_INPUT = ("Reduce", "GlobalAveragePool", "GlobalMaxPool", "ArgMax", "ArgMin")


def _times(shape: Sequence[int] | None, factor: int) -> int | None:
    return None if shape is None else math.prod(shape) * factor


def plain_flops(op: str, reads: Sequence[int] | None, writes: Sequence[int] | None) -> int | None:
    """From the shapes of the first input and output. None where they don't decide it."""
    if op in _NO_ARITHMETIC:
        return 0
    if op in _PER_OUTPUT:
        return _times(writes, _PER_OUTPUT[op])
    return _times(reads, 1) if op.startswith(_PER_INPUT) else None
