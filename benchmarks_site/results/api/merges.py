"""Serves the API routes that merge hardware and list the merges in progress."""

from functools import partial

import msgspec
from django import forms
from drf_spectacular.utils import extend_schema
from rest_framework.exceptions import ParseError
from rest_framework.request import Request
from rest_framework.response import Response

from benchmarks_site.catalog.models import Hardware, MergedHardware
from benchmarks_site.core.api import schema
from benchmarks_site.core.api.base import (
    BaseApiView,
)
from benchmarks_site.core.api.bodies import read_body, request_schema
from benchmarks_site.core.query_fields import (
    SingleValueField,
    describe_errors,
)
from benchmarks_site.fleet.roles import Role, role_of
from benchmarks_site.results.merge import MergeError, merge_hardware, merges_in_progress
from benchmarks_site.results.query_fields import parse_hardware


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


class MergeHardware(BaseApiView):
    writer_role = Role.STAFF

    @extend_schema(
        operation_id="list_merges",
        responses={
            200: schema.reply(MergeList, "The merges in progress."),
            401: schema.staff_write_errors()[401],
            403: schema.staff_write_errors()[403],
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
        responses={
            200: schema.reply(MergeStatus, "They are one entry now."),
            **schema.staff_write_errors(),
        },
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
