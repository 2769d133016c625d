"""Turns a chart's points into a table for print, with only the digits that are known."""

from collections.abc import Iterable, Sequence
from string import ascii_letters

import numpy as np

from benchmarks_site.charts.chart import Chart, Point
from benchmarks_site.charts.cost import COST_CAVEATS
from benchmarks_site.charts.descriptions import caveats, hardware_label, options_in_brief
from benchmarks_site.charts.exports import credits
from benchmarks_site.charts.exports.table import (
    USUAL_DIGITS,
    Cell,
    Column,
    Number,
    Row,
    Table,
    stated_digits,
    supported_digits,
)
from benchmarks_site.results.documents import unpack
from benchmarks_site.results.metrics import DERIVED_METRICS, Metric
from benchmarks_site.results.models import EXTRA_METRICS, Payload
from benchmarks_site.results.rows import ResultRow
from benchmarks_site.results.statistics import median_interval_ms

Runs = list[list[float]]
# With one digit, the 143 items/s that follow from 7 ms would be printed as 100.
FEWEST_DERIVED_DIGITS = 2


def runs_of(rows: Iterable[ResultRow]) -> dict[str, Runs]:
    """Each process's samples, by result id, for the results that have any."""
    payloads = Payload.objects.filter(
        result__uuid__in={row.id for row in rows}, result__sample_count__gt=0
    ).values_list("result__uuid", "document", "samples")
    return {
        str(id): [run["samples_ms"] for run in unpack(document, samples)["runs"]]
        for id, document, samples in payloads
    }


def _statistic_ms(samples_ms: Sequence[float], statistic: str) -> float:
    if statistic == "mean":
        return float(np.mean(samples_ms))
    return float(np.percentile(samples_ms, int(statistic[1:]), method="inverted_cdf"))


def half_width_ms(runs_ms: Runs, statistic: str) -> float | None:
    """Half a 95% interval over processes, or None for fewer than two."""
    interval = median_interval_ms([[_statistic_ms(run, statistic)] for run in runs_ms if run])
    return (interval[1] - interval[0]) / 2 if interval else None


def digits_of(row: ResultRow, field: str) -> int:
    """For a figure that was stated: no more than it had, or than what it was derived from."""
    if field == DERIVED_METRICS.get(row.derived or ""):
        stated = "throughput_per_s" if row.derived == "latency" else "latency_mean_ms"
        return max(digits_of(row, stated), FEWEST_DERIVED_DIGITS)
    value = getattr(row, field)
    return min(stated_digits(value), USUAL_DIGITS) if value else USUAL_DIGITS


_COST_COLUMNS = {
    "usd_per_million": Column("cost", "Cost", "USD/million"),
    "usd_per_hour": Column("cost", "Cost", "USD/h"),
    "purchase_usd": Column("cost", "Cost", "USD"),
    "joules": Column("cost", "Energy", "J/item"),
}
_DIGITS = (
    "Latency is per {}. ± is half a 95% interval over processes; other figures have no "
    "interval. A dash is unknown."
)


def _figures(point: Point, metric: Metric, runs_ms: Runs) -> list[Cell]:
    """Returns the cells of the plotted time, the throughput and the cost."""
    # The samples say nothing of how well any other metric is known.
    if runs_ms and metric not in EXTRA_METRICS:
        statistic = str(metric.axis)
        half_ms = half_width_ms(runs_ms, statistic)
        latency = Number(point.latency_ms, half_ms)
        digits = USUAL_DIGITS
        # Throughput is known no better than the mean latency is.
        spread_ms = half_ms if statistic == "mean" else half_width_ms(runs_ms, "mean")
        if spread_ms and point.throughput_per_s and point.latency_mean_ms:
            spread_per_s = point.throughput_per_s * spread_ms / point.latency_mean_ms
            digits = min(digits, supported_digits(point.throughput_per_s, spread_per_s))
    else:
        latency = Number(point.latency_ms, digits=digits_of(point, metric.name))
        digits = digits_of(point, "throughput_per_s")
    worked_out = max(digits, FEWEST_DERIVED_DIGITS)
    throughput = None
    if point.throughput_per_s:
        throughput = Number(point.throughput_per_s, digits=worked_out if runs_ms else digits)
    cost = {
        "purchase_usd": Number(point.cost, decimals=0),
        "usd_per_hour": Number(point.cost),
    }.get(point.cost_axis, Number(point.cost, digits=worked_out))
    return [latency, throughput, cost]


