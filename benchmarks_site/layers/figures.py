"""Lays out a profile's time per layer, its roofline and a comparison's waterfall.

The server draws the first two as SVG, because for a profile of thousands of layers, starting Plotly
would take most of the page's time. The waterfall is a table, which suits phones and screen readers.
Positions on an axis are percentages of the plot's size.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from math import ceil, floor, log10

from benchmarks_site.core.formatting import figure, plain
from benchmarks_site.layers.difference import Part, format_signed_ms
from benchmarks_site.layers.findings import Finding
from benchmarks_site.layers.phrases import format_ms, format_share, layer_label, shorten
from benchmarks_site.layers.roofline import Roof, Roofs
from benchmarks_site.layers.rows import LayerRow, slowest_first
from benchmarks_site.layers.tables import row_link

# This many tick labels fit across a phone's screen.
_MAX_TICKS = 6

# More bars would be thinner than a pixel.
MAX_MARKS = 500
# A waterfall's bar is at least this wide, so that a tiny step can still be seen.
_MIN_BAR_PERCENT = 0.3


@dataclass(frozen=True)
class _Axis:
    """Maps values to positions. `start` is the value at the left, or at the top for a y axis."""

    title: str
    start: float
    end: float
    tick_values: Sequence[float]
    is_log: bool = False

    def share(self, value: float) -> float:
        """Returns how far along the axis a value is, from 0 to 1."""
        if self.is_log:
            return log10(value / self.start) / log10(self.end / self.start)
        return (value - self.start) / (self.end - self.start)

    def at(self, value: float) -> str:
        return f"{self.share(value):.2%}"

    def flipped(self) -> "_Axis":
        return _Axis(self.title, self.end, self.start, self.tick_values, self.is_log)

    @property
    def ticks(self) -> list[tuple[str, str]]:
        return [
            (self.at(value), plain(value) if 1e-3 <= value < 1e6 else f"{value:g}")
            for value in self.tick_values
        ]


def _linear_axis(title: str, start: float, end: float, min_step: float = 0) -> _Axis:
    """Returns a linear axis whose ticks are 1, 2 or 5 times a power of ten apart."""
    rough_step = max((end - start) / _MAX_TICKS, min_step)
    steps = (multiple * 10.0 ** floor(log10(rough_step)) for multiple in (1, 2, 5, 10))
    step = next(step for step in steps if step >= rough_step)
    return _Axis(
        title, start, end, [n * step for n in range(ceil(start / step), int(end / step) + 1)]
    )


def _log_axis(title: str, values: Iterable[float]) -> _Axis:
    """Returns a logarithmic axis that covers these values with a margin."""
    logs = list(map(log10, values))
    margin = max((max(logs) - min(logs)) * 0.07, 0.3)
    low, high = min(logs) - margin, max(logs) + margin
    for multiples in ((1, 2, 5), (1, 3), (1,)):
        candidates = (
            multiple * 10.0**decade
            for decade in range(floor(low), ceil(high))
            for multiple in multiples
        )
        ticks = [value for value in candidates if low <= log10(value) <= high]
        if len(ticks) <= _MAX_TICKS:
            break
    return _Axis(title, 10**low, 10**high, ticks[:: ceil(len(ticks) / _MAX_TICKS)], is_log=True)


@dataclass(frozen=True)
class LayerStyle:
    """Holds a legend's entry: its name, and the index of its colour."""

    name: str
    colour: int


STYLES = {
    "compute_bound": LayerStyle("compute-bound", 0),
    "memory_bound": LayerStyle("memory-bound", 2),
    "untuned": LayerStyle("untuned", 1),
    "cpu_fallback": LayerStyle("CPU fallback", 7),
    "fallback": LayerStyle("fallback", 7),
    "layout_conversion": LayerStyle("layout conversion", 5),
    "precision_conversion": LayerStyle("precision conversion", 8),
    "copies": LayerStyle("copy", 4),
    "missed_fusion": LayerStyle("not fused", 3),
    "slower_than_similar": LayerStyle("slower than similar", 9),
}
UNEXPLAINED_STYLE = LayerStyle("no cause found", 6)


@dataclass(frozen=True)
class LayerMark:
    """Holds a layer's bar or point. `attributes` are the SVG attributes that place it."""

    attributes: dict[str, str]
    style: LayerStyle
    tooltip: str
    link: str


@dataclass(frozen=True)
class LayerPlot:
    """Holds everything that layers/plot.html draws."""

    x: _Axis
    y: _Axis
    bars: list[LayerMark] = field(default_factory=list)
    points: list[LayerMark] = field(default_factory=list)
    lines: list[dict[str, str]] = field(default_factory=list)


