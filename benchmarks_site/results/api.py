"""Serves the API routes for results: uploads, lists, contributions, retractions and merges."""

from collections.abc import Sequence
from functools import partial
from uuid import UUID

import msgspec
from django import forms
from django.conf import settings
from django.http.response import HttpResponseBase
from django.urls import reverse
from drf_spectacular.utils import OpenApiExample, OpenApiParameter, extend_schema
from rest_framework.exceptions import NotAuthenticated, NotFound, ParseError
from rest_framework.request import Request
from rest_framework.response import Response

from benchmarks_site.catalog.lookup import find_entries
from benchmarks_site.catalog.models import Hardware, MergedHardware, Model
from benchmarks_site.core.api import schema
from benchmarks_site.core.api.base import (
    PAGING_PARAMETERS,
    BaseApiView,
    check_list_query,
    check_query,
    paginate,
    parse_boolean,
    validate_form,
)
from benchmarks_site.core.api.bodies import large_body_lock, read_body, read_json, request_schema
from benchmarks_site.core.api.renderers import csv_stream
from benchmarks_site.core.csv_writer import csv_of_columns
from benchmarks_site.core.errors import TooLargeError
from benchmarks_site.core.query_fields import (
    SingleValueField,
    ValueListField,
    describe_errors,
    one_of,
)
from benchmarks_site.fleet.authentication import authenticated_owner, authenticated_token
from benchmarks_site.fleet.models import Owner, Token
from benchmarks_site.fleet.roles import Role, role_of
from benchmarks_site.imports.originals import ImportedFrom, imported_from
from benchmarks_site.jobs.leases import accept_results
from benchmarks_site.results import rows
from benchmarks_site.results.contributions import (
    ContributionRow,
    contribution_rows,
    hold,
    own_contributions,
    review_path,
)
from benchmarks_site.results.documents import CheckedDocument, decode_documents
from benchmarks_site.results.evaluation import evaluate_upload
from benchmarks_site.results.forms import RetractionForm
from benchmarks_site.results.ingest import Receipt, retract
from benchmarks_site.results.listing import ResultFilter, ResultPagination, stream_csv_columns
from benchmarks_site.results.merge import MergeError, merge_hardware, merges_in_progress
from benchmarks_site.results.models import Contribution, Result
from benchmarks_site.results.query_fields import parse_hardware
from benchmarks_site.results.rows import ResultRow, results_for_rows, to_detail, to_row
from benchmarks_site.results.visibility import series_for_contributor, visible_results
from runners.protocol.result import ResultDocument
from runners.worker.runtimes import DEFAULT_RUNTIME

_SMALLEST_DOCUMENT = {
    "schema_version": 1,
    "id": "0b9f6f0e-6c0d-4b7a-8a55-3d1e7c2f9a10",
    "model": {"name": "my-model"},
    "hardware": {"name": "NVIDIA T4"},
    "runtime": {"name": DEFAULT_RUNTIME, "version": "1.32.0"},
    "precision": "fp32",
    "batch": 1,
    "runs": [{"samples_ms": [7.3, 7.4]}],
}

STAFF_WRITE_ERRORS = {
    400: schema.error("A field is wrong. Nothing was changed."),
    401: schema.error("The token is missing or not valid."),
    403: schema.error("It is not a staff token."),
}


class ModelVisibility(msgspec.Struct):
    """Says whether a model is private now. Staff can publish it on the page at `path`."""

    name: str
    private: bool
    path: str


class Receipts(msgspec.Struct, omit_defaults=True):
    """`results` has one receipt for each document sent, in order.

    `models` has the models that they name. A contributor gets `review_path` instead, which is
    a page that lists its own results, and opens without signing in.
    """

    results: list[Receipt]
    models: list[ModelVisibility] = []
    review_path: str | None = None


class ResultPage(msgspec.Struct):
    results: list[ResultRow]
    next: str | None


def find_result(request: Request, id: UUID, contributor: Owner | None = None) -> Result:
    """Returns the result if the caller may see it, and raises NotFound otherwise.

    A `contributor` also finds its own results of private models.
    """
    results = visible_results(role_of(request))
    if contributor:
        results = results_for_rows().filter(series__in=series_for_contributor(contributor))
    result = results.filter(uuid=id).first()
    if result is None:
        raise NotFound(f"No result has the id {id}.")
    return result


class ResultDetail(rows.FullResult, kw_only=True):
    """A row, with the raw samples, all that the sender recorded, and the files it came from."""

    imported_from: list[ImportedFrom]


