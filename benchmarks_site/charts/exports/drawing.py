"""Draws a Paretoboard chart for print: python THIS_FILE figure.json out.pdf

Snapshots hold a copy of this file, so it imports only Matplotlib and the standard library.
Lengths are in points, from the lower left corner of the axes.
"""

import argparse
import io
import json
import math
import threading
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle, filterfalse, pairwise, product
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.ft2font import LoadFlags
from matplotlib.lines import Line2D
from matplotlib.transforms import Affine2D

Data = dict[str, Any]
Spot = tuple[float, float]
# Left, bottom, right and top.
Box = tuple[float, float, float, float]

# The figure's width and the axes' height. The widths, 3.05 and 6.25 inches, fit a column and
# the text of LaTeX's two-column article class, on A4 as well as on letter paper.
SIZES = {1: (219.6, 180.0), 2: (450.0, 260.0)}
TITLE_PT, TICK_PT, LABEL_PT, NOTE_PT = 7.5, 6.5, 6.0, 5.0
LINE_SPACING = 1.25
PNG_DPI = 300
MARKERS = {"measured": "*", "reported": "s", "published": "o", "estimated": "^"}
# Colour only repeats what fill and dashes say, so that grey loses nothing.
PRICINGS: dict[str | None, tuple[str, Any, str]] = {
    "rent": ("#0b4f8a", "solid", "Rented frontier"),
    "own": ("#a34400", (0, (4, 2)), "Owned frontier"),
    "spot": ("#0b4f8a", "solid", "Spot frontier"),
    None: ("#0b4f8a", "solid", "Frontier"),
}
PALE = "#86b3da"
MUTED = "#b0b0b0"
STYLE = {
    "font.family": "DejaVu Sans",
    "font.size": TICK_PT,
    "text.parse_math": False,
    "text.hinting": "no_hinting",
    "axes.linewidth": 0.5,
    "pdf.fonttype": 42,
    "svg.hashsalt": "paretoboard",
}
_LONGEST_NAME = 44
# A longer key would be larger than the plot.
_MOST_NUMBERS = 24
_DIRECTIONS = [(math.cos(n * math.pi / 6), math.sin(n * math.pi / 6)) for n in range(12)]
_GAPS = (4, 8, 13, 20, 28, 38)
# Matplotlib's settings are global, and it reads some of them as it saves.
_LOCK = threading.Lock()


class Lettering:
    """Measures text from the font's own widths, which is far quicker than laying it out."""

    def __init__(self) -> None:
        self.font = get_font(findfont(FontProperties(family=["DejaVu Sans"])))
        self.ems: dict[str, float] = {}

    def printable(self, text: str) -> str:
        """A character that the font lacks is shown by its code."""
        return "".join(
            char
            if self.font.get_char_index(ord(char)) and unicodedata.category(char)[0] != "C"
            else f"[U+{ord(char):04X}]"
            for char in " ".join(unicodedata.normalize("NFC", text).split())
        )

    def width(self, text: str, size: float) -> float:
        for char in set(text) - self.ems.keys():
            self.font.set_size(100, 72)
            glyph = self.font.load_char(ord(char), LoadFlags.NO_HINTING)
            self.ems[char] = glyph.linearHoriAdvance / 65536 / 100
        # Kerning can widen a pair a little.
        return sum(map(self.ems.__getitem__, text)) * size * 1.01

    def wrap(self, text: str, size: float, room: float) -> Iterator[str]:
        line = ""
        for word in text.split(" "):
            if line and self.width(f"{line} {word}", size) > room:
                yield line
                line = ""
            line = f"{line} {word}" if line else word
            while self.width(line, size) > room:
                end = next(n for n in range(len(line)) if self.width(line[: n + 1], size) > room)
                yield line[:end]
                line = line[end:]
        yield line


