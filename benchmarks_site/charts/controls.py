"""Builds the chart's controls, and orders its table by the URL's `sort=cost` or `sort=-cost`."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from benchmarks_site.charts.chart import Chart, Point
from benchmarks_site.charts.cost import Assumptions
from benchmarks_site.charts.limits import COMPARISONS
from benchmarks_site.charts.query import COST_AXES, PRICINGS, TIME_AXES, ChartForm
from benchmarks_site.results import mlperf
from benchmarks_site.results.models import Result
from benchmarks_site.results.series import shapes_of

_SCENARIOS = {"sync": "One call at a time", "async": "Several in flight", "load": "Under load"}
_SUITES = {"default": "Default", mlperf.SUITE: "MLPerf® Inference"}
_FILTER_TITLES = {
    "hardware": "Hardware",
    "runtime": "Runtime",
    "precision": "Precision",
    "batch": "Batch",
    "origin": "Origin",
    "variant": "Variant",
    "timing_scope": "Timing",
}
_TIMING_SCOPES = {"host": "with copies", "device": "without copies", "unknown": "not stated"}


@dataclass(frozen=True)
class Option:
    value: str
    text: str
    chosen: bool


@dataclass(frozen=True)
class Control:
    name: str
    title: str
    options: list[Option]
    # A value that the URL can do without.
    default: str = ""

    @property
    def chosen_count(self) -> int:
        return sum(option.chosen for option in self.options)


def _select(name: str, title: str, texts: Mapping[Any, str], chosen: str) -> Control:
    options = [Option(value, text, value == chosen) for value, text in texts.items()]
    return Control(name, title, options, default=options[0].value)


def selects(chart: Chart) -> list[Control]:
    query = chart.query
    times = {axis: metric.menu_label or metric.label for axis, metric in TIME_AXES.items()}
    controls = [
        _select("latency", "Latency", times, query.latency),
        _select("cost", "Cost", COST_AXES, query.cost),
        _select("pricing", "Pricing", PRICINGS, query.pricing),
        _select("compare", "Who can win", COMPARISONS, query.compare),
    ]
    # The rest appear only where the model's results give a choice.
    left_out = [exclusion.row for exclusion in chart.excluded]
    if len(shapes := shapes_of(query.model)) > 1:
        controls.append(_select("shape", "Input shape", {s: s for s in shapes}, query.shape))
    ours = [row for row in (*chart.points, *left_out) if row.suite == query.suite]
    if query.mlperf_scenario and any(mlperf.entry_of(row.series_options).scenario for row in ours):
        names = {name: name for name in mlperf.SCENARIOS}
        controls.append(_select("mlperf_scenario", "Scenario", names, query.mlperf_scenario))
    elif {query.scenario, *(row.scenario for row in ours)} != {"sync"}:
        controls.append(_select("scenario", "Scenario", _SCENARIOS, query.scenario))
    if {query.suite, *(row.suite for row in left_out)} != {"default"}:
        controls.append(_select("suite", "Suite", _SUITES, query.suite))
    return controls


def filters(chart: Chart) -> list[Control]:
    controls = []
    for name, title in _FILTER_TITLES.items():
        chosen = chart.query.filters.get(name, set())
        values = (
            Result.Origin.values
            if name == "origin"
            else sorted({*chart.filter_values[name], *chosen})
        )
        texts = _TIMING_SCOPES if name == "timing_scope" else {}
        options = [
            Option(str(value), texts.get(value, str(value)), value in chosen) for value in values
        ]
        if options:
            controls.append(Control(name, title, options))
    return controls


def assumptions(assumed: Assumptions) -> list[dict[str, Any]]:
    return [
        {
            "name": field.name,
            "form_field": ChartForm.base_fields[field.name],
            "value": f"{getattr(assumed, field.name):.15g}",
            "default": f"{field.default:.15g}",
        }
        for field in fields(assumed)
    ]


# Field: title, and whether it is a number.
_COLUMNS = {
    "hardware": ("Hardware", False),
    "latency_ms": ("Latency, ms", True),
    "cost": ("Cost", True),
    "pricing": ("Pricing", False),
    "on_frontier": ("Frontier", False),
    "batch": ("Batch", True),
    "throughput_per_s": ("Items/s", True),
    "runtime": ("Runtime", False),
    "precision": ("Precision", False),
    "origin": ("Origin", False),
}
DEFAULT_SORT = "-on_frontier"


@dataclass(frozen=True)
class Heading:
    field: str
    title: str
    is_number: bool
    # As aria-sort spells it, or None for the other columns.
    direction: str | None
    next_sort: str


def read_sort(text: str | None) -> str:
    return text if text and text.removeprefix("-") in _COLUMNS else DEFAULT_SORT


def headings(sort: str) -> list[Heading]:
    return [
        Heading(
            field,
            title,
            is_number,
            direction={field: "ascending", f"-{field}": "descending"}.get(sort),
            next_sort=f"-{field}" if sort == field else field,
        )
        for field, (title, is_number) in _COLUMNS.items()
    ]


def sorted_points(points: list[Point], sort: str) -> list[Point]:
    """Unknown values go last in either direction."""
    field = sort.removeprefix("-")
    known = [point for point in points if getattr(point, field) is not None]
    known.sort(key=lambda point: getattr(point, field), reverse=sort.startswith("-"))
    return known + [point for point in points if getattr(point, field) is None]
