"""A profile's time per layer, and its roofline."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from benchmarks_site.analysis.digits import figure
from benchmarks_site.analysis.layers.findings import Finding
from benchmarks_site.analysis.layers.phrases import label, ms, percent, short
from benchmarks_site.analysis.layers.roofline import Roof, Roofs
from benchmarks_site.analysis.layers.table import LayerRow, slowest_first
from benchmarks_site.web.figures import style
from benchmarks_site.web.figures.style import Figure
from benchmarks_site.web.layers.tables import row_link

# More would be thinner than a pixel, and slow to draw.
MAX_MARKS = 300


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


class Painter:
    """Colours each layer by the finding that it is in."""

    def __init__(self, findings: Sequence[Finding], page_url: str) -> None:
        self._looks = {p: LOOKS[f.kind] for f in findings if f.kind in LOOKS for p in f.positions}
        self._page_url = page_url

    def look(self, row: LayerRow) -> Look:
        return self._looks.get(row.position) or LOOKS.get(f"{row.bound}_bound", UNEXPLAINED)

    def _hover(self, row: LayerRow) -> str:
        rates = {
            "MFLOPs": row.mflops,
            "GFLOP/s": row.gflop_per_s,
            "MB/s": row.mb_per_s,
        }
        return style.hover(
            f"{row.position}. {label(row)}",
            [
                short(row.shape or row.op or ""),
                f"{ms(row.time_ms or 0)}, {percent(row.share or 0)}: {self.look(row).name}",
                ", ".join(f"{figure(v)} {unit}" for unit, v in rates.items() if v is not None),
            ],
        )

    def marks(self, rows: Sequence[LayerRow], **marker: object) -> Figure:
        return {
            "marker": {"color": [style.colour(self.look(row).colour) for row in rows], **marker},
            "hovertext": list(map(self._hover, rows)),
            "hoverinfo": "text",
            "customdata": [self._page_url + row_link(row.position) for row in rows],
        }


def timeline_figure(rows: Sequence[LayerRow], painter: Painter) -> Figure | None:
    stride = ceil(len(rows) / MAX_MARKS)
    starts = range(0, len(rows), stride or 1)
    slowest = {start: slowest_first(rows[start : start + stride])[0] for start in starts}
    drawn = {start: row for start, row in slowest.items() if row.time_ms}
    if not drawn:
        return None
    bars = {
        "type": "bar",
        "x": [start + (stride + 1) / 2 for start in drawn],
        "y": [row.time_ms for row in drawn.values()],
        "width": stride * 0.85,
        **painter.marks(list(drawn.values()), line={"width": 0}),
    }
    title = "Layer, in execution order" + (f" (the slowest of every {stride})" * (stride > 1))
    x_axis = {"title": {"text": title}, "range": [0.4, len(starts) * stride + 0.6]}
    ticks = {"dtick": 1} if len(rows) < 10 else {}
    layout = {"xaxis": x_axis | ticks, "yaxis": {"title": {"text": "Time, ms"}}}
    return {"data": [bars], "layout": layout}


def _stroke(roof: Roof) -> Figure:
    return {"color": style.INK, "width": 1.5, "dash": "solid" if roof.is_peak else "dot"}


def roofline_figure(rows: Sequence[LayerRow], roofs: Roofs, painter: Painter) -> Figure | None:
    placed = (row for row in rows if row.intensity_flop_per_byte and row.gflop_per_s)
    drawn = slowest_first(placed)[:MAX_MARKS]
    if not drawn:
        return None
    xs = [row.intensity_flop_per_byte or 0 for row in drawn]
    ys = [row.gflop_per_s or 0 for row in drawn]
    compute, memory = roofs.gflop_per_s, roofs.gb_per_s
    ridge = [compute.value / memory.value] if compute and memory else []
    x_axis = style.log_axis("Intensity, FLOP/byte", [*xs, *ridge])
    left, right = (10**limit for limit in x_axis["range"])
    lines, heights = [], [compute.value] if compute else []
    if compute:
        lines.append(style.line([*(ridge or [left]), right], heights * 2, _stroke(compute)))
    if memory:
        ends = [left, *(ridge or [right])]
        lines.append(style.line(ends, [x * memory.value for x in ends], _stroke(memory)))
        heights.append(min(xs) * memory.value)
    sizes = [6 + 16 * ((row.time_ms or 0) / (drawn[0].time_ms or 1)) ** 0.5 for row in drawn]
    marks = painter.marks(
        drawn, size=sizes, opacity=0.75, line={"color": style.SURFACE, "width": 1}
    )
    return {
        "data": [*lines, {"type": "scatter", "mode": "markers", "x": xs, "y": ys, **marks}],
        "layout": {"xaxis": x_axis, "yaxis": style.log_axis("GFLOP/s", [*ys, *heights])},
    }