class Scale:
    """A logarithmic axis."""

    def __init__(self, values: list[float]) -> None:
        low, high = math.log10(min(values)), math.log10(max(values))
        margin = max((high - low) * 0.09, 0.25)
        self.low, self.high = low - margin, high + margin

    def share(self, value: float) -> float:
        return (math.log10(value) - self.low) / (self.high - self.low)

    def _multiples(self, steps: Iterable[int], stride: int = 1) -> list[float]:
        powers = range(math.floor(self.low), math.ceil(self.high), stride)
        values = (float(f"{step}e{power}") for step in steps for power in powers)
        return sorted(value for value in values if 0.01 < self.share(value) < 0.99)

    def ticks(self) -> dict[float, str]:
        span = self.high - self.low
        steps = (1, 2, 3, 5, 7) if span < 1 else (1, 2, 5) if span < 2.5 else (1,)
        values = self._multiples(steps, math.ceil(span / 7))
        return {value: f"{value:,g}" for value in values}

    def apply(self, axis: Axis, title: str, length: float) -> None:
        ticks = self.ticks()
        axis.set_ticks([self.share(value) * length for value in ticks], list(ticks.values()))
        axis.set_tick_params(length=2.5, width=0.5, pad=2)
        axis.set_label_text(title, fontsize=TITLE_PT)
        axis.labelpad = 3

    def minor_shares(self) -> list[float]:
        return list(map(self.share, self._multiples(range(2, 10)))) * (self.high - self.low < 7)


class Ground:
    """Which square points of the axes are taken, as a row of bits for each."""

    def __init__(self, width: float, height: float) -> None:
        self.width, self.height = width, height
        self.rows = [0] * math.ceil(height + 1)

    def _cells(self, box: Box) -> tuple[range, int]:
        left, bottom = max(int(box[0]), 0), max(int(box[1]), 0)
        rows = range(bottom, min(math.ceil(box[3]), len(self.rows)))
        return rows, (1 << max(math.ceil(box[2]), left)) - (1 << left)

    def take(self, box: Box) -> None:
        rows, bits = self._cells(box)
        for row in rows:
            self.rows[row] |= bits

    def is_free(self, box: Box) -> bool:
        if min(box[:2]) < 2 or box[2] > self.width - 2 or box[3] > self.height - 2:
            return False
        rows, bits = self._cells(box)
        return not any(self.rows[row] & bits for row in rows)


@dataclass(frozen=True)
class Label:
    text: str
    box: Box
    leader: tuple[Spot, Spot]
    series: Data


def _around(spot: Spot, radius: float) -> Box:
    return spot[0] - radius, spot[1] - radius, spot[0] + radius, spot[1] + radius


def _along(start: Spot, end: Spot) -> Iterator[Box]:
    steps = math.ceil(math.dist(start, end) / 1.5) or 1
    for step in range(steps + 1):
        x, y = (a + (b - a) * step / steps for a, b in zip(start, end, strict=True))
        yield _around((x, y), 0.3)


def _is_muted(point: Data) -> bool:
    # Snapshots from before points had limits lack the key.
    return bool(point.get("is_muted"))


def _can_win(series: Data) -> bool:
    return not all(map(_is_muted, series["points"]))


def _marker_pt(point: Data) -> float:
    best_size = 2.4 if _is_muted(point) else 3.0
    size = 4.6 if point["on_frontier"] else best_size if point["is_best"] else 1.8
    return size * 1.7 if point["origin"] == "measured" else size


def _importance(series: Data) -> tuple[bool, bool]:
    points = series["points"]
    return any(p["on_frontier"] for p in points), any(p["origin"] == "measured" for p in points)


