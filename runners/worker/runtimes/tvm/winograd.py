"""Computes a 3x3 convolution on the CPU with a quarter of its multiplications.

This is F(4x4, 3x3) from Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks"
(arXiv:1509.09308), which gives the three matrices. Each 6x6 patch of the input is transformed,
multiplied with the transformed weights, and transformed back into 4x4 outputs.
"""

from functools import reduce
from operator import add
from typing import Any, Callable, Sequence

import numpy as np
from tvm import te, tirx, topi

# The names of the steps that must be stored, since inlining them would repeat their work.
STEP_PREFIX = "winograd_"

_TILE, _PATCH = 4, 6
_INPUT_MATRIX = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_WEIGHT_MATRIX = (
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)
_OUTPUT_MATRIX = (
    (1, 1, 1, 1, 1, 0),
    (0, 1, -1, 2, -2, 0),
    (0, 1, 1, 4, 4, 0),
    (0, 1, -1, 8, -8, 1),
)
# With fewer channels the transforms cost more than is saved. With fewer tiles, reading weights
# that are four times as large does.
_MIN_CHANNELS, _MIN_TILES = 32, 16


def _tiles_along(size: Any) -> int:
    return -(-int(size) // _TILE)


def is_worthwhile(filters: Any, output_shape: Sequence[Any]) -> bool:
    """Says whether Winograd pays off for these HWIO filters, with no stride, dilation or groups."""
    if filters.shape[:2] != (3, 3) or filters.dtype != np.float32:
        return False
    if not all(isinstance(size, tirx.IntImm) for size in output_shape):
        return False
    batch, height, width, _ = map(int, output_shape)
    tiles = batch * _tiles_along(height) * _tiles_along(width)
    is_large = min(height, width) >= _PATCH and tiles >= _MIN_TILES
    return is_large and min(filters.shape[2:]) >= _MIN_CHANNELS


def transform_filters(filters: Any) -> Any:
    """Turns 3x3 HWIO filters into 6x6 ones."""
    matrix = np.array(_WEIGHT_MATRIX)
    wide = np.einsum("ia,jb,abco->ijco", matrix, matrix, filters, optimize=True)
    return wide.astype(filters.dtype)


def _row_times(matrix: Sequence[Sequence[int]], row: Any, column: Callable[[int], Any]) -> Any:
    """Multiplies the matrix's row, which is chosen by a loop's index, with six values."""

    def coefficient(at: int) -> Any:
        chosen = tirx.const(matrix[0][at], "float32")
        for index in range(1, len(matrix)):
            chosen = tirx.Select(row == index, tirx.const(matrix[index][at], "float32"), chosen)
        return chosen

    return reduce(add, (coefficient(at) * column(at) for at in range(_PATCH)))


def convolve(data: Any, packed: Any, top: int, left: int, output_shape: Sequence[Any]) -> Any:
    """Convolves NHWC data with transformed filters of the shape [blocks, 6, 6, inputs, block]."""
    batch, height, width, outputs = map(int, output_shape)
    inputs, block = int(packed.shape[3]), int(packed.shape[4])
    down, across = _tiles_along(height), _tiles_along(width)
    tiles = batch * down * across
    bottom = down * _TILE + 2 - top - int(data.shape[1])
    right = across * _TILE + 2 - left - int(data.shape[2])
    name = STEP_PREFIX + "{}"
    padded = topi.nn.pad(data, [0, top, left, 0], [0, bottom, right, 0], name=name.format("pad"))
    rows = te.compute(
        [batch * down, _PATCH, across * _TILE + 2, inputs],
        lambda band, i, x, c: _row_times(
            _INPUT_MATRIX, i, lambda at: padded[band // down, band % down * _TILE + at, x, c]
        ),
        name=name.format("input_rows"),
    )
    patches = te.compute(
        [_PATCH, _PATCH, tiles, inputs],
        lambda i, j, tile, c: _row_times(
            _INPUT_MATRIX, j, lambda at: rows[tile // across, i, tile % across * _TILE + at, c]
        ),
        name=name.format("input"),
    )
    rc = te.reduce_axis((0, inputs), "rc")
    products = te.compute(
        [_PATCH, _PATCH, tiles, outputs],
        lambda i, j, tile, c: te.sum(
            patches[i, j, tile, rc] * packed[c // block, i, j, rc, c % block], axis=rc
        ),
        name=name.format("products"),
    )
    output_rows = te.compute(
        [tiles, _TILE, _PATCH, outputs],
        lambda tile, y, j, c: _row_times(_OUTPUT_MATRIX, y, lambda at: products[at, j, tile, c]),
        name=name.format("output_rows"),
    )

    def element(n: Any, y: Any, x: Any, c: Any) -> Any:
        tile = (n * down + y // _TILE) * across + x // _TILE
        return _row_times(_OUTPUT_MATRIX, x % _TILE, lambda at: output_rows[tile, y % _TILE, at, c])

    return te.compute([batch, height, width, outputs], element, name="conv2d")
