"""Defines `paretoboard worker`, which runs the background tasks of a site with a broker."""

import time
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from benchmarks_site.operations.backups.site_lock import block_restores_until_exit
from benchmarks_site.operations.server import require_broker, until_stopped
from benchmarks_site.operations.setup import prepare_database
from benchmarks_site.operations.workers import start_workers
from runners.benchmark.options import whole_number


class Command(BaseCommand):
    help = "Does the site's background work, which comes through CELERY_BROKER_URL."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--concurrency",
            type=whole_number(1, 1000),
            default=1,
            metavar="N",
            help="how many models to inspect or convert at once (default: %(default)s)",
        )

    def handle(self, *args: Any, concurrency: int, **options: Any) -> None:
        require_broker()
        block_restores_until_exit()
        prepare_database()
        with until_stopped():
            threads = start_workers(concurrency)
            self.stdout.write("The worker has started (Ctrl-C stops it)")
            self.stdout.flush()
            while all(thread.is_alive() for thread in threads):
                time.sleep(1)
            raise CommandError("The worker has stopped because of the error above.")
