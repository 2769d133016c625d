"""The two limits on a layer's speed: arithmetic and memory (Williams et al., CACM 2009)."""

from collections.abc import Callable, Sequence
from typing import Literal

import msgspec

from benchmarks_site.layers import operators
from benchmarks_site.layers.phrases import label
from benchmarks_site.layers.rows import LayerRow, ratio

# Good kernels seldom reach a peak. A roof that a layer of this profile set is easier to reach.
NEAR_PEAK, NEAR_OBSERVED = 1 / 3, 1 / 2
# The best of fewer layers says nothing, and the shortest layers' rates are mostly rounding.
_LEAST_LAYERS = 5
_LEAST_OF_MEAN_TIME = 0.2


class Roof(msgspec.Struct):
    """`observed` is no peak: it is the best rate of a layer here, where no peak is known."""

    value: float
    source: Literal["catalogue", "measured", "estimated", "observed"]
    description: str

    @property
    def is_peak(self) -> bool:
        return self.source != "observed"


class Roofs(msgspec.Struct):
    gflop_per_s: Roof | None = None
    gb_per_s: Roof | None = None

    def of(self, bound: str | None) -> Roof | None:
        return self.gflop_per_s if bound == "compute" else self.gb_per_s

    def least_ms(self, row: LayerRow) -> float | None:
        """The time that the hardware's peaks allow."""
        needs = ((row.mflops, self.gflop_per_s), (row.moved_mb, self.gb_per_s))
        return max((w / r.value for w, r in needs if w and r and r.is_peak), default=None)


def _observed(rows: Sequence[LayerRow], rate: Callable[[LayerRow], float | None]) -> Roof | None:
    least_share = _LEAST_OF_MEAN_TIME / max(len(rows), 1)
    telling = [
        row
        for row in rows
        if rate(row) and (row.share or 0) >= least_share and not operators.is_view(row.op)
    ]
    if len(telling) < _LEAST_LAYERS:
        return None
    best = max(telling, key=lambda row: rate(row) or 0)
    description = f"the best rate in this profile, that of {label(best)}; the peak is unknown"
    return Roof(rate(best) or 0, "observed", description)


def _gb_per_s(row: LayerRow) -> float | None:
    return ratio(row.mb_per_s, 1000)


def complete(peaks: Roofs, rows: Sequence[LayerRow]) -> Roofs:
    return Roofs(
        peaks.gflop_per_s or _observed(rows, lambda row: row.gflop_per_s),
        peaks.gb_per_s or _observed(rows, _gb_per_s),
    )


def has_cycles(row: LayerRow) -> bool:
    both = row.compute_cycles is not None and row.transfer_cycles is not None
    return both and bool(row.compute_cycles or row.transfer_cycles)


def mark_bound(row: LayerRow, roofs: Roofs) -> None:
    compute, memory = (
        ratio(rate, roof.value if roof else None) or 0
        for rate, roof in ((row.gflop_per_s, roofs.gflop_per_s), (_gb_per_s(row), roofs.gb_per_s))
    )
    row.roof_share = max(compute, memory) or None
    if has_cycles(row):
        waits = (row.transfer_cycles or 0) > (row.compute_cycles or 0)
        row.bound = "memory" if waits else "compute"
    elif row.roof_share and not operators.is_view(row.op):
        nearer: Literal["compute", "memory"] = "compute" if compute >= memory else "memory"
        roof = roofs.of(nearer)
        if roof and row.roof_share >= (NEAR_PEAK if roof.is_peak else NEAR_OBSERVED):
            row.bound = nearer
