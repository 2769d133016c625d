"""Celery workers as threads, each on one queue, so that slow tasks hold up no quick one.

Threads are enough, because slow tasks do their work in child processes.

With no broker, `serve` runs the Celery workers and the schedule as threads of its own.
"""

import logging
import time
from threading import Thread
from typing import Any

from celery.worker import WorkController
from celery.worker.consumer import Consumer
from django.db import connections

from benchmarks_site.core.celery_app import QUICK_QUEUE, SLOW_QUEUE, app


class _OneQueueConsumer(Consumer):
    """Celery's own choice of queues holds for the whole process."""

    controller: "_Worker"
    task_consumer: Any

    def loop_args(self) -> Any:
        declared = self.task_consumer.queues
        self.task_consumer.queues = [q for q in declared if q.name == self.controller.queue]
        return super().loop_args()


class _Worker(WorkController):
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
    # Celery takes an open connection for one inherited from a fork, and closes it unsafely.
    connections.close_all()
    app.loader.import_default_modules()
    workers = [_Worker(queue) for queue in (QUICK_QUEUE, *[SLOW_QUEUE] * slow_count)]
    threads = [Thread(target=worker.start, name=worker.queue, daemon=True) for worker in workers]
    for thread in threads:
        thread.start()
    return threads


_POLL_S = 0.1

log = logging.getLogger(__name__)


def _repeat(name: str, every_s: float) -> None:
    while True:
        try:
            app.tasks[name]()
        except Exception:
            log.exception("%s failed, and will run again in %g s", name, every_s)
        connections.close_all()
        time.sleep(every_s)


def start_background_threads() -> None:
    app.conf.broker_transport_options = {"polling_interval": _POLL_S}
    start_workers()
    for name, entry in app.conf.beat_schedule.items():
        Thread(target=_repeat, args=(name, entry["schedule"]), name=name, daemon=True).start()
