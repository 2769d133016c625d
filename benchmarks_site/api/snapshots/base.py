"""What the snapshots' routes share."""

from typing import Any
from uuid import UUID

from rest_framework.exceptions import APIException, NotFound
from rest_framework.request import Request
from rest_framework.response import Response

from benchmarks_site.api import schema
from benchmarks_site.api.base import View
from benchmarks_site.fleet.roles import role_of
from benchmarks_site.snapshots.finding import visible_snapshots
from benchmarks_site.snapshots.models import Snapshot

UNKNOWN = {404: schema.error("No such id, or its model is private.")}
ABSENT = {**UNKNOWN, 410: schema.error("Staff withdrew it, for the reason given.")}


class Gone(APIException):
    status_code = 410


class SnapshotView(View):
    def finalize_response(
        self, request: Request, response: Response, *args: Any, **kwargs: Any
    ) -> Response:
        # Search engines get the page at most. No cache may outlast a withdrawal.
        response["X-Robots-Tag"], response["Cache-Control"] = "noindex", "no-cache"
        return super().finalize_response(request, response, *args, **kwargs)


def find_snapshot(request: Request, id: UUID) -> Snapshot:
    snapshot = visible_snapshots(role_of(request)).filter(uuid=id).first()
    if snapshot is None:
        raise NotFound("No snapshot has this id.")
    return snapshot


def standing_snapshot(request: Request, id: UUID) -> Snapshot:
    snapshot = find_snapshot(request, id)
    if snapshot.withdrawn_at:
        raise Gone(f"Withdrawn on {snapshot.withdrawn_at.date()}: {snapshot.withdrawn_reason}")
    return snapshot
