"""Answers health checks, and requests that raised an exception in a view or in middleware."""

import sys

from django.db import Error
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string

from benchmarks_site.catalog.models import LoadedReference
from benchmarks_site.core.outages import DATABASE_DOWN, DISK_FULL, Outage, find_outage, is_disk_full

_UNEXPECTED_ERROR = "The site hit an unexpected error. Its log has the details."


def server_error(request: HttpRequest) -> HttpResponse:
    """Answers 503 with the cause during an outage, and 500 for any other exception.

    The API gets JSON, and people get a page.
    """
    status, detail, headers = 500, _UNEXPECTED_ERROR, {}
    if outage := find_outage(sys.exception()):
        status, detail, headers = 503, outage.detail, {"Retry-After": str(outage.retry_after_s)}
    # This checks the path, because the exception may have come before a route was matched.
    if request.path_info.startswith("/api/"):
        return JsonResponse({"detail": detail}, status=status, headers=headers)
    # The template gets no request, because showing who is signed in would need the database.
    page = render_to_string(f"{status}.html", {"detail": detail})
    return HttpResponse(page, status=status, headers=headers)


def _current_outage() -> Outage | None:
    if is_disk_full():
        return DISK_FULL
    try:
        LoadedReference.objects.exists()
    except Error as error:
        return find_outage(error) or DATABASE_DOWN
    return None


def healthz(request: HttpRequest) -> HttpResponse:
    """Answers "ok", or 503 with the reason why the site can't work."""
    if outage := _current_outage():
        headers = {"Retry-After": str(outage.retry_after_s)}
        return HttpResponse(f"{outage.cause}\n", "text/plain", status=503, headers=headers)
    return HttpResponse("ok\n", "text/plain")
