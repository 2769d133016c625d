"""Lets one Celery worker at a time run a background task, and another take over if it dies.

A worker claims a task's row with a short lease, and renews the lease while it works.
"""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from threading import Event, Thread
from typing import Any, TypeVar

from celery import Task
from django.conf import settings
from django.db import DatabaseError, connection
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from benchmarks_site.core.celery_app import send
from benchmarks_site.core.database import exclusive_transaction
from benchmarks_site.core.models import BackgroundTask
from benchmarks_site.core.outages import is_disk_full

TaskT = TypeVar("TaskT", bound=BackgroundTask)
# Such a function stores a task's outcome, inside the transaction that marks the task as done.
SaveOutcome = Callable[[], None]

_MAX_TRIES = 3
_MAX_LEASE_S = 20
# Changing this prefix would leave the abandoned folders on existing sites undeleted.
_FOLDER_PREFIX = "chore-"


def _lease_s() -> float:
    return float(min(settings.LEASE_S, _MAX_LEASE_S))


def _lease_end() -> datetime:
    return timezone.now() + timedelta(seconds=_lease_s())


def _waiting_tasks(model: type[TaskT]) -> QuerySet[TaskT]:
    """Returns the pending tasks on which no worker holds a lease."""
    has_no_lease = Q(taken_until=None) | Q(taken_until__lt=timezone.now())
    return model._default_manager.filter(has_no_lease, state=BackgroundTask.State.PENDING)


def waiting_ids(model: type[TaskT]) -> list[int]:
    """Returns the ids of the tasks that are waiting for a worker, oldest first."""
    return list(_waiting_tasks(model).order_by("pk").values_list("pk", flat=True))


def send_waiting(model: type[TaskT], task: "Task[Any, Any]") -> None:
    """Sends a message for each waiting task that has not had one recently.

    A message may be lost or its worker killed, so each is sent again until its task is done.
    """
    resend_before = timezone.now() - timedelta(seconds=_lease_s() / 2)
    waiting = _waiting_tasks(model).filter(Q(sent_at=None) | Q(sent_at__lt=resend_before))
    for pk in waiting.order_by("pk").values_list("pk", flat=True):
        if not send(task, pk):
            return
        model._default_manager.filter(pk=pk).update(sent_at=timezone.now())


@contextmanager
def _keep_lease(leased_row: QuerySet[TaskT]) -> Iterator[Path]:
    """Renews the lease in a thread while the block runs, and yields a temporary working folder."""
    finished = Event()

    def renew(folder: Path) -> None:
        while not finished.wait(_lease_s() / 4):
            with suppress(DatabaseError, OSError):
                folder.touch()
                leased_row.update(taken_until=_lease_end())
            connection.close()

    parent = settings.FILE_UPLOAD_TEMP_DIR
    with tempfile.TemporaryDirectory(prefix=_FOLDER_PREFIX, dir=parent) as name:
        renewer = Thread(target=renew, args=[Path(name)], daemon=True)
        renewer.start()
        try:
            yield Path(name).resolve()
        finally:
            finished.set()
            renewer.join()


def run_with_lease(
    model: type[TaskT],
    pk: int,
    work: Callable[[TaskT, Path], SaveOutcome],
    fail: Callable[[TaskT, str], None],
) -> None:
    """Claims a task and runs it. Does nothing if it is finished or another worker has it.

    `work` gets the row and a temporary folder. It runs outside any transaction, and returns a
    function that stores its outcome. `fail` gets the row and a reason, if `work` can't use its
    files or if too many workers have died on the task.
    """
    row = _waiting_tasks(model).filter(pk=pk).first()
    if row is None:
        return
    # Filtering on `tries` lets only one of two competing workers update the row.
    claimable = _waiting_tasks(model).filter(pk=pk, tries=row.tries)
    if not claimable.update(tries=F("tries") + 1, taken_until=_lease_end()):
        return
    pending = model._default_manager.filter(state=BackgroundTask.State.PENDING)
    leased_row = pending.filter(pk=pk, tries=row.tries + 1)
    finish: SaveOutcome | None = None
    reason = f"The site's worker stopped during all {_MAX_TRIES} attempts. See the worker's log."
    if row.tries < _MAX_TRIES:
        try:
            with _keep_lease(leased_row) as folder:
                finish = work(row, folder)
        except InterruptedError:
            return
        except OSError as error:
            # The working folder is deleted by now. If the disk is still full, this task did not
            # fill it, so the attempt is not counted.
            if is_disk_full():
                leased_row.update(tries=row.tries)
                return
            reason = f"The site could not read or write its files: {error.strerror}."
    with exclusive_transaction():
        if leased_row.update(state=BackgroundTask.State.READY):
            if finish:
                finish()
            else:
                fail(row, reason)


def delete_abandoned_folders() -> None:
    """Deletes the working folders that killed workers left, which can hold a copy of a model."""
    for folder in Path(settings.FILE_UPLOAD_TEMP_DIR or "").glob(f"{_FOLDER_PREFIX}*"):
        with suppress(FileNotFoundError):
            if time.time() - folder.stat().st_mtime > 30 * _MAX_LEASE_S:
                shutil.rmtree(folder)
