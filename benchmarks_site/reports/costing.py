"""Joins a stored result to its prices."""

from dataclasses import replace

from django.utils import timezone

from benchmarks_site.analysis.cost import (
    Assumptions,
    Cost,
    CostAxis,
    UnknownCostError,
    Usage,
    energy_cost,
    money_cost,
)
from benchmarks_site.analysis.digits import figure
from benchmarks_site.analysis.offers import Pricing, Quote
from benchmarks_site.fleet.pricing import PRICINGS, PriceBook
from benchmarks_site.results import mlperf
from benchmarks_site.results.models import Result, Series
from runners.protocol import MAX_FIGURE, MIN_FIGURE

_NO_PRICE = {"rent": "No rental price", "own": "No purchase price"}


def _submitted_energy(series: Series) -> Cost | None:
    try:
        query_mj = float(mlperf.entry_of(series.options).mj_per_query)
    except ValueError:
        return None
    if not MIN_FIGURE <= query_mj <= MAX_FIGURE:
        return None
    joules = query_mj / 1000 / series.batch
    working = (
        f"{figure(query_mj)} mJ a query, measured (system) ÷ {series.batch} = {figure(joules)} J"
    )
    return Cost(joules, (working,))


def costs_of(
    result: Result, book: PriceBook, axis: CostAxis, pricing: str, assumed: Assumptions
) -> list[tuple[Quote | None, Cost]]:
    """One cost for each kind of price that applies. Raises UnknownCostError if there is none."""
    series = result.series
    usage = Usage(
        hardware_kind=series.hardware.kind,
        units=series.units,
        throughput_per_s=result.throughput_per_s,
        power_w=result.power_w,
        power_scope=result.power_scope,
        rated_power_w=series.hardware.rated_power_w,
    )
    if series.suite == mlperf.SUITE:
        if axis == "joules" and (cost := _submitted_energy(series)):
            return [(None, cost)]
        # Its rules allow no stand-in for the measured power of the whole system.
        power_w = result.power_w if result.power_scope == "system" else None
        usage = replace(usage, power_w=power_w, rated_power_w=None)
    if axis == "joules":
        return [(None, energy_cost(usage))]
    if axis == "purchase_usd" and pricing == "any":
        pricing = "own"
    kinds: list[Pricing] = [kind for kind in PRICINGS if pricing in ("any", kind)]
    quotes = list(
        filter(None, (book.quote(k, series.hardware_id, series.device_id) for k in kinds))
    )
    if not quotes:
        raise UnknownCostError(f"{_NO_PRICE.get(pricing, 'No price')} is known for this hardware")
    today = timezone.now().date()
    return [(quote, money_cost(axis, quote, usage, assumed, today)) for quote in quotes]
