"""Lays out a profile's time per layer, its roofline and a comparison's waterfall.

The server draws the first two as SVG, because starting Plotly would take most of the page's time.
The waterfall is a table, which a phone and a screen reader can take. A place on an axis is a
percentage of the plot's size.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from math import ceil, floor, log10

from benchmarks_site.core.formatting import figure, plain
from benchmarks_site.layers.difference import Part, signed_ms
from benchmarks_site.layers.findings import Finding
from benchmarks_site.layers.phrases import label, ms, percent, short
from benchmarks_site.layers.roofline import Roof, Roofs
from benchmarks_site.layers.rows import LayerRow, slowest_first
from benchmarks_site.layers.tables import row_link

# As many as fit across a phone.
_MAX_TICKS = 6


@dataclass(frozen=True)
class Axis:
    """`start` is the value at the left or at the top, which for a plot's y is the highest."""

    title: str
    start: float
    end: float
    tick_values: Sequence[float]
    is_log: bool = False

    def share(self, value: float) -> float:
        if self.is_log:
            return log10(value / self.start) / log10(self.end / self.start)
        return (value - self.start) / (self.end - self.start)

    def at(self, value: float) -> str:
        return f"{self.share(value):.2%}"

    def flipped(self) -> "Axis":
        return Axis(self.title, self.end, self.start, self.tick_values, self.is_log)

    @property
    def ticks(self) -> list[tuple[str, str]]:
        return [
            (self.at(value), plain(value) if 1e-3 <= value < 1e6 else f"{value:g}")
            for value in self.tick_values
        ]


def linear(title: str, start: float, end: float, least_step: float = 0) -> Axis:
    wanted = max((end - start) / _MAX_TICKS, least_step)
    steps = (rung * 10.0 ** floor(log10(wanted)) for rung in (1, 2, 5, 10))
    step = next(step for step in steps if step >= wanted)
    return Axis(
        title, start, end, [n * step for n in range(ceil(start / step), int(end / step) + 1)]
    )


def logarithmic(title: str, values: Iterable[float]) -> Axis:
    logs = list(map(log10, values))
    margin = max((max(logs) - min(logs)) * 0.07, 0.3)
    low, high = min(logs) - margin, max(logs) + margin
    for rungs in ((1, 2, 5), (1, 3), (1,)):
        ladder = (r * 10.0**decade for decade in range(floor(low), ceil(high)) for r in rungs)
        ticks = [value for value in ladder if low <= log10(value) <= high]
        if len(ticks) <= _MAX_TICKS:
            break
    return Axis(title, 10**low, 10**high, ticks[:: ceil(len(ticks) / _MAX_TICKS)], is_log=True)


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
    x: Axis
    y: Axis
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
    x = linear(title, 0.5, len(starts) * stride + 0.5, least_step=1)
    y = linear("Time, ms", 0, longest_ms * 1.04).flipped()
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


def _roof_lines(roofs: Roofs, x: Axis, y: Axis) -> list[dict[str, str]]:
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
    x = logarithmic("Intensity, FLOP/byte", xs + ridge)
    y = logarithmic("GFLOP/s", ys + top).flipped()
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


_THINNEST_PERCENT = 0.3


@dataclass(frozen=True)
class Bar:
    label: str
    amount: str
    tone: str
    left: str
    width: str


def bars(a_ms: float, b_ms: float, parts: Sequence[Part]) -> list[Bar]:
    levels_ms = list(accumulate((part.difference_ms for part in parts), initial=a_ms))
    low_ms, high_ms = min(0, *levels_ms), max(b_ms, *levels_ms)

    def bar(label: str, amount: str, tone: str, *ends_ms: float) -> Bar:
        left, right = sorted(100 * (end_ms - low_ms) / (high_ms - low_ms) for end_ms in ends_ms)
        width = max(right - left, _THINNEST_PERCENT)
        return Bar(label, amount, tone, f"{min(left, 100 - width):.2f}%", f"{width:.2f}%")

    # Rounded, or what floating point leaves of a sum would be spelt out to 18 places.
    changes_ms = [round(part.difference_ms, 9) for part in parts]
    steps = [
        bar(part.label, signed_ms(change_ms), "more" if change_ms > 0 else "less", *ends)
        for part, change_ms, ends in zip(parts, changes_ms, pairwise(levels_ms), strict=True)
    ]
    return [bar("A", ms(a_ms), "total", 0, a_ms), *steps, bar("B", ms(b_ms), "total", 0, b_ms)]