class LayerPainter:
    """Colours each layer by the finding that it is in, or else by the roof that it is near."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        self._styles = {
            position: STYLES[finding.kind]
            for finding in findings
            if finding.kind in STYLES
            for position in finding.positions
        }

    def style(self, row: LayerRow) -> LayerStyle:
        return self._styles.get(row.position) or STYLES.get(f"{row.bound}_bound", UNEXPLAINED_STYLE)

    def mark(self, row: LayerRow, **attributes: str) -> LayerMark:
        rates = {"MFLOPs": row.mflops, "GFLOP/s": row.gflop_per_s, "MB/s": row.mb_per_s}
        tooltip = [
            f"{row.position}. {layer_label(row)}",
            shorten(row.shape or row.op or ""),
            f"{format_ms(row.time_ms or 0)}, {format_share(row.share or 0)}: "
            f"{self.style(row).name}",
            ", ".join(
                f"{figure(value)} {unit}" for unit, value in rates.items() if value is not None
            ),
        ]
        return LayerMark(
            attributes, self.style(row), "\n".join(filter(None, tooltip)), row_link(row.position)
        )


def timeline_plot(rows: Sequence[LayerRow], painter: LayerPainter) -> LayerPlot | None:
    """Lays out a bar for each layer's time, or returns None if no layer has a time.

    In a long profile, each bar shows the slowest of several consecutive layers.
    """
    longest_ms = max((row.time_ms or 0 for row in rows), default=0)
    if not longest_ms:
        return None
    stride = ceil(len(rows) / MAX_MARKS)
    starts = range(0, len(rows), stride)
    title = "Layer, in execution order"
    if stride > 1:
        title += f" (the slowest of every {stride})"
    x = _linear_axis(title, 0.5, len(starts) * stride + 0.5, min_step=1)
    y = _linear_axis("Time, ms", 0, longest_ms * 1.04).flipped()
    slowest = {start: slowest_first(rows[start : start + stride])[0] for start in starts}
    bars = [
        painter.mark(
            row,
            x=x.at(start + 0.5 + stride * 0.08),
            y=y.at(row.time_ms),
            width=f"{0.84 / len(starts):.3%}",
            height=f"{1 - y.share(row.time_ms):.2%}",
        )
        for start, row in slowest.items()
        if row.time_ms
    ]
    return LayerPlot(x, y, bars=bars)


def _roof_lines(roofs: Roofs, x: _Axis, y: _Axis) -> list[dict[str, str]]:
    def line(roof: Roof, x1: float, y1: float, x2: float, y2: float) -> dict[str, str]:
        ends = {"x1": x.at(x1), "y1": y.at(y1), "x2": x.at(x2), "y2": y.at(y2)}
        return ends | {"class": "roof" if roof.is_peak else "roof observed"}

    compute, memory, lines = roofs.gflop_per_s, roofs.gb_per_s, []
    if compute:
        ridge = compute.value / memory.value if memory else x.start
        lines.append(line(compute, ridge, compute.value, x.end, compute.value))
    if memory:
        left = max(x.start, y.end / memory.value)
        right = min(x.end, (compute.value if compute else y.start) / memory.value)
        lines.append(line(memory, left, left * memory.value, right, right * memory.value))
    return lines


def roofline_plot(
    rows: Sequence[LayerRow], roofs: Roofs, painter: LayerPainter
) -> LayerPlot | None:
    """Lays out the roofline plot, or returns None if no layer has a time, FLOPs and bytes."""
    plottable = (row for row in rows if row.intensity_flop_per_byte and row.gflop_per_s)
    drawn = slowest_first(plottable)[:MAX_MARKS]
    if not drawn:
        return None
    xs = [row.intensity_flop_per_byte or 0 for row in drawn]
    ys = [row.gflop_per_s or 0 for row in drawn]
    # The axes include part of each roof, however far it is from the points.
    compute, memory = roofs.gflop_per_s, roofs.gb_per_s
    ridge = [compute.value / memory.value] if compute and memory else []
    top = []
    if compute:
        top = [compute.value]
    elif memory:
        top = [min(xs) * memory.value]
    x = _log_axis("Intensity, FLOP/byte", xs + ridge)
    y = _log_axis("GFLOP/s", ys + top).flipped()
    longest_ms = drawn[0].time_ms or 1
    points = [
        painter.mark(
            row,
            cx=x.at(intensity),
            cy=y.at(rate),
            r=f"{3 + 8 * ((row.time_ms or 0) / longest_ms) ** 0.5:.1f}",
        )
        for row, intensity, rate in zip(drawn, xs, ys, strict=True)
    ]
    return LayerPlot(x, y, points=points, lines=_roof_lines(roofs, x, y))


@dataclass(frozen=True)
class WaterfallBar:
    """Holds one row of a waterfall. `tone` is its CSS class."""

    label: str
    amount: str
    tone: str
    left: str
    width: str


def waterfall_bars(a_ms: float, b_ms: float, parts: Sequence[Part]) -> list[WaterfallBar]:
    """Lays out a waterfall: A's latency, a step for each part, and then B's latency."""
    levels_ms = list(accumulate((part.difference_ms for part in parts), initial=a_ms))
    low_ms, high_ms = min(0, *levels_ms), max(b_ms, *levels_ms)

    def bar(text: str, amount: str, tone: str, *ends_ms: float) -> WaterfallBar:
        left, right = sorted(100 * (end_ms - low_ms) / (high_ms - low_ms) for end_ms in ends_ms)
        width = max(right - left, _MIN_BAR_PERCENT)
        return WaterfallBar(text, amount, tone, f"{min(left, 100 - width):.2f}%", f"{width:.2f}%")

    # Without rounding, a floating-point remainder would be shown to 18 decimal places.
    changes_ms = [round(part.difference_ms, 9) for part in parts]
    steps = [
        bar(part.label, format_signed_ms(change_ms), "more" if change_ms > 0 else "less", *ends)
        for part, change_ms, ends in zip(parts, changes_ms, pairwise(levels_ms), strict=True)
    ]
    return [
        bar("A", format_ms(a_ms), "total", 0, a_ms),
        *steps,
        bar("B", format_ms(b_ms), "total", 0, b_ms),
    ]
