"""Works out what an import would store, and which questions the user still has to answer.

A preview stores the results in a transaction and rolls it back, so it shows exactly what a real
import would.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
from django.db import transaction

from benchmarks_site.core.database import exclusive_transaction
from benchmarks_site.core.grouping import batches
from benchmarks_site.fleet.models import Owner
from benchmarks_site.imports.answers import (
    QUESTIONS,
    ImportOptions,
    missing_answers,
    open_questions,
)
from benchmarks_site.imports.chart_links import list_results
from benchmarks_site.imports.drafts import ImportedResult, complete_draft
from benchmarks_site.imports.formats.registry import FORMATS
from benchmarks_site.imports.reader import FileContents
from benchmarks_site.imports.report import MAX_LISTED, Problem, ReadFile, Report
from benchmarks_site.imports.storage import import_results
from benchmarks_site.results.ingest import Receipt
from benchmarks_site.results.models import Result
from benchmarks_site.results.rows import read_rows, to_detail

_MAX_NAMED = 3
# These replace the names that are still missing, so that the preview can show the figures.
_PLACEHOLDER_NAMES = {"model": "(which model?)", "hardware": "(which hardware?)"}


def summarize_files(contents: FileContents) -> list[ReadFile]:
    """Returns each file's format, its number of results, and the questions that it leaves open."""
    files = {
        name: ReadFile(name, format_name, FORMATS[format_name].TITLE)
        for name, format_name in contents.formats.items()
    }
    hints = defaultdict[tuple[str, str], set[str | None]](set)
    for draft in contents.drafts:
        for name in {source.name for source in draft.sources}:
            files[name].result_count += 1
        files[draft.sources[0].name].why_asked.update(draft.why_asked or {})
        for question in open_questions(draft):
            hints[draft.sources[0].name, question].add(draft.hints.get(question))
    for (name, question), values in hints.items():
        files[name].unstated.append(question)
        if None in values and QUESTIONS[question].is_required:
            files[name].needs.append(question)
        if len(values) == 1 and (hint := values.pop()):
            files[name].hints[question] = hint
    return list(files.values())


def missing_answers_for_file(file: ReadFile, options: ImportOptions) -> list[str]:
    """Returns the required questions that neither the file nor the user has answered."""
    answers = options.answers | options.by_file.get(file.name, {})
    return [question for question in file.needs if question not in answers]


def missing_answers_problem(files: list[ReadFile], options: ImportOptions) -> Problem | None:
    """Returns a problem that names the files with missing answers, or None if there are none."""
    names = [file.name for file in files if missing_answers_for_file(file, options)]
    if not names:
        return None
    missing = [
        question
        for question in QUESTIONS
        if any(question in missing_answers_for_file(file, options) for file in files)
    ]
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    phrase = "the file does not name" if len(names) == 1 else "these files do not all name"
    detail = f"{', '.join(names[:_MAX_NAMED])}{more}: {phrase} the {' or the '.join(missing)}"
    reasons = (
        file.why_asked.get(question)
        for file in files
        for question in missing_answers_for_file(file, options)
    )
    reason = next(filter(None, reasons), "")
    return Problem(f"{detail}. {reason}".rstrip(". "), "answers", missing)


@contextmanager
def rolled_back() -> Iterator[None]:
    """Opens an exclusive transaction that is rolled back at the end."""
    with exclusive_transaction():
        yield
        transaction.set_rollback(True)


def list_in_report(
    items: Sequence[ImportedResult], receipts: Sequence[Receipt], report: Report
) -> None:
    """Lists the first results in the report, each with the link to its chart."""
    pairs = zip(items[:MAX_LISTED], receipts[:MAX_LISTED], strict=True)
    report.results = list_results(
        (receipt.id, receipt.created, len(item.decoded.document.layers)) for item, receipt in pairs
    )


def preview_unanswered(
    contents: FileContents, options: ImportOptions, owner: Owner | None, report: Report
) -> None:
    """Lists the first results in the report, with placeholders for the missing names."""
    items = []
    for draft in contents.drafts[:MAX_LISTED]:
        answers = {**options.answers, **options.by_file.get(draft.sources[0].name, {})}
        for name in missing_answers(draft, answers):
            draft.fields[name] = {**draft.fields.get(name, {}), "name": _PLACEHOLDER_NAMES[name]}
        items.append(complete_draft(draft, answers))
    with rolled_back():
        list_in_report(items, import_results(items, by=owner), report)


def preview_details(
    items: Sequence[ImportedResult], by: Owner | None, on_detail: Callable[[dict[str, Any]], None]
) -> None:
    """Passes each result's details to `on_detail`, without its id or import time.

    Nothing is stored.
    """
    with exclusive_transaction():
        receipts = import_results(items, by=by)
        for batch in batches(zip(items, receipts, strict=True)):
            found = Result.objects.filter(uuid__in=[receipt.id for _, receipt in batch])
            stored = found.select_related("payload")
            by_id = {str(result.uuid): result for result in stored}
            rows = {row.id: row for row in read_rows(found)}
            for item, receipt in batch:
                detail = msgspec.to_builtins(to_detail(by_id[receipt.id], rows[receipt.id]))
                del detail["id"], detail["received_at"]
                if item.result.measured_at is None:
                    detail["date"] = detail["measured_at"] = None
                on_detail(detail)
        transaction.set_rollback(True)
