"""The latency-cost chart."""

from collections.abc import Mapping
from itertools import compress
from operator import not_

from django.urls import reverse

from benchmarks_site.charts import plot_style
from benchmarks_site.charts.chart import Chart, Point
from benchmarks_site.charts.descriptions import (
    format_cost,
    hardware_label,
    named_groups,
    provenance,
    software,
)
from benchmarks_site.charts.frontier import on_frontier
from benchmarks_site.charts.limits import explain_handicaps, explain_limits
from benchmarks_site.charts.plot_style import Figure
from benchmarks_site.charts.query import COST_AXES
from benchmarks_site.core.formatting import figure
from benchmarks_site.core.grouping import group_by
from benchmarks_site.results.notes import NoteCode

# Beyond this many points, a marker, a hover and a row for each would make the page slow.
CROWDED = 300
_FAINT_PX, _FAINT_OPACITY, _OUTSIDER_OPACITY = 5, 0.3, 0.5
_FRONTIERS = {
    "rent": ("Rented frontier", "solid"),
    "spot": ("Spot frontier", "solid"),
    "own": ("Owned frontier", "dash"),
    None: ("Frontier", "solid"),
}


def _is_crowded(chart: Chart) -> bool:
    return len(chart.points) > CROWDED


def _hover(point: Point, metric_label: str) -> str:
    speed = f"{metric_label} {figure(point.latency_ms)} ms at batch {point.batch}"
    if point.throughput_per_s:
        speed += f", {figure(point.throughput_per_s)} items/s"
    if point.top1_accuracy is not None:
        speed += f", top-1 {point.top1_accuracy:.1%}"
    frontier = f", on the {_FRONTIERS[point.pricing][0].lower()}" if point.on_frontier else ""
    standing = []
    if point.limits:
        verdict = "Take care" if point.can_win else "It can’t win"
        standing.append(f"{verdict}: {explain_limits(point.limits)}.")
    if point.handicaps:
        standing.append(f"Not seen at its best: {explain_handicaps(point.handicaps)}.")
    return plot_style.hover(
        hardware_label(point),
        [software(point), speed, *standing],
        [f"Cost: {format_cost(point)}{frontier}", *point.cost_working],
        provenance(point),
    )


def hovers(chart: Chart) -> dict[str, dict[str, str]]:
    """By a trace's `meta`, which is its pricing, and then by a point's address."""
    return {
        pricing: {
            address: _hover(point, chart.query.metric.label)
            for address, point in zip(_addresses(points), points, strict=True)
        }
        for pricing, points in group_by(chart.points, lambda point: point.pricing or "").items()
    }


def _addresses(points: list[Point]) -> list[str]:
    before, _, after = reverse("result", args=[points[0].id]).partition(str(points[0].id))
    return [f"{before}{point.id}{after}" for point in points]


def _trace(points: list[Point], mode: str, marker: Figure) -> Figure:
    return {
        "type": "scatter",
        "mode": mode,
        "name": plot_style.text(points[0].hardware),
        "legendgroup": points[0].hardware,
        "x": [point.latency_ms for point in points],
        "y": [point.cost for point in points],
        "customdata": _addresses(points),
        "meta": points[0].pricing or "",
        "hoverinfo": "text",
        "marker": marker,
    }


def _symbol(point: Point) -> str:
    return plot_style.SYMBOLS[point.origin] + "-open" * (point.pricing == "own")


def _clouds(points: list[Point], ink: str) -> list[Figure]:
    """Faint points that Plotly only hovers over. static/js/clouds.js draws them all at once."""
    marker = {"color": ink, "size": _FAINT_PX, "opacity": _FAINT_OPACITY}
    return [
        _trace(alike, "none", marker | {"symbol": symbol})
        for symbol, alike in group_by(points, _symbol).items()
    ]


