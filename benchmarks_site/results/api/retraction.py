"""Serves the API route that retracts a result."""

from uuid import UUID

import msgspec
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from benchmarks_site.core.api import schema
from benchmarks_site.core.api.base import (
    BaseApiView,
    validate_form,
)
from benchmarks_site.core.api.bodies import read_body, request_schema
from benchmarks_site.fleet.roles import Role
from benchmarks_site.results.api.results import find_result
from benchmarks_site.results.forms import RetractionForm
from benchmarks_site.results.ingest import retract
from benchmarks_site.results.rows import ResultRow, to_row


class Retraction(msgspec.Struct, forbid_unknown_fields=True):
    reason: str


class RetractResult(BaseApiView):
    writer_role = Role.STAFF

    @extend_schema(
        operation_id="retract_result",
        request=request_schema(Retraction),
        responses={
            200: schema.reply(ResultRow, "The result, retracted."),
            404: schema.error("No such id."),
            **schema.staff_write_errors(),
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
