"""Describes one way to meet a demand, with what it costs and when buying pays back.

Answers a plan's query with the options, cheapest first, and why each of the rest lost.
"""

import math
from dataclasses import dataclass
from datetime import date

import msgspec
from django.utils import timezone

from benchmarks_site.catalog.offers import Pricing, instances_needed
from benchmarks_site.charts.chart import Exclusion
from benchmarks_site.charts.cost import COST_CAVEATS, HOURS_PER_YEAR
from benchmarks_site.charts.descriptions import caveats, old_price_tag, software
from benchmarks_site.charts.limits import LIMITS, software_class
from benchmarks_site.core.formatting import figure, plain, usd
from benchmarks_site.planner.candidates import Candidate, Shortlist, gather
from benchmarks_site.planner.capacity import Fit, fit_all
from benchmarks_site.planner.explanations import (
    MEASURED,
    basis_of,
    caveats_of,
    is_unchecked_quantization,
    why_it_lost,
    why_unused,
)
from benchmarks_site.planner.query import PlanQuery
from benchmarks_site.planner.sizing import Limit
from benchmarks_site.results.rows import ResultRow


def payback_month(
    outlay_usd: float, running_usd_per_hour: float, rent_usd_per_hour: float
) -> int | None:
    """The month by whose end it has, counted from 1. None if running it costs the rent or more."""
    saving_usd_per_month = (rent_usd_per_hour - running_usd_per_hour) * HOURS_PER_YEAR / 12
    if saving_usd_per_month <= 0:
        return None
    # Rounded first, so that an exact number of months doesn't tip into the next.
    return max(1, math.ceil(round(outlay_usd / saving_usd_per_month, 9)))


VERBS = {"rent": "rent", "spot": "rent at a spot price", "own": "buy"}


class PlanOption(msgspec.Struct):
    """`id` is the result's, and is listed once for each kind of price that it has.

    A worker is one copy of the configuration. `units` counts the hardware that workers and spares
    need. `instances` of the `offer` are paid for, which may come to more: `paid_units`.
    `payback_month` is when owning overtakes the cheapest rental. It is null for a rental, with no
    rental to overtake, and if it never does; `payback` says which.
    """

    id: str
    hardware: str
    configuration: str
    pricing: str
    units: int
    workers: int
    spares: int
    total_usd: float
    usd_per_million: float
    latency_ms: float
    basis: str
    # The share of their time that the workers are busy.
    utilization: float | None
    rate_per_worker_per_s: float
    simulated_requests: int | None
    measurement_id: str | None
    caveats: dict[str, str]
    upfront_usd: float
    payback_month: int | None
    payback: str | None
    cost_working: list[str]
    price_date: date
    price_is_old: bool
    price_is_assumed: bool
    price_source: str | None
    result: ResultRow
    offer: str | None
    instances: int
    paid_units: int
    limits: list[str]
    software: str | None
    # The share by which each call was taken to last longer than it was timed to.
    margin: float
    cost_caveats: list[str]
    price_text: str | None


def configuration_of(row: ResultRow) -> str:
    return f"{software(row)}, batch {row.batch}"


def tags_of(option: PlanOption, *, with_rate: bool = True) -> list[str]:
    of_price = [old_price_tag(option.pricing)] * option.price_is_old + [
        "assumed price"
    ] * option.price_is_assumed
    of_price += [COST_CAVEATS[code] for code in option.cost_caveats]
    limits = [LIMITS[code].tag for code in option.limits]
    of_result = caveats(option.result, with_rate=with_rate)
    return list(dict.fromkeys([*limits, *option.caveats, *of_result, *of_price]))


def total_usd(
    candidate: Candidate, pricing: Pricing, workers: int, query: PlanQuery, shortlist: Shortlist
) -> float:
    """Returns what so many workers and the spares cost over the plan's years."""
    _, cost = shortlist.hourly_cost(candidate, pricing, workers + query.spares)
    return cost.value * query.years * HOURS_PER_YEAR


