"""With no broker, `serve` runs a Celery worker and the schedule as threads of its own."""

import time
from threading import Thread

from celery.worker import WorkController
from django.db import close_old_connections

from benchmarks_site.background.app import QUICK_QUEUE, SLOW_QUEUE, app

_POLL_S = 0.1


def _keep_schedule() -> None:
    due_s = dict.fromkeys(app.conf.beat_schedule, 0.0)
    while due_s:
        name = min(due_s, key=due_s.__getitem__)
        time.sleep(max(0, due_s[name] - time.monotonic()))
        # Here and now, because the one worker may be minutes into converting a model.
        app.tasks[name].apply()
        close_old_connections()
        due_s[name] = time.monotonic() + app.conf.beat_schedule[name]["schedule"]


def start_background_threads() -> None:
    app.conf.broker_transport_options = {"polling_interval": _POLL_S}
    app.loader.import_default_modules()
    worker = WorkController(app=app, pool_cls="solo", queues=[QUICK_QUEUE, SLOW_QUEUE])
    for target in (worker.start, _keep_schedule):
        Thread(target=target, daemon=True).start()
