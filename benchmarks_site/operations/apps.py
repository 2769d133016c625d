from django.apps import AppConfig
from django.db.backends.signals import connection_created

from benchmarks_site.operations.backups.site_lock import share_site


class OperationsConfig(AppConfig):
    name = "benchmarks_site.operations"

    def ready(self) -> None:
        connection_created.connect(share_site)
