"""A chart as plain data, which drawing.py turns into a figure."""

from typing import Any

from django.conf import settings

from benchmarks_site.charts.chart import Chart, Point
from benchmarks_site.charts.exports import credits
from benchmarks_site.charts.exports.drawing_process import DrawingProcess
from benchmarks_site.charts.frontier import on_frontier
from benchmarks_site.charts.headline import compares_software, hardware_label, named_groups
from benchmarks_site.charts.query import COST_AXES
from benchmarks_site.results.mlperf_footnote import footnotes

_MOST_SOURCES_PRINTED = 16
_drawing_process = DrawingProcess(font_cache=settings.HOME / "matplotlib")


def _series(name: str, points: list[Point]) -> dict[str, Any]:
    # A point that cannot win must not hide the best of those that can.
    rivals = [point for point in points if point.can_win] or points
    flags = on_frontier([(point.latency_ms, point.cost) for point in rivals])
    best_ids = {point.id for point, is_best in zip(rivals, flags, strict=True) if is_best}
    return {
        "name": name,
        "pricing": points[0].pricing,
        "points": [
            {
                "id": point.id,
                "x": point.latency_ms,
                "y": point.cost,
                "origin": point.origin,
                "on_frontier": point.on_frontier,
                "is_best": point.id in best_ids,
                "is_muted": not point.can_win,
            }
            for point in points
        ],
    }


def _printed_notes(chart: Chart) -> list[str]:
    points = chart.points
    cited = list(dict.fromkeys(map(credits.source_in_brief, points)))
    if len(cited) > _MOST_SOURCES_PRINTED:
        rest = len(cited) - _MOST_SOURCES_PRINTED
        cited[_MOST_SOURCES_PRINTED:] = [f"and {rest} more, in this file's metadata"]
    years = sorted({point.price_date.year for point in points if point.price_date})
    dated = " to ".join(map(str, sorted({*years[:1], *years[-1:]})))
    codes = {code for point in points for code in point.cost_caveats}
    applies = {
        f"Prices are from {dated}.": years,
        "Some prices are assumed.": any(point.price_is_assumed for point in points),
        "Electricity is left out where power is unknown.": "electricity_left_out" in codes,
        "A host is left out where the kind of hardware is unknown.": "host_left_out" in codes,
        "Some timings leave out the copies to and from the device.": any(
            point.timing_scope == "device" for point in points
        ),
    }
    where = [f"All on {hardware_label(points[0])}."] if compares_software(chart) else []
    return [
        " ".join([credits.caption(chart.query), *where, *credits.selection(chart)]),
        " ".join([credits.assumptions(chart), *(text for text in applies if applies[text])]),
        " ".join([credits.comparison(chart), *credits.limits(chart, in_brief=True)]),
        f"{credits.origins(points)} Sources: {'; '.join(cited)}.",
    ]


def figure_data(chart: Chart, *, width: int = 1, notes: bool = True) -> dict[str, Any]:
    """Ready for JSON. `width` is in columns. Without `notes`, only the metadata has them."""
    query = chart.query
    per = "request" if query.scenario == "load" else "batch"
    return {
        "width": width,
        "title": credits.caption(query),
        "x_title": f"{query.metric.label} per {per} (ms)",
        "y_title": COST_AXES[query.cost],
        "series": [_series(name, points) for name, points in named_groups(chart)],
        "notes": [*(_printed_notes(chart) if notes else []), *footnotes(chart.points)],
        "description": [*credits.notes(chart), *credits.sources(chart), *credits.prices(chart)],
    }


def draw_figure(data: dict[str, Any], format: str) -> bytes:
    return _drawing_process.draw(data, format)
