"""The first step: pasted text and files, with any that are kept from an earlier try."""

import hashlib
import shutil
from typing import Any
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import redirect, render
from django.views.decorators.csrf import csrf_exempt, csrf_protect

from benchmarks_site.fleet.roles import Role, role_of
from benchmarks_site.imports import receiving, steering
from benchmarks_site.imports.asking import Asked, parse_format
from benchmarks_site.imports.models import Import
from benchmarks_site.imports.receiving import PASTED, Inbox, UploadError, files_of, inbox_for
from benchmarks_site.imports.working import asked_of
from benchmarks_site.jobs.models import Chore
from benchmarks_site.results.importers.formats import FORMATS
from benchmarks_site.results.importers.gathering import File
from benchmarks_site.submissions.repeats import claim_form
from benchmarks_site.web.access import to_sign_in

# Longer text would make the page slow, and is listed with the files.
_MAX_EDITED_BYTES = 2**20


def _earlier(request: HttpRequest, import_id: str | None) -> Import | None:
    try:
        sent = steering.find_import(request, UUID(import_id or ""))
    except ValueError:
        return None
    is_idle = sent and sent.state != Chore.State.PENDING and sent.folder.is_dir()
    return sent if sent and is_idle and steering.is_sender(request, sent) else None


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
        "limit_bytes": receiving.MAX_BYTES,
        "limit_mib": receiving.MAX_BYTES // 2**20,
        "limit_files": receiving.MAX_FILES,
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
    steering.start(inbox.sent, request, Asked(wanted, asked_of(earlier).answers if earlier else {}))
    if earlier:
        steering.discard(earlier)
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
