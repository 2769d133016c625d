"""Plots a plan's lowest cost against the request rate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from django.urls import reverse

from benchmarks_site.catalog.offers import Pricing
from benchmarks_site.charts import plot_style
from benchmarks_site.charts.plot_style import Figure
from benchmarks_site.core.formatting import figure, plain
from benchmarks_site.core.grouping import group_by
from benchmarks_site.planner.candidates import Candidate
from benchmarks_site.planner.capacity import Fit, fit_all
from benchmarks_site.planner.explanations import basis_of
from benchmarks_site.planner.plan import VERBS, Plan, configuration_of, total_usd
from benchmarks_site.planner.query import MAX_RATE_PER_S, MIN_RATE_PER_S, PlanQuery

_DECADES, _RATES_PER_DECADE = 2, 4


@dataclass(frozen=True)
class Cheapest:
    fit: Fit
    total_usd: float


@dataclass(frozen=True)
class Curve:
    pricing: Pricing
    # By rising rate. Where nothing meets the limit, there is no cheapest.
    points: dict[float, Cheapest | None]


@dataclass
class _Search:
    """Finds the cheapest candidate at one rate and kind of price, without simulating them all."""

    rate_per_s: float
    pricing: Pricing
    # The untried candidates, each with a total that it can't go under. The lowest is last.
    untried: list[tuple[float, Candidate]] = field(default_factory=list)
    best: Cheapest | None = None

    def take(self, count: int) -> list[Candidate]:
        """Returns the next few candidates that could still be cheaper than the best."""
        best_usd = self.best.total_usd if self.best else math.inf
        taken: list[Candidate] = []
        while self.untried and self.untried[-1][0] < best_usd and len(taken) < count:
            taken.append(self.untried.pop()[1])
        return taken


def _fewest_workers(candidate: Candidate, rate_per_s: float) -> int:
    """Returns a number of workers that no simulation or measurement will go under."""
    capacities_per_s = [load.rate_per_s or 0 for load in candidate.loads]
    if candidate.service:
        capacities_per_s.append(candidate.row.batch * 1000 / candidate.service.mean_ms)
    # The nudge is for a rate that was rounded for a command line.
    return math.ceil(rate_per_s / max(capacities_per_s) * (1 - 1e-5))


def _start(plan: Plan, rate_per_s: float, pricing: Pricing) -> _Search:
    floors = [
        (total_usd(c, pricing, _fewest_workers(c, rate_per_s), plan.query, plan.shortlist), c)
        for c in plan.shortlist.candidates
        if pricing in c.limits
    ]
    floors.sort(key=lambda pair: (pair[0], pair[1].row.latency_mean_ms or 0), reverse=True)
    return _Search(rate_per_s, pricing, floors)


def cost_curves(plan: Plan) -> list[Curve]:
    """Returns, for each kind of price, what a plan at each rate would rank first."""
    query, steps = plan.query, _DECADES * _RATES_PER_DECADE
    rates = [query.rate_per_s * 10 ** (k / _RATES_PER_DECADE) for k in range(-steps, steps + 1)]
    rates = [rate for rate in rates if MIN_RATE_PER_S <= rate <= MAX_RATE_PER_S]
    searches = [_start(plan, rate, kind) for kind in plan.shortlist.pricings for rate in rates]
    fits = {(fit.candidate, fit.rate_per_s): fit for fit in plan.fits}
    # The searches advance together, because the simulator steps many queues at once.
    count = 1
    while turns := [(search, each) for search in searches for each in search.take(count)]:
        asked = dict.fromkeys((candidate, search.rate_per_s) for search, candidate in turns)
        new = [pair for pair in asked if pair not in fits]
        fits |= zip(new, fit_all(new, query.limit), strict=True)
        for search, candidate in turns:
            fit = fits[candidate, search.rate_per_s]
            if fit.workers:
                usd = total_usd(candidate, search.pricing, fit.workers, query, plan.shortlist)
                if search.best is None or usd < search.best.total_usd:
                    search.best = Cheapest(fit, usd)
        count *= 2
    curves = [
        Curve(kind, {each.rate_per_s: each.best for each in searches if each.pricing == kind})
        for kind in plan.shortlist.pricings
    ]
    return [curve for curve in curves if any(curve.points.values())]


_SUFFIXES = ("", "k", "M", "B")


def _hover(cheapest: Cheapest, pricing: str, query: PlanQuery) -> str:
    fit, row = cheapest.fit, cheapest.fit.candidate.row
    units = ((fit.workers or 0) + query.spares) * row.units
    cost = f"${figure(cheapest.total_usd)} at {figure(fit.rate_per_s)} requests/s"
    return plot_style.hover(
        f"{VERBS[pricing].capitalize()} {units:,} × {row.hardware}",
        [configuration_of(row), cost],
        [f"{query.limit.statistic} {figure(fit.latency_ms)} ms, {basis_of(fit)}"],
    )


def _in_brief(amount_usd: float) -> str:
    power = min(max(int(math.log10(amount_usd) // 3), 0), len(_SUFFIXES) - 1)
    return f"${plain(amount_usd / 1000**power)}{_SUFFIXES[power]}"


def _ticks(low: float, high: float) -> Figure:
    """Millions written out would not fit the margin."""
    steps = (1, 2, 5) if high - low < 3.5 else (1,)
    values = [s * 10.0**p for p in range(math.floor(low), math.ceil(high)) for s in steps]
    return {"tickvals": values, "ticktext": list(map(_in_brief, values))}


def _line(curve: Curve) -> Figure:
    # A log axis has no place for hardware that costs nothing.
    totals_usd = [(best.total_usd or None) if best else None for best in curve.points.values()]
    stroke = {
        "color": plot_style.INK,
        "width": 1.4,
        "dash": "dash" if curve.pricing == "own" else "solid",
    }
    name = f"Cheapest to {VERBS[curve.pricing]}"
    return plot_style.line(list(curve.points), totals_usd, stroke) | {"name": name, "opacity": 0.6}


def _markers(wins: list[Cheapest], pricing: str, ink: str, query: PlanQuery) -> Figure:
    rows = [win.fit.candidate.row for win in wins]
    return {
        "type": "scatter",
        "mode": "markers",
        "name": plot_style.text(f"{pricing} {plot_style.short_name(rows[0].hardware)}"),
        "x": [win.fit.rate_per_s for win in wins],
        "y": [win.total_usd for win in wins],
        "marker": {
            "color": ink,
            "size": 8,
            "symbol": "circle-open" if pricing == "own" else "circle",
            "line": {"color": ink, "width": 2 if pricing == "own" else 0},
        },
        "customdata": [reverse("result", args=[row.id]) for row in rows],
        "hovertext": [_hover(win, pricing, query) for win in wins],
        "hoverinfo": "text",
    }


def cost_figure(curves: Sequence[Curve], query: PlanQuery) -> Figure | None:
    wins = [
        (curve.pricing, best)
        for curve in curves
        for best in curve.points.values()
        if best and best.total_usd
    ]
    if not wins:
        return None
    totals_usd = [best.total_usd for _, best in wins]
    y_axis = plot_style.log_axis(f"Total over {plain(query.years)} years", totals_usd)
    y_axis |= _ticks(*y_axis["range"])
    dotted = {"color": plot_style.MUTED, "width": 1, "dash": "dot"}
    traces = [plot_style.line([query.rate_per_s] * 2, [10**y for y in y_axis["range"]], dotted)]
    traces += map(_line, curves)
    labels = []
    winners = group_by(wins, lambda win: (win[0], win[1].fit.candidate.row.hardware))
    for index, ((pricing, hardware), group) in enumerate(winners.items()):
        ink = plot_style.colour(index)
        traces.append(markers := _markers([best for _, best in group], pricing, ink, query))
        name = f"{pricing} {plot_style.short_name(hardware)}"
        labels.append(plot_style.label(name, ink, str(index), markers["x"], markers["y"]))
    x_axis = plot_style.log_axis("Requests a second", list(curves[0].points), room=0.02)
    return {"data": traces, "layout": {"xaxis": x_axis, "yaxis": y_axis}, "labels": labels}
