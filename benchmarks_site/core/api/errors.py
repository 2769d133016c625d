"""Every error is `{"detail": "one line that names the cause"}`."""

from typing import Any

from django.conf import settings
from django.core.exceptions import RequestDataTooBig, TooManyFieldsSent, TooManyFilesSent
from rest_framework import exceptions
from rest_framework.response import Response

from benchmarks_site.results.contributions import BacklogError
from benchmarks_site.results.documents import DocumentError
from benchmarks_site.results.ingest import ConflictError


class TooLarge(exceptions.APIException):
    status_code = 413


def handle_exception(error: Exception, context: dict[str, Any]) -> Response | None:
    # Imported here because that module reads the setting that names this function.
    from rest_framework.views import exception_handler

    if isinstance(error, DocumentError):
        return Response({"detail": str(error)}, status=400)
    if isinstance(error, ConflictError):
        return Response({"detail": str(error)}, status=409)
    if isinstance(error, BacklogError):
        return Response({"detail": str(error)}, status=429, headers={"Retry-After": "3600"})
    # Django would answer these three with a page that names no cause.
    if isinstance(error, TooManyFieldsSent):
        most = settings.DATA_UPLOAD_MAX_NUMBER_FIELDS
        return Response({"detail": f"There are more than {most:,} parameters."}, status=400)
    if isinstance(error, TooManyFilesSent):
        return Response({"detail": str(error)}, status=400)
    if isinstance(error, RequestDataTooBig):
        limit = f"{(settings.DATA_UPLOAD_MAX_MEMORY_SIZE or 0) / 2**20:g} MiB"
        return Response({"detail": f"The form's text is over the limit of {limit}."}, status=413)
    return exception_handler(error, context)
