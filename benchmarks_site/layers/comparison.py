"""Compares two results: what differs, which layers account for it, and what fusion gained."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from benchmarks_site.core.formatting import count, figure
from benchmarks_site.layers import difference
from benchmarks_site.layers import difference as explanation
from benchmarks_site.layers.difference import Pair, Part
from benchmarks_site.layers.pairing import Kinship, Side, pair
from benchmarks_site.layers.phrases import ms, percent, times
from benchmarks_site.layers.report import clock_of
from benchmarks_site.layers.rows import known_sum, ratio, time_of, to_rows
from benchmarks_site.results.models import Result
from benchmarks_site.results.rows import ResultDetail, ResultRow, to_detail, to_row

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
    ours, theirs = a.series_options, b.series_options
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


Statistic = Literal["median", "mean", "layers"]
_SETTINGS = (
    *("model", "variant", "shape", "hardware", "units", "device", "runtime", "runtime_version"),
    *("precision", "batch", "suite", "scenario", "concurrency", "rate_per_s", "timing_scope"),
    *("origin", "owner"),
)


class Contrast(msgspec.Struct):
    name: str
    a: str | None
    b: str | None


class Comparison(msgspec.Struct):
    """`difference_ms` is B's latency less A's. `waterfall` and `by_layer` each add up to it.

    `statistic` is the best that both have, and `layers` means the sum of the layers' times.
    `pairs` is empty if A or B is `unprofiled`, and the waterfalls are unless both have times.
    """

    a: ResultRow
    b: ResultRow
    headline: str
    explanation: list[str]
    caveats: list[str]
    unprofiled: list[str]
    statistic: Statistic | None
    a_ms: float | None
    b_ms: float | None
    difference_ms: float | None
    differences: list[Contrast]
    environment_differences: list[Contrast]
    fusion: FusionGain | None
    waterfall: list[Part]
    by_layer: list[Part]
    pairs: list[Pair]


def _kinship(a: ResultDetail, b: ResultDetail) -> Kinship:
    ours, theirs = a.model_details.graph_sha256, b.model_details.graph_sha256
    if ours and theirs:
        return "same_graph" if ours == theirs else "different"
    return "same_name" if (a.model, a.variant) == (b.model, b.variant) else "different"


def _contrasts(ours: dict[str, object], theirs: dict[str, object]) -> list[Contrast]:
    return [
        Contrast(name, *(None if v is None else str(v) for v in (ours.get(name), theirs.get(name))))
        for name in ours | theirs
        if ours.get(name) != theirs.get(name)
    ]


def _settings(detail: ResultDetail) -> dict[str, object]:
    options = {f"option {name}": value for name, value in detail.series_options.items()}
    digest = detail.model_details.file_sha256
    named = {name.replace("_", " "): getattr(detail, name) for name in _SETTINGS}
    return named | options | {"model file": digest and digest[:12]}


def _totals(
    a: ResultDetail, b: ResultDetail, ours: Side, theirs: Side
) -> tuple[Statistic, float, float] | tuple[None, None, None]:
    choices: list[tuple[Statistic, float | None, float | None]] = [
        ("median", a.latency_p50_ms, b.latency_p50_ms),
        ("mean", a.latency_mean_ms, b.latency_mean_ms),
        ("layers", time_of(ours.rows), time_of(theirs.rows)),
    ]
    return next(((name, x, y) for name, x, y in choices if x and y), (None, None, None))


def _caveats(a: ResultDetail, b: ResultDetail, pairs: list[Pair]) -> Iterator[str]:
    for name, detail in (("A", a), ("B", b)):
        if detail.status != "ok":
            yield f"{name} is marked {detail.status}. {detail.reason or ''}".strip()
        if detail.origin == "estimated":
            yield f"{name} is an estimate, not a measurement."
        if detail.layers and clock_of(detail) == "host":
            yield f"{name}'s profile has only the host's launch times, so its times are left out."
        yield from (f"{name}: {warning}" for warning in detail.warnings[:3])
    if (a.suite == "mlperf") != (b.suite == "mlperf"):
        yield "MLPerf®'s rules forbid publishing its results in a comparison with others."
    if (a.scenario, a.timing_scope) != (b.scenario, b.timing_scope):
        yield "Their scenarios or timing scopes differ, so their latencies may not be alike."
    if "load" in (a.scenario, b.scenario):
        yield "Latency under load includes waiting, which depends on the rate."
    if a.median_interval_ms and b.median_interval_ms and a.id != b.id:
        (a_low, a_high), (b_low, b_high) = a.median_interval_ms, b.median_interval_ms
        if a_low <= b_high and b_low <= a_high:
            yield "The 95% intervals of their medians overlap, so the difference may be noise."
    if loose := sum(found.paired_by == "position" for found in pairs):
        yield f"Paired only by operator and position, not by name or shape: {count(loose, 'pair')}."


def _headline(a: ResultRow, b: ResultRow, a_ms: float | None, b_ms: float | None) -> str:
    if not a_ms or not b_ms:
        text = "These results have no latency in common to compare."
        if a.throughput_per_s and b.throughput_per_s:
            text += (
                f" B has {times(b.throughput_per_s / a.throughput_per_s)} the throughput of A: "
                f"{figure(b.throughput_per_s)} items/s against {figure(a.throughput_per_s)}."
            )
        return text
    text = explanation.totals(a_ms, b_ms)
    if a.batch != b.batch and "load" not in (a.scenario, b.scenario):
        per_item = times(b_ms / b.batch / (a_ms / a.batch))
        text += f" With batch {b.batch:,} against {a.batch:,}, B takes {per_item} as long per item."
    return text


def compare(first: Result, second: Result) -> Comparison:
    row_a, row_b = to_row(first), to_row(second)
    a, b = to_detail(first, row_a), to_detail(second, row_b)
    ours, theirs = (Side(d.layers, to_rows(d.layers, clock_of(d)), d.batch) for d in (a, b))
    statistic, a_ms, b_ms = _totals(a, b, ours, theirs)
    difference_ms = b_ms - a_ms if a_ms and b_ms else None
    matches = pair(ours, theirs, _kinship(a, b)) if a.layers and b.layers else []
    pairs = list(map(difference.to_pair, matches))
    waterfall, by_layer, said = [], [], []
    coverages = ratio(time_of(ours.rows), a_ms) or 0, ratio(time_of(theirs.rows), b_ms) or 0
    if difference_ms is not None and all(coverages):
        waterfall = difference.by_cause(pairs, difference_ms)
        by_layer = difference.by_layer(pairs, difference_ms)
        said = [
            explanation.causes(waterfall),
            explanation.doubt(waterfall, *coverages),
            explanation.largest_change(pairs),
        ]
    fusion = None
    if differ_only_in_fusion(a, b):
        both = [measure(a, ours, a_ms), measure(b, theirs, b_ms)]
        a_is_fused = fusion_level(a.series_options) > fusion_level(b.series_options)
        fusion = fusion_gain(*(reversed(both) if a_is_fused else both))
    return Comparison(
        a=row_a,
        b=row_b,
        headline=_headline(a, b, a_ms, b_ms),
        explanation=list(filter(None, said)),
        caveats=list(_caveats(a, b, pairs)),
        unprofiled=[name for name, detail in (("A", a), ("B", b)) if not detail.layers],
        statistic=statistic,
        a_ms=a_ms,
        b_ms=b_ms,
        difference_ms=difference_ms,
        differences=_contrasts(_settings(a), _settings(b)),
        environment_differences=_contrasts(a.environment, b.environment),
        fusion=fusion,
        waterfall=waterfall,
        by_layer=by_layer,
        pairs=pairs,
    )
