import time

from benchmarks_site.background.app import periodic
from benchmarks_site.history.delivery import deliver
from benchmarks_site.history.models import Delivery
from benchmarks_site.history.observing import observe_batch
from benchmarks_site.history.verdicts import judge_batch, reopen_retracted

# A backlog is worked off in turns, so that other quick tasks get the worker too.
_TURN_S = 3


@periodic(every_s=3)
def check_results() -> None:
    end_s = time.monotonic() + _TURN_S
    # Observing comes first, so that an import is judged whole, whatever order it came in.
    while (start_s := time.monotonic()) < end_s and (observe_batch() or judge_batch()):
        # SQLite's waiting writers poll, and would seldom find the lock free without a rest.
        time.sleep((time.monotonic() - start_s) / 2)


@periodic(every_s=10)
def check_retractions() -> None:
    reopen_retracted()


@periodic(every_s=5)
def send_emails() -> None:
    deliver(Delivery.Channel.EMAIL)


@periodic(every_s=5)
def call_webhook() -> None:
    deliver(Delivery.Channel.WEBHOOK)
