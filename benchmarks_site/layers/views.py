"""The layer page, and the comparison of two results."""

from typing import Any
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render

from benchmarks_site.fleet.roles import role_of
from benchmarks_site.layers import figures, picker, tables
from benchmarks_site.layers.comparison import compare
from benchmarks_site.layers.difference import largest_first
from benchmarks_site.layers.findings import Finding
from benchmarks_site.layers.phrases import label
from benchmarks_site.layers.picker import CompareForm
from benchmarks_site.layers.report import LayerReport, build_report, clock_of
from benchmarks_site.results.models import Result
from benchmarks_site.results.rows import rows_of, to_detail, to_row
from benchmarks_site.results.visibility import visible_results

_LINKED_LAYERS = 6
_RECENT = 20


def _card(finding: Finding, report: LayerReport) -> dict[str, Any]:
    linked = finding.positions[:_LINKED_LAYERS]
    return {
        "finding": finding,
        "look": figures.LOOKS.get(finding.kind, figures.UNEXPLAINED),
        "links": [(label(report.layers[p - 1]), tables.row_link(p)) for p in linked],
        "unlinked_count": len(finding.positions) - len(linked),
    }


def layer_page(request: HttpRequest, result_id: UUID) -> HttpResponse:
    result = get_object_or_404(visible_results(role_of(request)), uuid=result_id)
    detail = to_detail(result)
    report = build_report(detail, result.series)
    rows, painter = report.layers, figures.Painter(report.findings)
    context = {
        "result": detail,
        "series": result.series,
        "report": report,
        "cards": [_card(finding, report) for finding in report.findings],
        "timeline": figures.timeline(rows, painter),
        "roofline": figures.roofline(rows, report.roofs, painter),
        "max_marks": figures.MAX_MARKS,
        "key": dict.fromkeys(painter.look(row) for row in rows if row.time_ms),
        "fusion_partners": picker.other_fusion_levels(result, role_of(request))[:1],
        **tables.table(rows, tables.layer_columns(rows, clock_of(detail) == "host"), request.GET),
    }
    return render(request, "layers/page.html", context)


def _picker(request: HttpRequest, chosen: Result | None, problems: list[str]) -> HttpResponse:
    context: dict[str, Any] = {"problems": problems}
    if chosen:
        context["chosen"] = to_row(chosen)
        context["suggestions"] = picker.suggestions(chosen, role_of(request))
    else:
        recent = visible_results(role_of(request)).order_by("-pk")[:_RECENT]
        context["recent"] = rows_of(recent)
    return render(request, "layers/picker.html", context, status=400 if problems else 200)


def compare_page(request: HttpRequest) -> HttpResponse:
    form = CompareForm(request.GET)
    problems = [str(problem) for listed in form.errors.values() for problem in listed]
    found = []
    for result_id in filter(None, form.cleaned_data.values()):
        if result := visible_results(role_of(request)).filter(uuid=result_id).first():
            found.append(result)
        else:
            problems.append(f"No result has the id {result_id}.")
    if len(found) < 2:
        return _picker(request, found[0] if found else None, problems)
    comparison = compare(*found)
    context = {
        "comparison": comparison,
        "both": [comparison.a, comparison.b],
        "sides": [("A", comparison.a), ("B", comparison.b)],
        "waterfalls": [
            (title, figures.bars(comparison.a_ms or 0, comparison.b_ms or 0, parts))
            for title, parts in (("cause", comparison.waterfall), ("layer", comparison.by_layer))
            if parts
        ],
        **tables.table(largest_first(comparison.pairs), tables.PAIR_COLUMNS, request.GET),
    }
    return render(request, "layers/compare.html", context)
