"""Lets one Celery worker at a time do a chore, and another take over if that one dies."""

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
from benchmarks_site.core.models import Chore
from benchmarks_site.core.outages import is_disk_full

ChoreT = TypeVar("ChoreT", bound=Chore)
# Records what came of a chore. It runs inside the transaction that marks the chore as done.
Finish = Callable[[], None]

MAX_TRIES = 3
_MAX_LEASE_S = 20
_FOLDER_PREFIX = "chore-"


def _lease_s() -> float:
    return float(min(settings.LEASE_S, _MAX_LEASE_S))


def _lease_end() -> datetime:
    return timezone.now() + timedelta(seconds=_lease_s())


def _free(kind: type[ChoreT]) -> QuerySet[ChoreT]:
    lapsed = Q(taken_until=None) | Q(taken_until__lt=timezone.now())
    return kind._default_manager.filter(lapsed, state=Chore.State.PENDING)


def waiting_ids(kind: type[ChoreT]) -> list[int]:
    return list(_free(kind).order_by("pk").values_list("pk", flat=True))


def send_waiting(kind: type[ChoreT], task: "Task[Any, Any]") -> None:
    """A message may have been lost, or its worker killed, so each is sent again until done."""
    long_ago = timezone.now() - timedelta(seconds=_lease_s() / 2)
    waiting = _free(kind).filter(Q(sent_at=None) | Q(sent_at__lt=long_ago))
    for pk in waiting.order_by("pk").values_list("pk", flat=True):
        if not send(task, pk):
            return
        kind._default_manager.filter(pk=pk).update(sent_at=timezone.now())


@contextmanager
def _held(ours: QuerySet[ChoreT]) -> Iterator[Path]:
    """Renews the lease for as long as it lasts, and gives a folder to work in."""
    finished = Event()

    def renew(folder: Path) -> None:
        while not finished.wait(_lease_s() / 4):
            with suppress(DatabaseError, OSError):
                folder.touch()
                ours.update(taken_until=_lease_end())
            connection.close()

    place = settings.FILE_UPLOAD_TEMP_DIR
    with tempfile.TemporaryDirectory(prefix=_FOLDER_PREFIX, dir=place) as name:
        (renewer := Thread(target=renew, args=[Path(name)], daemon=True)).start()
        try:
            yield Path(name).resolve()
        finally:
            finished.set()
            renewer.join()


def do(
    kind: type[ChoreT],
    pk: int,
    work: Callable[[ChoreT, Path], Finish],
    fail: Callable[[ChoreT, str], None],
) -> None:
    """Does nothing if the chore is done, or in other hands."""
    chore = _free(kind).filter(pk=pk).first()
    if chore is None:
        return
    taken = _free(kind).filter(pk=pk, tries=chore.tries)
    if not taken.update(tries=F("tries") + 1, taken_until=_lease_end()):
        return
    ours = kind._default_manager.filter(pk=pk, tries=chore.tries + 1, state=Chore.State.PENDING)
    finish: Finish | None = None
    reason = f"The site's worker stopped each of the {MAX_TRIES} times that it tried. See its log."
    if chore.tries < MAX_TRIES:
        try:
            with _held(ours) as folder:
                finish = work(chore, folder)
        except InterruptedError:
            return
        except OSError as error:
            # Its own folder is gone by now, so a disk that is still full is not this work's fault.
            if is_disk_full():
                ours.update(tries=chore.tries)
                return
            reason = f"The site could not read or write its files: {error.strerror}."
    with exclusive_transaction():
        if ours.update(state=Chore.State.READY):
            if finish:
                finish()
            else:
                fail(chore, reason)


def delete_abandoned_folders() -> None:
    """A killed worker leaves its folder behind, with a copy of the model in it."""
    for folder in Path(settings.FILE_UPLOAD_TEMP_DIR or "").glob(f"{_FOLDER_PREFIX}*"):
        with suppress(FileNotFoundError):
            if time.time() - folder.stat().st_mtime > 30 * _MAX_LEASE_S:
                shutil.rmtree(folder)
