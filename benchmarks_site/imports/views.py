"""The first step: pasted text and files, with any that are kept from an earlier try.

An import's own page: its progress, then its preview, and in the end where its results went.
"""

import hashlib
import shutil
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.http.response import HttpResponseBase
from django.shortcuts import redirect, render
from django.views.decorators.csrf import csrf_exempt, csrf_protect
from msgspec.structs import replace

from benchmarks_site.catalog.models import Hardware
from benchmarks_site.catalog.names import KNOWN_RUNTIMES
from benchmarks_site.core.grouping import group_by
from benchmarks_site.core.http import to_sign_in
from benchmarks_site.core.models import Chore
from benchmarks_site.fleet.roles import Role, needs, role_of
from benchmarks_site.imports import queue, uploads
from benchmarks_site.imports.answers import Asked
from benchmarks_site.imports.formats.registry import FORMATS, parse_format
from benchmarks_site.imports.forms import AnswersForm
from benchmarks_site.imports.models import Import
from benchmarks_site.imports.reader import File
from benchmarks_site.imports.report import MAX_LISTED, Report, read_progress
from benchmarks_site.imports.tasks import asked_of
from benchmarks_site.imports.uploads import PASTED, Inbox, UploadError, files_of, inbox_for
from benchmarks_site.submissions.repeats import claim_form

# Longer text would make the page slow, and is listed with the files.
_MAX_EDITED_BYTES = 2**20


def _earlier(request: HttpRequest, import_id: str | None) -> Import | None:
    try:
        sent = queue.find_import(request, UUID(import_id or ""))
    except ValueError:
        return None
    is_idle = sent and sent.state != Chore.State.PENDING and sent.folder.is_dir()
    return sent if sent and is_idle and queue.is_sender(request, sent) else None


def _text_and_files(earlier: Import | None) -> tuple[str, list[File]]:
    files = files_of(earlier) if earlier and earlier.folder.is_dir() else []
    for file in files:
        if file.name == PASTED and file.path.stat().st_size <= _MAX_EDITED_BYTES:
            files.remove(file)
            return file.path.read_bytes().decode(errors="replace"), files
    return "", files


def form_context(earlier: Import | None) -> dict[str, Any]:
    text, kept = _text_and_files(earlier)
    return {
        "earlier": earlier,
        "text": text,
        "kept": [file.name for file in kept],
        "format": asked_of(earlier).format if earlier else None,
        "formats": [(name, importer.TITLE) for name, importer in FORMATS.items()],
        "limit_bytes": uploads.MAX_BYTES,
        "limit_mib": uploads.MAX_BYTES // 2**20,
        "limit_files": uploads.MAX_FILES,
    }


def _name_and_hash(file: File) -> tuple[str, str]:
    with file.path.open("rb") as content:
        return file.name, hashlib.file_digest(content, "sha256").hexdigest()


@csrf_protect
def _start(request: HttpRequest, inbox: Inbox) -> HttpResponse:
    if first_reply := claim_form(request, map(_name_and_hash, files_of(inbox.sent))):
        return first_reply
    earlier = _earlier(request, request.POST.get("earlier"))
    inbox.add_text(request.POST.get("text", ""))
    # A file that is sent again replaces the one of its name.
    unwanted = {*inbox.sent.names, *request.POST.getlist("leave_out")}
    for file in _text_and_files(earlier)[1]:
        if file.name not in unwanted:
            shutil.copyfile(file.path, inbox.place_for(file.name))
    inbox.check()
    try:
        wanted = parse_format(request.POST.get("format", ""))
    except ValueError as error:
        raise UploadError(f"The format {error}.") from None
    queue.start(inbox.sent, request, Asked(wanted, asked_of(earlier).answers if earlier else {}))
    if earlier:
        queue.discard(earlier)
    return redirect(inbox.sent)


# Checked in _start. Here, the check would have Django read the body, and drop the files' folders.
@csrf_exempt
def new_import(request: HttpRequest) -> HttpResponseBase:
    if role_of(request) < Role.MEMBER:
        is_post = request.method == "POST"
        return to_sign_in(request) if is_post else render(request, "imports/signed_out.html")
    if request.method != "POST":
        context = form_context(_earlier(request, request.GET.get("earlier")))
        return render(request, "imports/new.html", context)
    text, earlier_id = "", None
    try:
        with inbox_for(Import(is_from_page=True), request) as inbox:
            if request.content_type == "multipart/form-data":
                request.POST = inbox.add_parts(request)  # type: ignore[assignment]
            text, earlier_id = request.POST.get("text", ""), request.POST.get("earlier")
            return _start(request, inbox)
    except UploadError as error:
        context = form_context(_earlier(request, earlier_id)) | {"text": text, "refusal": error}
        return render(request, "imports/new.html", context, status=error.status)


_MAX_NAMED = 20


def _act(request: HttpRequest, sent: Import, report: Report, form: AnswersForm) -> HttpResponse:
    answered, wants_import = form.answered(), "confirm" in request.POST
    # A result can't be edited, so only what has been shown is stored.
    is_as_shown = answered == replace(asked_of(sent), public=False) and not report.problem
    if wants_import and not is_as_shown:
        messages.info(request, "Nothing is stored yet: the preview now has your answers.")
    asked = replace(answered, public="public" in request.POST)
    queue.start_again(sent, request, asked, dry_run=not (wants_import and is_as_shown))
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
    sent = queue.find_import(request, import_id)
    if sent is None:
        raise Http404
    report = queue.report_of(sent)
    may_act = sent.is_from_page and queue.is_sender(request, sent)
    posted: QueryDict | None = request.POST if request.method == "POST" else None
    if posted is not None and (report is None or sent.is_stored or not may_act):
        return redirect(sent)
    context: dict[str, Any] = {"sent": sent, "may_act": may_act}
    if report is None:
        return render(request, "imports/page.html", context | {"at": read_progress(sent.folder)})
    if posted is not None and "discard" in posted:
        queue.discard(sent)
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
