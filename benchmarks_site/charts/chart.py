"""Answers a chart's query: its points, its frontiers, and what was left out."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import date
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from benchmarks_site.catalog.models import Model
from benchmarks_site.catalog.offers import Quote
from benchmarks_site.charts.cost import UnknownCostError
from benchmarks_site.charts.frontier import on_frontier
from benchmarks_site.charts.limits import (
    handicaps_by_hardware,
    limits_of,
    software_class,
    tolerated_limits,
)
from benchmarks_site.charts.query import FILTERS, ChartQuery
from benchmarks_site.charts.result_cost import UNIT_COLUMNS, Costing, NoPriceError, Unit
from benchmarks_site.fleet.prices import PriceBook
from benchmarks_site.results import mlperf
from benchmarks_site.results.models import Result, Series
from benchmarks_site.results.rows import ResultRow, rows_with


class Reason(NamedTuple):
    """Why a result is left out. A plan's page groups results by the summary."""

    summary: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.summary}: {self.detail}" if self.detail else self.summary


_DISTURBED = Reason("Other work disturbed it, so the last clean result of its configuration stays")


class Point(ResultRow, kw_only=True):
    """A result on the chart. On the joules axis, no price is involved and `pricing` is null.

    `limits` lists the reasons not to act on it, and `can_win` says whether it took part in the
    frontier. `software` is `optimized`, `framework`, or null for a runtime that we do not know.
    `handicaps` says why its hardware has not been seen at its best, if it has not.
    `cost_caveats` may hold `rated_power`, `electricity_left_out` and `host_left_out`.
    """

    latency_ms: float
    pricing: str | None
    cost: float
    on_frontier: bool
    cost_axis: str
    usd_per_hour: float | None
    cost_working: list[str]
    price_date: date | None
    price_is_old: bool | None
    price_is_assumed: bool | None
    price_source: str | None
    price_note: str | None
    limits: list[str]
    software: str | None
    can_win: bool
    handicaps: list[str]
    cost_caveats: list[str]
    price_text: str | None


@dataclass(frozen=True)
class Exclusion:
    row: ResultRow
    why: Reason
    lacks_price: bool = False

    @property
    def reason(self) -> str:
        return str(self.why)


@dataclass
class Chart:
    query: ChartQuery
    # Fastest first.
    points: list[Point] = field(default_factory=list)
    excluded: list[Exclusion] = field(default_factory=list)
    # Results that the query's own filters hide are counted, not listed.
    hidden_count: int = 0
    # For each filter, how many of the model's results in this suite have each value.
    filter_values: dict[str, Counter[Any]] = field(default_factory=lambda: defaultdict(Counter))
    measured_hardware: set[str] = field(default_factory=set)
    # The price behind each point, by the point's id and pricing.
    quotes: dict[tuple[str, str], Quote] = field(default_factory=dict)
    # True if only sound points were to win, but there are none, so that all take part.
    nothing_qualifies: bool = False
    shows_working: bool = True


class Current(NamedTuple):
    """A row, with what charts and plans need beside it."""

    row: ResultRow
    unit: Unit
    pk: int
    owner_id: int
    sample_count: int | None
    # True for a disturbed result whose series has a clean one to show in its place.
    has_clean_twin: bool

    def reason_to_exclude(self, query: ChartQuery) -> Reason | None:
        return _DISTURBED if self.has_clean_twin else reason_to_exclude(self.row, query)


def current_results(model: Model) -> list[Current]:
    """Each series' latest valid result, and its latest of any kind where that is another."""
    series = Series.objects.filter(model=model)
    ids = series.values("latest").union(series.values("latest_valid"))
    results = Result.objects.filter(pk__in=ids).order_by("pk")
    columns = ("pk", "series__owner", "sample_count", "series__latest_valid", *UNIT_COLUMNS)
    return [
        Current(
            row,
            Unit(*unit),
            pk,
            owner_id,
            sample_count,
            has_clean_twin=row.disturbed and row.status == "ok" and pk != shown_pk,
        )
        for row, (pk, owner_id, sample_count, shown_pk, *unit) in rows_with(results, *columns)
    ]


def is_hidden(row: ResultRow, query: ChartQuery) -> bool:
    return any(getattr(row, name) not in wanted for name, wanted in query.filters.items())