def _rate(point: Point) -> Cell:
    """It was chosen, so all of its digits are known."""
    rate_per_s = point.rate_per_s
    return Number(rate_per_s, digits=min(stated_digits(rate_per_s), 7)) if rate_per_s else None


def _caveats(point: Point) -> list[str]:
    # The rate has a column.
    return [*caveats(point, with_rate=False), *(COST_CAVEATS[c] for c in point.cost_caveats)]


def _source(point: Point) -> str:
    """Versions are here because a column of them would make the table too wide."""
    version = f"With {point.runtime} {point.runtime_version}. " if point.runtime_version else ""
    return version + credits.source(point)


def _key(keys: dict[str, int], text: str) -> int:
    return keys.setdefault(text, len(keys) + 1)


def _letter(key: int) -> str:
    return ascii_letters[key - 1]


def chart_table(chart: Chart) -> Table:
    query, points = chart.query, chart.points
    runs = runs_of(points)
    sources: dict[str, int] = {}
    prices: dict[str, int] = {}
    tags: dict[str, int] = {}
    has_load = any(point.rate_per_s for point in points)
    has_accuracy = any(point.top1_accuracy is not None for point in points)
    has_variants = len({point.variant for point in points}) > 1
    present = {metric for point in points for metric, _ in point.extra_figures}
    other_metrics = [m for m in EXTRA_METRICS if m in present and m != query.metric]

    def cells(point: Point) -> list[Cell]:
        concurrency = f"{point.concurrency} in flight" if (point.concurrency or 1) > 1 else ""
        top1 = None if point.top1_accuracy is None else point.top1_accuracy * 100
        return [
            hardware_label(point),
            ", ".join(filter(None, [point.runtime, options_in_brief(point), concurrency])),
            *[point.variant or ""] * has_variants,
            None if point.precision == "unknown" else point.precision,
            point.batch,
            *[_rate(point)] * has_load,
            *[top1] * has_accuracy,
            *_figures(point, query.metric, runs.get(point.id, [])),
            *(getattr(point, metric.name) for metric in other_metrics),
            f"{point.pricing} P{_key(prices, credits.price(point))}"
            if point.pricing
            else point.power_scope,
            f"{point.origin} [{_key(sources, _source(point))}]",
            "".join(map(_letter, sorted(_key(tags, tag) for tag in _caveats(point)))),
        ]

    rows = [Row(cells(point), point.on_frontier, not point.can_win) for point in points]
    columns = [
        Column("hardware", "Hardware"),
        Column("runtime", "Runtime"),
        *[Column("variant", "Variant")] * has_variants,
        Column("precision", "Precision"),
        Column("batch", "Batch"),
        *[Column("rate_per_s", "Load", "requests/s")] * has_load,
        *[Column("top1_percent", "Top-1", "%")] * has_accuracy,
        Column("latency_ms", query.metric.label if query.metric in present else "Latency", "ms"),
        # With one call at a time, it follows from the batch and the mean latency.
        Column("throughput_per_s", "Throughput", "items/s", is_optional=query.scenario == "sync"),
        _COST_COLUMNS[query.cost],
        *(Column(m.name, m.label, m.unit, is_optional=True) for m in other_metrics),
        Column("basis", "Power" if query.cost == "joules" else "Price"),
        Column("origin", "Origin"),
        Column("notes", "Notes"),
    ]
    explained = "; ".join(f"({_letter(key)}) {tag}" for tag, key in tags.items())
    both = len({point.pricing for point in points}) > 1
    variant = points[0].variant if points and not has_variants else None
    return Table(
        caption=credits.caption(query) + (f" Variant {variant}." if variant else ""),
        columns=columns,
        rows=rows,
        notes=[
            _DIGITS.format("request, waits included" if query.scenario == "load" else "batch"),
            *[f"Notes: {explained}."] * bool(tags),
            *credits.notes(chart),
            *(f"[{key}] {text}" for text, key in sources.items()),
            *(f"P{key}. {text}" for text, key in prices.items()),
        ],
        mark_means="On the Pareto frontier." + " Renting and owning each have their own." * both,
        out_of_race_means="Cannot win, for the reasons in its notes.",
        label=f"pareto-{query.model.slug}-{query.latency}-{query.cost}",
    )
