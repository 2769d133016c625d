"""A plan's query: a chart's selection, with a demand to meet."""

from copy import copy
from dataclasses import dataclass, replace

from django import forms

from benchmarks_site.charts.query import TIME_AXES, ChartForm, ChartQuery
from benchmarks_site.core.formatting import plain
from benchmarks_site.core.query_fields import OneValue, one_of
from benchmarks_site.planner.sizing import Limit
from runners.protocol.result import LATENCY_FIELDS

MIN_RATE_PER_S, MAX_RATE_PER_S = 0.001, 1_000_000
MIN_LIMIT_MS, MAX_LIMIT_MS = 0.001, 3_600_000
MAX_SPARES = 1000
# The planner simulates requests' latencies, so only their statistics can have a limit.
LATENCIES = {axis: m.menu_label for axis, m in TIME_AXES.items() if m.name in LATENCY_FIELDS}
DEFAULT_LATENCY = "p99"


@dataclass(frozen=True)
class PlanQuery:
    selection: ChartQuery
    rate_per_s: float
    limit: Limit
    spares: int = 0

    @property
    def years(self) -> float:
        return self.selection.assumptions.years


def _range_errors(least: float, most: float, unit: str) -> dict[str, str]:
    wanted = f"Give a number from {plain(least)} to {plain(most)} {unit}."
    return dict.fromkeys(("required", "invalid", "min_value", "max_value"), wanted)


def _amount(label: str, least: float, most: float, unit: str) -> forms.FloatField:
    return forms.FloatField(
        min_value=least,
        max_value=most,
        label=label,
        help_text=f"{label}, from {plain(least)} to {plain(most)}. Required.",
        error_messages=_range_errors(least, most, unit),
    )


class PlanForm(ChartForm):
    # The demand decides all three.
    scenario = cost = utilization = None  # type: ignore[assignment]

    rate = _amount("Requests a second", MIN_RATE_PER_S, MAX_RATE_PER_S, "requests a second")
    latency = OneValue(
        one_of(LATENCIES),
        f"What the limit is on: {', '.join(LATENCIES)}. The default is {DEFAULT_LATENCY}.",
    )
    max_latency_ms = _amount("Latency limit, ms", MIN_LIMIT_MS, MAX_LIMIT_MS, "ms")
    spares = forms.IntegerField(
        required=False,
        min_value=0,
        max_value=MAX_SPARES,
        label="Spare units",
        help_text="Units that are paid for, and not counted on. The default is 0.",
        error_messages=_range_errors(0, MAX_SPARES, "whole units"),
    )

    def plan_query(self) -> PlanQuery:
        """Call once the form is valid."""
        given, own = self.cleaned_data, ("rate", "max_latency_ms", "spares")
        limit = Limit(given["latency"] or DEFAULT_LATENCY, given["max_latency_ms"])
        chart = copy(self)
        chart.cleaned_data = {name: value for name, value in given.items() if name not in own}
        # The simulation gives the percentiles, so a result needs only a mean.
        selection = replace(chart.query(), latency="mean")
        return PlanQuery(selection, given["rate"], limit, given["spares"] or 0)
