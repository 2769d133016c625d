"""Lets one writer at a time add results, prices and entries, and gives readers one view."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection, transaction

_LOCK_ID = 0x7061_7265
# SQLite's waiting writers look for the lock every 0.1 s, so a shorter pause could starve them.
PAUSE_S = 0.12


@contextmanager
def exclusive_transaction() -> Iterator[None]:
    """Writers look a name or id up and then add it, and two at once would both add it.

    SQLite's IMMEDIATE transactions queue writers already. Readers wait on neither database.
    """
    with transaction.atomic():
        if connection.vendor == "postgresql":
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_xact_lock(%s)", [_LOCK_ID])
        yield


def let_writers_in() -> None:
    """Pauses between two steps of a long write."""
    time.sleep(PAUSE_S)


@contextmanager
def one_moment() -> Iterator[None]:
    """Every read inside sees the database as it was at the first. Nothing may be written.

    Not the writers' lock, which would hold up uploads, and which the admin does not take. Nor
    Django's atomic(), which on SQLite would keep every writer waiting.
    """
    if connection.in_atomic_block:
        # Ending ours would end the caller's transaction.
        yield
        return
    level = " ISOLATION LEVEL REPEATABLE READ" * (connection.vendor == "postgresql")
    with connection.cursor() as cursor:
        cursor.execute(f"BEGIN{level}")
        try:
            yield
        finally:
            cursor.execute("ROLLBACK")
