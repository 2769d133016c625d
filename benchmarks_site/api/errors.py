"""Every error is `{"detail": "one line that names the cause"}`."""

from typing import Any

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
    return exception_handler(error, context)