class Plot:
    def __init__(self, data: Data) -> None:
        self.data, self.lettering = data, Lettering()
        self.series = sorted(
            data["series"], key=lambda s: (_importance(s), _can_win(s)), reverse=True
        )
        points = [point for series in self.series for point in series["points"]]
        if not points:
            raise ValueError("there are no points to draw")
        # A free price has no logarithm, so it is drawn below the others.
        self.floor = min((p["y"] for p in points if p["y"] > 0), default=1) / 3
        self.has_zero = any(point["y"] <= 0 for point in points)
        self.x = Scale([point["x"] for point in points])
        self.y = Scale([max(point["y"], self.floor) for point in points])
        self.full_width, self.height = SIZES[data["width"]]
        widest_tick = max(self.lettering.width(text, TICK_PT) for text in self.y.ticks().values())
        self.left = widest_tick + TITLE_PT + 11
        self.width = self.full_width - self.left - 8
        # No label may cover anything, but a leader may cross lines and faint points.
        self.inked = Ground(self.width, self.height)
        # A frontier's label may cover faint and muted points, rather than be left out.
        self.prominent = Ground(self.width, self.height)
        self.lettered = Ground(self.width, self.height)
        self.marked = Ground(self.width, self.height)

    def spot(self, point: Data) -> Spot:
        y = max(point["y"], self.floor)
        return self.x.share(point["x"]) * self.width, self.y.share(y) * self.height

    def points(self, pricing: str | None) -> list[Data]:
        return [
            p for series in self.series if series["pricing"] == pricing for p in series["points"]
        ]

    def join(self, series: Data) -> list[Spot]:
        return [self.spot(point) for point in series["points"] if point["is_best"]]

    def frontier(self, pricing: str | None) -> list[Spot]:
        """Steps down from the fastest point to the cheapest, and runs on to the edges."""
        corners, level = [], self.height
        for x, y in sorted(self.spot(p) for p in self.points(pricing) if p["on_frontier"]):
            corners += [(x, level), (x, y)]
            level = y
        return [*corners, (self.width, level)] if corners else []

    def _candidates(self, text: str, series: Data, gaps: Iterable[float]) -> Iterator[Label]:
        """Nearest first, around each of the series' best points."""
        half_w, half_h = self.lettering.width(text, LABEL_PT) / 2 + 1, LABEL_PT * 0.62
        best = [point for point in series["points"] if point["is_best"]]
        anchors = [point for point in best if point["on_frontier"]] or best
        for gap, point in product(gaps, anchors[:8]):
            (x, y), radius = self.spot(point), _marker_pt(point) / 2
            for dx, dy in _DIRECTIONS:
                start = x + dx * radius, y + dy * radius
                end = x + dx * (radius + gap), y + dy * (radius + gap)
                centre_x = end[0] + half_w * max(-1, min(1, dx * 2))
                centre_y = end[1] + half_h * max(-1, min(1, dy * 1.2))
                box = centre_x - half_w, centre_y - half_h, centre_x + half_w, centre_y + half_h
                yield Label(text, box, (start, end), series)

    def _place(
        self, text: str, series: Data, *, may_cover: bool = False, may_cross: bool = False
    ) -> Label | None:
        ground = self.prominent if may_cover else self.inked
        for label in self._candidates(
            text, series, _GAPS if any(_importance(series)) else _GAPS[:4]
        ):
            if not ground.is_free(label.box):
                continue
            leader = list(_along(*label.leader))
            # A leader that crossed another marker would seem to name it. Its own is at its start.
            if all(map(self.lettered.is_free, leader)) and (
                may_cross or all(map(self.marked.is_free, leader[2:]))
            ):
                for taken in (label.box, *leader):
                    self.inked.take(taken)
                    self.prominent.take(taken)
                    self.lettered.take(taken)
                return label
        return None

    def _reserve(self) -> None:
        for series in self.series:
            for point in series["points"]:
                spot, radius = self.spot(point), _marker_pt(point) / 2
                self.inked.take(_around(spot, radius + 0.4))
                if point["is_best"] and not _is_muted(point):
                    self.prominent.take(_around(spot, radius + 0.4))
                    self.marked.take(_around(spot, radius * 0.7))
        frontiers = list(map(self.frontier, PRICINGS))
        joins = [self.join(series) for series in self.series if _can_win(series)]
        for ground, lines in ((self.inked, frontiers + joins), (self.prominent, frontiers)):
            for start, end in (segment for line in lines for segment in pairwise(line)):
                for box in _along(start, end):
                    ground.take(box)

    def _place_somehow(self, text: str, series: Data) -> Label | None:
        label = self._place(text, series)
        if label is None and any(_importance(series)):
            label = self._place(text, series, may_cover=True)
        return label

    def place_labels(self) -> tuple[list[Label], list[str]]:
        """Names as many as fit, the frontier first, then numbers the rest. Also gives the key."""
        self._reserve()
        labels, numbers = [], dict[str, int]()
        for series in self.series:
            name = self.lettering.printable(series["name"])
            number = numbers.get(name, len(numbers) + 1)
            label = self._place_somehow(name, series) if len(name) <= _LONGEST_NAME else None
            if label is None and number <= _MOST_NUMBERS:
                label = self._place_somehow(str(number), series)
                if label is None and any(_importance(series)):
                    label = self._place(str(number), series, may_cover=True, may_cross=True)
                if label:
                    numbers[name] = number
            if label:
                labels.append(label)
        key = [f"({number})\u00a0{name}" for name, number in numbers.items()]
        sentences = ["; ".join(key) + "."] if key else []
        if unnamed := len(self.series) - len(labels):
            sentences.append(f"No room to name {unnamed} of the {len(self.series)} series.")
        if self.has_zero:
            sentences.append("The lowest points cost nothing, which this axis cannot show.")
        return labels, sentences

    def draw_points(self, axes: Axes) -> None:
        for pricing, (ink, dashes, _) in PRICINGS.items():
            joins = [self.join(s) for s in self.series if s["pricing"] == pricing and _can_win(s)]
            _line(axes, joins, color=ink, linewidth=0.4, alpha=0.45)
            _line(axes, [self.frontier(pricing)], color=ink, linewidth=1.0, linestyle=dashes)
            alike: dict[tuple[float, str, bool, str], list[Spot]] = {}
            for fill, series in self._fills(pricing):
                for point in filterfalse(_is_muted, series["points"]):
                    # Pale and faint at once, it would pass for hollow.
                    shade = ink if fill == PALE and not point["is_best"] else fill
                    look = _marker_pt(point), point["origin"], point["is_best"], shade
                    alike.setdefault(look, []).append(self.spot(point))
            for (size, origin, is_best, fill), spots in sorted(alike.items()):
                style = _marker(origin, size, ink, pricing == "own") | {"markerfacecolor": fill}
                _line(axes, [spots], alpha=1 if is_best else 0.5, zorder=3 + size / 10, **style)

    def draw_muted_points(self, axes: Axes) -> None:
        """They are grey and unjoined, and lie under the others."""
        alike: dict[tuple[str, float, bool], list[Spot]] = {}
        for series in self.series:
            for point in filter(_is_muted, series["points"]):
                look = point["origin"], _marker_pt(point), series["pricing"] == "own"
                alike.setdefault(look, []).append(self.spot(point))
        for (origin, size, is_hollow), spots in sorted(alike.items()):
            _line(axes, [spots], zorder=1.8, **_marker(origin, size, MUTED, is_hollow))

    def _fills(self, pricing: str | None) -> Iterator[tuple[str, Data]]:
        """Rivals can take turns along a frontier, so every other one is pale."""
        ink = PRICINGS[pricing][0]
        shades = cycle([ink, PALE])
        for series in self.series:
            if series["pricing"] == pricing:
                is_on_frontier, _ = _importance(series)
                yield (
                    "white" if pricing == "own" else next(shades) if is_on_frontier else ink,
                    series,
                )

    def legend(self) -> list[tuple[str, dict[str, Any]]]:
        entries = []
        for pricing, (ink, dashes, name) in PRICINGS.items():
            if points := [point for point in self.points(pricing) if point["on_frontier"]]:
                marker = _marker(points[-1]["origin"], 4, ink, pricing == "own") | {
                    "markevery": [1]
                }
                entries.append((name, marker | {"color": ink, "linestyle": dashes, "linewidth": 1}))
        present = {point["origin"] for series in self.series for point in series["points"]}
        for origin in MARKERS:
            if origin in present:
                marker = _marker(origin, 6.5 if origin == "measured" else 4, "0.35", False)
                entries.append((origin.capitalize(), marker | {"markevery": [1]}))
        if muted := [p for series in self.series for p in series["points"] if _is_muted(p)]:
            marker = _marker(muted[0]["origin"], 3, MUTED, False)
            entries.append(("Cannot win", marker | {"markevery": [1]}))
        return entries


