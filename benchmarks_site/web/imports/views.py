"""An import's own page: its progress, then its preview, and in the end where its results went."""

from typing import Any
from uuid import UUID

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from msgspec.structs import replace

from benchmarks_site.catalog.models import Hardware
from benchmarks_site.catalog.names import KNOWN_RUNTIMES
from benchmarks_site.fleet.roles import Role
from benchmarks_site.imports import steering
from benchmarks_site.imports.models import Import
from benchmarks_site.imports.progress import read_progress
from benchmarks_site.imports.report import MAX_LISTED, Report
from benchmarks_site.imports.working import asked_of
from benchmarks_site.reports.grouping import group_by
from benchmarks_site.web.access import needs
from benchmarks_site.web.imports.forms import AnswersForm
from benchmarks_site.web.imports.uploading import form_context

_MAX_NAMED = 20


def _act(request: HttpRequest, sent: Import, report: Report, form: AnswersForm) -> HttpResponse:
    answered, wants_import = form.answered(), "confirm" in request.POST
    # A result can't be edited, so only what has been shown is stored.
    is_as_shown = answered == replace(asked_of(sent), public=False) and not report.problem
    if wants_import and not is_as_shown:
        messages.info(request, "Nothing is stored yet: the preview now has your answers.")
    asked = replace(answered, public="public" in request.POST)
    steering.start_again(sent, request, asked, dry_run=not (wants_import and is_as_shown))
    return redirect(sent)


def _settings(chart_url: str) -> list[str]:
    """What tells this chart from the model's others."""
    query = QueryDict(chart_url.partition("?")[2])
    suite = "MLPerf®" if query.get("suite") == "mlperf" else ""
    scenario = query.get("mlperf_scenario") or query.get("scenario", "")
    return list(filter(None, [f"{suite} {scenario}".strip(), query.get("latency")]))


def _found(report: Report) -> dict[str, Any]:
    unpriced = report.unpriced_hardware[:_MAX_NAMED]
    slugs = dict(Hardware.objects.filter(name__in=unpriced).values_list("name", "slug"))
    charted = [row for row in report.results if row.chart_url]
    charts = group_by(charted, lambda row: row.chart_url or "")
    return {
        "report": report,
        "is_cut": len(report.results) == MAX_LISTED,
        "unpriced": [(name, slugs.get(name)) for name in unpriced],
        "charts": [(url, _settings(url), rows) for url, rows in charts.items()],
        "off_chart_count": len(report.results) - len(charted),
    }


def _questions(form: AnswersForm) -> dict[str, Any]:
    suggestions = {
        "hardware": Hardware.objects.values_list("name", flat=True),
        "runtime": sorted(KNOWN_RUNTIMES),
    }
    return {
        "form": form,
        "suggestions": [pair for pair in suggestions.items() if pair[0] in form.fields],
    }


@needs(Role.MEMBER)
def import_page(request: HttpRequest, import_id: UUID) -> HttpResponse:
    sent = steering.find_import(request, import_id)
    if sent is None:
        raise Http404
    report = steering.report_of(sent)
    may_act = sent.is_from_page and steering.is_sender(request, sent)
    posted: QueryDict | None = request.POST if request.method == "POST" else None
    if posted is not None and (report is None or sent.is_stored or not may_act):
        return redirect(sent)
    context: dict[str, Any] = {"sent": sent, "may_act": may_act}
    if report is None:
        return render(request, "imports/page.html", context | {"at": read_progress(sent.folder)})
    if posted is not None and "discard" in posted:
        steering.discard(sent)
        is_partly_stored = report.problem and report.problem.is_partly_stored
        outcome = "what was stored stays" if is_partly_stored else "nothing was stored"
        messages.info(request, f"The files are discarded, and {outcome}.")
        return redirect("import-new")
    form = AnswersForm(posted, report.files, asked_of(sent))
    if form.is_valid():
        return _act(request, sent, report, form)
    context |= _found(report) | _questions(form) | {"public": asked_of(sent).public}
    if may_act and report.problem and not report.problem.missing:
        context |= form_context(sent)
    return render(request, "imports/page.html", context, status=400 if form.errors else 200)
