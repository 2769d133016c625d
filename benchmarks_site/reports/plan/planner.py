"""Answers a plan's query: the options, cheapest first, and why each of the rest lost."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from benchmarks_site.analysis.sizing import LONG, LONGEST, Limit, Sizer
from benchmarks_site.reports.chart import Exclusion
from benchmarks_site.reports.plan.candidates import Candidate, gather
from benchmarks_site.reports.plan.explaining import basis_of, why_it_lost, why_unused
from benchmarks_site.reports.plan.fitting import Fit, fit_all
from benchmarks_site.reports.plan.options import PlanOption, configuration_of, to_option, total_usd
from benchmarks_site.reports.plan.query import PlanQuery

# How many of the cheapest options of each kind of price get a long run, and in how many rounds:
# a long run may raise an option's cost, and let another take its place.
_LEADERS = (2, 1, 1)
_FEW_CANDIDATES = 3


class NearestMiss(msgspec.Struct):
    """`latency_ms` is the least that it reaches, with any number of units."""

    id: str
    hardware: str
    configuration: str
    latency_ms: float
    basis: str


@dataclass(frozen=True)
class Plan:
    query: PlanQuery
    options: list[PlanOption]
    rejected: list[Exclusion]
    # Only when there is no option.
    nearest_miss: NearestMiss | None
    hidden_count: int
    fits: list[Fit]


def _by_cost(fits: Iterable[Fit], kind: str, query: PlanQuery) -> list[tuple[float, Fit]]:
    totals = [
        (total_usd(fit, cost, query), fit)
        for fit in fits
        for quote, cost in fit.candidate.costs
        if fit.workers and quote.kind == kind
    ]
    return sorted(totals, key=lambda pair: (pair[0], pair[1].latency_ms))


def _fits(candidates: list[Candidate], query: PlanQuery) -> list[Fit]:
    short = Sizer(query.limit)
    long = Sizer(query.limit, LONGEST if len(candidates) <= _FEW_CANDIDATES else LONG)
    asked = [(candidate, query.rate_per_s) for candidate in candidates]
    fits = dict(zip(candidates, fit_all(asked, short), strict=True))
    for count in _LEADERS:
        leaders = {
            fit.candidate: fit.simulated_workers or 1
            for kind in ("rent", "own")
            for _, fit in _by_cost(fits.values(), kind, query)[:count]
            if fit.simulated_requests != long.requests
        }
        asked = [(candidate, query.rate_per_s) for candidate in leaders]
        fits |= zip(leaders, fit_all(asked, long, list(leaders.values())), strict=True)
    return list(fits.values())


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
    found = gather(query.selection)
    fits = _fits(found.candidates, query)
    rental_usd = next((usd for usd, _ in _by_cost(fits, "rent", query)), None)
    options, rejected, wanted = [], [], []
    for fit in fits:
        costs = [c for c in fit.candidate.costs if query.selection.pricing in ("any", c[0].kind)]
        if not costs:
            rows = {row.id: row for row in (fit.candidate.row, *fit.candidate.loads)}.values()
            rejected += [
                Exclusion(row, "No purchase price is known for this hardware") for row in rows
            ]
            continue
        wanted.append(fit)
        rejected += _losers(fit, query.limit)
        if fit.workers:
            options += [to_option(fit, *cost, query, found.book, rental_usd) for cost in costs]
    options.sort(key=lambda option: (option.total_usd, option.latency_ms, option.id))
    miss = None if options else _nearest_miss(wanted, query.limit)
    return Plan(query, options, rejected + found.excluded, miss, found.hidden_count, wanted)
