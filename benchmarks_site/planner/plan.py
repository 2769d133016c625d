"""Answers a plan's query with the options, cheapest first, and why each of the rest lost."""

import math
from dataclasses import dataclass

import msgspec

from benchmarks_site.charts.chart import Exclusion
from benchmarks_site.core.formatting import figure, plain
from benchmarks_site.planner.candidates import Shortlist, gather
from benchmarks_site.planner.capacity import Fit, fit_all
from benchmarks_site.planner.explanations import (
    MEASURED,
    basis_of,
    is_unchecked_quantization,
    why_it_lost,
    why_unused,
)
from benchmarks_site.planner.options import PlanOption, configuration_of, to_option, total_usd
from benchmarks_site.planner.query import PlanQuery
from benchmarks_site.planner.sizing import Limit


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
