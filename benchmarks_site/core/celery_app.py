"""Configures Celery, and registers and sends background tasks.

The database records what work is pending, and a message only tells a worker to look now. So tasks
take row ids and are safe to repeat, and a lost message only delays its work until the next periodic
task.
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

# Tasks that can take minutes have their own queue, so that they do not delay sending notices or
# expiring leases.
SLOW_QUEUE, QUICK_QUEUE = "slow", "quick"
_BROKER_TIMEOUT_S = 2
_BROKER_RETRY_DELAY_S = 15

_log = logging.getLogger(__name__)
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

_retry_broker_at_s = 0.0


def periodic_task(
    every_s: float, *, expires_s: float | None = None
) -> Callable[[Callable[[], None]], "Task[[], None]"]:
    """Returns a decorator that makes a function in an app's tasks.py a periodic task.

    A task that can run for longer than its period needs a shorter `expires_s` than the others.
    Otherwise their messages expire while they wait behind it.
    """

    def register(function: Callable[[], None]) -> "Task[[], None]":
        task = app.task(function)
        # Messages expire, because those that piled up while no worker ran would repeat one job.
        options = {"expires": expires_s or 10 * every_s}
        entry = {"task": task.name, "schedule": every_s, "options": options}
        app.conf.beat_schedule[task.name] = entry
        return task

    return register


def slow_task(function: Callable[[int], None]) -> "Task[[int], None]":
    """Makes a function that takes a row's id into a task on the slow queue."""
    task = app.task(function)
    app.conf.task_routes[task.name] = {"queue": SLOW_QUEUE}
    app.amqp.flush_routes()
    return task


def send(task: "Task[Any, Any]", *ids: int) -> bool:
    """Queues a task, and returns whether the broker accepted it.

    After a failure, it returns False at once for a while, so that requests do not each wait for a
    broker that is down.
    """
    global _retry_broker_at_s
    if time.monotonic() < _retry_broker_at_s:
        return False
    fail_fast = {"socket_timeout": _BROKER_TIMEOUT_S, "max_retries": 0}
    try:
        with app.connection_for_write(transport_options=fail_fast) as connection:
            task.apply_async(ids, producer=app.amqp.Producer(connection))
    except OperationalError as error:
        _retry_broker_at_s = time.monotonic() + _BROKER_RETRY_DELAY_S
        _log.warning("The broker does not answer, so background work has to wait: %s", error)
        return False
    return True
