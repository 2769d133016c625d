"""One view of the database, for as long as it takes to freeze a chart."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection


@contextmanager
def one_moment() -> Iterator[None]:
    """Every read inside sees the database as it was at the first. Nothing may be written.

    Not the writers' lock, which would hold up uploads, and which the admin does not take.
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
