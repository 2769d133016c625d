"""Finds whether arithmetic or memory limits a layer, by the roofline model.

The model is from Williams et al., CACM 2009. A roof is the highest rate that the hardware allows.
"""

from collections.abc import Callable, Sequence
from typing import Literal

import msgspec

from benchmarks_site.layers import operators
from benchmarks_site.layers.phrases import layer_label
from benchmarks_site.layers.rows import LayerRow, ratio

# A layer is limited by a roof once it reaches this share of it. Even good kernels seldom reach a
# peak, whereas a roof that was set by a layer of the same profile is easier to reach.
_NEAR_PEAK, _NEAR_OBSERVED = 1 / 3, 1 / 2
# An observed roof needs this many layers, each with this share of the mean time. The best of fewer
# layers means little, and the shortest layers' rates are mostly rounding error.
_MIN_LAYERS = 5
_MIN_SHARE_OF_MEAN_TIME = 0.2


class Roof(msgspec.Struct):
    """Holds the highest rate of arithmetic or of memory traffic, and where it comes from.

    An `observed` roof is not a peak. It is the best rate of any layer in the profile, and is used
    where no peak is known.
    """

    value: float
    source: Literal["catalogue", "measured", "estimated", "observed"]
    description: str

    @property
    def is_peak(self) -> bool:
        return self.source != "observed"


class Roofs(msgspec.Struct):
    """Holds the arithmetic roof and the memory roof. Each is null if it is unknown."""

    gflop_per_s: Roof | None = None
    gb_per_s: Roof | None = None

    def for_bound(self, bound: str | None) -> Roof | None:
        return self.gflop_per_s if bound == "compute" else self.gb_per_s

    def best_time_ms(self, row: LayerRow) -> float | None:
        """Returns the shortest time that the hardware's peaks allow a layer, if they are known."""
        limits = ((row.mflops, self.gflop_per_s), (row.moved_mb, self.gb_per_s))
        times_ms = [work / roof.value for work, roof in limits if work and roof and roof.is_peak]
        return max(times_ms, default=None)


def _observed_roof(
    rows: Sequence[LayerRow], rate: Callable[[LayerRow], float | None]
) -> Roof | None:
    """Returns the best rate among the layers as a roof, if enough of them have a reliable one."""
    min_share = _MIN_SHARE_OF_MEAN_TIME / max(len(rows), 1)
    reliable = [
        row
        for row in rows
        if rate(row) and (row.share or 0) >= min_share and not operators.is_view(row.op)
    ]
    if len(reliable) < _MIN_LAYERS:
        return None
    best = max(reliable, key=lambda row: rate(row) or 0)
    description = f"the best rate in this profile, that of {layer_label(best)}; the peak is unknown"
    return Roof(rate(best) or 0, "observed", description)


def _gb_per_s(row: LayerRow) -> float | None:
    return ratio(row.mb_per_s, 1000)


def fill_in_roofs(peaks: Roofs, rows: Sequence[LayerRow]) -> Roofs:
    """Returns the peaks, with an observed roof in place of each that is unknown."""
    return Roofs(
        peaks.gflop_per_s or _observed_roof(rows, lambda row: row.gflop_per_s),
        peaks.gb_per_s or _observed_roof(rows, _gb_per_s),
    )


def has_cycles(row: LayerRow) -> bool:
    """Returns whether a layer has cycle counts for both computing and transfers."""
    both = row.compute_cycles is not None and row.transfer_cycles is not None
    return both and bool(row.compute_cycles or row.transfer_cycles)


def _share_of_roof(rate: float | None, roof: Roof | None) -> float:
    return ratio(rate, roof.value if roof else None) or 0


def set_bound(row: LayerRow, roofs: Roofs) -> None:
    """Sets a row's `roof_share`, and its `bound` if its cycles or its rates show one."""
    compute_share = _share_of_roof(row.gflop_per_s, roofs.gflop_per_s)
    memory_share = _share_of_roof(_gb_per_s(row), roofs.gb_per_s)
    row.roof_share = max(compute_share, memory_share) or None
    if has_cycles(row):
        is_transfer_bound = (row.transfer_cycles or 0) > (row.compute_cycles or 0)
        row.bound = "memory" if is_transfer_bound else "compute"
    elif row.roof_share and not operators.is_view(row.op):
        nearer: Literal["compute", "memory"] = (
            "compute" if compute_share >= memory_share else "memory"
        )
        roof = roofs.for_bound(nearer)
        if roof and row.roof_share >= (_NEAR_PEAK if roof.is_peak else _NEAR_OBSERVED):
            row.bound = nearer
