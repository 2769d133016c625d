"""What may be said with the files, in the query or in the form: its description, and its check.

The files that results were imported from.
"""

from typing import Any, Literal
from uuid import UUID

import msgspec
from django.core.files.storage import default_storage
from django.http import FileResponse, QueryDict
from django.urls import reverse
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse, extend_schema
from rest_framework.exceptions import NotAuthenticated, NotFound, ParseError
from rest_framework.request import Request
from rest_framework.response import Response

from benchmarks_site.core.api import schema
from benchmarks_site.core.api.base import View, parse_boolean
from benchmarks_site.core.api.renderers import UNCOMPRESSED
from benchmarks_site.fleet.roles import Role, role_of
from benchmarks_site.imports import queue
from benchmarks_site.imports.answers import QUESTIONS, Asked, Question, check_answers
from benchmarks_site.imports.formats.registry import FORMAT_NAMES, parse_format
from benchmarks_site.imports.models import Import, Original
from benchmarks_site.imports.report import ImportProgress, Report, read_progress, what_was_stored
from benchmarks_site.imports.uploads import MAX_BYTES, MAX_FILES, PASTED, UploadError, inbox_for
from benchmarks_site.jobs import storage
from benchmarks_site.snapshots.visibility import is_withdrawn_bundle


def _string(description: str) -> dict[str, Any]:
    return {"type": "string", "description": description}


def _describe(question: Question) -> str:
    choices = f"One of: {', '.join(question.choices)}." if question.choices else ""
    return f"{question.label}, where the files don't state it. {question.help}{choices}".strip()


_FIELDS = {
    **{name: _string(_describe(question)) for name, question in QUESTIONS.items()},
    "file_answers": _string('Answers for single files, as JSON: `{"a.log": {"batch": "8"}}`.'),
    "format": _string(
        f"Detected by default. One of {', '.join(FORMAT_NAMES)}, or a tool's own name, "
        "such as benchmark_app."
    ),
    "dry_run": {"type": "boolean", "description": "Gives the preview, and stores nothing."},
    "public": {
        "type": "boolean",
        "description": "Publishes the model names that are new to the site, which are otherwise "
        "private.",
    },
    "name": _string(f"What to call a file that is sent as the body. The default is {PASTED}."),
}
PARAMETERS = [
    OpenApiParameter(name, {"type": about["type"]}, description=about["description"])
    for name, about in _FIELDS.items()
]
_BYTES = {"type": "string", "format": "binary"}
_FORM = {
    "file": {
        "type": "array",
        "items": _BYTES,
        "description": "A filename may have folders, which say which files belong together. "
        "A zip is a folder.",
    },
    "text": _string("A pasted log or table, of up to 2.5 MiB."),
    **_FIELDS,
}
BODIES = {
    "multipart/form-data": {"type": "object", "properties": _FORM},
    "text/plain": {"type": "string"},
    "application/octet-stream": _BYTES,
}


def merged(query: QueryDict, form: QueryDict) -> dict[str, str]:
    """A misspelt name is an error, or an answer would be lost without a word."""
    given: dict[str, str] = {}
    for part, known in ((query, _FIELDS), (form, _FORM)):
        for name, values in part.lists():
            if name not in known:
                raise ParseError(f"{name[:100]}: no such field. There are: {', '.join(known)}.")
            for value in values:
                if name == "file" and value:
                    raise ParseError("file: it has no filename. With curl, use -F file=@PATH.")
                if given.setdefault(name, str(value)) != value:
                    raise ParseError(f"{name}: it is given twice, with different values.")
    return given


def is_dry_run(given: dict[str, str]) -> bool:
    return given.get("dry_run") == "" or parse_boolean("dry_run", given.get("dry_run"))


def _by_file(text: str) -> dict[str, dict[str, str]]:
    sent = msgspec.json.decode(text or "{}", type=dict[str, dict[str, str | int]])
    return {
        name: check_answers({question: str(value) for question, value in answers.items()})
        for name, answers in sent.items()
    }


def asked_in(given: dict[str, str]) -> Asked:
    field = "format: "
    try:
        wanted = parse_format(given.get("format", ""))
        field = "file_answers: "
        by_file = _by_file(given.get("file_answers", ""))
        field = ""
        answers = check_answers({name: given.get(name) for name in QUESTIONS})
        return Asked(wanted, answers, by_file, parse_boolean("public", given.get("public")))
    except ValueError as error:
        raise ParseError(f"{field}{str(error).rstrip('.')}.") from None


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
    report = queue.report_of(sent)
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
        given = merged(raw.GET, inbox.add_parts(raw) if is_form else QueryDict())
        asked, sent.is_dry_run = asked_in(given), is_dry_run(given)
        if is_form:
            inbox.add_text(given.get("text", ""))
        else:
            inbox.add_body(raw, given.get("name", ""))
        inbox.check()
        queue.start(sent, request, asked)
    return sent


class NewImport(View):
    writer_role = Role.RUNNER

    @extend_schema(
        operation_id="import_files",
        parameters=PARAMETERS,
        request=BODIES,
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
            queue.discard(sent)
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
        sent = queue.find_import(request, id)
        if sent is None:
            raise NotFound("No import of yours has this id. Each is listed for a day.")
        return Response(_status(sent, request))


class Download(View):
    @extend_schema(
        operation_id="get_original",
        responses={
            (200, "application/octet-stream"): OpenApiResponse(bytes, "The file, byte for byte."),
            401: schema.error("It needs an account, or a runner's token."),
            404: schema.error("No such id."),
        },
    )
    def get(self, request: Request, id: int) -> FileResponse:
        """Gives an imported file, at the address that its results have in `imported_from`."""
        if not role_of(request).sees_private:
            raise NotAuthenticated("Imported files need an account, or a runner's token.")
        original = Original.objects.filter(pk=id).first()
        if (
            original is None
            or is_withdrawn_bundle(original.file)
            or not storage.exists(original.file)
        ):
            raise NotFound("No imported file has this id.")
        return FileResponse(
            default_storage.open(original.file.storage_name),
            as_attachment=True,
            filename=original.name,
            content_type="application/octet-stream",
            headers=UNCOMPRESSED,
        )