def _marker(origin: str, size: float, ink: str, is_hollow: bool) -> dict[str, Any]:
    return {
        "linestyle": "none",
        "marker": MARKERS[origin],
        "markersize": size,
        "markerfacecolor": "white" if is_hollow else ink,
        "markeredgecolor": ink,
        "markeredgewidth": 0.6 if is_hollow else 0.3,
    }


def _line(axes: Axes, pieces: Iterable[Iterable[Spot]], **style: Any) -> None:
    """Many pieces as one artist, which keeps a crowded figure quick."""
    spots = [spot for piece in pieces for spot in (*piece, (math.nan, math.nan))]
    xs, ys = [x for x, _ in spots], [y for _, y in spots]
    axes.add_artist(Line2D(xs, ys, transform=axes.transData, **style))


def _lay_out_legend(plot: Plot) -> list[tuple[float, int, str, dict[str, Any]]]:
    """Each entry's left edge and row. The legend is above the axes, where it hides nothing."""
    placed, x, row = [], 0.0, 0
    for name, style in plot.legend():
        width = _sample_pt(style) + 3 + plot.lettering.width(name, LABEL_PT)
        if x + width > plot.width:
            x, row = 0, row + 1
        placed.append((x, row, name, style))
        x += width + 7
    return placed


def _sample_pt(style: dict[str, Any]) -> float:
    return 6 if style["linestyle"] == "none" else 20


