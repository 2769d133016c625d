"""Gathers the configurations that a plan chooses among, with their prices and measurements."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from operator import attrgetter

import msgspec

from benchmarks_site.catalog.offers import Pricing, Quote
from benchmarks_site.charts.chart import (
    Current,
    Exclusion,
    Reason,
    current_results,
    is_hidden,
    reason_to_exclude,
)
from benchmarks_site.charts.cost import Cost
from benchmarks_site.charts.limits import (
    explain_limits,
    handicaps_by_hardware,
    limits_of,
    tolerated_limits,
)
from benchmarks_site.charts.query import ChartQuery
from benchmarks_site.charts.result_cost import Costing, NoPriceError, pricings_of
from benchmarks_site.core.bulk import batches
from benchmarks_site.core.grouping import group_by
from benchmarks_site.fleet.prices import PriceBook
from benchmarks_site.planner.queueing import (
    MEAN_ONLY_MARGIN,
    UNTIMED_PAUSES_MARGIN,
    Service,
    service_with_pauses,
)
from benchmarks_site.results.documents import unpack_paused_calls, unpack_samples
from benchmarks_site.results.models import Payload, Result
from benchmarks_site.results.rows import ResultRow

_CONFIGURATION = attrgetter(
    *("owner_id", "unit.device_id", "unit.hardware_id", "row.shape", "row.variant", "row.units"),
    *("row.runtime", "row.precision", "row.batch", "row.suite", "row.timing_scope", "row.options"),
)
_IN_FLIGHT = Reason(
    "Timed with several calls in flight, which doesn't tell how long one takes alone"
)
_REPLACED = Reason("A later result at this rate replaces it")


@dataclass(eq=False)
class Candidate:
    """A configuration. One copy of it, with all of the result's units, is a worker."""

    result: Current
    # For each kind of price at which it takes part, the limits on it there.
    limits: dict[Pricing, list[str]]
    # The latest result at each rate, newest first.
    loads: list[ResultRow]
    # None if it was timed only under load.
    service: Service | None = None
    # The share by which its calls are taken to last longer than they were timed to.
    margin: float = 0
    # Why its hardware has not been seen at its best, if it has not.
    handicaps: list[str] = field(default_factory=list)
    # For each load result that is older than the ordinary one, the mean latency of the ordinary
    # result that stood at its time. It is None where there was none.
    earlier_means_ms: dict[str, float | None] = field(default_factory=dict)

    @property
    def row(self) -> ResultRow:
        return self.result.row

    @property
    def rows(self) -> list[ResultRow]:
        return list({row.id: row for row in (self.row, *self.loads)}.values())


@dataclass
class Shortlist:
    """The candidates of a plan, with their prices, and the results that are not among them."""

    # The kinds of price that were asked for. A candidate may also have a rental to compare with.
    pricings: tuple[Pricing, ...]
    hourly: Costing
    upfront: Costing
    candidates: list[Candidate] = field(default_factory=list)
    excluded: list[Exclusion] = field(default_factory=list)
    hidden_count: int = 0
    # How many candidates a limit keeps out at some price that was asked for.
    set_aside_count: int = 0
    # True if only sound candidates were to take part, but there are none, so that all do.
    nothing_qualifies: bool = False

    def hourly_cost(
        self, candidate: Candidate, pricing: Pricing, copies: int
    ) -> tuple[Quote, Cost]:
        """Returns the cheapest offer for so many copies, and what they cost together."""
        costs = self.hourly.of(candidate.row, candidate.result.unit, copies)
        return next((quote, cost) for quote, cost in costs if quote and quote.kind == pricing)

    def upfront_usd(self, candidate: Candidate, copies: int) -> float:
        [(_, outlay)] = self.upfront.of(candidate.row, candidate.result.unit, copies)
        return outlay.value

    def is_wanted(self, candidate: Candidate) -> bool:
        return any(pricing in candidate.limits for pricing in self.pricings)


def _reason_to_skip(result: Current, query: ChartQuery, *, has_twin: bool) -> Reason | None:
    row = result.row
    if row.scenario == "load":
        if row.disturbed:
            return Reason("Other work disturbed it, so it does not show what the unit can serve")
        if not row.rate_per_s:
            return Reason("Timed under load, at a rate that was not stated")
        # That it could not keep up is evidence too, and its twin answers for its accuracy.
        status = Result.Status.OK if row.status == Result.Status.INVALID else row.status
        as_if = msgspec.structs.replace(row, status=status, latency_mean_ms=1)
        floor = None if has_twin else query.min_top1
        return reason_to_exclude(as_if, replace(query, scenario="load", min_top1=floor))
    if row.scenario == "async" and row.status == Result.Status.OK:
        return _IN_FLIGHT
    return result.reason_to_exclude(query)


