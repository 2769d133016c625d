"""Defines the background tasks that run price refreshes."""

from benchmarks_site.core import task_leases
from benchmarks_site.core.celery_app import periodic_task, slow_task
from benchmarks_site.price_updates import refreshes
from benchmarks_site.price_updates.models import Refresh


@slow_task
def refresh_prices(pk: int) -> None:
    task_leases.run_with_lease(Refresh, pk, refreshes.run_refresh, refreshes.record_failure)


@periodic_task(every_s=3)
def send_price_refreshes() -> None:
    refreshes.queue_if_due()
    task_leases.send_waiting(Refresh, refresh_prices)
