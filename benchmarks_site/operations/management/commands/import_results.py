import json
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from benchmarks_site.operations.setup import prepare_database
from benchmarks_site.results.importers.answers import QUESTIONS
from benchmarks_site.results.importers.completing import UnansweredError
from benchmarks_site.results.importers.formats import FORMATS, tool_of
from benchmarks_site.results.importers.gathering import complete_all, files_at, read_files
from benchmarks_site.results.importing import import_results, preview_results
from benchmarks_site.tabular.errors import TableError


class Command(BaseCommand):
    help = "Adds results from logs, tables and folders of them: all, or nothing."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("paths", nargs="+", type=Path, metavar="PATH")
        parser.add_argument("--format", choices=sorted({*FORMATS, *map(tool_of, FORMATS)}))
        for name, question in QUESTIONS.items():
            parser.add_argument(f"--{name.replace('_', '-')}", help=question.help)
        parser.add_argument(
            "--dry-run", action="store_true", help="print the results as JSON instead"
        )

    def handle(self, *args: Any, **options: Any) -> None:
        prepare_database()
        answers = {name: options[name] for name in QUESTIONS if options[name]}
        try:
            reading = read_files(list(files_at(options["paths"])), answers, options["format"])
            items = complete_all(reading, answers)
            if options["dry_run"]:
                report = json.dumps(preview_results(items), indent=2)
            else:
                added = sum(receipt.created for receipt in import_results(items))
                report = f"Results: {added} added, {len(items) - added} stored already."
        except UnansweredError as error:
            flags = " and ".join(f"--{name}" for name in error.names)
            raise CommandError(f"{error}. Give {flags}. Nothing was stored.") from None
        except TableError as error:
            raise CommandError(f"{str(error).rstrip('.')}. Nothing was stored.") from None
        for notice in reading.notices:
            self.stderr.write(notice, self.style.WARNING)
        self.stdout.write(report)
