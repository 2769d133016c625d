from typing import Literal
from uuid import UUID

import msgspec
from django.http import QueryDict
from django.urls import reverse
from drf_spectacular.utils import extend_schema
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response

from benchmarks_site.api import schema
from benchmarks_site.api.base import View
from benchmarks_site.api.imports import fields
from benchmarks_site.fleet.roles import Role
from benchmarks_site.imports import steering
from benchmarks_site.imports.models import Import
from benchmarks_site.imports.progress import ImportProgress, read_progress
from benchmarks_site.imports.receiving import MAX_BYTES, MAX_FILES, UploadError, inbox_for
from benchmarks_site.imports.report import Report, what_was_stored

_STATUSES = {"files": 400, "answers": 400, "sender": 403, "site": 500}


class ImportStatus(Report, kw_only=True):
    """While it is pending, only `progress` says anything. `previewed` is the end of a dry run."""

    id: str
    url: str
    state: Literal["pending", "previewed", "stored", "failed"]
    progress: ImportProgress | None


class ImportRefusal(msgspec.Struct):
    detail: str
    # The answers that are needed, by name.
    missing: list[str] = []


def _status(sent: Import, request: Request) -> ImportStatus:
    report = steering.report_of(sent)
    state: Literal["pending", "previewed", "stored", "failed"] = "pending"
    if report:
        state = "failed" if report.problem else "stored" if sent.is_stored else "previewed"
    return ImportStatus(
        **msgspec.structs.asdict(report or Report()),
        id=str(sent.uuid),
        url=request.build_absolute_uri(reverse("api:import", args=[sent.uuid])),
        state=state,
        progress=None if report else read_progress(sent.folder),
    )


def _receive(request: Request) -> Import:
    sent, raw = Import(), request._request
    with inbox_for(sent, raw) as inbox:
        is_form = raw.content_type == "multipart/form-data"
        given = fields.merged(raw.GET, inbox.add_parts(raw) if is_form else QueryDict())
        asked, sent.is_dry_run = fields.asked_in(given), fields.is_dry_run(given)
        if is_form:
            inbox.add_text(given.get("text", ""))
        else:
            inbox.add_body(raw, given.get("name", ""))
        inbox.check()
        steering.start(sent, request, asked)
    return sent


class NewImport(View):
    writer_role = Role.RUNNER

    @extend_schema(
        operation_id="import_files",
        parameters=fields.PARAMETERS,
        request=fields.BODIES,
        responses={
            201: schema.reply(ImportStatus, "At least one result or price is new."),
            200: schema.reply(ImportStatus, "All were stored already, or this is a dry run."),
            202: schema.reply(ImportStatus, "Ask at `url` until it is no longer pending."),
            400: schema.reply(ImportRefusal, "A file or a field is wrong, or an answer is needed."),
            401: schema.error("The token is missing or not valid."),
            403: schema.error("A contributor may not import, and only staff may add prices."),
            413: schema.error(f"It is over {MAX_BYTES // 2**20} MiB in all, or {MAX_FILES} files."),
            429: schema.error("Too many writes. Retry-After says how long to wait."),
            507: schema.error("The site's disk is too full."),
        },
    )
    def post(self, request: Request) -> Response:
        """Imports tools' logs and tables of results or prices. A faulty file stops them all.

        Send files as a multipart form, or one file as the body, under any other content type.
        Up to 200 files and 1 MiB, unpacked, the reply has the outcome. Beyond that it is 202.
        """
        try:
            sent = _receive(request)
        except UploadError as error:
            return Response(ImportRefusal(str(error)), error.status)
        status = _status(sent, request)
        if status.state == "pending":
            return Response(status, 202, headers={"Location": status.url})
        if problem := status.problem:
            steering.discard(sent)
            advice = f" Give {' and '.join(problem.missing)}." if problem.missing else ""
            outcome = what_was_stored(is_partly_stored=problem.is_partly_stored)
            detail = f"{problem.detail}.{advice} {outcome}"
            return Response(ImportRefusal(detail, problem.missing), _STATUSES[problem.cause])
        is_new = sent.is_stored and (status.result_counts.added or status.price_counts.added)
        return Response(status, 201 if is_new else 200)


class OneImport(View):
    @extend_schema(
        operation_id="get_import",
        responses={
            200: schema.reply(ImportStatus, "Its progress, or its outcome."),
            401: schema.error("The token is not valid."),
            404: schema.error("No such id, or it is another's, or over a day old."),
        },
    )
    def get(self, request: Request, id: UUID) -> Response:
        """Gives an import's progress or its outcome, to its sender and to staff."""
        sent = steering.find_import(request, id)
        if sent is None:
            raise NotFound("No import of yours has this id. Each is listed for a day.")
        return Response(_status(sent, request))
