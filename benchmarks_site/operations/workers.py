"""Runs Celery workers as threads, each on one queue, so that slow tasks hold up no quick ones.

Threads are enough, because slow tasks do their work in child processes.
"""

import logging
import time
from threading import Thread
from typing import Any

from celery.worker import WorkController
from celery.worker.consumer import Consumer
from django.db import connections

from benchmarks_site.core.celery_app import QUICK_QUEUE, SLOW_QUEUE, app

_POLL_INTERVAL_S = 0.1

log = logging.getLogger(__name__)


class _OneQueueConsumer(Consumer):
    """Reads only its worker's queue. Celery's own setting applies to the whole process."""

    controller: "_ThreadWorker"
    task_consumer: Any

    def loop_args(self) -> Any:
        declared = self.task_consumer.queues
        self.task_consumer.queues = [q for q in declared if q.name == self.controller.queue]
        return super().loop_args()


class _ThreadWorker(WorkController):
    def __init__(self, queue: str) -> None:
        self.queue = queue
        super().__init__(
            app=app,
            pool_cls="solo",
            concurrency=1,
            consumer_cls=_OneQueueConsumer,
            # A process has only one event loop.
            use_eventloop=False,
            without_gossip=True,
            without_heartbeat=True,
            without_mingle=True,
        )


def start_workers(slow_count: int = 1) -> list[Thread]:
    """Starts one worker for quick tasks and `slow_count` for slow ones. Returns their threads."""
    # Celery takes an open connection for one inherited from a fork, and closes it unsafely.
    connections.close_all()
    app.loader.import_default_modules()
    workers = [_ThreadWorker(queue) for queue in (QUICK_QUEUE, *[SLOW_QUEUE] * slow_count)]
    threads = [Thread(target=worker.start, name=worker.queue, daemon=True) for worker in workers]
    for thread in threads:
        thread.start()
    return threads


def _run_periodically(name: str, every_s: float) -> None:
    while True:
        try:
            app.tasks[name]()
        except Exception:
            log.exception("%s failed, and will run again in %g s", name, every_s)
        connections.close_all()
        time.sleep(every_s)


def start_background_threads() -> None:
    """Runs the workers and the periodic tasks inside `serve`, for a site with no broker."""
    app.conf.broker_transport_options = {"polling_interval": _POLL_INTERVAL_S}
    start_workers()
    for name, entry in app.conf.beat_schedule.items():
        Thread(
            target=_run_periodically, args=(name, entry["schedule"]), name=name, daemon=True
        ).start()