def _markers(points: list[Point], is_best: list[bool], ink: str) -> Figure:
    """A hardware's best points stand out from the rest of its cloud. Measurements always do."""
    sizes = [
        17 if p.origin == "measured" else 11 if p.on_frontier else 7 if best else _FAINT_PX
        for p, best in zip(points, is_best, strict=True)
    ]
    best_opacity = 1 if points[0].can_win else _OUTSIDER_OPACITY
    marker = {
        "color": ink,
        "opacity": [best_opacity if size > _FAINT_PX else _FAINT_OPACITY for size in sizes],
        "symbol": list(map(_symbol, points)),
        "size": sizes,
        "line": {"color": plot_style.SURFACE, "width": 2 if points[0].pricing == "own" else 0.6},
    }
    return _trace(points, "markers", marker)


def _frontier(pricing: str | None, points: list[Point], right: float, top: float) -> Figure:
    """Steps down from the fastest point to the cheapest, and runs on to the chart's edges."""
    best = [point for point in points if point.on_frontier]
    xs = [best[0].latency_ms, *(point.latency_ms for point in best), right]
    ys = [top, *(point.cost for point in best), best[-1].cost]
    name, dash = _FRONTIERS[pricing]
    line = {"color": plot_style.INK, "width": 1.6, "shape": "hv", "dash": dash}
    return {**plot_style.line(xs, ys, line), "name": name, "opacity": 0.75}


def _label(words: str, ink: str, best: list[Point]) -> Figure:
    """Returns a group's name. The frontier's are placed first, and those that can't win last."""
    leaders = [point for point in best if point.on_frontier]
    is_bold = bool(leaders) or any(point.origin == "measured" for point in best)
    anchors = leaders or best
    xs, ys = [point.latency_ms for point in anchors], [point.cost for point in anchors]
    # An untuned run's name says already that the hardware can do better.
    mark = " †" if best[0].handicaps and NoteCode.UNTUNED not in best[0].note_codes else ""
    label = plot_style.label(words + mark, ink, best[0].hardware, xs, ys)
    return label | {"bold": is_bold, "rank": 0 if is_bold else 1 if best[0].can_win else 2}


def pareto_figure(chart: Chart, colours: Mapping[str, int]) -> Figure:
    """It lacks the hovers, which are most of the work for a crowded chart."""
    query, points = chart.query, chart.points
    per = "request" if query.scenario == "load" else "batch"
    x_axis = plot_style.log_axis(
        f"{query.metric.label} per {per}, ms", [p.latency_ms for p in points]
    )
    y_axis = plot_style.log_axis(
        COST_AXES[query.cost], [p.cost for p in points], prefix="$" * (query.cost != "joules")
    )
    right, top = 10 ** x_axis["range"][1], 10 ** y_axis["range"][1]
    frontiers = [
        _frontier(pricing, rivals, right, top)
        for pricing, rivals in group_by(points, lambda point: point.pricing).items()
        if any(point.on_frontier for point in rivals)
    ]
    labels = [
        plot_style.label(line["name"], plot_style.INK, "", line["x"][-1:], line["y"][-1:])
        | {"bold": True, "rank": 0}
        for line in frontiers
    ]

    lines, clouds, markers = [], [], []
    for words, named in named_groups(chart, plot_style.short_name):
        name = named[0].hardware
        has_contenders = any(point.can_win for point in named)
        for can_win, group in group_by(named, lambda point: point.can_win).items():
            ink = plot_style.colour(colours[name]) if can_win else plot_style.MUTED
            is_best = on_frontier([(point.latency_ms, point.cost) for point in group])
            best = list(compress(group, is_best))
            if can_win and len(best) > 1:
                xs, ys = [point.latency_ms for point in best], [point.cost for point in best]
                lines.append(
                    plot_style.line(xs, ys, {"color": ink, "width": 0.9}) | {"legendgroup": name}
                )
            if _is_crowded(chart):
                clouds += _clouds(list(compress(group, map(not_, is_best))), ink)
                markers.append(_markers(best, [True] * len(best), ink))
            else:
                markers.append(_markers(group, is_best, ink))
            if can_win or not has_contenders:
                labels.append(_label(words, ink, best))
    # The largest markers are drawn last, so that a measurement is never hidden.
    markers.sort(key=lambda trace: max(trace["marker"]["size"]))
    return {
        "data": [*clouds, *lines, *frontiers, *markers],
        "layout": {"xaxis": x_axis, "yaxis": y_axis},
        "labels": labels,
    }
