"""With no broker, `serve` runs the Celery workers and the schedule as threads of its own."""

import logging
import time
from threading import Thread

from django.db import connections

from benchmarks_site.background.app import app
from benchmarks_site.background.workers import start_workers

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
