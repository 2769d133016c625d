"""Imports result files: all of them, or nothing."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import msgspec
from django.db import transaction

from benchmarks_site.catalog import lookup
from benchmarks_site.catalog.locking import exclusive_transaction
from benchmarks_site.catalog.models import Hardware, Model
from benchmarks_site.catalog.names import runtime_name
from benchmarks_site.fleet.models import Owner
from benchmarks_site.results.importers.completing import UNOWNED, Imported
from benchmarks_site.results.importers.gathering import Progress
from benchmarks_site.results.ingest import (
    ConflictError,
    Receipt,
    Submission,
    find_results,
    ingest,
    retract,
)
from benchmarks_site.results.models import Result
from benchmarks_site.results.rows import to_detail
from benchmarks_site.tabular.errors import TableError
from runners.protocol import LATENCY_FIELDS, MAX_NAME_CHARS


def _is_export_of(item: Imported, result: Result, find: Callable[..., object]) -> bool:
    """An exported row has lost its samples, so its names and figures are what can be compared."""
    document, series = item.decoded.document, result.series
    if (
        (document.batch, document.precision) != (series.batch, series.precision)
        or runtime_name(document.runtime.name) != series.runtime
        or find(Model, document.model.name) != series.model
        or find(Hardware, document.hardware.name) != series.hardware
    ):
        return False
    for name in (*LATENCY_FIELDS, "throughput_per_s"):
        stated, stored = getattr(document, name), getattr(result, name)
        # A spreadsheet saves fewer digits than we export.
        if stated is not None and not math.isclose(stated, stored or 0, rel_tol=1e-6):
            return False
    return True


def _owner(stated: str | None, by: Owner | None, shipped: bool) -> Owner:
    """Whoever imports can't pose as another, and so replace that one's points."""
    if by and not stated:
        return by
    kind = Owner.Kind.SOURCE if shipped else Owner.Kind.FILE
    suffix = f", imported by {by.kind} {by.name}"[:MAX_NAME_CHARS] if by else ""
    name = (stated or UNOWNED)[: MAX_NAME_CHARS - len(suffix)] + suffix
    return Owner.objects.get_or_create(kind=kind, name=name)[0]


def import_results(
    items: Sequence[Imported],
    *,
    shipped: bool = False,
    by: Owner | None = None,
    progress: Progress = lambda stage, done, total: None,
) -> list[Receipt]:
    """With no `by`, the site's operator is importing, and the files' owners stand as stated."""
    owner = cache(lambda name: _owner(name, by, shipped))
    find_once = cache(lookup.find)
    by_id = {item.decoded.document.id: item for item in items}
    with exclusive_transaction():
        stored = find_results(by_id)
        # A shipped row never changes, whatever staff have since done to the names around it.
        repeats = {
            key for key in stored if shipped or _is_export_of(by_id[key], stored[key], find_once)
        }
        submissions = [
            Submission(item.decoded, owner(item.owner_name), item.origin, shipped)
            for item in items
            if item.decoded.document.id not in repeats
        ]
        try:
            fresh = iter(ingest(submissions))
        except ConflictError as error:
            raise TableError(f"{by_id[error.result_id].place}: {error}") from None
        retracted = (key for key, item in by_id.items() if item.is_retracted and key not in stored)
        for result in find_results(retracted).values():
            retract(result, result.reason or "Retracted before it was imported.")
    progress("Storing", len(items), len(items))
    ids = (item.decoded.document.id for item in items)
    return [Receipt(key, created=False) if key in repeats else next(fresh) for key in ids]


def preview_results(items: Sequence[Imported], by: Owner | None = None) -> list[dict[str, Any]]:
    """The details that an import would give, without ids or times of import. Stores nothing."""
    previews = []
    with exclusive_transaction():
        stored = find_results(receipt.id for receipt in import_results(items, by=by))
        for item in items:
            detail = msgspec.to_builtins(to_detail(stored[item.decoded.document.id]))
            del detail["id"], detail["received_at"]
            if item.decoded.document.measured_at is None:
                detail["date"] = detail["measured_at"] = None
            previews.append(detail)
        transaction.set_rollback(True)
    return previews