def _payback(
    upfront_usd: float, whole_usd: float, rental_usd: float | None, years: float
) -> tuple[int | None, str]:
    if rental_usd is None:
        return None, "no rental meets the limit"
    hours = years * HOURS_PER_YEAR
    month = payback_month(upfront_usd, (whole_usd - upfront_usd) / hours, rental_usd / hours)
    if month is None:
        return None, "never"
    return month, f"month {month:,}" + ", after the plan ends" * (whole_usd > rental_usd)


def to_option(
    fit: Fit, pricing: Pricing, query: PlanQuery, shortlist: Shortlist, rental_usd: float | None
) -> PlanOption:
    """`rental_usd` is the total of the cheapest rental that meets the limit."""
    candidate, row, workers = fit.candidate, fit.candidate.row, fit.workers or 1
    if fit.passed and not candidate.service:
        row = next(load for load in candidate.loads if load.id == fit.passed.id)
    copies = workers + query.spares
    quote, cost = shortlist.hourly_cost(candidate, pricing, copies)
    whole_usd = total_usd(candidate, pricing, workers, query, shortlist)
    instances = instances_needed(quote, copies, row.units)
    units, paid_units = copies * row.units, instances * quote.units
    millions = query.rate_per_s * query.years * HOURS_PER_YEAR * 3600 / 1e6
    spares = f", with {query.spares:,} spare," if query.spares else ""
    upfront_usd, month, payback = 0.0, None, None
    if quote.kind == "own":
        upfront_usd = shortlist.upfront_usd(candidate, copies)
        month, payback = _payback(upfront_usd, whole_usd, rental_usd, query.years)
    return PlanOption(
        id=row.id,
        hardware=row.hardware,
        configuration=configuration_of(row),
        pricing=quote.kind,
        units=units,
        workers=workers,
        spares=query.spares,
        total_usd=whole_usd,
        usd_per_million=whole_usd / millions,
        latency_ms=fit.latency_ms,
        basis=basis_of(fit),
        utilization=fit.busy_share,
        rate_per_worker_per_s=query.rate_per_s / workers,
        simulated_requests=None if fit.passed else fit.simulated_requests,
        measurement_id=fit.passed.id if fit.passed else None,
        caveats=caveats_of(fit, quote, units, paid_units, query.limit),
        upfront_usd=upfront_usd,
        payback_month=month,
        payback=payback,
        cost_working=[
            *cost.working,
            f"{usd(cost.value)}/h{spares} × {plain(query.years)} years × 8,760 h = "
            f"{usd(whole_usd)}",
            f"{usd(whole_usd)} ÷ {figure(millions)} million requests = "
            f"{usd(whole_usd / millions)} per million",
        ],
        price_date=quote.date,
        price_is_old=quote.is_old(timezone.localdate()),
        price_is_assumed=quote.assumed,
        price_source=quote.source or None,
        result=row,
        offer=quote.offer_name or None,
        instances=instances,
        paid_units=paid_units,
        limits=candidate.limits[pricing],
        software=software_class(row),
        margin=0 if fit.passed else candidate.margin,
        cost_caveats=cost.caveats,
        price_text=cost.price_text,
    )


class NearestMiss(msgspec.Struct):
    """`latency_ms` is the least that it reaches, with any number of units."""

    id: str
    hardware: str
    configuration: str
    latency_ms: float
    basis: str

    @property
    def is_measured(self) -> bool:
        return self.basis == MEASURED


@dataclass(frozen=True)
class Plan:
    query: PlanQuery
    options: list[PlanOption]
    rejected: list[Exclusion]
    # Only when there is no option.
    nearest_miss: NearestMiss | None
    shortlist: Shortlist
    fits: list[Fit]


def _rank(option: PlanOption) -> tuple[float, bool, float, str]:
    """At one cost, an option that risks no accuracy comes before a faster one that does."""
    return option.total_usd, is_unchecked_quantization(option.result), option.latency_ms, option.id


