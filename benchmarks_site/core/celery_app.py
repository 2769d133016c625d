"""The Celery app.

The database says what is pending, and a message only says "look now". So tasks take ids and are
safe to repeat, and a lost message costs no more than the wait for the next periodic task.
"""

import logging
import os
import time
from collections.abc import Callable
from typing import Any

from celery import Celery, Task
from django.conf import settings
from kombu.exceptions import OperationalError

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "benchmarks_site.settings")

# Tasks that can take minutes wait here, so that they hold up no notice and no lease.
SLOW_QUEUE, QUICK_QUEUE = "slow", "quick"
_BROKER_TIMEOUT_S = 2
_BROKER_REST_S = 15

log = logging.getLogger(__name__)
app = Celery("paretoboard", broker=settings.CELERY_BROKER_URL or "memory://localhost/")
app.conf.update(
    task_default_queue=QUICK_QUEUE,
    task_queues={name: {} for name in (QUICK_QUEUE, SLOW_QUEUE)},
    task_routes={},
    task_ignore_result=True,
    result_expires=None,
    task_publish_retry=False,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    broker_transport_options={
        "socket_connect_timeout": _BROKER_TIMEOUT_S,
        "socket_keepalive": True,
    },
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    worker_prefetch_multiplier=1,
)
app.autodiscover_tasks()

_broker_rests_until_s = 0.0


def periodic(
    every_s: float, *, expires_s: float | None = None
) -> Callable[[Callable[[], None]], "Task[[], None]"]:
    """Makes a task of a function in an app's tasks.py, and has it run this often.

    One that can outlast its period must expire sooner than the rest, or they expire behind it.
    """

    def register(function: Callable[[], None]) -> "Task[[], None]":
        task = app.task(function)
        # Calls that piled up while no worker ran would all find the same work.
        options = {"expires": expires_s or 10 * every_s}
        entry = {"task": task.name, "schedule": every_s, "options": options}
        app.conf.beat_schedule[task.name] = entry
        return task

    return register


def slow(function: Callable[[int], None]) -> "Task[[int], None]":
    """Makes a task, for the slow queue, of a function that takes a row's id."""
    task = app.task(function)
    app.conf.task_routes[task.name] = {"queue": SLOW_QUEUE}
    app.amqp.flush_routes()
    return task


def send(task: "Task[Any, Any]", *ids: int) -> bool:
    """Returns whether the broker took it. One that is down is left alone for a while."""
    global _broker_rests_until_s
    if time.monotonic() < _broker_rests_until_s:
        return False
    impatient = {"socket_timeout": _BROKER_TIMEOUT_S, "max_retries": 0}
    try:
        with app.connection_for_write(transport_options=impatient) as connection:
            task.apply_async(ids, producer=app.amqp.Producer(connection))
    except OperationalError as error:
        _broker_rests_until_s = time.monotonic() + _BROKER_REST_S
        log.warning("The broker does not answer, so background work has to wait: %s", error)
        return False
    return True