def _read_upload(request: Request) -> object:
    limit_results = settings.MAX_UPLOAD_RESULTS
    body = read_json(request, settings.MAX_UPLOAD_BYTES)
    if isinstance(body, list) and len(body) > limit_results:
        raise TooLargeError(
            f"The array holds {len(body)} results, and the limit is {limit_results}."
        )
    return body


def _contributor(request: Request) -> Owner | None:
    return authenticated_owner(request) if role_of(request) == Role.CONTRIBUTOR else None


def _visibility_of(documents: Sequence[CheckedDocument]) -> list[ModelVisibility]:
    models = find_entries(Model, (upload.document.model.name for upload in documents))
    return [
        ModelVisibility(model.name, model.is_private, reverse("model", args=[model.slug]))
        for model in dict.fromkeys(models.values())
    ]


def _store(request: Request) -> Receipts:
    """Stores the uploaded results, or holds them for review if a contributor sent them."""
    public = parse_boolean("public", request.query_params.get("public"))
    owner, documents = authenticated_owner(request), decode_documents(_read_upload(request))
    if role_of(request) == Role.CONTRIBUTOR:
        return Receipts(
            list(hold(documents, owner)), review_path=review_path(authenticated_token(request))
        )
    results = [evaluate_upload(document, owner.pk, public=public) for document in documents]
    return Receipts(list(accept_results(results)), _visibility_of(documents))


class ResultList(BaseApiView):
    writer_role = Role.CONTRIBUTOR

    @extend_schema(
        operation_id="list_results",
        parameters=[
            *schema.query_parameters(ResultFilter(None).form.fields),
            *PAGING_PARAMETERS,
        ],
        responses=schema.json_or_csv_replies(ResultPage),
    )
    def get(self, request: Request) -> HttpResponseBase:
        """Lists results, newest first. JSON comes in pages; CSV streams every row."""
        filtered = ResultFilter(request.query_params, role_of(request), _contributor(request))
        if check_query(request, filtered.form, [p.name for p in PAGING_PARAMETERS]) == "csv":
            chunks = csv_of_columns(rows.CSV_FIELDS, stream_csv_columns(filtered.search()))
            return csv_stream(chunks, "results.csv")
        pages = ResultPagination()
        page = pages.rows(filtered.search(), request)
        return Response(ResultPage(page, pages.get_next_link()))

    @extend_schema(
        operation_id="upload_results",
        parameters=[
            OpenApiParameter(
                "public",
                bool,
                description="Publishes the model names that are new to the site, which are "
                "otherwise private. It changes no known model, and does nothing for a contributor.",
            )
        ],
        request={
            "application/json": {
                "oneOf": [
                    schema.ref(ResultDocument),
                    {"type": "array", "items": schema.ref(ResultDocument)},
                ]
            }
        },
        examples=[OpenApiExample("The smallest document", _SMALLEST_DOCUMENT, request_only=True)],
        responses={
            201: schema.reply(Receipts, "At least one result is new."),
            200: schema.reply(Receipts, "All were stored already."),
            400: schema.error("A field is wrong. Nothing was stored."),
            401: schema.error("The token is missing or not valid."),
            409: schema.error("An id is known, with other content. Nothing was stored."),
            413: schema.error("The body is over 32 MiB, or holds too many results or values."),
            429: schema.error("Too many writes. Retry-After says how long to wait."),
        },
    )
    def post(self, request: Request) -> Response:
        """Stores one result document or an array of them: all, or nothing.

        A contributor's results wait for approval. Their receipts also have `pending`, and
        `rejected_because` once staff have rejected them.
        """
        with large_body_lock(request):
            receipts = _store(request)
        created = any(receipt.created for receipt in receipts.results)
        return Response(receipts, status=201 if created else 200)


class OneResult(BaseApiView):
    @extend_schema(
        operation_id="get_result",
        responses={
            200: schema.reply(ResultDetail, "The result."),
            404: schema.error("No such id."),
        },
    )
    def get(self, request: Request, id: UUID) -> Response:
        """Returns one result, with its samples, environment and checks."""
        result = find_result(request, id, _contributor(request))
        originals = imported_from(result, role_of(request))
        detail = msgspec.structs.asdict(to_detail(result))
        return Response(ResultDetail(**detail, imported_from=originals))


class ContributionPage(msgspec.Struct):
    results: list[ContributionRow]
    next: str | None


