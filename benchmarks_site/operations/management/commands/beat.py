"""Defines `paretoboard beat`, which schedules the periodic tasks of a site with a broker."""

from typing import Any

from celery.beat import Service
from django.conf import settings
from django.core.management.base import BaseCommand, CommandError
from filelock import FileLock, Timeout

from benchmarks_site.core.celery_app import app
from benchmarks_site.operations.backups.site_lock import block_restores_until_exit
from benchmarks_site.operations.server import require_broker, until_stopped


class Command(BaseCommand):
    help = "Sends the periodic tasks to the workers. A site needs one of these."

    def handle(self, *args: Any, **options: Any) -> None:
        require_broker()
        block_restores_until_exit()
        app.loader.import_default_modules()
        try:
            with FileLock(settings.HOME / "beat.lock", timeout=0), until_stopped():
                self.stdout.write("Beat has started (Ctrl-C stops it)")
                self.stdout.flush()
                Service(app, schedule_filename=str(settings.HOME / "beat-schedule")).start()
        except Timeout:
            raise CommandError(f"Beat is already running on {settings.HOME}.") from None
