"""The files that results were imported from."""

from django.core.files.storage import default_storage
from django.http import FileResponse
from drf_spectacular.utils import OpenApiResponse, extend_schema
from rest_framework.exceptions import NotAuthenticated, NotFound
from rest_framework.request import Request

from benchmarks_site.api import schema
from benchmarks_site.api.base import View
from benchmarks_site.fleet.roles import role_of
from benchmarks_site.imports.models import Original
from benchmarks_site.jobs import storage
from benchmarks_site.snapshots.finding import is_withdrawn_bundle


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
        )
