"""A chart as plain data, which drawing.py turns into a figure.

Exports a chart in each of its formats. JSON and CSV have nothing rounded.
"""

from collections import Counter
from dataclasses import asdict
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
from django.conf import settings

from benchmarks_site.charts.chart import Chart, Point
from benchmarks_site.charts.cost import Assumptions
from benchmarks_site.charts.descriptions import compares_software, hardware_label, named_groups
from benchmarks_site.charts.exports import credits
from benchmarks_site.charts.exports.chart_table import chart_table
from benchmarks_site.charts.exports.drawing_process import DrawingProcess
from benchmarks_site.charts.exports.writers import write_table
from benchmarks_site.charts.frontier import on_frontier
from benchmarks_site.charts.query import COST_AXES
from benchmarks_site.core.csv_writer import csv_chunks
from benchmarks_site.core.formatting import count
from benchmarks_site.results import mlperf_footnote as footnote
from benchmarks_site.results.mlperf_footnote import footnotes
from benchmarks_site.results.rows import JSON_ONLY_FIELDS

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


class ExportedPoint(Point, kw_only=True):
    """A point, with what holds for its whole chart, so that any one row stands alone."""

    latency_statistic: str
    assumed_years: float
    assumed_usd_per_kwh: float
    assumed_utilization: float
    assumed_host_card_usd: float
    assumed_host_stick_usd: float
    assumed_host_board_usd: float
    footnote: str | None
    compare: str
    nothing_qualifies: bool


def _fields_between(first: str, last: str) -> tuple[str, ...]:
    fields = ExportedPoint.__struct_fields__
    return fields[fields.index(first) : fields.index(last) + 1]


# Scripts may read columns by position, so whatever a point gains goes after these.
_FIRST_COLUMNS = (
    *_fields_between("id", "warnings"),
    *_fields_between("latency_ms", "price_note"),
    *_fields_between("latency_statistic", "footnote"),
    *("quantization", "disturbed", "limits", "software", "can_win", "handicaps"),
    *("compare", "nothing_qualifies"),
)
# A CSV file has the last two as part of `cost_working`.
_JSON_ONLY = (*JSON_ONLY_FIELDS, "cost_caveats", "price_text")
_CSV_COLUMNS = tuple(
    name
    for name in dict.fromkeys((*_FIRST_COLUMNS, *ExportedPoint.__struct_fields__))
    if name not in _JSON_ONLY
)


class Excluded(msgspec.Struct):
    id: str
    reason: str


class Pareto(msgspec.Struct):
    """`hidden_count` is how many results the query's own filters hid.

    `nothing_qualifies` is true if no point was sound, so that all took part in the frontier.
    `notes`, `sources` and `prices` are what to print with the points.
    """

    model: str
    shape: str | None
    latency: str
    cost: str
    assumptions: Assumptions
    points: list[ExportedPoint]
    excluded: list[Excluded]
    hidden_count: int
    notes: list[str]
    sources: list[str]
    prices: list[str]
    compare: str
    nothing_qualifies: bool


def _exported(chart: Chart) -> list[ExportedPoint]:
    shared = {
        "latency_statistic": chart.query.latency,
        "compare": chart.query.compare,
        "nothing_qualifies": chart.nothing_qualifies,
        **{f"assumed_{name}": value for name, value in asdict(chart.query.assumptions).items()},
    }
    terms = footnote.terms(chart.points)
    return [
        ExportedPoint(
            **msgspec.structs.asdict(point),
            **shared,
            footnote=" ".join([*footnote.citations([point]), *terms]) if terms else None,
        )
        for point in chart.points
    ]


def chart_json(chart: Chart) -> bytes:
    query = chart.query
    return msgspec.json.encode(
        Pareto(
            model=query.model.name,
            shape=query.shape or None,
            latency=query.latency,
            cost=query.cost,
            assumptions=query.assumptions,
            points=_exported(chart),
            excluded=[Excluded(item.row.id, item.reason) for item in chart.excluded],
            hidden_count=chart.hidden_count,
            notes=credits.notes(chart),
            sources=credits.sources(chart),
            prices=credits.prices(chart),
            compare=query.compare,
            nothing_qualifies=chart.nothing_qualifies,
        )
    )


def chart_csv(chart: Chart) -> bytes:
    rows = map(attrgetter(*_CSV_COLUMNS), _exported(chart))
    return "".join(csv_chunks(_CSV_COLUMNS, rows)).encode()


FIGURE_FORMATS = ("pdf", "svg", "png")
CHART_FORMATS = ("json", "csv", "tex", "md", *FIGURE_FORMATS)
# It needs only Matplotlib, so a copy redraws `figure_data` anywhere.
DRAWING_SCRIPT = Path(__file__).with_name("drawing.py")


class EmptyChartError(Exception):
    """There are no points for a table or a figure. The message says why."""


def why_empty(chart: Chart) -> str:
    sentences = [f"Nothing to export: no results of {chart.query.model.label} match this query."]
    if chart.hidden_count:
        sentences.append(f"The filters hide {count(chart.hidden_count, 'result')}.")
    for reason, number in Counter(item.reason for item in chart.excluded).most_common(3):
        sentences.append(f"Left out, {count(number, 'result')}: {reason.rstrip('.')}.")
    return " ".join(sentences)


def export_chart(chart: Chart, format: str, *, width: int = 1, notes: bool = True) -> bytes:
    """The options are `figure_data`'s. Only JSON and CSV can be empty: see EmptyChartError."""
    if format == "json":
        return chart_json(chart)
    if format == "csv":
        return chart_csv(chart)
    if not chart.points:
        raise EmptyChartError(why_empty(chart))
    if format in FIGURE_FORMATS:
        return draw_figure(figure_data(chart, width=width, notes=notes), format)
    return write_table(chart_table(chart), format)
