"""Gets the database ready on first use, and again after an upgrade."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings
from django.core.management import CommandError, call_command
from django.db import OperationalError, connection
from django.db.migrations.executor import MigrationExecutor
from filelock import FileLock

from benchmarks_site.imports.shipped import load_reference
from benchmarks_site.price_updates.storage import reconcile_with_shipped

_LOCK_ID = 0x7365_7475


def open_database() -> None:
    """Connects to the database, or raises CommandError with the cause."""
    try:
        connection.ensure_connection()
    except OperationalError as error:
        raise CommandError(f"Can't open the database: {' '.join(str(error).split())}") from None


@contextmanager
def schema_lock() -> Iterator[None]:
    """Holds a lock so that only one command migrates at a time, even across machines."""
    with FileLock(settings.HOME / "setup.lock"):
        open_database()
        if connection.vendor != "postgresql":
            yield
            return
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_lock(%s)", [_LOCK_ID])
        try:
            yield
        finally:
            if connection.is_usable():
                with connection.cursor() as cursor:
                    cursor.execute("SELECT pg_advisory_unlock(%s)", [_LOCK_ID])


def prepare_database() -> None:
    """Applies any pending migrations, and loads the data that ships with the site."""
    with schema_lock():
        executor = MigrationExecutor(connection)
        if executor.migration_plan(executor.loader.graph.leaf_nodes()):
            call_command("migrate", verbosity=0, interactive=False)
        load_reference()
        reconcile_with_shipped()
