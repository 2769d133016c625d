"""Describes one way to meet a demand, with what it costs and when buying pays back."""

import math
from datetime import date

import msgspec
from django.utils import timezone

from benchmarks_site.catalog.offers import Pricing, instances_needed
from benchmarks_site.charts.cost import COST_CAVEATS, HOURS_PER_YEAR
from benchmarks_site.charts.descriptions import caveats, old_price_tag, software
from benchmarks_site.charts.limits import LIMITS, software_class
from benchmarks_site.core.formatting import figure, plain, usd
from benchmarks_site.planner.candidates import Candidate, Shortlist
from benchmarks_site.planner.capacity import Fit
from benchmarks_site.planner.explanations import basis_of, caveats_of
from benchmarks_site.planner.query import PlanQuery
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
