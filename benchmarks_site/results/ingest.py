"""The one way that results get into the database, and the one way that they change."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter

import msgspec
from django.utils import timezone

from benchmarks_site.catalog.lookup import find_or_add_all
from benchmarks_site.catalog.models import Model
from benchmarks_site.core.bulk import batches, insert_rows, reserve_ids
from benchmarks_site.core.database import exclusive_transaction
from benchmarks_site.core.errors import RequestError
from benchmarks_site.results.evaluation import NewResult, SeriesFields
from benchmarks_site.results.models import Payload, Result, Series
from benchmarks_site.results.notes import notes_to_store
from benchmarks_site.results.series import IDENTITY, SeriesFinder, TargetSeries, point_at_newest

_RESULTS_PER_INSERT = 2000
# The columns that a NewResult has under the same name and in the same form.
_COPIED_COLUMNS = [
    field.attname
    for field in Result._meta.concrete_fields
    if field.attname in NewResult.__struct_fields__ and field.attname not in ("id", "notes")
]


class ConflictError(RequestError):
    status_code = 409

    def __init__(self, result_id: str) -> None:
        super().__init__(f"id {result_id} already belongs to a result with other content")
        self.result_id = result_id


@dataclass(frozen=True, slots=True)
class Receipt:
    id: str
    created: bool


def stored_hashes(ids: Iterable[str]) -> dict[str, str]:
    """The hash of the content of each result that is stored already, by its id."""
    found = (Result.objects.filter(uuid__in=batch) for batch in batches(ids))
    return {
        str(key): sha256
        for results in found
        for key, sha256 in results.values_list("uuid", "content_sha256")
    }


def _measured_at(result: NewResult, received_at: datetime) -> datetime:
    moment = result.arrived_at or received_at
    if result.measured_at:
        # A device whose clock runs ahead must not stay "latest" for years.
        moment = min(result.measured_at, moment)
    # A board with no battery wakes up in the past, and would never be "latest".
    return max(moment, result.not_before) if result.not_before else moment


def _as_stored(result: NewResult, warning: str | None, received_at: datetime) -> NewResult:
    """Returns a copy with what storing decides, since an import previews a result first."""
    stored = msgspec.structs.replace(
        result,
        measured_at=_measured_at(result, received_at),
        warnings=list(dict.fromkeys([*result.warnings, *filter(None, [warning])])),
    )
    if result.is_retracted:
        stored.status = "retracted"
        stored.reason = result.reason or "Retracted before it was imported."
    return stored


# A result's primary key, the result, its series, and the time at which it was received.
_Placed = tuple[int, NewResult, TargetSeries, datetime]


def _add_series(new: Sequence[TargetSeries], placed: Sequence[_Placed]) -> None:
    """Adds the series, each already pointing at its newest results, which are all in `placed`."""
    newest: dict[int | None, int] = {}
    newest_valid: dict[int | None, int] = {}
    newest_clean: dict[int | None, int] = {}
    rerun_at: dict[int | None, datetime | None] = {}
    for series, pk in zip(new, reserve_ids(Series, len(new)), strict=True):
        series.pk = pk
    for pk, result, series, _ in sorted(placed, key=lambda each: each[1].measured_at or each[3]):
        if series.pk in newest:
            rerun_at[series.pk] = result.measured_at
        newest[series.pk] = pk
        if result.status == "ok":
            newest_valid[series.pk] = pk
            if not result.disturbed:
                newest_clean[series.pk] = pk
    newest_valid |= newest_clean
    names = ("id", "shape", "latest_id", "latest_valid_id", "rerun_at", *IDENTITY)
    values = (
        (
            *(series.pk, series.shape, newest[series.pk], newest_valid.get(series.pk)),
            *(rerun_at.get(series.pk), *series.identity),
            *series.configuration.to_columns().values(),
        )
        for series in new
    )
    insert_rows(Series, (*names, *SeriesFields.__struct_fields__), values)


def _add_results(placed: Sequence[_Placed]) -> None:
    names = ("id", "uuid", "series_id", "notes", "received_at", "retracted_at", *_COPIED_COLUMNS)
    copied = attrgetter(*_COPIED_COLUMNS)
    values = (
        (
            *(pk, result.id, series.pk, notes_to_store(result.notes)),
            *(received_at, received_at if result.is_retracted else None),
            *copied(result),
        )
        for pk, result, series, received_at in placed
    )
    insert_rows(Result, names, values)
    payloads = ((pk, result.document, result.samples) for pk, result, _, _ in placed)
    insert_rows(Payload, ("result_id", "document", "samples"), payloads)


def _add(results: Sequence[NewResult]) -> None:
    find_or_add_all(Model, (result.model for result in results if result.public), private=False)
    finder, placed = SeriesFinder(results), []
    for pk, result in zip(reserve_ids(Result, len(results)), results, strict=True):
        series, warning = finder.place(result)
        now = timezone.now()
        placed.append((pk, _as_stored(result, warning, now), series, now))
    new_series = finder.finish()
    continued = {series.pk for _, _, series, _ in placed if series.pk is not None}
    if new_series:
        _add_series(new_series, placed)
    for batch in batches(placed, _RESULTS_PER_INSERT):
        _add_results(batch)
    point_at_newest(continued)


def ingest(results: Sequence[NewResult]) -> list[Receipt]:
    """Stores all of them or none. A result that is stored already is not stored again."""
    receipts, fresh = [], []
    with exclusive_transaction():
        known = stored_hashes(result.id for result in results)
        for result in results:
            receipts.append(Receipt(result.id, created=result.id not in known))
            if result.id not in known:
                fresh.append(result)
            if known.setdefault(result.id, result.content_sha256) != result.content_sha256:
                raise ConflictError(result.id)
        if fresh:
            _add(fresh)
    return receipts


def retract(result: Result, reason: str) -> None:
    """Takes a result off the charts. It stays readable, with the reason."""
    with exclusive_transaction():
        result.status, result.reason = Result.Status.RETRACTED, reason
        result.retracted_at = timezone.now()
        result.save(update_fields=["status", "reason", "retracted_at"])
        point_at_newest([result.series_id])
