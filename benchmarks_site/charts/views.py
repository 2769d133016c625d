"""The home page: the chart."""

from collections import Counter
from collections.abc import Sequence
from itertools import cycle
from typing import Any

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.urls import reverse

from benchmarks_site.catalog.models import Hardware
from benchmarks_site.charts import controls
from benchmarks_site.charts.chart import Chart, build_chart
from benchmarks_site.charts.descriptions import ORIGINS, compares_software, headline
from benchmarks_site.charts.figure import CROWDED, hovers, pareto_figure
from benchmarks_site.charts.limits import LIMITS, explain_handicaps
from benchmarks_site.charts.missing_results import (
    empty_reasons,
    scenario_links,
    unmeasured_hardware,
)
from benchmarks_site.charts.plot_style import COLOUR_COUNT, Figure
from benchmarks_site.charts.query import COST_AXES, ChartForm
from benchmarks_site.charts.result_cost import PRICE_NAMES, pricing_on_axis
from benchmarks_site.core.grouping import group_by
from benchmarks_site.core.http import only
from benchmarks_site.fleet.roles import Role, role_of
from benchmarks_site.results import mlperf
from benchmarks_site.results.rows import ResultRow

_PAGE_ROWS = 50
# Places in the palette. Those that differ most from the shared one are given out first.
_SHARED_COLOUR, _OWN_COLOURS = 8, (1, 4, 9, 5, 7, 3, 6, 0, 2)


def _colours(chart: Chart) -> dict[str, int]:
    """Returns each hardware's place in the palette."""
    # Before filtering, so that hardware keeps its colour when others are hidden.
    names = [name for name, _ in chart.filter_values["hardware"].most_common()]
    if len(names) <= COLOUR_COUNT:
        return {name: index for index, name in enumerate(names)}
    # With too few colours to go round, they go first to what people look for: the frontier and
    # their own machines. The rest share one.
    leaders = {point.hardware for point in chart.points if point.on_frontier}
    contenders = {point.hardware for point in chart.points if point.can_win}
    if len(contenders) < COLOUR_COUNT:
        leaders = contenders
    first = [name for name in names if name in leaders or name in chart.measured_hardware]
    return dict.fromkeys(names, _SHARED_COLOUR) | dict(
        zip(first, cycle(_OWN_COLOURS), strict=False)
    )


def _figure(chart: Chart, colours: dict[str, int], hovers_url: str) -> Figure:
    """A crowded chart's hovers are fetched when the pointer reaches it."""
    details = {"hovers": hovers(chart)} if chart.shows_working else {"hoversUrl": hovers_url}
    return {**pareto_figure(chart, colours), **details}


def _key(chart: Chart, colours: dict[str, int]) -> dict[str, Any]:
    """Returns what explains the plot."""
    origins = {point.origin for point in chart.points}
    # A submission's date is its retrieval's, and its round says how old it is.
    dated = [] if chart.query.mlperf_scenario else chart.points
    years = [point.date.year for point in dated if point.origin == "published"]
    leaders = {point.hardware for point in chart.points if point.on_frontier}
    contenders = {point.hardware for point in chart.points if point.can_win}
    outsiders = {point.hardware for point in chart.points} - contenders
    handicapped = {point.hardware: tuple(point.handicaps) for point in chart.points}
    by_handicaps = group_by(sorted(handicapped), handicapped.__getitem__)
    limits = Counter(code for point in chart.points for code in point.limits)
    return {
        "legend": [
            ("On a frontier", [(name, colours[name]) for name in sorted(leaders)]),
            (
                "Others in the race",
                [(name, colours[name]) for name in sorted(contenders - leaders)],
            ),
            ("Out of the race", [(name, None) for name in sorted(outsiders)]),
        ],
        "compares_software": compares_software(chart),
        "origins": {origin: meaning for origin, meaning in ORIGINS.items() if origin in origins},
        "published_years": sorted({min(years), max(years)}) if years else None,
        "has_device_timings": any(point.timing_scope == "device" for point in chart.points),
        "contender_count": sum(point.can_win for point in chart.points),
        "limit_counts": ", ".join(f"{LIMITS[c].tag} ({n:,})" for c, n in limits.most_common()),
        "not_at_best": [
            (explain_handicaps(codes), names) for codes, names in by_handicaps.items() if codes
        ],
    }


def _price_prompts(chart: Chart, role: Role) -> dict[str, Any]:
    """Returns the hardware that lacks a price, or part of its cost.

    Beside a plot it is only the lab's own hardware, and only the lab is told.
    """

    def hardware_of(rows: Sequence[ResultRow]) -> list[Hardware]:
        if chart.points:
            rows = [row for row in rows if row.origin != "published" and role != Role.VISITOR]
        return list(Hardware.objects.filter(name__in={row.hardware for row in rows}))

    query = chart.query
    kind = pricing_on_axis(query.cost, query.pricing)
    # The MLPerf® rules allow no rated power, so adding one would complete nothing there.
    can_complete = query.suite != mlperf.SUITE
    return {
        "unpriced": hardware_of([each.row for each in chart.excluded if each.lacks_price]),
        "incomplete": hardware_of(
            [point for point in chart.points if can_complete and "incomplete_cost" in point.limits]
        ),
        "lacking_kind": kind if kind != "any" else None,
        "lacking_price": PRICE_NAMES[kind],
    }


def home(request: HttpRequest) -> HttpResponse:
    role = role_of(request)
    form = ChartForm(request.GET, role=role)
    if not form.is_valid():
        return render(request, "bad_query.html", {"errors": form.errors}, status=400)
    chart = build_chart(form.query(), most_workings=CROWDED)
    sort = controls.read_sort(request.GET.get("sort"))
    rows = controls.sorted_points(chart.points, sort)
    pages = Paginator(rows, _PAGE_ROWS)
    colours, api_query = _colours(chart), only(request.GET, form.fields)
    hovers_url = f"{reverse('home-hovers')}?{api_query.urlencode()}"
    context = {
        **_key(chart, colours),
        **_price_prompts(chart, role),
        "figure": _figure(chart, colours, hovers_url) if chart.points else None,
        "chart": chart,
        "query": chart.query,
        "cost_title": COST_AXES[chart.query.cost],
        "winners": headline(chart),
        "selects": controls.selects(chart),
        "filters": controls.filters(chart),
        "assumptions": controls.assumptions(chart.query.assumptions),
        "has_accuracy": chart.query.min_top1 is not None
        or any(point.top1_accuracy is not None for point in chart.points),
        "sort": sort,
        "default_sort": controls.DEFAULT_SORT,
        "headings": controls.headings(sort),
        "rows": rows,
        "page": pages.get_page(request.GET.get("page")),
        "left_out": list(group_by(chart.excluded, lambda exclusion: exclusion.reason).items()),
        "empty_reasons": [] if chart.points else empty_reasons(chart, api_query),
        "unmeasured": unmeasured_hardware(chart.query) if chart.points else [],
        "mlperf_links": scenario_links(chart),
        "api_query": api_query,
    }
    return render(request, "charts/page.html", context)


def home_hovers(request: HttpRequest) -> HttpResponse:
    form = ChartForm(request.GET, role=role_of(request))
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    return JsonResponse(hovers(build_chart(form.query())))
