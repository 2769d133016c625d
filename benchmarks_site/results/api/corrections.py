"""A staff token retracts a result and merges hardware."""

from functools import partial
from uuid import UUID

import msgspec
from django import forms
from drf_spectacular.utils import extend_schema
from rest_framework.exceptions import ParseError
from rest_framework.request import Request
from rest_framework.response import Response

from benchmarks_site.catalog.models import Hardware, MergedHardware
from benchmarks_site.core.api import schema
from benchmarks_site.core.api.base import View, checked
from benchmarks_site.core.api.bodies import read_body, takes
from benchmarks_site.core.query_fields import OneValue, describe_errors
from benchmarks_site.fleet.roles import Role, role_of
from benchmarks_site.results.api.results import find_result
from benchmarks_site.results.forms import RetractionForm
from benchmarks_site.results.ingest import retract
from benchmarks_site.results.merge import MergeError, merge_hardware, merges_in_progress
from benchmarks_site.results.query_fields import parse_hardware
from benchmarks_site.results.rows import ResultRow, to_row

REFUSALS = {
    400: schema.error("A field is wrong. Nothing was changed."),
    401: schema.error("The token is missing or not valid."),
    403: schema.error("It is not a staff token."),
}


class Retraction(msgspec.Struct, forbid_unknown_fields=True):
    reason: str


class HardwareMerge(msgspec.Struct, forbid_unknown_fields=True):
    """Names or aliases. `hardware` is the entry that goes, and `into` the one that stays."""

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


def named_hardware(field: str, name: str, role: Role) -> Hardware:
    try:
        hardware: Hardware | None = OneValue(partial(parse_hardware, role=role), "").clean(name)
    except forms.ValidationError as error:
        raise ParseError(describe_errors({field: error.messages})) from None
    if hardware is None:
        raise ParseError(f"{field}: the name is empty.")
    return hardware


class RetractResult(View):
    writer_role = Role.STAFF

    @extend_schema(
        operation_id="retract_result",
        request=takes(Retraction),
        responses={
            200: schema.reply(ResultRow, "The result, retracted."),
            404: schema.error("No such id."),
            **REFUSALS,
        },
    )
    def post(self, request: Request, id: UUID) -> Response:
        """Takes a result off the charts. One that is retracted already keeps its first reason."""
        sent = read_body(request, Retraction)
        reason = checked(RetractionForm({"reason": sent.reason}))["reason"]
        result = find_result(request, id)
        if not result.retracted_at:
            retract(result, reason)
        return Response(to_row(result))


class MergeHardware(View):
    writer_role = Role.STAFF

    @extend_schema(
        operation_id="list_merges",
        responses={
            200: schema.reply(MergeList, "The merges in progress."),
            401: REFUSALS[401],
            403: REFUSALS[403],
        },
    )
    def get(self, request: Request) -> Response:
        """Lists the merges that are not finished yet, oldest first. Only staff may."""
        if role_of(request) < Role.STAFF:
            self.permission_denied(request, "Only staff may list merges.")
        return Response(MergeList([_merge_status(merge) for merge in merges_in_progress()]))

    @extend_schema(
        operation_id="merge_hardware",
        request=takes(HardwareMerge),
        responses={200: schema.reply(MergeStatus, "They are one entry now."), **REFUSALS},
    )
    def post(self, request: Request) -> Response:
        """Moves one entry's names, prices, devices and results to another. It can't be undone.

        Public hardware can't be merged into private hardware. Merge them the other way round.
        """
        sent = read_body(request, HardwareMerge)
        source, target = (
            named_hardware("hardware", sent.hardware, Role.STAFF),
            named_hardware("into", sent.into, Role.STAFF),
        )
        try:
            merge = merge_hardware(source, target)
        except MergeError as error:
            raise ParseError(str(error)) from None
        return Response(_merge_status(merge))