def _losers(fit: Fit, limit: Limit) -> list[Exclusion]:
    candidate = fit.candidate
    losers = [
        Exclusion(load, why_unused(load, fit, limit))
        for load in candidate.loads
        if not (fit.passed and fit.passed.id == load.id)
    ]
    if candidate.service and not fit.workers:
        losers.append(Exclusion(candidate.row, why_it_lost(fit, limit)))
    return losers


def _nearest_miss(fits: list[Fit], limit: Limit) -> NearestMiss | None:
    slow = [fit for fit in fits if limit.ms < fit.latency_ms < math.inf]
    if not slow:
        return None
    fit = min(slow, key=lambda fit: fit.latency_ms)
    row = fit.candidate.row
    return NearestMiss(row.id, row.hardware, configuration_of(row), fit.latency_ms, basis_of(fit))


def build_plan(query: PlanQuery) -> Plan:
    shortlist = gather(query.selection)
    fits = fit_all([(each, query.rate_per_s) for each in shortlist.candidates], query.limit)
    rentals_usd = [
        total_usd(fit.candidate, "rent", fit.workers, query, shortlist)
        for fit in fits
        if fit.workers and "rent" in fit.candidate.limits
    ]
    rental_usd = min(rentals_usd, default=None)
    wanted = [fit for fit in fits if shortlist.is_wanted(fit.candidate)]
    options = [
        to_option(fit, pricing, query, shortlist, rental_usd)
        for fit in wanted
        for pricing in shortlist.pricings
        if fit.workers and pricing in fit.candidate.limits
    ]
    options.sort(key=_rank)
    rejected = [loser for fit in wanted for loser in _losers(fit, query.limit)]
    miss = None if options else _nearest_miss(wanted, query.limit)
    return Plan(query, options, rejected + shortlist.excluded, miss, shortlist, wanted)


METHOD = (
    "Requests arrive at random (Poisson), wait for a full batch, and share one queue. Rented "
    "instances are paid for whole and for every hour, busy or not. Each owned copy has a host of "
    "its own, and draws its full power for every hour. Spares cost the same as the rest."
)
_ONLY_DISTURBED = (
    "Don't act on this plan: other work disturbed every timing that it rests on, so it may ask for "
    "far too much. Time the model again on a quiet machine."
)
_NOTHING_QUALIFIES = (
    "No result here is sound enough to act on, so the plan ranks what there is. Each option's "
    "notes say what is wrong with it."
)


def comparison_notes(plan: Plan) -> list[str]:
    """Returns what a reader should know of which results took part."""
    if any("disturbed" in option.limits for option in plan.options):
        return [_ONLY_DISTURBED]
    if plan.shortlist.nothing_qualifies:
        return [_NOTHING_QUALIFIES]
    if count := plan.shortlist.set_aside_count:
        were = "configuration is" if count == 1 else "configurations are"
        return [
            f"{count:,} {were} set aside at one price or both, for a disturbed timing, "
            "discontinued hardware, an old price, an unknown precision, an incomplete cost or "
            "being an estimate."
        ]
    if any(option.limits for option in plan.options):
        return ["Every result takes part, even those that are not sound enough to act on."]
    return []


def demand(query: PlanQuery) -> str:
    return (
        f"{plain(query.rate_per_s)} requests/s with a {query.limit.statistic} latency within "
        f"{plain(query.limit.ms)} ms"
    )


def why_empty(plan: Plan) -> str:
    if miss := plan.nearest_miss:
        return (
            f"Nothing meets the limit. The nearest miss is {miss.hardware} "
            f"({miss.configuration}), at {figure(miss.latency_ms)} ms."
        )
    if plan.rejected:
        floor = plan.query.selection.min_top1
        return (
            "Nothing meets the limit: no result has both a price and a timing that a plan can use"
            + (f", with a top-1 accuracy of at least {floor:g}." if floor else ".")
        )
    if plan.shortlist.hidden_count:
        return "The filters hide every result."
    return f"{plan.query.selection.model.label} has no results yet."
