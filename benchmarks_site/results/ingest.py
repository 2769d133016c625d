"""The one way that results get into the database, and the one way that they change."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

import msgspec
from django.utils import timezone

from benchmarks_site.catalog.lookup import find_or_add_all
from benchmarks_site.catalog.models import Model
from benchmarks_site.core.bulk import batches, insert_rows, reserve_ids
from benchmarks_site.core.database import exclusive_transaction
from benchmarks_site.core.errors import RequestError
from benchmarks_site.fleet.models import Owner
from benchmarks_site.results.documents import Decoded
from benchmarks_site.results.evaluation import (
    SHAPE_ASSUMED,
    Configuration,
    Findings,
    Prepared,
    prepare,
)
from benchmarks_site.results.models import Payload, Result, Series
from benchmarks_site.results.series import IDENTITY, SeriesFinder, Slot, point_at_newest

_RESULTS_PER_INSERT = 2000


class ConflictError(RequestError):
    status_code = 409

    def __init__(self, result_id: str) -> None:
        super().__init__(f"id {result_id} already belongs to a result with other content")
        self.result_id = result_id


@dataclass(frozen=True)
class Submission:
    decoded: Decoded
    owner: Owner
    origin: Result.Origin
    shipped: bool = False
    # When the job that it answers was handed out, by the site's clock.
    not_before: datetime | None = None
    # When it first reached the site, if it has been waiting since.
    arrived_at: datetime | None = None
    # Whether its model is to be public, if the name is new. A known model never changes.
    public: bool = False


class Arrival(msgspec.Struct, gc=False):
    """A submission whose arithmetic is done."""

    result: Prepared
    owner_id: int
    shipped: bool = False
    not_before: datetime | None = None
    arrived_at: datetime | None = None
    is_retracted: bool = False
    public: bool = False


@dataclass(frozen=True, slots=True)
class Receipt:
    id: str
    created: bool


class _Row(msgspec.Struct, gc=False):
    """A new result, with what storing decides about it."""

    pk: int
    arrival: Arrival
    slot: Slot
    warning: str | None
    received_at: datetime
    measured_at: datetime


def stored_hashes(ids: Iterable[str]) -> dict[str, str]:
    """The hash of the content of each result that is stored already, by its id."""
    found = (Result.objects.filter(uuid__in=batch) for batch in batches(ids))
    return {
        str(key): sha256
        for results in found
        for key, sha256 in results.values_list("uuid", "content_sha256")
    }


def _measured_at(arrival: Arrival, received_at: datetime) -> datetime:
    moment = arrival.arrived_at or received_at
    if arrival.result.measured_at:
        # A device whose clock runs ahead must not stay "latest" for years.
        moment = min(arrival.result.measured_at, moment)
    # A board with no battery wakes up in the past, and would never be "latest".
    return max(moment, arrival.not_before) if arrival.not_before else moment


def _add_series(new: Sequence[Slot], rows: Sequence[_Row]) -> None:
    """All the results of a new series are here, so it can point at its newest from the start."""
    newest: dict[int | None, int] = {}
    newest_valid: dict[int | None, int] = {}
    newest_clean: dict[int | None, int] = {}
    rerun_at: dict[int | None, datetime] = {}
    for slot, pk in zip(new, reserve_ids(Series, len(new)), strict=True):
        slot.pk = pk
    for row in sorted(rows, key=lambda row: row.measured_at):
        if row.slot.pk in newest:
            rerun_at[row.slot.pk] = row.measured_at
        newest[row.slot.pk] = row.pk
        if row.arrival.result.findings.status == "ok" and not row.arrival.is_retracted:
            newest_valid[row.slot.pk] = row.pk
            if not row.arrival.result.findings.disturbed:
                newest_clean[row.slot.pk] = row.pk
    newest_valid |= newest_clean
    names = ("id", "shape", "latest_id", "latest_valid_id", "rerun_at", *IDENTITY)
    values = (
        (
            *(slot.pk, slot.shape, newest[slot.pk], newest_valid.get(slot.pk)),
            *(rerun_at.get(slot.pk), *slot.identity),
            *msgspec.structs.astuple(slot.configuration),
        )
        for slot in new
    )
    insert_rows(Series, (*names, *Configuration.__struct_fields__), values)


def _result_values(rows: Iterable[_Row]) -> Iterator[tuple[object, ...]]:
    for row in rows:
        arrival, result = row.arrival, row.arrival.result
        assumed = [SHAPE_ASSUMED] if result.shape is None else []
        # An export that is imported again brings the server's own labels with it.
        findings = msgspec.structs.replace(
            result.findings,
            notes=list(dict.fromkeys([*result.findings.notes, *assumed])),
            warnings=list(dict.fromkeys([*result.findings.warnings, *filter(None, [row.warning])])),
        )
        if arrival.is_retracted:
            findings.status = "retracted"
            findings.reason = findings.reason or "Retracted before it was imported."
        yield (
            *(row.pk, result.id, result.sha256, row.slot.pk, result.origin, arrival.shipped),
            *(row.measured_at, row.received_at, row.received_at if arrival.is_retracted else None),
            *msgspec.structs.astuple(findings),
        )


def _add_results(rows: Sequence[_Row]) -> None:
    names = (
        *("id", "uuid", "content_sha256", "series_id", "origin", "shipped"),
        *("measured_at", "received_at", "retracted_at"),
        *Findings.__struct_fields__,
    )
    insert_rows(Result, names, _result_values(rows))
    payloads = ((row.pk, row.arrival.result.document, row.arrival.result.samples) for row in rows)
    insert_rows(Payload, ("result_id", "document", "samples"), payloads)


def _add(arrivals: Sequence[Arrival]) -> None:
    find_or_add_all(Model, (a.result.model for a in arrivals if a.public), private=False)
    finder, rows = SeriesFinder([arrival.result for arrival in arrivals]), []
    for pk, arrival in zip(reserve_ids(Result, len(arrivals)), arrivals, strict=True):
        slot, warning = finder.place(arrival.result, arrival.owner_id)
        now = timezone.now()
        rows.append(_Row(pk, arrival, slot, warning, now, _measured_at(arrival, now)))
    new_series = finder.finish()
    continued = {row.slot.pk for row in rows if row.slot.pk is not None}
    if new_series:
        _add_series(new_series, rows)
    for done in range(0, len(rows), _RESULTS_PER_INSERT):
        _add_results(rows[done : done + _RESULTS_PER_INSERT])
    point_at_newest(continued)


def store(arrivals: Sequence[Arrival], hashes: dict[str, str]) -> list[Receipt]:
    """Call in the exclusive transaction in which `stored_hashes` gave `hashes`."""
    receipts, fresh, known = [], [], dict(hashes)
    for arrival in arrivals:
        result = arrival.result
        receipts.append(Receipt(result.id, created=result.id not in known))
        if result.id not in known:
            fresh.append(arrival)
        if known.setdefault(result.id, result.sha256) != result.sha256:
            raise ConflictError(result.id)
    if fresh:
        _add(fresh)
    return receipts


def ingest(submissions: Sequence[Submission]) -> list[Receipt]:
    """Stores all of them or none. A result that is stored already is not stored again."""
    # The arithmetic is done before other writers are made to wait.
    arrivals = [
        Arrival(
            prepare(s.decoded, s.origin),
            s.owner.pk,
            s.shipped,
            s.not_before,
            s.arrived_at,
            public=s.public,
        )
        for s in submissions
    ]
    with exclusive_transaction():
        return store(arrivals, stored_hashes(arrival.result.id for arrival in arrivals))


def retract(result: Result, reason: str) -> None:
    """Takes a result off the charts. It stays readable, with the reason."""
    with exclusive_transaction():
        result.status, result.reason = Result.Status.RETRACTED, reason
        result.retracted_at = timezone.now()
        result.save(update_fields=["status", "reason", "retracted_at"])
        point_at_newest([result.series_id])
