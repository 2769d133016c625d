from django.db import Error
from django.http import HttpRequest, HttpResponse

from benchmarks_site.catalog.models import LoadedReference
from benchmarks_site.outages import DATABASE_DOWN, DISK_FULL, Outage, is_disk_full, outage_of


def _current_outage() -> Outage | None:
    if is_disk_full():
        return DISK_FULL
    try:
        LoadedReference.objects.exists()
    except Error as error:
        return outage_of(error) or DATABASE_DOWN
    return None


def healthz(request: HttpRequest) -> HttpResponse:
    """Answers "ok", or 503 with what keeps the site from working."""
    if outage := _current_outage():
        headers = {"Retry-After": str(outage.retry_after_s)}
        return HttpResponse(f"{outage.cause}\n", "text/plain", status=503, headers=headers)
    return HttpResponse("ok\n", "text/plain")
