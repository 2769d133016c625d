"""The home page: the chart."""

from itertools import cycle
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from benchmarks_site.fleet.roles import role_of
from benchmarks_site.reports.chart import Chart, build_chart
from benchmarks_site.reports.grouping import group_by
from benchmarks_site.reports.headline import headline
from benchmarks_site.reports.query import COST_AXES, ChartForm
from benchmarks_site.reports.wording import ORIGINS
from benchmarks_site.web import controls, sorting
from benchmarks_site.web.figures.pareto import pareto_figure
from benchmarks_site.web.figures.style import COLOUR_COUNT
from benchmarks_site.web.links import only
from benchmarks_site.web.mlperf_links import scenario_links


def _colours(chart: Chart) -> dict[str, int]:
    """Given out before filtering, so that hardware keeps its colour when others are hidden."""
    # The largest clouds of points overlap most, so they are the ones that must differ.
    by_size = [name for name, _ in chart.filter_values["hardware"].most_common()]
    # People look for their own machines first, so a few of those get colours to themselves.
    own = [name for name in by_size if name in chart.measured_hardware][: COLOUR_COUNT // 3]
    shared = cycle(range(COLOUR_COUNT - len(own)))
    colours = {name: next(shared) for name in by_size if name not in own}
    return colours | {name: COLOUR_COUNT - 1 - rank for rank, name in enumerate(own)}


def _key(chart: Chart) -> dict[str, Any]:
    """What the chart draws, and what explains it."""
    colours = _colours(chart)
    origins = {point.origin for point in chart.points}
    # A submission's date is its retrieval's, and its round says how old it is.
    dated = [] if chart.query.mlperf_scenario else chart.points
    years = [point.date.year for point in dated if point.origin == "published"]
    return {
        "figure": pareto_figure(chart, colours) if chart.points else None,
        "legend": [(name, colours[name]) for name in sorted({p.hardware for p in chart.points})],
        "origins": {origin: meaning for origin, meaning in ORIGINS.items() if origin in origins},
        "published_years": sorted({min(years), max(years)}) if years else None,
        "has_old_prices": any(point.price_is_old for point in chart.points),
        "has_device_timings": any(point.timing_scope == "device" for point in chart.points),
    }


def home(request: HttpRequest) -> HttpResponse:
    role = role_of(request)
    form = ChartForm(request.GET, role=role)
    if not form.is_valid():
        return render(request, "bad_query.html", {"errors": form.errors}, status=400)
    chart = build_chart(form.query())
    sort = sorting.read_sort(request.GET.get("sort"))
    context = {
        **_key(chart),
        "chart": chart,
        "query": chart.query,
        "cost_title": COST_AXES[chart.query.cost],
        "winners": headline(chart),
        "selects": controls.selects(chart, role),
        "filters": controls.filters(chart),
        "assumptions": controls.assumptions(chart.query.assumptions),
        "has_accuracy": chart.query.min_top1 is not None
        or any(point.top1_accuracy is not None for point in chart.points),
        "sort": sort,
        "default_sort": sorting.DEFAULT_SORT,
        "headings": sorting.headings(sort),
        "rows": sorting.sorted_points(chart.points, sort),
        "left_out": list(group_by(chart.excluded, lambda exclusion: exclusion.reason).items()),
        "mlperf_links": scenario_links(chart),
        "api_query": only(request.GET, form.fields),
    }
    return render(request, "chart/page.html", context)
