"""Plots one configuration's latency over time."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from uuid import UUID

from django.urls import reverse
from msgspec.structs import astuple

from benchmarks_site.charts import plot_style
from benchmarks_site.charts.plot_style import Figure
from benchmarks_site.core.formatting import figure
from benchmarks_site.history.detection import Verdict
from benchmarks_site.history.notices import describe_changes
from benchmarks_site.history.timeline import HistoryEntry

_BAD, _GOOD = "var(--bad)", "var(--good)"
_FLAG_MARKERS = {Verdict.SLOWER: ("triangle-up", _BAD), Verdict.FASTER: ("triangle-down", _GOOD)}
# Marks for software changes stay this share of the time axis apart, so that their labels can be
# read.
_MARK_GAP = 1 / 18
_LABEL_CHARS = 44
_PLACEHOLDER_ID = str(UUID(int=0))
_EARLIEST_TIME = datetime.min.replace(tzinfo=UTC)


# This is cached because the figure contains each time four times.
@lru_cache(maxsize=4096)
def _format_time(moment: datetime) -> str:
    return moment.isoformat(" ", "milliseconds")[:23]


def _hover(entry: HistoryEntry) -> str:
    latency = f"{figure(entry.latency_ms)} ms" if entry.latency_ms else ""
    if entry.interval_ms:
        latency += f" ({figure(entry.interval_ms[0])} to {figure(entry.interval_ms[1])})"
    elif entry.statistic in ("p50", "mean"):
        latency += f" ({entry.statistic})"
    changes = describe_changes(map(astuple, entry.changes)) if entry.changes else ""
    lines = [
        latency if entry.status == "ok" else f"{entry.status.capitalize()}. {entry.reason or ''}",
        "" if changes in entry.finding else changes,
        entry.finding,
        *entry.warnings[:1],
    ]
    return plot_style.hover_text(f"{_format_time(entry.measured_at)[:16]} UTC", lines)


def _markers(name: str, shown: Sequence[HistoryEntry], marker: Figure) -> Figure:
    # Reversing a route for each of thousands of points would double the page's time.
    before, after = reverse("result", args=[_PLACEHOLDER_ID]).split(_PLACEHOLDER_ID)
    return {
        "type": "scatter",
        "mode": "markers",
        "name": name,
        "x": [_format_time(entry.measured_at) for entry in shown],
        "y": [entry.latency_ms for entry in shown],
        "marker": marker,
        "customdata": [f"{before}{entry.id}{after}" for entry in shown],
        "hovertext": list(map(_hover, shown)),
        "hoverinfo": "text",
    }


def _intervals(valid: Sequence[HistoryEntry]) -> Figure:
    """Draws all the intervals as one broken line, which is far quicker than many error bars."""
    xs: list[str | None] = []
    ys: list[float | None] = []
    for entry in valid:
        if entry.interval_ms:
            xs += [x := _format_time(entry.measured_at), x, None]
            ys += [*entry.interval_ms, None]
    stroke = {"color": plot_style.colour(0), "width": 3 if len(valid) < 150 else 1}
    return plot_style.line_trace([], ys, stroke) | {"name": "intervals", "x": xs, "opacity": 0.35}


def _software_marks(shown: Sequence[HistoryEntry], span: timedelta) -> list[Figure]:
    """Returns a labelled vertical line for each change of software that there is room for.

    Where they would crowd, those at flagged changes are kept first, and then the later ones.
    """
    changed = [entry for entry in reversed(shown) if entry.changes]
    changed.sort(key=lambda entry: entry.verdict not in (*_FLAG_MARKERS, Verdict.BROKEN))
    marks: dict[datetime, Figure] = {}
    for entry in changed:
        at = entry.measured_at
        if any(abs(at - other) < span * _MARK_GAP for other in marks):
            continue
        name = describe_changes([astuple(entry.changes[0])])
        name = name if len(name) <= _LABEL_CHARS else f"{entry.changes[0].name[:30]} changed"
        more = f" (+{len(entry.changes) - 1})" if len(entry.changes) > 1 else ""
        marks[at] = {
            **{"type": "line", "x0": _format_time(at), "x1": _format_time(at)},
            **{"yref": "paper", "y0": 0.06, "y1": 1},
            "line": {"color": plot_style.MUTED, "width": 1, "dash": "dot"},
            "label": {
                # The label is centred on the line, so a blank second row moves it clear.
                "text": plot_style.escape_text(name + more) + "<br>\u00a0",
                **{"textposition": "start", "textangle": -90},
                **{"xanchor": "left", "yanchor": "bottom"},
                "font": {"color": plot_style.INK, "size": 12},
            },
        }
    return list(marks.values())


def history_figure(history: Sequence[HistoryEntry], per: str = "batch") -> Figure | None:
    """Plots a history that is ordered oldest first, or returns None if there is nothing to show.

    Retracted results are left out.
    """
    shown = [entry for entry in history if entry.status != "retracted"]
    if not shown:
        return None
    timed = [entry for entry in shown if entry.status == "ok" and entry.latency_ms]
    valid = [entry for entry in timed if not entry.disturbed]
    broken = [entry for entry in shown if entry.status != "ok"]
    latencies_ms = [entry.latency_ms for entry in valid]
    dot = {"color": plot_style.colour(0), "size": 8 if len(valid) < 150 else 4}
    traces = [
        _intervals(valid),
        plot_style.line_trace([], latencies_ms, {"color": plot_style.colour(0), "width": 1})
        | {"x": [_format_time(entry.measured_at) for entry in valid]},
        _markers("results", [entry for entry in valid if entry.verdict not in _FLAG_MARKERS], dot),
        _markers(
            "disturbed",
            [entry for entry in timed if entry.disturbed],
            dot | {"color": plot_style.MUTED, "symbol": "circle-open"},
        ),
    ]
    for verdict, (symbol, colour) in _FLAG_MARKERS.items():
        flagged = [entry for entry in valid if entry.verdict == verdict]
        traces.append(_markers(verdict, flagged, {"color": colour, "size": 14, "symbol": symbol}))
    # A failed run has no latency, so it goes on a strip of its own that has no scale.
    traces.append(
        _markers("failed", broken, {"color": _BAD, "size": 11, "symbol": "x"})
        | {"y": [0.03] * len(broken), "yaxis": "y2"}
    )

    first, last = shown[0].measured_at, shown[-1].measured_at
    span = max(last - first, timedelta(minutes=1))
    # An imported result may state only its mean.
    name = "Latency" if any(entry.statistic == "mean" for entry in valid) else "Median latency"
    y_axis: Figure = {"title": {"text": f"{name} per {per}, ms"}, "visible": bool(timed)}
    if timed:
        # Two processes give an interval so wide that it would flatten everything else.
        top_ms = max(entry.latency_ms or 0 for entry in timed)
        highs_ms = (entry.interval_ms[1] for entry in valid if entry.interval_ms)
        y_axis["range"] = [0, 1.08 * min(max([top_ms, *highs_ms]), 1.5 * top_ms)]
    x_range = [
        _format_time(first - min(span / 20, first - _EARLIEST_TIME)),
        _format_time(last + span / 20),
    ]
    # There is no grid, so that every vertical line marks a change of software.
    x_axis: Figure = {"type": "date", "title": {"text": "Measured, UTC"}, "showgrid": False}
    layout = {
        "xaxis": x_axis | {"range": x_range},
        "yaxis": y_axis,
        "yaxis2": {"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True},
        "shapes": _software_marks(shown, span),
    }
    return {"data": [trace for trace in traces if trace["x"]], "layout": layout}