@contextmanager
def styled() -> Iterator[None]:
    """Starts from Matplotlib's defaults, so that nobody's own settings change the figure."""
    with _LOCK, matplotlib.style.context(["default", STYLE]):
        yield


def build_figure(data: Data) -> Figure:
    """Call it inside `styled`."""
    plot = Plot(data)
    labels, key = plot.place_labels()
    paragraphs = [(" ".join(key), LABEL_PT)] * bool(key)
    paragraphs += [(plot.lettering.printable(note), NOTE_PT) for note in data["notes"]]
    footer = [
        (line, size)
        for text, size in paragraphs
        for line in plot.lettering.wrap(text, size, plot.full_width - 4)
    ]
    legend = _lay_out_legend(plot)
    footer_height = sum(size * LINE_SPACING for _, size in footer) + 3 * bool(footer)
    bottom = footer_height + 25
    full_height = bottom + plot.height + 9 * (legend[-1][1] + 1) + 4

    figure = Figure(figsize=(plot.full_width / 72, full_height / 72))
    axes = figure.add_axes(
        (
            plot.left / plot.full_width,
            bottom / full_height,
            plot.width / plot.full_width,
            plot.height / full_height,
        )
    )
    _draw_frame(plot, axes)
    plot.draw_muted_points(axes)
    plot.draw_points(axes)
    _line(axes, [label.leader for label in labels], color="0.15", linewidth=0.3, zorder=4.5)
    for label in labels:
        is_major = any(_importance(label.series))
        colour = ("black" if is_major else "0.3") if _can_win(label.series) else "0.45"
        x, y = label.box[0] + 1, label.box[1] + LABEL_PT * 0.34
        axes.text(x, y, label.text, size=LABEL_PT, color=colour, zorder=5)

    on_page = Affine2D().scale(1 / 72) + figure.dpi_scale_trans
    for x, row, name, style in legend:
        x, y, sample = plot.left + x, full_height - 6 - 9 * row, _sample_pt(style)
        figure.add_artist(
            Line2D([x, x + sample / 2, x + sample], [y] * 3, transform=on_page, **style)
        )
        figure.text(x + sample + 3, y - 2, name, size=LABEL_PT, transform=on_page)
    y = footer_height
    for line, size in footer:
        y -= size * LINE_SPACING
        figure.text(2, y, line, size=size, color="0.2", transform=on_page)
    # From Matplotlib 3.11, a ligature makes a PDF embed the font twice, which is slow.
    for text in (*figure.texts, *axes.texts):
        if hasattr(text, "set_fontfeatures"):
            text.set_fontfeatures(["-liga"])
    return figure


