"""Defines `paretoboard update_prices`, which refreshes the rental prices."""

import datetime
from argparse import ArgumentTypeError
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import transaction

from benchmarks_site.operations.setup import prepare_database
from benchmarks_site.price_updates.feeds import RefreshError
from benchmarks_site.price_updates.models import Refresh
from benchmarks_site.price_updates.refreshes import record_failure, record_success
from benchmarks_site.price_updates.report import RefreshReport
from benchmarks_site.price_updates.sources import download_feeds, read_saved_feeds
from benchmarks_site.price_updates.storage import apply_feeds


def _parse_file_date(text: str) -> tuple[str, datetime.date]:
    name, _, date = text.rpartition("=")
    try:
        return name, datetime.date.fromisoformat(date)
    except ValueError:
        raise ArgumentTypeError(f"{date!r} is not a date like 2026-05-20") from None


class Command(BaseCommand):
    help = "Adds current rental prices from public catalogues, or from saved copies of them."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--from",
            dest="saved",
            type=Path,
            metavar="FILE_OR_FOLDER",
            help="read saved copies, and download nothing",
        )
        parser.add_argument(
            "--date",
            dest="dates",
            type=_parse_file_date,
            action="append",
            default=[],
            metavar="[FILE=]YYYY-MM-DD",
            help="when the undated saved copies, or one of them, were downloaded; may be repeated",
        )
        parser.add_argument("--dry-run", action="store_true", help="report, and store nothing")
        parser.add_argument(
            "--allow-shrunken", action="store_true", help="accept a feed that has lost many prices"
        )

    def handle(
        self,
        *args: Any,
        saved: Path | None,
        dates: list[tuple[str, datetime.date]],
        dry_run: bool,
        allow_shrunken: bool,
        **options: Any,
    ) -> None:
        if dates and not saved:
            raise CommandError("--date is for saved copies, so it needs --from.")
        prepare_database()
        refresh, notices = Refresh(trigger=Refresh.Trigger.COMMAND), list[str]()
        try:
            feeds = read_saved_feeds(saved, dict(dates), notices) if saved else download_feeds()
            with transaction.atomic():
                report = apply_feeds(feeds, is_download=not saved, allow_shrunken=allow_shrunken)
                record_success(refresh, report)
                transaction.set_rollback(dry_run)
        except RefreshError as error:
            if not dry_run:
                record_failure(refresh, str(error))
            raise CommandError(f"No price was changed.\n{error}") from None
        for notice in notices:
            self.stderr.write(notice, style_func=str)
        self._print_report(report, dry_run)

    def _print_report(self, report: RefreshReport, dry_run: bool) -> None:
        sections: dict[str, Sequence[object]] = {
            "Read": report.sources,
            "Would add" if dry_run else "Added": report.added,
            "Would withdraw" if dry_run else "Withdrawn": report.withdrawn,
            "Held back": report.held_back,
        }
        for title, lines in sections.items():
            if lines:
                self.stdout.write("\n  ".join([f"{title}:", *map(str, lines)]))
        if any(source.is_date_assumed for source in report.sources):
            self.stdout.write(
                "A file with no date never replaces a recent price that has one. "
                "Say when it was downloaded with --date YYYY-MM-DD."
            )
        stored = " This was a dry run, so nothing was stored." if dry_run else ""
        self.stdout.write(f"Prices: {report.summary}.{stored}")
