"""What fusing bought, from two results that differ in their level of fusion."""

import msgspec

from benchmarks_site.analysis.digits import figure
from benchmarks_site.analysis.layers.pairing import Side
from benchmarks_site.analysis.layers.phrases import ms, percent, times
from benchmarks_site.analysis.layers.table import known_sum, ratio, time_of
from benchmarks_site.results.options import parse_options
from benchmarks_site.results.rows import ResultDetail, ResultRow

# From least to most. Left to itself, a runtime fuses.
_LEVELS = {"off": 0, "basic": 1, "extended": 2}
_SHARED = ("model", "variant", "shape", "hardware", "units", "runtime", "precision", "batch")


class Fusing(msgspec.Struct):
    """`moved_mb` is the least that the kernels could read and write, where that is known.

    `elementwise_ms` is the time in element-wise kernels that could be part of the one before.
    """

    kernels: int | None
    moved_mb: float | None
    elementwise_ms: float | None
    latency_ms: float | None
    kernels_of_unknown_traffic: int = 0


class FusionGain(msgspec.Struct):
    summary: str
    unfused: Fusing
    fused: Fusing


def fusion_level(options: dict[str, str]) -> int:
    return _LEVELS.get(options.get("fusion", ""), len(_LEVELS))


def differ_only_in_fusion(a: ResultRow, b: ResultRow) -> bool:
    ours, theirs = parse_options(a.options), parse_options(b.options)
    return (
        fusion_level(ours) != fusion_level(theirs)
        and ours | {"fusion": ""} == theirs | {"fusion": ""}
        and all(getattr(a, name) == getattr(b, name) for name in (*_SHARED, "scenario"))
        # Waits in a queue would pass for fusion's gain.
        and a.scenario != "load"
    )


def measure(detail: ResultDetail, side: Side, latency_ms: float | None) -> Fusing:
    elementwise = [side.rows[index] for index in side.fusable_into]
    return Fusing(
        kernels=len(side.rows) or (detail.fusion.kernels if detail.fusion else None),
        moved_mb=known_sum(row.moved_mb for row in side.rows),
        elementwise_ms=(time_of(elementwise) or 0) if time_of(side.rows) else None,
        latency_ms=latency_ms,
        kernels_of_unknown_traffic=sum(row.moved_mb is None for row in side.rows),
    )


def fusion_gain(unfused: Fusing, fused: Fusing) -> FusionGain:
    said = []
    if unfused.kernels and fused.kernels:
        said.append(f"Fusing turned {unfused.kernels:,} kernels into {fused.kernels:,}.")
    if (traffic := ratio(fused.moved_mb, unfused.moved_mb)) is not None:
        said.append(
            f"Their traffic went from {figure(unfused.moved_mb or 0)} MB to "
            f"{figure(fused.moved_mb or 0)} MB, {percent(abs(traffic - 1))} "
            f"{'more' if traffic > 1 else 'less'}."
        )
        if unfused.kernels_of_unknown_traffic or fused.kernels_of_unknown_traffic:
            said.append(
                f"That leaves out {unfused.kernels_of_unknown_traffic:,} unfused and "
                f"{fused.kernels_of_unknown_traffic:,} fused kernels, whose traffic is unknown."
            )
    if unfused.latency_ms and fused.latency_ms:
        saved_ms = unfused.latency_ms - fused.latency_ms
        said.append(
            f"The fused run takes {ms(abs(saved_ms))} {'less' if saved_ms >= 0 else 'more'}, "
            f"for {times(unfused.latency_ms / fused.latency_ms)} the speed."
        )
        if unfused.elementwise_ms and fused.elementwise_ms is not None:
            said.append(
                f"Separate element-wise kernels took {ms(unfused.elementwise_ms)}, and now take "
                f"{ms(fused.elementwise_ms)}."
            )
            if saved_ms > 2 * (unfused.elementwise_ms - fused.elementwise_ms) > 0:
                said.append(
                    "That explains under half of the gain. The rest is in the other kernels, whose "
                    "layout or algorithm the same setting can change, or is between kernels."
                )
    summary = " ".join(said) or "These results record too little to say what fusing changed."
    return FusionGain(summary, unfused, fused)
