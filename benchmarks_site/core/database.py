"""Provides a transaction for one writer at a time, and another for consistent reading."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection, transaction

_ADVISORY_LOCK_ID = 0x7061_7265
# SQLite's waiting writers retry the lock every 0.1 s, so a shorter pause could starve them.
PAUSE_S = 0.12


@contextmanager
def exclusive_transaction() -> Iterator[None]:
    """Opens a transaction that waits until no other exclusive transaction is open.

    Writers look up a name or an id and add it if it is missing, so two at once would both add it.
    PostgreSQL needs an advisory lock for this, while SQLite's IMMEDIATE transactions already queue
    writers. Readers do not wait on either database.
    """
    with transaction.atomic():
        if connection.vendor == "postgresql":
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_xact_lock(%s)", [_ADVISORY_LOCK_ID])
        yield


def pause_for_writers() -> None:
    """Sleeps between two steps of a long write, so that waiting writers can take the lock."""
    time.sleep(PAUSE_S)


@contextmanager
def read_transaction() -> Iterator[None]:
    """Makes every read in the block see the database as it was at the first read.

    The block must not write. An exclusive transaction would not do, because it delays uploads and
    the admin writes without one. Django's atomic() would block every writer on SQLite.
    """
    if connection.in_atomic_block:
        # The ROLLBACK below would end the caller's transaction.
        yield
        return
    isolation = " ISOLATION LEVEL REPEATABLE READ" if connection.vendor == "postgresql" else ""
    with connection.cursor() as cursor:
        cursor.execute(f"BEGIN{isolation}")
        try:
            yield
        finally:
            cursor.execute("ROLLBACK")
