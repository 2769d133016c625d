"""Builds snapshots' bundles in the background, and retries those that failed."""

from benchmarks_site.core import task_leases
from benchmarks_site.core.celery_app import periodic_task, slow_task
from benchmarks_site.snapshots import bundle
from benchmarks_site.snapshots.models import Snapshot


@slow_task
def build_bundle(pk: int) -> None:
    task_leases.run_with_lease(Snapshot, pk, bundle.build, bundle.mark_failed)


@periodic_task(every_s=3)
def send_bundles() -> None:
    task_leases.send_waiting(Snapshot, build_bundle)


@periodic_task(every_s=600)
def retry_bundles() -> None:
    bundle.retry_failed()
