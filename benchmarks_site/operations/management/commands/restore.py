"""Defines `paretoboard restore`, which replaces the site with a backup."""

import signal
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from benchmarks_site.operations.backups.archive import BackupError
from benchmarks_site.operations.backups.restore import restore_backup
from benchmarks_site.operations.backups.site_lock import exclusive_site_lock
from benchmarks_site.operations.setup import open_database, prepare_database


class Command(BaseCommand):
    help = "Restores a backup from this release or an earlier one. Stop the site first."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path, help="a zip that `backup` wrote")
        parser.add_argument(
            "--replace", action="store_true", help="discard the data that this site already has"
        )

    def handle(self, *args: Any, file: Path, replace: bool, **options: Any) -> None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        open_database()
        with exclusive_site_lock():
            try:
                manifest = restore_backup(file, replace=replace, warn=self.stderr.write)
            except (BackupError, OSError) as error:
                raise CommandError(f"{str(error).rstrip('.')}. The site is as it was.") from None
            except KeyboardInterrupt:
                raise CommandError("Stopped before the backup was restored.") from None
            prepare_database()
        self.stdout.write(f"Restored {manifest.summary}, as of {manifest.created_at}.")
