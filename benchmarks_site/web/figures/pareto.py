"""The latency-cost chart."""

from collections.abc import Mapping
from itertools import compress

from django.urls import reverse

from benchmarks_site.analysis.digits import figure
from benchmarks_site.analysis.pareto import on_frontier
from benchmarks_site.reports.chart import Chart, Point
from benchmarks_site.reports.grouping import group_by
from benchmarks_site.reports.headline import format_cost, hardware_label
from benchmarks_site.reports.query import COST_AXES, LATENCIES
from benchmarks_site.reports.wording import label_suffix, provenance, software
from benchmarks_site.results.labels import UNTUNED
from benchmarks_site.web.figures import style
from benchmarks_site.web.figures.style import Figure

_FRONTIERS = {
    "rent": ("Rented frontier", "solid"),
    "own": ("Owned frontier", "dash"),
    None: ("Frontier", "solid"),
}


def _hover(point: Point, statistic: str) -> str:
    speed = f"{statistic} latency {figure(point.latency_ms)} ms at batch {point.batch}"
    if point.throughput_per_s:
        speed += f", {figure(point.throughput_per_s)} items/s"
    if point.top1_accuracy is not None:
        speed += f", top-1 {point.top1_accuracy:.1%}"
    frontier = f", on the {_FRONTIERS[point.pricing][0].lower()}" if point.on_frontier else ""
    return style.hover(
        hardware_label(point),
        [software(point), speed],
        [f"Cost: {format_cost(point)}{frontier}", *point.cost_working],
        provenance(point),
    )


def _markers(points: list[Point], is_best: list[bool], ink: str, statistic: str) -> Figure:
    """A hardware's best points stand out from the rest of its cloud. Measurements always do."""
    sizes = [
        17 if point.origin == "measured" else 10 if point.on_frontier else 7.5 if best else 5
        for point, best in zip(points, is_best, strict=True)
    ]
    return {
        "type": "scatter",
        "mode": "markers",
        "name": style.text(points[0].hardware),
        "legendgroup": points[0].hardware,
        "x": [point.latency_ms for point in points],
        "y": [point.cost for point in points],
        "customdata": [reverse("result", args=[point.id]) for point in points],
        "hovertext": [_hover(point, statistic) for point in points],
        "hoverinfo": "text",
        "marker": {
            "color": ink,
            "opacity": [1 if size > 5 else 0.35 for size in sizes],
            "symbol": [style.SYMBOLS[p.origin] + "-open" * (p.pricing == "own") for p in points],
            "size": sizes,
            "line": {"color": style.SURFACE, "width": 2 if points[0].pricing == "own" else 0.6},
        },
    }


def _frontier(pricing: str | None, points: list[Point], right: float, top: float) -> Figure:
    """Steps down from the fastest point to the cheapest, and runs on to the chart's edges."""
    best = [point for point in points if point.on_frontier]
    xs = [best[0].latency_ms, *(point.latency_ms for point in best), right]
    ys = [top, *(point.cost for point in best), best[-1].cost]
    name, dash = _FRONTIERS[pricing]
    line = {"color": style.INK, "width": 1.6, "shape": "hv", "dash": dash}
    return {**style.line(xs, ys, line), "name": name, "opacity": 0.75}


def pareto_figure(chart: Chart, colours: Mapping[str, int]) -> Figure:
    query, points = chart.query, chart.points
    statistic = LATENCIES[query.latency]
    per = "request" if query.scenario == "load" else "batch"
    x_axis = style.log_axis(f"{statistic} latency per {per}, ms", [p.latency_ms for p in points])
    y_axis = style.log_axis(
        COST_AXES[query.cost], [p.cost for p in points], prefix="$" * (query.cost != "joules")
    )
    right, top = 10 ** x_axis["range"][1], 10 ** y_axis["range"][1]
    frontiers = [
        _frontier(pricing, rivals, right, top)
        for pricing, rivals in group_by(points, lambda point: point.pricing).items()
    ]
    labels = [
        style.label(line["name"], style.INK, "", line["x"][-1:], line["y"][-1:]) | {"bold": True}
        for line in frontiers
    ]

    lines, markers = [], []
    # Untuned runs get a name of their own, or they would pass for what the hardware can do.
    groups = group_by(
        points, lambda p: (p.hardware, p.units, p.pricing, label_suffix(p), UNTUNED in p.notes)
    )
    for (name, units, _, load, is_untuned), group in groups.items():
        ink = style.colour(colours[name])
        is_best = on_frontier([(point.latency_ms, point.cost) for point in group])
        best = list(compress(group, is_best))
        xs, ys = [point.latency_ms for point in best], [point.cost for point in best]
        lines.append(style.line(xs, ys, {"color": ink, "width": 1.4}) | {"legendgroup": name})
        markers.append(_markers(group, is_best, ink, statistic))
        words = f"{units} × " * (units > 1) + style.short_name(name) + load
        words += ", untuned" * is_untuned
        is_measured = any(point.origin == "measured" for point in group)
        labels.append(style.label(words, ink, name, xs, ys) | {"bold": is_measured})
    # The largest markers are drawn last, so that a measurement is never hidden.
    markers.sort(key=lambda trace: max(trace["marker"]["size"]))
    return {
        "data": [*lines, *frontiers, *markers],
        "layout": {"xaxis": x_axis, "yaxis": y_axis},
        "labels": labels,
    }