class ContributionFilter(forms.Form):
    id = ValueListField(forms.UUIDField().clean, help_text="The ids of the results to list.")
    state = ValueListField(one_of(Contribution.State.values))


class ContributionList(BaseApiView):
    @extend_schema(
        operation_id="list_contributions",
        parameters=[*schema.query_parameters(ContributionFilter.base_fields), *PAGING_PARAMETERS],
        responses={
            200: schema.reply(ContributionPage, "The results that this token's owner sent."),
            401: schema.error("The token is missing or not valid."),
        },
    )
    def get(self, request: Request) -> Response:
        """Lists the caller's own contributions, newest first, with the outcome of each review."""
        token = request.auth
        if not isinstance(token, Token):
            raise NotAuthenticated("This needs the header `Authorization: Token …`.")
        filters = check_list_query(request, ContributionFilter(request.query_params))
        own = own_contributions(token)
        if filters["id"]:
            own = own.filter(uuid__in=filters["id"])
        if filters["state"]:
            own = own.filter(state__in=filters["state"])
        page, next_url = paginate(own, request)
        return Response(ContributionPage(contribution_rows(page, token), next_url))


class Retraction(msgspec.Struct, forbid_unknown_fields=True):
    reason: str


class HardwareMerge(msgspec.Struct, forbid_unknown_fields=True):
    """`hardware` is the entry to remove, and `into` the one to keep. Each is a name or an alias."""

    hardware: str
    into: str


class MergeStatus(msgspec.Struct):
    """While `in_progress`, the results of configurations that both entries had are being joined.

    `private` means that private hardware joined public hardware. Its names, prices and details stay
    hidden from visitors until staff publish them on the hardware's page.
    """

    hardware: str
    into: str
    in_progress: bool
    private: bool


class MergeList(msgspec.Struct):
    merges: list[MergeStatus]


def _merge_status(merge: MergedHardware) -> MergeStatus:
    return MergeStatus(merge.name, merge.into.name, merge.in_progress, merge.is_private)


def require_hardware(field: str, name: str, role: Role) -> Hardware:
    """Returns the hardware that a field of a request names, or raises ParseError."""
    try:
        hardware: Hardware | None = SingleValueField(partial(parse_hardware, role=role), "").clean(
            name
        )
    except forms.ValidationError as error:
        raise ParseError(describe_errors({field: error.messages})) from None
    if hardware is None:
        raise ParseError(f"{field}: the name is empty.")
    return hardware


class RetractResult(BaseApiView):
    writer_role = Role.STAFF

    @extend_schema(
        operation_id="retract_result",
        request=request_schema(Retraction),
        responses={
            200: schema.reply(ResultRow, "The result, retracted."),
            404: schema.error("No such id."),
            **STAFF_WRITE_ERRORS,
        },
    )
    def post(self, request: Request, id: UUID) -> Response:
        """Takes a result off the charts. One that is retracted already keeps its first reason."""
        body = read_body(request, Retraction)
        reason = validate_form(RetractionForm({"reason": body.reason}))["reason"]
        result = find_result(request, id)
        if not result.retracted_at:
            retract(result, reason)
        return Response(to_row(result))


class MergeHardware(BaseApiView):
    writer_role = Role.STAFF

    @extend_schema(
        operation_id="list_merges",
        responses={
            200: schema.reply(MergeList, "The merges in progress."),
            401: STAFF_WRITE_ERRORS[401],
            403: STAFF_WRITE_ERRORS[403],
        },
    )
    def get(self, request: Request) -> Response:
        """Lists the merges that are not finished yet, oldest first. Only staff may."""
        if role_of(request) < Role.STAFF:
            self.permission_denied(request, "Only staff may list merges.")
        return Response(MergeList([_merge_status(merge) for merge in merges_in_progress()]))

    @extend_schema(
        operation_id="merge_hardware",
        request=request_schema(HardwareMerge),
        responses={200: schema.reply(MergeStatus, "They are one entry now."), **STAFF_WRITE_ERRORS},
    )
    def post(self, request: Request) -> Response:
        """Moves one entry's names, prices, devices and results to another. It can't be undone.

        Public hardware can't be merged into private hardware. Merge them the other way round.
        """
        body = read_body(request, HardwareMerge)
        source, target = (
            require_hardware("hardware", body.hardware, Role.STAFF),
            require_hardware("into", body.into, Role.STAFF),
        )
        try:
            merge = merge_hardware(source, target)
        except MergeError as error:
            raise ParseError(str(error)) from None
        return Response(_merge_status(merge))
