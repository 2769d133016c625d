"""What the best options would cost at other rates, for the plot."""

import math
from collections import Counter
from dataclasses import dataclass

from benchmarks_site.analysis.cost import Cost
from benchmarks_site.analysis.sizing import Limit, Sizer
from benchmarks_site.reports.plan.candidates import Candidate
from benchmarks_site.reports.plan.fitting import Fit, fit_all, least_ms
from benchmarks_site.reports.plan.options import total_usd
from benchmarks_site.reports.plan.planner import Plan
from benchmarks_site.reports.plan.query import MAX_RATE_PER_S, MIN_RATE_PER_S

_DECADES, _RATES_PER_DECADE = 2, 4
_CURVES_PER_PRICING = 3
# Only for choosing which curves to simulate.
_ROUGHLY_BUSY = 0.8


@dataclass(frozen=True)
class Curve:
    candidate: Candidate
    pricing: str
    # By rising rate. Where it misses the limit, the total is None.
    points: list[tuple[Fit, float | None]]


def _rough_workers(
    candidate: Candidate, rates_per_s: list[float], limit: Limit
) -> dict[float, int]:
    """At each of the rates at which it might meet the limit."""
    if candidate.service is None:
        return {}
    batch, mean_ms = candidate.row.batch, candidate.service.mean_ms
    alone_ms = least_ms(candidate.row, limit.statistic) or mean_ms
    fill_share = 0.5 if limit.statistic in ("mean", "p50") else 1.5
    return {
        rate_per_s: math.ceil(rate_per_s / batch * mean_ms / 1000 / _ROUGHLY_BUSY)
        for rate_per_s in rates_per_s
        if (batch - 1) / rate_per_s * 1000 * fill_share + alone_ms <= limit.ms
    }


def _chosen(plan: Plan, pricing: str, rates_per_s: list[float]) -> dict[Candidate, Cost]:
    """The plan's own best, then those that look cheapest at the most rates, then its runners-up."""
    query = plan.query
    costs = {f.candidate: c for f in plan.fits for q, c in f.candidate.costs if q.kind == pricing}
    by_id = {row.id: c for c in costs for row in (c.row, *c.loads)}
    ranked = [by_id[option.id] for option in plan.options if option.pricing == pricing]
    wins: Counter[Candidate] = Counter()
    workers = {
        candidate: _rough_workers(candidate, rates_per_s, query.limit) for candidate in costs
    }
    for rate_per_s in rates_per_s:
        hourly = {
            candidate: (workers[candidate][rate_per_s] + query.spares) * cost.value
            for candidate, cost in costs.items()
            if rate_per_s in workers[candidate]
        }
        wins.update(sorted(hourly, key=hourly.__getitem__)[:1])
    chosen = list(dict.fromkeys([*ranked[:1], *(winner for winner, _ in wins.most_common())]))
    for candidate in ranked:
        # Another batch of the same hardware would mostly lie on top of the first.
        if all(candidate.row.hardware != other.row.hardware for other in chosen):
            chosen.append(candidate)
        if len(chosen) >= _CURVES_PER_PRICING:
            break
    return {candidate: costs[candidate] for candidate in chosen[:_CURVES_PER_PRICING]}


def cost_curves(plan: Plan) -> list[Curve]:
    query, steps = plan.query, _DECADES * _RATES_PER_DECADE
    rates = [query.rate_per_s * 10 ** (k / _RATES_PER_DECADE) for k in range(-steps, steps + 1)]
    rates = [rate for rate in rates if MIN_RATE_PER_S <= rate <= MAX_RATE_PER_S]
    kinds = [kind for kind in ("own", "rent") if query.selection.pricing in ("any", kind)]
    chosen = {kind: _chosen(plan, kind, rates) for kind in kinds}
    candidates = dict.fromkeys(candidate for costs in chosen.values() for candidate in costs)
    others = [(c, rate) for c in candidates for rate in rates if rate != query.rate_per_s]
    fits = {
        (fit.candidate, fit.rate_per_s): fit
        for fit in (*plan.fits, *fit_all(others, Sizer(query.limit)))
    }
    curves = []
    for kind, costs in chosen.items():
        for candidate, cost in costs.items():
            along = [fits[candidate, rate] for rate in rates]
            if any(fit.workers for fit in along):
                points = [(f, total_usd(f, cost, query) if f.workers else None) for f in along]
                curves.append(Curve(candidate, kind, points))
    return curves