def reason_to_exclude(row: ResultRow, query: ChartQuery) -> Reason | None:
    if row.status != "ok":
        return Reason(row.status.capitalize(), row.reason or "no reason was given")
    if row.suite != query.suite:
        return Reason(f"In another suite ({row.suite})")
    if (row.shape or "") != query.shape:
        return Reason(f"Run at another input shape ({row.shape})")
    theirs = query.mlperf_scenario and mlperf.entry_of(row.series_options).scenario
    if theirs and theirs != query.mlperf_scenario:
        return Reason(
            f"Run in another scenario ({theirs}), which its rules forbid comparing with this"
        )
    if not theirs and row.scenario != query.scenario:
        return Reason(f"Run in another scenario ({row.scenario})")
    if row.origin == "estimated" and "origin" not in query.filters:
        return Reason("An estimate, shown only when its origin is asked for")
    if query.min_top1 and row.top1_accuracy is None:
        return Reason("Its accuracy was not measured")
    if query.min_top1 and (row.top1_accuracy or 0) < query.min_top1:
        return Reason(f"Its top-1 accuracy is below {query.min_top1:g}")
    if getattr(row, query.metric.name) is None:
        if row.throughput_per_s and row.scenario != "sync" and query.latency == "mean":
            return Reason(
                "Only a throughput, which gives no latency when several calls are in flight"
            )
        if theirs and row.throughput_per_s and not row.latency_p99_ms and row.scenario != "sync":
            return Reason("Only a throughput, so it can be listed but not plotted")
        return Reason(
            f"No {query.metric.label.lower()}", "it was not stated, or there are too few samples"
        )
    return None


def _add_points(
    chart: Chart, row: ResultRow, unit: Unit, costing: Costing, handicaps: list[str]
) -> None:
    query = chart.query
    for quote, cost in costing.of(row, unit):
        limits = limits_of(row, unit.availability, quote, cost, costing.today)
        point = Point(
            **msgspec.structs.asdict(row),
            latency_ms=getattr(row, query.metric.name),
            pricing=quote.kind if quote else None,
            cost=cost.value,
            on_frontier=False,
            cost_axis=query.cost,
            usd_per_hour=cost.usd_per_hour,
            cost_working=list(cost.working),
            price_date=quote.date if quote else None,
            price_is_old=quote.is_old(costing.today) if quote else None,
            price_is_assumed=quote.assumed if quote else None,
            price_source=quote.source if quote else None,
            price_note=(quote.note or None) if quote else None,
            limits=limits,
            software=software_class(row),
            can_win=False,
            handicaps=handicaps,
            cost_caveats=cost.caveats,
            price_text=cost.price_text,
        )
        chart.points.append(point)
        if quote:
            chart.quotes[row.id, quote.kind] = quote


def _mark_frontiers(chart: Chart) -> None:
    tolerance = tolerated_limits(chart.query.compare, [point.limits for point in chart.points])
    chart.nothing_qualifies = tolerance.nothing_qualifies
    for point in chart.points:
        point.can_win = tolerance.allows(point.limits)
    for pricing in {point.pricing for point in chart.points}:
        rivals = [point for point in chart.points if point.can_win and point.pricing == pricing]
        flags = on_frontier([(point.latency_ms, point.cost) for point in rivals])
        for point, flag in zip(rivals, flags, strict=True):
            point.on_frontier = flag


def build_chart(query: ChartQuery, *, most_workings: float = math.inf) -> Chart:
    """Answers the query. With more results to draw than `most_workings`, costs have no working."""
    chart = Chart(query)
    found = [(r.row, r.unit, r.reason_to_exclude(query)) for r in current_results(query.model)]
    shown = [each for each in found if not is_hidden(each[0], query)] if query.filters else found
    chart.hidden_count = len(found) - len(shown)
    book = PriceBook(
        (unit.hardware_id for _, unit, _ in found), include_private=query.model.is_private
    )
    chart.shows_working = len(shown) <= most_workings
    costing = Costing(
        book, query.cost, query.pricing, query.assumptions, shows_working=chart.shows_working
    )
    in_suite = [row for row, _, _ in found if row.suite == query.suite]
    for name in FILTERS:
        if values := [value for value in map(attrgetter(name), in_suite) if value is not None]:
            chart.filter_values[name].update(values)
    # Before filtering, since hiding a result does not change what is known of its hardware.
    handicaps = handicaps_by_hardware(row for row, _, reason in found if not reason)
    chart.measured_hardware = {row.hardware for row, _, _ in found if row.origin == "measured"}
    for row, unit, reason in shown:
        if reason:
            chart.excluded.append(Exclusion(row, reason))
        else:
            try:
                _add_points(chart, row, unit, costing, handicaps.get(row.hardware, []))
            except UnknownCostError as error:
                lacks_price = isinstance(error, NoPriceError)
                chart.excluded.append(Exclusion(row, Reason(str(error)), lacks_price))
    _mark_frontiers(chart)
    chart.points.sort(key=lambda point: (point.latency_ms, point.cost))
    return chart
