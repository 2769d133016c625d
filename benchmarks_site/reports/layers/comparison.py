"""Two results side by side: what differs, and which layers the difference in time is in."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from benchmarks_site.analysis.digits import figure
from benchmarks_site.analysis.layers import difference, explanation
from benchmarks_site.analysis.layers.difference import Pair, Part
from benchmarks_site.analysis.layers.pairing import Kinship, Side, pair
from benchmarks_site.analysis.layers.phrases import count, times
from benchmarks_site.analysis.layers.table import ratio, time_of, to_rows
from benchmarks_site.reports.layers import fusing
from benchmarks_site.reports.layers.report import clock_of
from benchmarks_site.results.models import Result
from benchmarks_site.results.options import parse_options
from benchmarks_site.results.rows import ResultDetail, ResultRow, to_detail, to_row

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
    fusion: fusing.FusionGain | None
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
    # The site adds these two to a series' options. The rest are taken as they were sent.
    added = parse_options(detail.options)
    values = {name: added[name] for name in ("quantization", "requested") if name in added}
    options = {f"option {name}": value for name, value in (values | detail.option_values).items()}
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
    a, b = to_detail(first), to_detail(second)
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
    if fusing.differ_only_in_fusion(a, b):
        both = [fusing.measure(a, ours, a_ms), fusing.measure(b, theirs, b_ms)]
        a_is_fused = fusing.fusion_level(parse_options(a.options)) > fusing.fusion_level(
            parse_options(b.options)
        )
        fusion = fusing.fusion_gain(*(reversed(both) if a_is_fused else both))
    return Comparison(
        a=to_row(first),
        b=to_row(second),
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
