"""Serves the result list and a result's page, and the pages for corrections and reviews."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

import msgspec
import numpy as np
from django import forms
from django.contrib import messages
from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.template.defaultfilters import pluralize
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST
from numpy.typing import NDArray
from rest_framework.exceptions import ParseError
from rest_framework.request import Request

from benchmarks_site.catalog.models import Hardware
from benchmarks_site.charts import plot_style
from benchmarks_site.charts.cost import Assumptions, UnknownCostError
from benchmarks_site.charts.descriptions import ORIGINS
from benchmarks_site.charts.plot_style import Figure
from benchmarks_site.charts.result_cost import NoPriceError, calculate_costs
from benchmarks_site.core.http import select_parameters, submitted_data
from benchmarks_site.core.query_fields import ValueListField, describe_errors
from benchmarks_site.fleet.prices import PriceBook
from benchmarks_site.fleet.roles import Role, require_role, role_of
from benchmarks_site.imports.chart_links import find_chart_link
from benchmarks_site.imports.originals import imported_from
from benchmarks_site.results import contributions
from benchmarks_site.results.contributions import (
    build_previews,
    contribution_rows,
    own_contributions,
    pending,
    token_for_key,
)
from benchmarks_site.results.forms import RetractionForm
from benchmarks_site.results.ingest import retract
from benchmarks_site.results.listing import ResultFilter, ResultPagination
from benchmarks_site.results.merge import MergeError, merge_hardware, publish_merged_hardware
from benchmarks_site.results.metrics import DERIVED_METRICS, METRICS, Metric
from benchmarks_site.results.models import EXTRA_METRICS, Contribution, Result
from benchmarks_site.results.rows import ResultRow, to_detail
from benchmarks_site.results.visibility import visible_results
from runners.protocol.result import MAX_TEXT_CHARS, Run

_MAX_BINS = 60
_MAX_PLOTTED_SAMPLES = 4000

_PER_PAGE = 100
_DECISION_VERBS = {
    "approve": "Approved",
    "publish": "Approved",
    "reject": "Rejected",
    "undo": "Took back the rejection of",
}


def _histogram_figure(runs: Sequence[Run], noun: str = "call") -> Figure:
    """Returns a histogram of all the samples. `noun` is "call" or "request"."""
    samples_ms = np.concatenate([run.samples_ms for run in runs])
    low_ms, high_ms = samples_ms.min(), samples_ms.max()
    if high_ms < low_ms * 1.001:
        low_ms, high_ms = low_ms * 0.99, high_ms * 1.01
    bins = min(_MAX_BINS, max(5, round(2 * len(samples_ms) ** 0.5)))
    counts, edges_ms = np.histogram(samples_ms, bins, (low_ms, high_ms))
    bars = {
        "type": "bar",
        "x": ((edges_ms[:-1] + edges_ms[1:]) / 2).tolist(),
        "y": counts.tolist(),
        "marker": {"color": plot_style.colour(0)},
        "hovertemplate": f"%{{y}} {noun}s near %{{x:.4~r}} ms<extra></extra>",
    }
    y_title = f"{noun.capitalize()}s"
    axes = {"xaxis": {"title": {"text": "Latency, ms"}}, "yaxis": {"title": {"text": y_title}}}
    return {"data": [bars], "layout": {**axes, "bargap": 0.06}}


def _extremes(samples_ms: NDArray[np.float64], stride: int) -> list[int]:
    """Returns the indexes of the fastest and the slowest of every `stride` samples.

    Plotting only those thins the figure without hiding any spike.
    """
    starts = range(0, len(samples_ms), stride)
    picks = (np.argmin, np.argmax)
    return sorted({s + int(pick(samples_ms[s : s + stride])) for s in starts for pick in picks})


def _timeline_figure(runs: Sequence[Run], noun: str = "call") -> Figure:
    """Returns a plot of the samples in the order they were taken, with a colour for each run."""
    total = sum(len(run.samples_ms) for run in runs)
    stride = 1 if total <= _MAX_PLOTTED_SAMPLES else 2 * total // _MAX_PLOTTED_SAMPLES + 1
    traces, earlier_count = [], 0
    for index, run in enumerate(runs):
        drawn = _extremes(np.array(run.samples_ms), stride)
        traces.append(
            {
                "type": "scatter",
                "mode": "lines+markers",
                "x": [earlier_count + call + 1 for call in drawn],
                "y": [run.samples_ms[call] for call in drawn],
                "line": {"color": plot_style.colour(index), "width": 0.7},
                "marker": {"color": plot_style.colour(index), "size": 3.5},
                "hovertemplate": f"Process {index + 1}, {noun} %{{x}}: %{{y:.4~r}} ms"
                "<extra></extra>",
            }
        )
        earlier_count += len(run.samples_ms)
    x_title = noun.capitalize() + f" (the extremes of every {stride})" * (stride > 1)
    axes = {"xaxis": {"title": {"text": x_title}}, "yaxis": {"title": {"text": "Latency, ms"}}}
    return {"data": traces, "layout": axes}


def result_list(request: HttpRequest) -> HttpResponse:
    filtered, pages = ResultFilter(request.GET, role_of(request)), ResultPagination()
    if not filtered.is_valid():
        return render(request, "bad_query.html", {"errors": filtered.errors}, status=400)
    try:
        rows = pages.rows(filtered.search(), Request(request))
    except ParseError as error:
        return render(request, "bad_query.html", {"errors": {"paging": [error]}}, status=400)
    filters = {name: values for name, values in filtered.form.cleaned_data.items() if values}
    # The picker holds one model. Several stay a filter, like those that have no control.
    has_picker = len(filters.get("model", [])) <= 1
    context: dict[str, object] = {
        "rows": rows,
        "is_filtered": bool(filters),
        "search": filters.pop("q", ""),
        "has_picker": has_picker,
        "model": filters.pop("model", [None])[0] if has_picker else None,
        "filters": filters,
        "newer_url": pages.get_previous_link(),
        "older_url": pages.get_next_link(),
        "api_query": select_parameters(request.GET, filtered.form.fields),
    }
    if role_of(request) == Role.STAFF:
        context["pending_count"] = pending().count()
    return render(request, "results/list.html", context)


def _figures(row: ResultRow) -> list[tuple[Metric, float | None, str | None]]:
    """Returns each metric to show, with its value and a remark on it."""
    remarks = {"power_w": row.power_scope}
    if row.derived:
        remarks[DERIVED_METRICS[row.derived]] = "derived"
    usual = [(m, getattr(row, m.name)) for m in METRICS if m not in EXTRA_METRICS]
    return [(m, value, remarks.get(m.name)) for m, value in (*usual, *row.extra_figures)]


def result_page(request: HttpRequest, result_id: UUID) -> HttpResponse:
    result = get_object_or_404(visible_results(role_of(request)), uuid=result_id)
    detail, series = to_detail(result), result.series
    context = {"result": detail, "series": series, "origin_meaning": ORIGINS[detail.origin]}
    context |= {"rows": [detail], "originals": imported_from(result, role_of(request))}
    context["figures"] = _figures(detail)
    if series.latest_valid is not None and series.latest_valid != result:
        context["charted_id"] = series.latest_valid.uuid
    if detail.runs:
        noun = "request" if detail.scenario == "load" else "call"
        context["histogram"] = _histogram_figure(detail.runs, noun)
        context["timeline"] = _timeline_figure(detail.runs, noun)
    price_book = PriceBook([series.hardware_id], include_private=series.model.is_private)
    context["chart_url"], _ = find_chart_link(result, detail, price_book)
    try:
        context["costs"] = calculate_costs(
            result, detail, price_book, "usd_per_million", "any", Assumptions()
        )
    except UnknownCostError as error:
        context |= {"no_cost_reason": str(error), "lacks_price": isinstance(error, NoPriceError)}
    return render(request, "results/detail.html", context)


class MergeForm(forms.Form):
    into = forms.ModelChoiceField(Hardware.objects.all(), label="Merge into", to_field_name="slug")


@require_role(Role.STAFF)
def retract_result(request: HttpRequest, result_id: UUID) -> HttpResponse:
    result = get_object_or_404(Result, uuid=result_id)
    form = RetractionForm(submitted_data(request))
    if result.retracted_at:
        messages.info(request, "This result was retracted already.")
    elif form.is_valid():
        retract(result, form.cleaned_data["reason"])
    else:
        return render(request, "results/retract.html", {"form": form, "result": result})
    return redirect("result", result_id)


@require_role(Role.STAFF)
def merge_page(request: HttpRequest, slug: str) -> HttpResponse:
    """Merges one hardware entry into another."""
    hardware = get_object_or_404(Hardware, slug=slug)
    form = MergeForm(submitted_data(request))
    if form.is_valid():
        target = form.cleaned_data["into"]
        try:
            merge_hardware(hardware, target)
        except MergeError as error:
            form.add_error("into", str(error))
        else:
            messages.success(request, f"{hardware} is now a name of {target}.")
            return redirect("hardware", target.slug)
    result_count = Result.objects.filter(series__hardware=hardware).count()
    context = {"form": form, "hardware": hardware, "result_count": result_count}
    return render(request, "results/merge.html", context)


@require_POST
@require_role(Role.STAFF)
def publish_merged(request: HttpRequest, slug: str) -> HttpResponse:
    """Publishes what private hardware brought to this entry in a merge."""
    hardware = get_object_or_404(Hardware, slug=slug)
    publish_merged_hardware(hardware)
    messages.success(request, f"Published the names, prices and details merged into {hardware}.")
    return redirect("hardware", slug)


class DecisionForm(forms.Form):
    chosen = ValueListField(forms.IntegerField(min_value=1, max_value=2**62).clean)
    decision = forms.ChoiceField(choices=[(name, name) for name in _DECISION_VERBS])
    reason = forms.CharField(required=False, max_length=MAX_TEXT_CHARS)


def _apply_decision(request: HttpRequest, chosen: list[int], decision: str, reason: str) -> None:
    reviewer, count = request.user.get_username(), 0
    if decision == "reject":
        count = contributions.reject(chosen, reviewer, reason)
    elif decision == "undo":
        count = contributions.undo_rejections(chosen)
    else:
        for contribution_id in chosen:
            try:
                count += contributions.approve(
                    contribution_id, reviewer, public=decision == "publish"
                )
            except contributions.ReviewError as error:
                messages.error(request, str(error))
    published = " Any new model names are now public." * (decision == "publish" and count > 0)
    messages.success(
        request, f"{_DECISION_VERBS[decision]} {count} result{pluralize(count)}.{published}"
    )


@require_role(Role.STAFF)
def review_page(request: HttpRequest) -> HttpResponse:
    """Lists the contributions that are waiting or rejected, and applies decisions on them."""
    if request.method == "POST":
        form = DecisionForm(request.POST)
        if not form.is_valid():
            messages.error(request, describe_errors(form.errors))
        elif not form.cleaned_data["chosen"]:
            messages.error(request, "Tick at least one result.")
        else:
            _apply_decision(request, **form.cleaned_data)
        return redirect("review")
    shows_rejected = "rejected" in request.GET
    listed = contributions.rejected() if shows_rejected else contributions.pending()
    page = Paginator(listed.select_related("owner"), _PER_PAGE).get_page(request.GET.get("page"))
    context: dict[str, Any] = {"page": page, "previews": build_previews(list(page))}
    context |= {"tick_all": "all" in request.GET, "shows_rejected": shows_rejected}
    context["has_new_names"] = any(item.model is None for item in context["previews"])
    return render(request, "results/review.html", context)


@require_role(Role.STAFF)
def contribution_document(request: HttpRequest, contribution_id: int) -> HttpResponse:
    """Returns the JSON of a contribution that has not been approved."""
    held = Contribution.objects.exclude(state=Contribution.State.APPROVED)
    contribution = get_object_or_404(held, pk=contribution_id)
    text = msgspec.json.format(msgspec.json.encode(contributions.read_document(contribution).raw))
    return HttpResponse(text, "application/json")


@never_cache
def contributors_page(request: HttpRequest, key: str) -> HttpResponse:
    """Shows contributors their own results.

    They have no account, so the key in the address stands for their token.
    """
    token = token_for_key(key)
    if token is None:
        raise Http404
    own = own_contributions(token)
    page = Paginator(own, _PER_PAGE).get_page(request.GET.get("page"))
    context = {"owner": token.owner, "page": page, "rows": contribution_rows(list(page), token)}
    return render(request, "results/contributions.html", context)
