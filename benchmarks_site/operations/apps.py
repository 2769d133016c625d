"""Makes every database connection take the lock that keeps a restore from starting."""

from django.apps import AppConfig
from django.db.backends.signals import connection_created

from benchmarks_site.operations.backups.site_lock import take_shared_lock


class OperationsConfig(AppConfig):
    name = "benchmarks_site.operations"

    def ready(self) -> None:
        connection_created.connect(take_shared_lock)
