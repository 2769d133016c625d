"""Fills the site that the environment names, and prints as JSON what a client needs to know."""

import json
import os
import sys
import time

import django

os.environ["DJANGO_SETTINGS_MODULE"] = "benchmarks_site.settings"
django.setup()

from django.conf import settings  # noqa: E402
from django.contrib.auth.models import User  # noqa: E402
from django.db import connection, transaction  # noqa: E402
from django.test import Client  # noqa: E402

from bench.large.addresses import addresses  # noqa: E402
from bench.large.synthetic_site import Size, fill  # noqa: E402
from benchmarks_site.core.celery_app import app  # noqa: E402
from benchmarks_site.operations.setup import prepare_database  # noqa: E402
from benchmarks_site.results.models import Result  # noqa: E402


def fill_quickly(size: Size) -> None:
    """Fills the site without checking foreign keys, which takes longer than making the rows."""
    is_postgresql = connection.vendor == "postgresql"
    with connection.cursor() as cursor:
        if is_postgresql:
            cursor.execute("SET session_replication_role = replica")
        else:
            cursor.execute("PRAGMA cache_size = -500000")
        with connection.constraint_checks_disabled(), transaction.atomic():
            fill(size)
        # PostgreSQL does this by itself within minutes. Nothing analyses an SQLite site.
        cursor.execute("VACUUM ANALYZE" if is_postgresql else "PRAGMA wal_checkpoint(TRUNCATE)")
    connection.close()


def idle_tasks() -> dict[str, tuple[float, float]]:
    """Returns the seconds that each periodic task takes when idle, and those between its runs."""
    app.loader.import_default_modules()
    times_s = {}
    for name, entry in app.conf.beat_schedule.items():
        app.tasks[name]()
        start_s = time.monotonic()
        app.tasks[name]()
        times_s[name.rpartition(".")[2]] = time.monotonic() - start_s, entry["schedule"]
    return times_s


def describe() -> dict[str, object]:
    client = Client()
    admin, _ = User.objects.get_or_create(username="admin", is_staff=True, is_superuser=True)
    client.force_login(admin)
    return {
        "results": Result.objects.count(),
        "cookie": client.cookies[settings.SESSION_COOKIE_NAME].OutputString([]),
        "addresses": addresses(),
        "idle_tasks": idle_tasks(),
    }


if __name__ == "__main__":
    prepare_database()
    fill_quickly(Size(**json.loads(sys.argv[1])))
    print(json.dumps(describe()))
