"""Joins a stored result to its prices."""

from functools import cache
from typing import NamedTuple, cast

from django.utils import timezone

from benchmarks_site.catalog.offers import Pricing, Quote, cheapest_offer
from benchmarks_site.charts.cost import (
    Assumptions,
    Cost,
    CostAxis,
    UnknownCostError,
    Usage,
    energy_cost,
    money_cost,
    per_million,
    usd_per_million,
)
from benchmarks_site.core.formatting import figure
from benchmarks_site.fleet.prices import PRICINGS, PriceBook
from benchmarks_site.results import mlperf
from benchmarks_site.results.models import Result
from benchmarks_site.results.rows import ResultRow
from runners.protocol.result import MAX_FIGURE, MIN_FIGURE

PRICE_NAMES = {
    "any": "price",
    "rent": "rental price",
    "spot": "spot price",
    "own": "purchase price",
}


class NoPriceError(UnknownCostError):
    """The hardware has no price of the kind that was asked for."""

    def __init__(self, pricing: str) -> None:
        super().__init__(f"No {PRICE_NAMES[pricing]} is known for this hardware")


def pricing_on_axis(axis: CostAxis, pricing: str) -> str:
    """Returns what a query's `pricing` comes to. Only a purchase has a cost to buy."""
    return "own" if (axis, pricing) == ("purchase_usd", "any") else pricing


def pricings_of(pricing: str) -> tuple[Pricing, ...]:
    """Returns the kinds of price that a query's `pricing` stands for."""
    return PRICINGS if pricing == "any" else (cast(Pricing, pricing),)


class Unit(NamedTuple):
    """What a cost needs to know of the hardware that a result ran on."""

    hardware_id: int
    device_id: int | None
    kind: str
    rated_power_w: float | None
    availability: str


# The same fields, as columns of a result.
UNIT_COLUMNS = [
    "series__hardware",
    "series__device",
    *(f"series__hardware__{name}" for name in ("kind", "rated_power_w", "availability")),
]


def _submitted_energy(row: ResultRow) -> Cost | None:
    try:
        query_mj = float(mlperf.entry_of(row.series_options).mj_per_query)
    except ValueError:
        return None
    if not MIN_FIGURE <= query_mj <= MAX_FIGURE:
        return None
    joules = query_mj / 1000 / row.batch
    working = f"{figure(query_mj)} mJ a query, measured (system) ÷ {row.batch} = {figure(joules)} J"
    return Cost(joules, (working,))


class Costing:
    """Costs on one axis, by one set of prices and assumptions."""

    def __init__(
        self,
        book: PriceBook,
        axis: CostAxis,
        pricing: str,
        assumed: Assumptions,
        *,
        shows_working: bool = True,
    ) -> None:
        self._shows_working = shows_working
        self._book, self._axis, self._assumed = book, axis, assumed
        self._pricing = pricing_on_axis(axis, pricing)
        self._kinds = pricings_of(self._pricing)
        self.today = timezone.localdate()
        # Most of a chart's points share all of their working but its last line.
        self._before_throughput = cache(self._work_out)

    def _work_out(
        self, unit: Unit, units: int, power_w: float | None, power_scope: str | None, copies: int
    ) -> list[tuple[Quote | None, Cost]]:
        # A cost per item supposes enough work to fill an instance. Any other is what one must pay.
        is_per_item = self._axis == "usd_per_million"
        paid_copies = None if is_per_item else copies
        usage = Usage(unit.kind, units, None, power_w, power_scope, unit.rated_power_w, paid_copies)
        axis = "usd_per_hour" if is_per_item else self._axis
        costs: list[tuple[Quote | None, Cost]] = []
        for kind in self._kinds:
            if offers := self._book.offers(kind, unit.hardware_id, unit.device_id):
                quote = offers[0] if is_per_item else cheapest_offer(offers, copies, units)
                costs.append((quote, money_cost(axis, quote, usage, self._assumed, self.today)))
        return costs

    def of(self, row: ResultRow, unit: Unit, copies: int = 1) -> list[tuple[Quote | None, Cost]]:
        """Returns a cost for each kind of price that applies, or raises UnknownCostError."""
        power_w = row.power_w
        if row.suite == mlperf.SUITE:
            if self._axis == "joules" and (cost := _submitted_energy(row)):
                return [(None, cost)]
            # Its rules allow no stand-in for the measured power of the whole system.
            power_w = power_w if row.power_scope == "system" else None
            unit = unit._replace(rated_power_w=None)
        if self._axis == "joules":
            usage = Usage(unit.kind, row.units, row.throughput_per_s, power_w, row.power_scope)
            return [(None, energy_cost(usage))]
        costs = self._before_throughput(unit, row.units, power_w, row.power_scope, copies)
        if not costs:
            raise NoPriceError(self._pricing)
        if self._axis != "usd_per_million":
            return list(costs)
        if not self._shows_working:
            return [
                (
                    q,
                    Cost(
                        usd_per_million(c, row.throughput_per_s, self._assumed),
                        (),
                        c.value,
                        c.left_out,
                        c.is_power_rated,
                        c.price_text,
                    ),
                )
                for q, c in costs
            ]
        under_load = row.scenario == "load"
        return [
            (q, per_million(hourly, row.throughput_per_s, self._assumed, under_load))
            for q, hourly in costs
        ]


def costs_of(
    result: Result,
    row: ResultRow,
    book: PriceBook,
    axis: CostAxis,
    pricing: str,
    assumed: Assumptions,
) -> list[tuple[Quote | None, Cost]]:
    """Returns the costs of one result, given its row."""
    series, hardware = result.series, result.series.hardware
    unit = Unit(
        hardware.pk, series.device_id, hardware.kind, hardware.rated_power_w, hardware.availability
    )
    return Costing(book, axis, pricing, assumed).of(row, unit)
