"""The home page: the chart."""

from itertools import cycle
from typing import Any

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.urls import reverse

from benchmarks_site.catalog.models import Hardware
from benchmarks_site.fleet.roles import Role, role_of
from benchmarks_site.reports.chart import Chart, build_chart
from benchmarks_site.reports.chart_names import compares_software
from benchmarks_site.reports.costing import NO_PRICE_REASON
from benchmarks_site.reports.grouping import group_by
from benchmarks_site.reports.headline import headline
from benchmarks_site.reports.query import COST_AXES, ChartForm
from benchmarks_site.reports.wording import ORIGINS
from benchmarks_site.web import controls, sorting
from benchmarks_site.web.figures.pareto import hovers, is_crowded, pareto_figure
from benchmarks_site.web.figures.style import COLOUR_COUNT, Figure
from benchmarks_site.web.links import only
from benchmarks_site.web.mlperf_links import scenario_links

# Only a crowded chart has its table in pages.
_PAGE_ROWS = 100


def _colours(chart: Chart) -> dict[str, int]:
    """Given out before filtering, so that hardware keeps its colour when others are hidden."""
    # The largest clouds of points overlap most, so they are the ones that must differ.
    by_size = [name for name, _ in chart.filter_values["hardware"].most_common()]
    # People look for their own machines first, so a few of those get colours to themselves.
    own = [name for name in by_size if name in chart.measured_hardware][: COLOUR_COUNT // 3]
    shared = cycle(range(COLOUR_COUNT - len(own)))
    colours = {name: next(shared) for name in by_size if name not in own}
    return colours | {name: COLOUR_COUNT - 1 - rank for rank, name in enumerate(own)}


def _figure(chart: Chart, colours: dict[str, int], hovers_url: str) -> Figure:
    """A crowded chart's hovers are fetched when the pointer reaches it."""
    details = {"hoversUrl": hovers_url} if is_crowded(chart) else {"hovers": hovers(chart)}
    return {**pareto_figure(chart, colours), **details}


def _key(chart: Chart, colours: dict[str, int]) -> dict[str, Any]:
    """What explains the plot."""
    origins = {point.origin for point in chart.points}
    # A submission's date is its retrieval's, and its round says how old it is.
    dated = [] if chart.query.mlperf_scenario else chart.points
    years = [point.date.year for point in dated if point.origin == "published"]
    return {
        "legend": [(name, colours[name]) for name in sorted({p.hardware for p in chart.points})],
        "compares_software": compares_software(chart),
        "origins": {origin: meaning for origin, meaning in ORIGINS.items() if origin in origins},
        "published_years": sorted({min(years), max(years)}) if years else None,
        "has_old_prices": any(point.price_is_old for point in chart.points),
        "has_device_timings": any(point.timing_scope == "device" for point in chart.points),
    }


def _unpriced(chart: Chart, role: Role) -> list[Hardware]:
    """What a price would bring in. Beside a plot, it is only the lab's own, for the lab to see."""
    rows = [each.row for each in chart.excluded if each.reason == NO_PRICE_REASON]
    if chart.points:
        rows = [row for row in rows if row.origin != "published" and role != Role.VISITOR]
    return list(Hardware.objects.filter(name__in={row.hardware for row in rows}).order_by("name"))


def home(request: HttpRequest) -> HttpResponse:
    role = role_of(request)
    form = ChartForm(request.GET, role=role)
    if not form.is_valid():
        return render(request, "bad_query.html", {"errors": form.errors}, status=400)
    chart = build_chart(form.query())
    sort = sorting.read_sort(request.GET.get("sort"))
    rows = sorting.sorted_points(chart.points, sort)
    pages = Paginator(rows, _PAGE_ROWS if is_crowded(chart) else len(rows) or 1)
    colours, api_query = _colours(chart), only(request.GET, form.fields)
    hovers_url = f"{reverse('home-hovers')}?{api_query.urlencode()}"
    context = {
        **_key(chart, colours),
        "figure": _figure(chart, colours, hovers_url) if chart.points else None,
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
        "rows": rows,
        "page": pages.get_page(request.GET.get("page")),
        "left_out": list(group_by(chart.excluded, lambda exclusion: exclusion.reason).items()),
        "unpriced": _unpriced(chart, role),
        "mlperf_links": scenario_links(chart),
        "api_query": api_query,
    }
    return render(request, "chart/page.html", context)


def home_hovers(request: HttpRequest) -> HttpResponse:
    form = ChartForm(request.GET, role=role_of(request))
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    return JsonResponse(hovers(build_chart(form.query())))
