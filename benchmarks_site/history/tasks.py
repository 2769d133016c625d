import time

from benchmarks_site.core.celery_app import periodic
from benchmarks_site.history.delivery import deliver
from benchmarks_site.history.models import Delivery
from benchmarks_site.history.verdicts import judge_batch, observe_batch, reopen_retracted
from benchmarks_site.results.models import Result

# A backlog is worked off in turns, so that other quick tasks get the worker too.
_TURN_S = 3
# Seconds of rest for each of work. SQLite's waiting writers poll, and would seldom find the lock
# free without one. Uploads come first, and a history that is still arriving is judged again anyway.
_REST, _REST_DURING_UPLOADS = 0.5, 8


def _newest_id() -> int | None:
    return Result.objects.order_by("pk").values_list("pk", flat=True).last()


@periodic(every_s=3, expires_s=12)
def check_results() -> None:
    end_s, newest_id = time.monotonic() + _TURN_S, _newest_id()
    # Observing comes first, so that an import is judged whole, whatever order it came in.
    while (start_s := time.monotonic()) < end_s and (observe_batch() or judge_batch()):
        known_id, newest_id = newest_id, _newest_id()
        rest = _REST if newest_id == known_id else _REST_DURING_UPLOADS
        time.sleep(min(rest * (time.monotonic() - start_s), _TURN_S))


@periodic(every_s=10)
def check_retractions() -> None:
    reopen_retracted()


@periodic(every_s=5)
def send_emails() -> None:
    deliver(Delivery.Channel.EMAIL)


@periodic(every_s=5)
def call_webhook() -> None:
    deliver(Delivery.Channel.WEBHOOK)
