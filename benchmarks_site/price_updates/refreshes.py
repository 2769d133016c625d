"""Starts refreshes, runs them in the background, and keeps a record of the latest ones."""

import datetime
from pathlib import Path

import msgspec
from django.utils import timezone

from benchmarks_site.core.database import exclusive_transaction
from benchmarks_site.core.task_leases import SaveOutcome
from benchmarks_site.price_updates.feeds import RefreshError
from benchmarks_site.price_updates.models import Refresh, Schedule
from benchmarks_site.price_updates.report import RefreshReport
from benchmarks_site.price_updates.sources import download_feeds
from benchmarks_site.price_updates.storage import apply_feeds

SCHEDULE_PERIOD = datetime.timedelta(days=1)
REFRESHES_KEPT = 10


def queue_refresh(trigger: Refresh.Trigger) -> None:
    """Asks a worker to refresh the prices, unless a refresh is waiting already."""
    with exclusive_transaction():
        if not Refresh.objects.filter(state=Refresh.State.PENDING).exists():
            Refresh.objects.create(trigger=trigger)


def set_schedule(*, is_on: bool) -> None:
    with exclusive_transaction():
        if is_on:
            Schedule.objects.get_or_create(pk=1)
        else:
            Schedule.objects.all().delete()


def queue_if_due() -> None:
    """Queues the daily refresh if it is due, and schedules the next one."""
    due = Schedule.objects.filter(next_at__lte=timezone.now())
    if due.exists():
        with exclusive_transaction():
            if due.update(next_at=timezone.now() + SCHEDULE_PERIOD):
                queue_refresh(Refresh.Trigger.SCHEDULE)


def _save_and_prune(refresh: Refresh) -> None:
    """Saves a finished refresh, and deletes all but the latest few."""
    refresh.save()
    finished = Refresh.objects.exclude(state=Refresh.State.PENDING).order_by("-pk")
    Refresh.objects.filter(
        pk__in=list(finished.values_list("pk", flat=True)[REFRESHES_KEPT:])
    ).delete()


def record_success(refresh: Refresh, report: RefreshReport) -> None:
    refresh.state, refresh.report = Refresh.State.READY, msgspec.to_builtins(report)
    _save_and_prune(refresh)


def record_failure(refresh: Refresh, reason: str) -> None:
    refresh.state, refresh.reason = Refresh.State.FAILED, reason
    _save_and_prune(refresh)


def run_refresh(refresh: Refresh, folder: Path) -> SaveOutcome:
    """Downloads the feeds, and returns the step that stores them under the writers' lock."""
    try:
        feeds = download_feeds()
    except RefreshError as error:
        reason = str(error)
        return lambda: record_failure(refresh, reason)

    def store() -> None:
        try:
            record_success(refresh, apply_feeds(feeds, is_download=True, allow_shrunken=False))
        except RefreshError as error:
            record_failure(refresh, str(error))

    return store
