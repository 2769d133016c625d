"""What the files that were read say, and what they leave to be asked."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
from django.db import transaction

from benchmarks_site.core.bulk import batches
from benchmarks_site.core.database import exclusive_transaction
from benchmarks_site.fleet.models import Owner
from benchmarks_site.imports.answers import QUESTIONS, Asked, lacking, unstated
from benchmarks_site.imports.chart_links import list_results
from benchmarks_site.imports.drafts import Imported, complete
from benchmarks_site.imports.formats.registry import FORMATS
from benchmarks_site.imports.reader import Reading
from benchmarks_site.imports.report import MAX_LISTED, Problem, ReadFile, Report
from benchmarks_site.imports.storage import import_results
from benchmarks_site.results.ingest import Receipt
from benchmarks_site.results.models import Result
from benchmarks_site.results.rows import rows_of, to_detail

_MAX_NAMED = 3


def survey(reading: Reading) -> list[ReadFile]:
    files = {
        name: ReadFile(name, kind, FORMATS[kind].TITLE) for name, kind in reading.formats.items()
    }
    hints = defaultdict[tuple[str, str], set[str | None]](set)
    for draft in reading.drafts:
        for name in {source.name for source in draft.sources}:
            files[name].result_count += 1
        files[draft.sources[0].name].why_asked.update(draft.why_asked or {})
        for question in unstated(draft):
            hints[draft.sources[0].name, question].add(draft.hints.get(question))
    for (name, question), found in hints.items():
        files[name].unstated.append(question)
        if None in found and QUESTIONS[question].is_required:
            files[name].needs.append(question)
        if len(found) == 1 and (hint := found.pop()):
            files[name].hints[question] = hint
    return list(files.values())


def lacks(file: ReadFile, asked: Asked) -> list[str]:
    given = asked.answers | asked.by_file.get(file.name, {})
    return [question for question in file.needs if question not in given]


def unanswered(files: list[ReadFile], asked: Asked) -> Problem | None:
    names = [file.name for file in files if lacks(file, asked)]
    if not names:
        return None
    missing = [q for q in QUESTIONS if any(q in lacks(file, asked) for file in files)]
    more = f" and {len(names) - _MAX_NAMED} more" * (len(names) > _MAX_NAMED)
    lack = "the file does not name" if len(names) == 1 else "these files do not all name"
    detail = f"{', '.join(names[:_MAX_NAMED])}{more}: {lack} the {' or the '.join(missing)}"
    whys = (file.why_asked.get(question) for file in files for question in lacks(file, asked))
    why = next(filter(None, whys), "")
    return Problem(f"{detail}. {why}".rstrip(". "), "answers", missing)


# Stand in for the names that are still to be asked, so that the figures can be shown meanwhile.
_UNNAMED = {"model": "(which model?)", "hardware": "(which hardware?)"}


@contextmanager
def rolled_back() -> Iterator[None]:
    with exclusive_transaction():
        yield
        transaction.set_rollback(True)


def list_in_report(items: Sequence[Imported], receipts: Sequence[Receipt], report: Report) -> None:
    pairs = zip(items[:MAX_LISTED], receipts[:MAX_LISTED], strict=True)
    report.results = list_results(
        (receipt.id, receipt.created, len(item.decoded.document.layers)) for item, receipt in pairs
    )


def preview_unanswered(reading: Reading, asked: Asked, owner: Owner | None, report: Report) -> None:
    items = []
    for draft in reading.drafts[:MAX_LISTED]:
        answers = {**asked.answers, **asked.by_file.get(draft.sources[0].name, {})}
        for name in lacking(draft, answers):
            draft.fields[name] = {**draft.fields.get(name, {}), "name": _UNNAMED[name]}
        items.append(complete(draft, answers))
    with rolled_back():
        list_in_report(items, import_results(items, by=owner), report)


def preview_results(
    items: Sequence[Imported], by: Owner | None, on_detail: Callable[[dict[str, Any]], None]
) -> None:
    """The details that an import would give, without ids or times of import. Stores nothing."""
    with exclusive_transaction():
        receipts = import_results(items, by=by)
        for batch in batches(zip(items, receipts, strict=True)):
            found = Result.objects.filter(uuid__in=[receipt.id for _, receipt in batch])
            stored = found.select_related("payload")
            by_id = {str(result.uuid): result for result in stored}
            rows = {row.id: row for row in rows_of(found)}
            for item, receipt in batch:
                detail = msgspec.to_builtins(to_detail(by_id[receipt.id], rows[receipt.id]))
                del detail["id"], detail["received_at"]
                if item.result.measured_at is None:
                    detail["date"] = detail["measured_at"] = None
                on_detail(detail)
        transaction.set_rollback(True)
