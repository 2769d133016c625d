"""How throughput and latency grow with the batch."""

from collections.abc import Callable, Sequence

from django.urls import reverse

from benchmarks_site.analysis.digits import figure
from benchmarks_site.reports.headline import hardware_label
from benchmarks_site.reports.wording import provenance, software
from benchmarks_site.results.rows import ResultRow
from benchmarks_site.web.figures import style
from benchmarks_site.web.figures.style import Figure

Sweep = list[ResultRow]
_AXES = {
    "throughput_per_s": ("Throughput, items/s", "items/s"),
    "latency_mean_ms": ("Mean latency per batch, ms", "ms"),
}


def _figure(sweeps: Sequence[Sweep], name_of: Callable[[ResultRow], str], field: str) -> Figure:
    title, unit = _AXES[field]
    traces, labels = [], []
    for index, sweep in enumerate(sweeps):
        ink, name = style.colour(index), name_of(sweep[0])
        xs, ys = [row.batch for row in sweep], [getattr(row, field) for row in sweep]
        hovers = [
            style.hover(
                hardware_label(row),
                [software(row), f"{figure(y)} {unit} at batch {row.batch}"],
                provenance(row),
            )
            for row, y in zip(sweep, ys, strict=True)
        ]
        size = 13 if sweep[0].origin == "measured" else 7
        traces.append(
            style.line(xs, ys, {"color": ink, "width": 1.6})
            | {
                "mode": "lines+markers",
                "name": style.text(name),
                "marker": {"color": ink, "size": size, "symbol": style.SYMBOLS[sweep[0].origin]},
                "customdata": [reverse("result", args=[row.id]) for row in sweep],
                "hovertext": hovers,
                "hoverinfo": "text",
            }
        )
        # Curves start out close together, so the name goes near the end.
        labels.append(style.label(name, ink, name, xs[-2:], ys[-2:]))

    batches = sorted({row.batch for sweep in sweeps for row in sweep})
    x_axis = style.log_axis("Batch", batches, room=0.1)
    if len(batches) <= 12:
        x_axis |= {"tickvals": batches}
    y_axis = style.log_axis(title, [getattr(row, field) for sweep in sweeps for row in sweep])
    return {"data": traces, "layout": {"xaxis": x_axis, "yaxis": y_axis}, "labels": labels}


def scaling_figures(
    sweeps: Sequence[Sweep], name_of: Callable[[ResultRow], str]
) -> dict[str, Figure]:
    """Every row must have both a mean latency and a throughput."""
    return {field: _figure(sweeps, name_of, field) for field in _AXES} if sweeps else {}
