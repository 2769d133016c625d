"""A profile's time per layer, and its roofline.

They are drawn as SVG by the server: starting Plotly would take most of the time that the page has.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import ceil

from benchmarks_site.analysis.digits import figure
from benchmarks_site.analysis.layers.findings import Finding
from benchmarks_site.analysis.layers.phrases import label, ms, percent, short
from benchmarks_site.analysis.layers.roofline import Roof, Roofs
from benchmarks_site.analysis.layers.table import LayerRow, slowest_first
from benchmarks_site.web.layers import axes
from benchmarks_site.web.layers.tables import row_link

# More bars would be thinner than a pixel.
MAX_MARKS = 500


@dataclass(frozen=True)
class Look:
    name: str
    colour: int


LOOKS = {
    "compute_bound": Look("compute-bound", 0),
    "memory_bound": Look("memory-bound", 2),
    "untuned": Look("untuned", 1),
    "cpu_fallback": Look("CPU fallback", 7),
    "fallback": Look("fallback", 7),
    "layout_conversion": Look("layout conversion", 5),
    "precision_conversion": Look("precision conversion", 8),
    "copies": Look("copy", 4),
    "missed_fusion": Look("not fused", 3),
    "slower_than_similar": Look("slower than similar", 9),
}
UNEXPLAINED = Look("no cause found", 6)


@dataclass(frozen=True)
class Mark:
    """A layer's bar or point. `box` has the attributes that place it."""

    box: dict[str, str]
    look: Look
    tip: str
    link: str


@dataclass(frozen=True)
class Plot:
    x: axes.Axis
    y: axes.Axis
    bars: list[Mark] = field(default_factory=list)
    points: list[Mark] = field(default_factory=list)
    lines: list[dict[str, str]] = field(default_factory=list)


class Painter:
    """Colours each layer by the finding that it is in."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        self._looks = {p: LOOKS[f.kind] for f in findings if f.kind in LOOKS for p in f.positions}

    def look(self, row: LayerRow) -> Look:
        return self._looks.get(row.position) or LOOKS.get(f"{row.bound}_bound", UNEXPLAINED)

    def mark(self, row: LayerRow, **box: str) -> Mark:
        rates = {"MFLOPs": row.mflops, "GFLOP/s": row.gflop_per_s, "MB/s": row.mb_per_s}
        tip = [
            f"{row.position}. {label(row)}",
            short(row.shape or row.op or ""),
            f"{ms(row.time_ms or 0)}, {percent(row.share or 0)}: {self.look(row).name}",
            ", ".join(f"{figure(v)} {unit}" for unit, v in rates.items() if v is not None),
        ]
        return Mark(box, self.look(row), "\n".join(filter(None, tip)), row_link(row.position))


def timeline(rows: Sequence[LayerRow], painter: Painter) -> Plot | None:
    longest_ms = max((row.time_ms or 0 for row in rows), default=0)
    if not longest_ms:
        return None
    stride = ceil(len(rows) / MAX_MARKS)
    starts = range(0, len(rows), stride)
    title = "Layer, in execution order" + f" (the slowest of every {stride})" * (stride > 1)
    x = axes.linear(title, 0.5, len(starts) * stride + 0.5, least_step=1)
    y = axes.linear("Time, ms", 0, longest_ms * 1.04).flipped()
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
    return Plot(x, y, bars=bars)


def _roof_lines(roofs: Roofs, x: axes.Axis, y: axes.Axis) -> list[dict[str, str]]:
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


def roofline(rows: Sequence[LayerRow], roofs: Roofs, painter: Painter) -> Plot | None:
    placed = (row for row in rows if row.intensity_flop_per_byte and row.gflop_per_s)
    drawn = slowest_first(placed)[:MAX_MARKS]
    if not drawn:
        return None
    xs = [row.intensity_flop_per_byte or 0 for row in drawn]
    ys = [row.gflop_per_s or 0 for row in drawn]
    # The axes take in a stretch of each roof, however far it is from the points.
    compute, memory = roofs.gflop_per_s, roofs.gb_per_s
    ridge = [compute.value / memory.value] if compute and memory else []
    top = [compute.value] if compute else [min(xs) * memory.value] if memory else []
    x = axes.logarithmic("Intensity, FLOP/byte", xs + ridge)
    y = axes.logarithmic("GFLOP/s", ys + top).flipped()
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
    return Plot(x, y, points=points, lines=_roof_lines(roofs, x, y))
