"""Defines a task that never ends, a brief one, and a periodic one that sends both and fails."""

import threading

from django.conf import settings

from benchmarks_site.core.celery_app import SLOW_QUEUE, app, periodic_task


def _mark(name):
    with (settings.HOME / name).open("a") as file:
        file.write("x")


@app.task(queue=SLOW_QUEUE)
def endless():
    _mark("endless")
    threading.Event().wait()


@app.task
def brief():
    _mark("brief")


@periodic_task(0.2)
def faulty():
    endless.delay()
    brief.delay()
    raise RuntimeError("a periodic task went wrong")
