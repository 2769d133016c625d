"""Lines two sequences up in order, so that what is paired is as alike as it can be."""

from collections.abc import Callable, Iterator
from math import ceil

import numpy as np
from numpy.typing import NDArray

# How alike one item of the first is to a stretch of the second. Zero means never pair them.
Likeness = Callable[[int, slice], NDArray[np.int32]]

# A cell takes two bytes. Longer sequences are lined up a stretch at a time.
_MAX_CELLS = 36_000_000


def _best_path(likeness: Likeness, ours: range, theirs: range) -> Iterator[tuple[int, int]]:
    """Needleman and Wunsch's method, with free gaps. Of equal partners, the earliest wins."""
    best = np.zeros(len(theirs) + 1, np.int32)
    skips_ours, skips_theirs = np.empty((2, len(ours), len(theirs)), np.bool_)
    for row, index in enumerate(ours):
        paired = best[:-1] + likeness(index, slice(theirs.start, theirs.stop))
        reached = np.maximum.accumulate(np.maximum(paired, best[1:]))
        skips_ours[row] = reached == best[1:]
        best[1:] = reached
        skips_theirs[row] = reached == best[:-1]
    row, column = len(ours) - 1, len(theirs) - 1
    while row >= 0 and column >= 0:
        if skips_ours[row, column]:
            row -= 1
        elif skips_theirs[row, column]:
            column -= 1
        else:
            yield ours[row], theirs[column]
            row, column = row - 1, column - 1


def align(our_count: int, their_count: int, likeness: Likeness) -> list[tuple[int, int]]:
    stretches = ceil(our_count * their_count / _MAX_CELLS)

    def stretch(total: int, number: int) -> range:
        return range(total * number // stretches, total * (number + 1) // stretches)

    return sorted(
        pair
        for number in range(stretches)
        for pair in _best_path(likeness, stretch(our_count, number), stretch(their_count, number))
    )
