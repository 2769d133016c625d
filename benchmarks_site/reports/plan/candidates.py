"""Gathers the configurations that a plan chooses among, with their prices and measurements."""

from dataclasses import dataclass, field, replace
from operator import attrgetter

import msgspec

from benchmarks_site.analysis.cost import Cost, UnknownCostError
from benchmarks_site.analysis.offers import Quote
from benchmarks_site.analysis.pools import Service
from benchmarks_site.catalog.bulk import batches
from benchmarks_site.fleet.pricing import PriceBook
from benchmarks_site.reports.chart import (
    Current,
    Exclusion,
    current_results,
    is_hidden,
    reason_to_exclude,
)
from benchmarks_site.reports.costing import Costing
from benchmarks_site.reports.grouping import group_by
from benchmarks_site.reports.query import ChartQuery
from benchmarks_site.results.models import Payload, Result
from benchmarks_site.results.packing import unpack_samples
from benchmarks_site.results.rows import ResultRow

_CONFIGURATION = attrgetter(
    *("owner_id", "unit.device_id", "unit.hardware_id", "row.shape", "row.variant", "row.units"),
    *("row.runtime", "row.precision", "row.batch", "row.suite", "row.timing_scope", "row.options"),
)
_IN_FLIGHT = "Timed with several calls in flight, which doesn't tell how long one takes alone"


@dataclass(eq=False)
class Candidate:
    """A configuration. One copy of it, with all of the result's units, is a worker."""

    result: Current
    # For one worker, by the hour.
    costs: list[tuple[Quote, Cost]]
    # The latest result at each rate, newest first.
    loads: list[ResultRow]
    # None if it was timed only under load.
    service: Service | None = None

    @property
    def row(self) -> ResultRow:
        return self.result.row


@dataclass
class Field:
    book: PriceBook
    candidates: list[Candidate] = field(default_factory=list)
    excluded: list[Exclusion] = field(default_factory=list)
    hidden_count: int = 0


def _reason_to_skip(row: ResultRow, query: ChartQuery, *, has_twin: bool) -> str | None:
    if row.scenario == "load":
        if not row.rate_per_s:
            return "Timed under load, at a rate that was not stated"
        # That it could not keep up is evidence too, and its twin answers for its accuracy.
        status = Result.Status.OK if row.status == Result.Status.INVALID else row.status
        as_if = msgspec.structs.replace(row, status=status, latency_mean_ms=1)
        floor = None if has_twin else query.min_top1
        return reason_to_exclude(as_if, replace(query, scenario="load", min_top1=floor))
    if row.scenario == "async" and row.status == Result.Status.OK:
        return _IN_FLIGHT
    return reason_to_exclude(row, query)


def _read_services(candidates: list[Candidate]) -> None:
    timed = {c.result.pk: c for c in candidates if c.row.scenario == "sync"}
    ids = [pk for pk, candidate in timed.items() if candidate.result.sample_count]
    for batch in batches(ids):
        payloads = Payload.objects.filter(pk__in=batch)
        for pk, samples in payloads.values_list("pk", "samples").iterator(chunk_size=20):
            timed[pk].service = Service(unpack_samples(samples))
    for candidate in timed.values():
        candidate.service = candidate.service or Service([candidate.row.latency_mean_ms or 0])


def _enter(found: Field, costing: Costing, result: Current, loads: list[ResultRow]) -> None:
    try:
        costs = costing.of(result.row, result.unit)
    except UnknownCostError as error:
        rows = {row.id: row for row in (result.row, *loads)}.values()
        found.excluded += [Exclusion(unpriced, str(error)) for unpriced in rows]
    else:
        found.candidates.append(Candidate(result, [(q, c) for q, c in costs if q], loads))


def gather(query: ChartQuery) -> Field:
    results = sorted(current_results(query.model), key=attrgetter("row.measured_at", "pk"))[::-1]
    shown = [result for result in results if not is_hidden(result.row, query)]
    book = PriceBook(result.unit.hardware_id for result in results)
    found = Field(book, hidden_count=len(results) - len(shown))
    # Owning is compared with renting even when only owning is asked for.
    pricing = "rent" if query.pricing == "rent" else "any"
    costing = Costing(book, "usd_per_hour", pricing, query.assumptions)
    for group in group_by(shown, _CONFIGURATION).values():
        timed: list[Current] = []
        loads: dict[float | None, Current] = {}
        for result in sorted(group, key=lambda result: result.row.scenario == "load"):
            row = result.row
            if reason := _reason_to_skip(row, query, has_twin=bool(timed)):
                found.excluded.append(Exclusion(row, reason))
            elif row.scenario == "sync":
                timed.append(result)
            elif loads.setdefault(row.rate_per_s, result) is not result:
                found.excluded.append(Exclusion(row, "A later result at this rate replaces it"))
        for result in timed or list(loads.values())[:1]:
            _enter(found, costing, result, [load.row for load in loads.values()])
    _read_services(found.candidates)
    return found
