"""Defines `paretoboard createsuperuser`, which creates an admin."""

from typing import Any

from django.contrib.auth.management.commands import createsuperuser

from benchmarks_site.operations.setup import prepare_database


class Command(createsuperuser.Command):
    """Prepares the database before running Django's command, so that it works on a new site."""

    help = "Makes an admin's account. That person can add others under People and tokens."

    def execute(self, *args: Any, **options: Any) -> Any:
        prepare_database()
        return super().execute(*args, **options)
