"""Defines `paretoboard backup`, which writes the whole site to one archive."""

import signal
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import DatabaseError

from benchmarks_site.operations.backups.archive import BackupError
from benchmarks_site.operations.backups.backup import write_backup
from benchmarks_site.operations.setup import open_database


class Command(BaseCommand):
    help = "Writes the database, the stored files and the secret key to one archive."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "file", type=Path, help="the zip to write; it may replace an earlier backup"
        )

    def handle(self, *args: Any, file: Path, **options: Any) -> None:
        # This does not migrate, so a new release can make a backup before it changes anything.
        open_database()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            manifest = write_backup(file, self.stderr.write)
        except BackupError as error:
            raise CommandError(error) from None
        except (OSError, DatabaseError) as error:
            raise CommandError(f"{file} was not written: {error}") from None
        except KeyboardInterrupt:
            raise CommandError(f"Stopped. {file} was not written.") from None
        self.stdout.write(f"Wrote {manifest.summary} to {file}. It holds secrets: keep it private.")
