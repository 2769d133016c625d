"""Imports a table of prices from the command line."""

from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from benchmarks_site.imports.answers import ImportOptions
from benchmarks_site.imports.management.base import run_import


class Command(BaseCommand):
    help = (
        "Adds prices from a CSV, TSV or xlsx file with the columns hardware, kind (rent, spot or "
        "own), usd, source and date, and optionally provider, instance, region, units, note and "
        "assumed."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path, help="the table of prices")

    def handle(self, *args: Any, file: Path, **options: Any) -> None:
        run_import(self, [file], ImportOptions("prices"), dry_run=False)