def _read_services(candidates: list[Candidate]) -> None:
    timed = {c.result.pk: c for c in candidates if c.row.scenario == "sync"}
    ids = [pk for pk, candidate in timed.items() if candidate.result.sample_count]
    for batch in batches(ids):
        payloads = Payload.objects.filter(pk__in=batch)
        stored = payloads.values_list("pk", "samples", "document").iterator(chunk_size=20)
        for pk, samples, document in stored:
            candidate, samples_ms = timed[pk], unpack_samples(samples)
            if paused_calls := unpack_paused_calls(document):
                candidate.service = service_with_pauses(samples_ms, paused_calls)
            else:
                # Our runner's samples are back to back. Someone else's are taken as they are.
                if candidate.row.origin == Result.Origin.MEASURED:
                    candidate.margin = UNTIMED_PAUSES_MARGIN
                candidate.service = Service(samples_ms * (1 + candidate.margin))
    for candidate in timed.values():
        if not candidate.service:
            candidate.margin = MEAN_ONLY_MARGIN
            candidate.service = Service(
                [(candidate.row.latency_mean_ms or 0) * (1 + candidate.margin)]
            )


def _read_earlier_means(candidate: Candidate) -> None:
    if candidate.row.scenario != "sync" or not candidate.loads:
        return
    history = Result.objects.filter(
        series__results=candidate.result.pk, status=Result.Status.OK, disturbed=False
    )
    means_ms = history.order_by("-measured_at", "-pk").values_list("latency_mean_ms", flat=True)
    for load in candidate.loads:
        if load.measured_at < candidate.row.measured_at:
            at_the_time = means_ms.filter(measured_at__lte=load.measured_at)
            candidate.earlier_means_ms[load.id] = at_the_time.first()


def _enter(found: Shortlist, candidate: Candidate, pricing: str) -> None:
    row, unit = candidate.row, candidate.result.unit
    with suppress(NoPriceError):
        candidate.limits = {
            quote.kind: limits_of(row, unit.availability, quote, cost, found.hourly.today)
            for quote, cost in found.hourly.of(row, unit)
            if quote
        }
    if not found.is_wanted(candidate):
        reason = Reason(str(NoPriceError(pricing)))
        found.excluded += [Exclusion(each, reason, lacks_price=True) for each in candidate.rows]
    found.candidates.append(candidate)


def _set_aside_the_limited(found: Shortlist, compare: str) -> None:
    wanted = [c.limits[p] for c in found.candidates for p in found.pricings if p in c.limits]
    tolerance = tolerated_limits(compare, wanted)
    found.nothing_qualifies = tolerance.nothing_qualifies
    for candidate in found.candidates:
        limited = {p: codes for p, codes in candidate.limits.items() if not tolerance.allows(codes)}
        candidate.limits = {p: codes for p, codes in candidate.limits.items() if p not in limited}
        codes = [code for pricing in found.pricings for code in limited.get(pricing, [])]
        found.set_aside_count += bool(codes)
        if codes and not found.is_wanted(candidate):
            reason = Reason(
                "Not sound enough to recommend", explain_limits(list(dict.fromkeys(codes)))
            )
            found.excluded += [Exclusion(row, reason) for row in candidate.rows]


def gather(query: ChartQuery) -> Shortlist:
    results = sorted(current_results(query.model), key=attrgetter("row.measured_at", "pk"))[::-1]
    shown = [result for result in results if not is_hidden(result.row, query)]
    book = PriceBook(
        (result.unit.hardware_id for result in results), include_private=query.model.is_private
    )
    # Owning is compared with renting even when only owning is asked for.
    priced = "any" if query.pricing == "own" else query.pricing
    found = Shortlist(
        pricings_of(query.pricing),
        hourly=Costing(book, "usd_per_hour", priced, query.assumptions),
        upfront=Costing(book, "purchase_usd", "own", query.assumptions),
        hidden_count=len(results) - len(shown),
    )
    handicaps = handicaps_by_hardware(
        result.row for result in results if not reason_to_exclude(result.row, query)
    )
    for group in group_by(shown, _CONFIGURATION).values():
        timed: list[Current] = []
        loads: dict[float | None, Current] = {}
        for result in sorted(group, key=lambda result: result.row.scenario == "load"):
            row = result.row
            if reason := _reason_to_skip(result, query, has_twin=bool(timed)):
                found.excluded.append(Exclusion(row, reason))
            elif row.scenario == "sync":
                timed.append(result)
            elif loads.setdefault(row.rate_per_s, result) is not result:
                found.excluded.append(Exclusion(row, _REPLACED))
        for result in timed or list(loads.values())[:1]:
            candidate = Candidate(result, {}, [load.row for load in loads.values()])
            candidate.handicaps = handicaps.get(result.row.hardware, [])
            _read_earlier_means(candidate)
            _enter(found, candidate, query.pricing)
    _set_aside_the_limited(found, query.compare)
    found.candidates = [candidate for candidate in found.candidates if candidate.limits]
    _read_services(found.candidates)
    return found
