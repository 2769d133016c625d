"""A snapshot's bundle, whole or a file at a time."""

from uuid import UUID

from django.http import FileResponse, StreamingHttpResponse
from django.http.response import HttpResponseBase
from django.utils.http import content_disposition_header
from drf_spectacular.utils import OpenApiResponse, extend_schema
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response

from benchmarks_site.api import schema
from benchmarks_site.api.formats import MEDIA_TYPES
from benchmarks_site.api.snapshots.base import ABSENT, SnapshotView, standing_snapshot
from benchmarks_site.snapshots import bundle
from benchmarks_site.snapshots.models import Snapshot

_NOT_YET = {
    202: schema.error("It is being built. Ask again after `Retry-After` seconds."),
    503: schema.error("Building it failed and will be tried again, or the storage has lost it."),
}
_TEXT = "text/plain; charset=utf-8"


def _not_yet(snapshot: Snapshot) -> Response | None:
    if snapshot.state == Snapshot.State.PENDING:
        return Response({"detail": "The bundle is being built."}, 202, headers={"Retry-After": "2"})
    if problem := bundle.problem_with(snapshot):
        return Response({"detail": problem}, 503, headers={"Retry-After": "600"})
    return None


class Bundle(SnapshotView):
    @extend_schema(
        operation_id="get_snapshot_bundle",
        responses={
            (200, "application/zip"): OpenApiResponse(bytes, "The zip."),
            **_NOT_YET,
            **ABSENT,
        },
    )
    def get(self, request: Request, id: UUID) -> HttpResponseBase:
        """Gives the zip, with the same bytes every time."""
        snapshot = standing_snapshot(request, id)
        return _not_yet(snapshot) or FileResponse(
            bundle.open_bundle(snapshot),
            as_attachment=True,
            filename=f"{snapshot.citation_key}.zip",
            content_type="application/zip",
        )


class OneFile(SnapshotView):
    @extend_schema(
        operation_id="get_snapshot_file",
        responses={(200, "*/*"): OpenApiResponse(bytes, "The file."), **_NOT_YET, **ABSENT},
    )
    def get(self, request: Request, id: UUID, name: str) -> HttpResponseBase:
        """Gives one file of the zip. `manifest.json` lists the others."""
        snapshot = standing_snapshot(request, id)
        if reply := _not_yet(snapshot):
            return reply
        sizes_bytes = bundle.file_sizes_bytes(snapshot)
        if name not in sizes_bytes:
            raise NotFound(f"The bundle has no such file. It has: {', '.join(sizes_bytes)}.")
        return StreamingHttpResponse(
            bundle.read_file(snapshot, name),
            content_type=MEDIA_TYPES.get(name.rpartition(".")[2], _TEXT),
            headers={
                "Content-Length": sizes_bytes[name],
                "Content-Disposition": content_disposition_header(True, name),
            },
        )
