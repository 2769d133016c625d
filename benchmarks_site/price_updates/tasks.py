"""Defines the background tasks that run price refreshes."""

from benchmarks_site.core import task_leases
from benchmarks_site.core.celery_app import periodic, slow
from benchmarks_site.price_updates import refreshes
from benchmarks_site.price_updates.models import Refresh


@slow
def refresh_prices(pk: int) -> None:
    task_leases.do(Refresh, pk, refreshes.run_refresh, refreshes.record_failure)


@periodic(every_s=3)
def send_price_refreshes() -> None:
    refreshes.queue_if_due()
    task_leases.send_waiting(Refresh, refresh_prices)
