"""Reads a plan's query from a URL: a chart's selection of results, and a demand to meet."""

from copy import copy
from dataclasses import dataclass, replace

from django import forms

from benchmarks_site.charts.query import TIME_AXES, ChartForm, ChartQuery
from benchmarks_site.core.formatting import plain
from benchmarks_site.core.query_fields import SingleValueField, one_of
from benchmarks_site.planner.sizing import LatencyLimit
from runners.protocol.result import LATENCY_FIELDS

MIN_RATE_PER_S, MAX_RATE_PER_S = 0.001, 1_000_000
_MIN_LIMIT_MS, _MAX_LIMIT_MS = 0.001, 3_600_000
_MAX_SPARES = 1000
# The planner simulates requests' latencies, so only their statistics can have a limit.
LATENCIES = {axis: m.menu_label for axis, m in TIME_AXES.items() if m.name in LATENCY_FIELDS}
DEFAULT_LATENCY = "p99"


@dataclass(frozen=True)
class PlanQuery:
    """Says which results a plan may use, and which rate and latency it must meet."""

    selection: ChartQuery
    rate_per_s: float
    limit: LatencyLimit
    spares: int = 0

    @property
    def years(self) -> float:
        return self.selection.assumptions.years


def _range_errors(minimum: float, maximum: float, unit: str) -> dict[str, str]:
    message = f"Give a number from {plain(minimum)} to {plain(maximum)} {unit}."
    return dict.fromkeys(("required", "invalid", "min_value", "max_value"), message)


def _required_number_field(
    label: str, minimum: float, maximum: float, unit: str
) -> forms.FloatField:
    return forms.FloatField(
        min_value=minimum,
        max_value=maximum,
        label=label,
        help_text=f"{label}, from {plain(minimum)} to {plain(maximum)}. Required.",
        error_messages=_range_errors(minimum, maximum, unit),
    )


class PlanForm(ChartForm):
    """Validates a plan's query parameters, most of which it shares with the chart."""

    # A plan has no use for these fields of the chart, because its demand decides them.
    scenario = cost = utilization = None  # type: ignore[assignment]

    rate = _required_number_field(
        "Requests a second", MIN_RATE_PER_S, MAX_RATE_PER_S, "requests a second"
    )
    latency = SingleValueField(
        one_of(LATENCIES),
        f"The latency statistic that the limit applies to: {', '.join(LATENCIES)}. "
        f"The default is {DEFAULT_LATENCY}.",
    )
    max_latency_ms = _required_number_field("Latency limit, ms", _MIN_LIMIT_MS, _MAX_LIMIT_MS, "ms")
    spares = forms.IntegerField(
        required=False,
        min_value=0,
        max_value=_MAX_SPARES,
        label="Spare units",
        help_text="Extra units that are paid for, but serve no requests. The default is 0.",
        error_messages=_range_errors(0, _MAX_SPARES, "whole units"),
    )

    def plan_query(self) -> PlanQuery:
        """Returns the query. Call it only once the form is valid."""
        values, plan_fields = self.cleaned_data, ("rate", "max_latency_ms", "spares")
        limit = LatencyLimit(values["latency"] or DEFAULT_LATENCY, values["max_latency_ms"])
        chart_form = copy(self)
        chart_form.cleaned_data = {
            name: value for name, value in values.items() if name not in plan_fields
        }
        # The simulation gives the percentiles, so a result needs only a mean.
        selection = replace(chart_form.query(), latency="mean")
        return PlanQuery(selection, values["rate"], limit, values["spares"] or 0)