def _draw_frame(plot: Plot, axes: Axes) -> None:
    plot.x.apply(axes.xaxis, plot.data["x_title"], plot.width)
    plot.y.apply(axes.yaxis, plot.data["y_title"], plot.height)
    axes.set(xlim=(0, plot.width), ylim=(0, plot.height), axisbelow=True)
    axes.grid(color="0.92", linewidth=0.4)
    # Matplotlib's own minor ticks would take longer than all the rest.
    marks: list[tuple[Spot, Spot]] = [
        ((s * plot.width, 0), (s * plot.width, -1.4)) for s in plot.x.minor_shares()
    ]
    marks += [((0, s * plot.height), (-1.4, s * plot.height)) for s in plot.y.minor_shares()]
    _line(axes, marks, color="black", linewidth=0.3, clip_on=False)


def _metadata(data: Data, format: str) -> dict[str, Any]:
    """Without a date, so that the same chart gives the same bytes."""
    title, *lines = (
        "".join(char if char.isprintable() else " " for char in text)
        for text in (data["title"], *data["description"])
    )
    about = "\n".join(lines)
    by_format: dict[str, dict[str, Any]] = {
        "pdf": {"Title": title, "Subject": about, "Creator": "Paretoboard", "CreationDate": None},
        "svg": {"Title": title, "Description": about, "Creator": "Paretoboard", "Date": None},
        "png": {"Title": title, "Description": about, "Software": "Paretoboard"},
    }
    return by_format[format]


def draw(data: Data, format: str) -> bytes:
    """`format` is pdf, svg or png."""
    buffer = io.BytesIO()
    with styled():
        metadata = _metadata(data, format)
        build_figure(data).savefig(buffer, format=format, dpi=PNG_DPI, metadata=metadata)
    return buffer.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description="Draws a Paretoboard chart for print.")
    parser.add_argument(
        "data",
        type=Path,
        nargs="?",
        default=Path(__file__).with_name("figure.json"),
        help="the figure's JSON",
    )
    parser.add_argument(
        "output",
        type=Path,
        nargs="?",
        default=Path("redrawn.pdf"),
        help="a file ending in .pdf, .svg or .png",
    )
    parser.add_argument("--width", type=int, choices=list(SIZES), help="in columns")
    arguments = parser.parse_args()
    format = arguments.output.suffix[1:].lower()
    if format not in ("pdf", "svg", "png"):
        parser.error("the output's name must end in .pdf, .svg or .png")
    try:
        data = json.loads(arguments.data.read_bytes())
        data["width"] = arguments.width or data["width"]
        arguments.output.write_bytes(draw(data, format))
    except OSError as error:
        parser.error(str(error))
    except (ValueError, KeyError, TypeError) as error:
        parser.error(f"{arguments.data} is not a figure's data: {error!r}")


if __name__ == "__main__":
    main()
