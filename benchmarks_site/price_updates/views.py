"""Shows the page where staff refresh the prices and see what the last refresh did."""

import msgspec
from django.conf import settings
from django.http import HttpRequest, HttpResponse, HttpResponseBadRequest
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods

from benchmarks_site.fleet.roles import Role, require_role
from benchmarks_site.price_updates import refreshes, sources
from benchmarks_site.price_updates.models import Refresh, Schedule
from benchmarks_site.price_updates.report import RefreshReport


@require_http_methods(["GET", "HEAD", "POST"])
@require_role(Role.STAFF)
def price_updates(request: HttpRequest) -> HttpResponse:
    if request.method == "POST":
        action = request.POST.get("action")
        if action == "refresh":
            refreshes.queue_refresh(Refresh.Trigger.BUTTON)
        elif action in ("schedule_on", "schedule_off"):
            refreshes.set_schedule(is_on=action == "schedule_on")
            refreshes.queue_if_due()
        else:
            return HttpResponseBadRequest("Choose one of the page's buttons.", "text/plain")
        return redirect("price-updates")

    pending = Refresh.objects.filter(state=Refresh.State.PENDING).first()
    finished = Refresh.objects.exclude(state=Refresh.State.PENDING).order_by("-pk")
    last, succeeded = finished.first(), finished.filter(state=Refresh.State.READY).first()
    addresses = sources.source_urls().items()
    context = {
        "pending": pending,
        "failed": last if last != succeeded else None,
        "succeeded": succeeded,
        "report": msgspec.convert(succeeded.report, RefreshReport) if succeeded else None,
        "schedule": Schedule.objects.first(),
        "addresses": [(name, sources.redact_url(address)) for name, address in addresses],
        "regions": settings.PRICE_REGIONS,
    }
    return render(request, "price_updates/page.html", context)
