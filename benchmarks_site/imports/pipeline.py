"""The import itself, whichever way the files came.

Every fault in the files is found before anything is stored. A small import is then one
transaction. A large one is stored in steps, so that it does not hold up uploads. Its results' ids
come from their content, so running it again after an interruption adds just what is missing.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from benchmarks_site.catalog.models import Hardware, Model
from benchmarks_site.core.database import exclusive_transaction, let_writers_in
from benchmarks_site.fleet.models import Owner
from benchmarks_site.fleet.prices import warn_of_device_prices
from benchmarks_site.imports.answers import Asked
from benchmarks_site.imports.catalog_names import (
    known_names,
    new_names,
    private_names,
    without_price,
)
from benchmarks_site.imports.drafts import Imported
from benchmarks_site.imports.originals import Basis, Originals, bases_of
from benchmarks_site.imports.preview import (
    list_in_report,
    preview_results,
    preview_unanswered,
    rolled_back,
    survey,
    unanswered,
)
from benchmarks_site.imports.prices import store_price_tables
from benchmarks_site.imports.reader import File, Progress, Reading, complete_all, read_files
from benchmarks_site.imports.report import MAX_LISTED, Counts, Problem, Report
from benchmarks_site.imports.storage import import_results, plan_import, store_planned
from benchmarks_site.imports.tables.text import TableError
from benchmarks_site.results.ingest import Receipt

# An import is held in memory whole. Only the operator may spend more of it than this takes.
_MAX_RESULTS = 200_000
RESULTS_PER_STEP = 5000


@dataclass(frozen=True)
class Sender:
    """With no owner, it is the site's operator, whose files' owners stand as stated."""

    owner: Owner | None = None
    may_add_prices: bool = True


def _add_prices(
    reading: Reading, report: Report, progress: Progress
) -> tuple[list[Basis], list[str]]:
    """The files that gave new prices, and the names of all the hardware priced."""
    bases: list[Basis] = []
    names: list[str] = []
    if not reading.prices:
        return bases, names
    tables = [prices.table for prices in reading.prices]
    # Taken first: those that storing adds say "added", which a dry run must not.
    report.notices += [notice for table in tables for notice in table.notices]
    outcomes = store_price_tables(tables, progress=progress)
    for prices, outcome in zip(reading.prices, outcomes, strict=True):
        report.notices += outcome.warnings + warn_of_device_prices(outcome.prices)
        report.price_counts.added += outcome.added
        report.price_counts.stored_already += len(outcome.prices) - outcome.added
        names += [price.hardware.name for price in outcome.prices]
        if outcome.added:
            bases.append(((prices.source.file, reading.formats[prices.source.name]),))
    return bases, names


class _Import:
    """Files that have been read without a fault, on their way into the database."""

    def __init__(
        self, reading: Reading, items: list[Imported], asked: Asked, sender: Sender, report: Report
    ) -> None:
        self.reading, self.items, self.report = reading, items, report
        self.owner, self.public = sender.owner, asked.public
        self.plan = plan_import(items)
        self._known_hardware = known_names(Hardware)
        self._hardware = list(dict.fromkeys(item.result.hardware for item in items))
        models = dict.fromkeys(item.result.model for item in items)
        report.new_models = new_names(models, known_names(Model))
        report.private_models = private_names(models, public=asked.public)

    def _add_prices(self, progress: Progress) -> list[Basis]:
        bases, priced = _add_prices(self.reading, self.report, progress)
        self.report.new_hardware = new_names(priced + self._hardware, self._known_hardware)
        self.report.unpriced_hardware = without_price(self._hardware)
        return bases

    def _count(self, added_count: int) -> None:
        self.report.result_counts = Counts(added_count, len(self.items) - added_count)

    def try_out(self, on_detail: Callable[[dict[str, Any]], None] | None) -> None:
        """A trial keeps other writers waiting, so only the results that are shown are tried."""
        self._count(len(self.plan.new))
        listed = self.items[:MAX_LISTED]
        with rolled_back():
            self._add_prices(lambda stage, done, total: None)
            list_in_report(
                listed, import_results(listed, by=self.owner, public=self.public), self.report
            )
        if on_detail:
            for start in range(0, len(self.items), RESULTS_PER_STEP):
                if start:
                    let_writers_in()
                preview_results(self.items[start : start + RESULTS_PER_STEP], self.owner, on_detail)

    def store(
        self,
        files: Sequence[File],
        bases: list[Basis],
        progress: Progress,
        on_part_stored: Callable[[], None],
    ) -> None:
        """The prices go with the first step, so that a fault in them leaves nothing stored."""
        originals, new = Originals(files), self.plan.new
        receipts: dict[int, Receipt] = {}
        for start in range(0, max(len(new), 1), RESULTS_PER_STEP):
            if start:
                on_part_stored()
                let_writers_in()
            with exclusive_transaction():
                if not start:
                    originals.keep((None, basis) for basis in self._add_prices(progress))
                progress("Storing", start, len(new))
                positions = new[start : start + RESULTS_PER_STEP]
                step = store_planned(self.plan, positions, by=self.owner, public=self.public)
                originals.keep((r.id, bases[at]) for at, r in step.items() if r.created)
            receipts |= step
        progress("Storing", len(self.items), len(self.items))
        self._count(sum(receipt.created for receipt in receipts.values()))
        list_in_report(self.items, self.plan.receipts(receipts), self.report)


def _obstacle(reading: Reading, asked: Asked, sender: Sender, report: Report) -> Problem | None:
    if reading.prices and not sender.may_add_prices:
        name = reading.prices[0].source.name
        return Problem(f"{name}: this is a table of prices, and only staff may add those", "sender")
    for name in asked.by_file.keys() - reading.formats.keys():
        return Problem(f"There are answers for {name[:200]!r}, but no such file was read")
    return unanswered(report.files, asked)


def import_files(
    files: Sequence[File],
    asked: Asked,
    sender: Sender,
    *,
    dry_run: bool,
    progress: Progress,
    on_stored: Callable[[Report], None] | None = None,
    on_part_stored: Callable[[], None] = lambda: None,
    on_detail: Callable[[dict[str, Any]], None] | None = None,
) -> Report:
    """A dry run gives `on_detail` every result whole.

    `on_stored` runs at the end, inside a small import's transaction. `on_part_stored` runs
    between the steps of a large one.
    """
    report = Report()
    try:
        most = _MAX_RESULTS if sender.owner else None
        reading = read_files(files, asked.answers, asked.format, progress, most)
        report.files, report.notices = survey(reading), reading.notices
        report.problem = _obstacle(reading, asked, sender, report)
        if report.problem:
            if dry_run and report.problem.missing:
                preview_unanswered(reading, asked, sender.owner, report)
            return report
        bases = bases_of(reading)
        items = complete_all(reading, asked.answers, asked.by_file, progress)
        if dry_run:
            _Import(reading, items, asked, sender, report).try_out(on_detail)
            return report
        with exclusive_transaction() if len(items) <= RESULTS_PER_STEP else nullcontext():
            _Import(reading, items, asked, sender, report).store(
                files, bases, progress, on_part_stored
            )
            if on_stored:
                on_stored(report)
    except TableError as error:
        return Report(Problem(str(error).rstrip(".")), report.files, report.notices)
    return report
