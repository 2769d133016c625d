"""Defines `paretoboard serve`, which runs the web server."""

from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from benchmarks_site.operations.backups.site_lock import block_restores_until_exit
from benchmarks_site.operations.server import (
    DEFAULT_HOST,
    DEFAULT_THREADS,
    add_port_argument,
    listen,
    serving,
)
from benchmarks_site.operations.setup import prepare_database
from runners.benchmark.options import whole_number


class Command(BaseCommand):
    help = "Serves the site."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--host", default=DEFAULT_HOST, help="the address to listen on (default: %(default)s)"
        )
        add_port_argument(parser)
        parser.add_argument(
            "--threads",
            type=whole_number(1, 1000),
            default=DEFAULT_THREADS,
            metavar="N",
            help="requests handled at once, each with a database connection (default: %(default)s)",
        )

    def handle(self, *args: Any, host: str, port: int, threads: int, **options: Any) -> None:
        listener = listen(host, port)
        block_restores_until_exit()
        prepare_database()
        with serving(listener, threads) as (url, wait):
            self.stdout.write(f"Paretoboard is at {url}/ (Ctrl-C stops it)")
            self.stdout.flush()
            wait()
