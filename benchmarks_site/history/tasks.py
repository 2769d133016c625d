"""Checks new and retracted results for changes in the background, and sends the notices."""

import time

from benchmarks_site.core.celery_app import periodic_task
from benchmarks_site.history.delivery import deliver
from benchmarks_site.history.models import Delivery
from benchmarks_site.history.verdicts import judge_batch, observe_batch, reopen_retracted
from benchmarks_site.results.models import Result

# A backlog is worked on for only this long at a time, so that other quick tasks get the worker too.
_TIME_SLICE_S = 3
# These are the seconds to sleep for each second of work. SQLite's waiting writers poll, and would
# seldom find the lock free without a pause. The pause is longer while uploads arrive, because they
# come first, and a history that is still arriving will be judged again anyway.
_SLEEP_RATIO, _SLEEP_RATIO_DURING_UPLOADS = 0.5, 8


def _newest_id() -> int | None:
    return Result.objects.order_by("pk").values_list("pk", flat=True).last()


@periodic_task(every_s=3, expires_s=12)
def check_results() -> None:
    end_s, newest_id = time.monotonic() + _TIME_SLICE_S, _newest_id()
    # Observing comes first, so that an import is judged as a whole, whatever order it came in.
    while (start_s := time.monotonic()) < end_s and (observe_batch() or judge_batch()):
        known_id, newest_id = newest_id, _newest_id()
        sleep_ratio = _SLEEP_RATIO if newest_id == known_id else _SLEEP_RATIO_DURING_UPLOADS
        time.sleep(min(sleep_ratio * (time.monotonic() - start_s), _TIME_SLICE_S))


@periodic_task(every_s=10)
def check_retractions() -> None:
    reopen_retracted()


@periodic_task(every_s=5)
def send_emails() -> None:
    deliver(Delivery.Channel.EMAIL)


@periodic_task(every_s=5)
def call_webhook() -> None:
    deliver(Delivery.Channel.WEBHOOK)
