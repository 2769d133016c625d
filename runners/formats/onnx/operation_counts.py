"""Counts the FLOPs of operators other than convolutions and matrix products."""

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
# These are the operations for each output element. By convention, exp and its like count as one.
_FLOPS_PER_OUTPUT = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Neg", "Abs", "Min", "Max"), 1),
    **dict.fromkeys(("Sum", "Sqrt", "Exp", "Log", "Erf", "Tanh", "Sin", "Cos", "Reciprocal"), 1),
    **dict.fromkeys(("Relu", "LeakyRelu", "PRelu", "Elu", "Sigmoid", "Softplus", "Gelu"), 1),
    **dict.fromkeys(("Clip", "HardSigmoid", "HardSwish", "Mish", "Floor", "Ceil", "Round"), 1),
    **dict.fromkeys(("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Where"), 1),
    **dict.fromkeys(("Not", "And", "Or", "Xor", "Sign", "IsNaN", "CumSum"), 1),
    **dict.fromkeys(("BatchNormalization", "QuantizeLinear", "DequantizeLinear"), 2),
    # Softmax takes the maximum, a subtraction, exp, the sum and a division.
    **dict.fromkeys(("Softmax", "LogSoftmax"), 5),
    # Normalising takes the mean, three for the variance, a division, a scale and a shift.
    **dict.fromkeys(("LayerNormalization", "InstanceNormalization", "GroupNormalization"), 7),
}
_ONE_FLOP_PER_INPUT = ("Reduce", "GlobalAveragePool", "GlobalMaxPool", "ArgMax", "ArgMin")


def _flops_for(shape: Sequence[int] | None, flops_per_element: int) -> int | None:
    return None if shape is None else math.prod(shape) * flops_per_element


def non_product_flops(
    op: str, input_shape: Sequence[int] | None, output_shape: Sequence[int] | None
) -> int | None:
    """Returns the FLOPs, or None if the shapes of the first input and output don't decide them."""
    if op in _NO_ARITHMETIC:
        return 0
    if op in _FLOPS_PER_OUTPUT:
        return _flops_for(output_shape, _FLOPS_PER_OUTPUT[op])
    return _flops_for(input_shape, 1) if op.startswith(_ONE_FLOP_PER_INPUT) else None
