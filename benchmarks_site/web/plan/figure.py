"""Cost against request rate."""

import math
from collections.abc import Sequence

from django.urls import reverse

from benchmarks_site.analysis.digits import figure, plain
from benchmarks_site.reports.plan.curves import Curve
from benchmarks_site.reports.plan.explaining import basis_of
from benchmarks_site.reports.plan.fitting import Fit
from benchmarks_site.reports.plan.options import configuration_of
from benchmarks_site.reports.plan.query import PlanQuery
from benchmarks_site.reports.wording import hardware_in_brief
from benchmarks_site.web.figures import style
from benchmarks_site.web.figures.style import Figure

_SUFFIXES = ("", "k", "M", "B")


def _hover(fit: Fit, pricing: str, total_usd: float | None, query: PlanQuery) -> str:
    if total_usd is None:
        return ""
    row = fit.candidate.row
    units = ((fit.workers or 0) + query.spares) * row.units
    return style.hover(
        f"{pricing.capitalize()} {units:,} × {row.hardware}",
        [configuration_of(row), f"${figure(total_usd)} at {figure(fit.rate_per_s)} requests/s"],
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


def _name(curve: Curve) -> str:
    row = curve.candidate.row
    batch = f", batch {row.batch}" * (row.batch > 1)
    return f"{curve.pricing} {style.short_name(hardware_in_brief(row))}{batch}"


def _distinct_name(curve: Curve, curves: Sequence[Curve]) -> str:
    """With the parts of its configuration that its namesakes don't all share."""
    namesakes = [other for other in curves if _name(other) == _name(curve)]
    own, *all_parts = (configuration_of(c.candidate.row).split(", ") for c in (curve, *namesakes))
    differing = [part for part in own if not all(part in parts for parts in all_parts)]
    return ", ".join([_name(curve), *differing])


def cost_figure(curves: Sequence[Curve], query: PlanQuery) -> Figure | None:
    # A log axis has no place for hardware that costs nothing.
    totals_usd = [total for curve in curves for _, total in curve.points if total]
    if not totals_usd:
        return None
    rates = [fit.rate_per_s for fit, _ in curves[0].points]
    y_axis = style.log_axis(f"Total over {plain(query.years)} years", totals_usd)
    y_axis |= _ticks(*y_axis["range"])
    dotted = {"color": style.MUTED, "width": 1, "dash": "dot"}
    traces = [style.line([query.rate_per_s] * 2, [10**y for y in y_axis["range"]], dotted)]
    labels = []
    for index, curve in enumerate(curves):
        ink, row, name = style.colour(index), curve.candidate.row, _distinct_name(curve, curves)
        ys = [total or None for _, total in curve.points]
        dash = "solid" if curve.pricing == "rent" else "dash"
        traces.append(
            style.line(rates, ys, {"color": ink, "width": 1.8, "dash": dash})
            | {
                "mode": "lines+markers",
                "name": style.text(name),
                "marker": {"color": ink, "size": 5},
                "customdata": [reverse("result", args=[row.id])] * len(rates),
                "hovertext": [_hover(f, curve.pricing, total, query) for f, total in curve.points],
                "hoverinfo": "text",
            }
        )
        if shown := [(x, y) for x, y in zip(rates, ys, strict=True) if y]:
            labels.append(style.label(name, ink, str(index), *zip(*shown, strict=True)))
    x_axis = style.log_axis("Requests a second", rates, room=0.02)
    return {"data": traces, "layout": {"xaxis": x_axis, "yaxis": y_axis}, "labels": labels}
