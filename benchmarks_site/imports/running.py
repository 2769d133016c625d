"""The import itself, whichever way the files came. It stores all that they hold, or nothing."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from django.db import transaction

from benchmarks_site.catalog.locking import exclusive_transaction
from benchmarks_site.catalog.models import Hardware, Model
from benchmarks_site.catalog.price_import import store_price_tables
from benchmarks_site.fleet.models import Owner
from benchmarks_site.fleet.price_list import warn_of_device_prices
from benchmarks_site.imports.asking import Asked
from benchmarks_site.imports.originals import Basis, bases_of, keep_originals
from benchmarks_site.imports.placing import list_results
from benchmarks_site.imports.report import MAX_LISTED, Counts, Problem, Report
from benchmarks_site.imports.surveying import (
    known_names,
    new_names,
    private_names,
    survey,
    unanswered,
    without_price,
)
from benchmarks_site.results.importers.answers import lacking
from benchmarks_site.results.importers.completing import Imported, complete
from benchmarks_site.results.importers.gathering import (
    File,
    Progress,
    Reading,
    complete_all,
    read_files,
)
from benchmarks_site.results.importing import import_results, preview_results
from benchmarks_site.results.ingest import Receipt, stored_hashes
from benchmarks_site.results.repeats import find_repeats
from benchmarks_site.tabular.errors import TableError

# An import is held in memory whole. Only the operator may spend more of it than this takes.
_MAX_RESULTS = 200_000
# Stand in for the names that are still to be asked, so that the figures can be shown meanwhile.
_UNNAMED = {"model": "(which model?)", "hardware": "(which hardware?)"}


@dataclass(frozen=True)
class Sender:
    """With no owner, it is the site's operator, whose files' owners stand as stated."""

    owner: Owner | None = None
    may_add_prices: bool = True


@contextmanager
def _trial() -> Iterator[None]:
    with exclusive_transaction():
        yield
        transaction.set_rollback(True)


def _list(items: Sequence[Imported], receipts: Sequence[Receipt], report: Report) -> None:
    pairs = zip(items[:MAX_LISTED], receipts[:MAX_LISTED], strict=True)
    report.results = list_results(
        (receipt.id, receipt.created, len(item.decoded.document.layers)) for item, receipt in pairs
    )


def _show_unanswered(reading: Reading, asked: Asked, sender: Sender, report: Report) -> None:
    items = []
    for draft in reading.drafts[:MAX_LISTED]:
        answers = {**asked.answers, **asked.by_file.get(draft.sources[0].name, {})}
        for name in lacking(draft, answers):
            draft.fields[name] = {**draft.fields.get(name, {}), "name": _UNNAMED[name]}
        items.append(complete(draft, answers))
    with _trial():
        _list(items, import_results(items, by=sender.owner), report)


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


def _worth_trying(items: list[Imported]) -> list[Imported]:
    """A trial keeps other writers waiting. Past the rows shown, only repeats change its outcome."""
    uses = Counter(item.result.id for item in items)
    in_use = {*stored_hashes(uses), *(key for key, count in uses.items() if count > 1)}
    in_use.update(find_repeats([i for i in items[MAX_LISTED:] if i.result.id not in in_use]))
    return items[:MAX_LISTED] + [i for i in items[MAX_LISTED:] if i.result.id in in_use]


def _add(
    reading: Reading,
    items: list[Imported],
    tried: list[Imported],
    asked: Asked,
    sender: Sender,
    report: Report,
    progress: Progress,
) -> tuple[list[Receipt], list[Basis]]:
    """Call in a transaction. Items that are not among those tried count as new."""
    known_models, known_hardware = known_names(Model), known_names(Hardware)
    price_bases, priced = _add_prices(reading, report, progress)
    receipts = import_results(tried, by=sender.owner, public=asked.public, progress=progress)
    repeats = sum(not receipt.created for receipt in receipts)
    report.result_counts = Counts(len(items) - repeats, repeats)
    hardware = [item.result.hardware for item in items]
    report.new_models = new_names((i.result.model for i in items), known_models)
    report.private_models = private_names((i.result.model for i in items), public=asked.public)
    report.new_hardware = new_names(priced + hardware, known_hardware)
    report.unpriced_hardware = without_price(hardware)
    _list(tried, receipts, report)
    return receipts, price_bases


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
    on_detail: Callable[[dict[str, Any]], None] | None = None,
) -> Report:
    """`on_stored` runs inside the transaction. A dry run gives `on_detail` every result whole."""
    report = Report()
    try:
        most = _MAX_RESULTS if sender.owner else None
        reading = read_files(files, asked.answers, asked.format, progress, most)
        report.files, report.notices = survey(reading), reading.notices
        report.problem = _obstacle(reading, asked, sender, report)
        if report.problem:
            if dry_run and report.problem.missing:
                _show_unanswered(reading, asked, sender, report)
            return report
        bases = bases_of(reading)
        items = complete_all(reading, asked.answers, asked.by_file, progress)
        if dry_run:
            tried = _worth_trying(items)
            with _trial():
                _add(reading, items, tried, asked, sender, report, lambda stage, done, total: None)
                if on_detail:
                    preview_results(items, sender.owner, on_detail)
            return report
        with exclusive_transaction():
            receipts, price_bases = _add(reading, items, items, asked, sender, report, progress)
            added = [(r.id, basis) for r, basis in zip(receipts, bases, strict=True) if r.created]
            keep_originals(files, [*added, *((None, basis) for basis in price_bases)])
            if on_stored:
                on_stored(report)
    except TableError as error:
        return Report(Problem(str(error).rstrip(".")), report.files, report.notices)
    return report
