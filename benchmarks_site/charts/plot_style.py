"""What the figures share. Colours are CSS variables, which the page resolves for its theme."""

import html
import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from benchmarks_site.charts.descriptions import without_maker

Figure = dict[str, Any]

INK, MUTED, SURFACE = "var(--ink)", "var(--muted)", "var(--surface)"
# As many as static/css/theme.css defines.
COLOUR_COUNT = 10
SYMBOLS = {
    "measured": "star",
    "reported": "square",
    "published": "circle",
    "estimated": "triangle-up",
}
_MOST_HOVER_LINE_CHARS = 240


def colour(index: int) -> str:
    return f"var(--series-{index % COLOUR_COUNT})"


def text(value: str) -> str:
    """Plotly reads tags in labels, and fills in %{…}, so a name must reach it escaped."""
    return html.escape(value, quote=False).replace("%{", "%\u200b{")


def short_name(hardware: str) -> str:
    name = without_maker(hardware).replace("Azure Standard_", "Azure ")
    return textwrap.shorten(name, 44, placeholder="…").strip("…") or hardware[:44]


def _hover_line(line: str) -> str:
    too_long = len(line) > _MOST_HOVER_LINE_CHARS
    return text(" ".join(line[:_MOST_HOVER_LINE_CHARS].split())) + "…" * too_long


def hover(title: str, *paragraphs: Iterable[str]) -> str:
    """Returns a title over groups of lines. static/js/hovers.js wraps them to the plot's width.

    The stylesheet makes the title bold: <b> would need an inline style, which the policy forbids.
    """
    groups = filter(None, ("<br>".join(map(_hover_line, filter(None, p))) for p in paragraphs))
    return f"{_hover_line(title)}<br>" + "<br> <br>".join(groups)


def log_axis(
    title: str, values: Sequence[float], *, prefix: str = "", room: float = 0.07
) -> Figure:
    """`room` is the share of the range that is left free at each end, for labels."""
    low, high = math.log10(min(values)), math.log10(max(values))
    margin = max((high - low) * room, 0.25)
    limits = [low - margin, high + margin]
    return {"type": "log", "title": {"text": text(title)}, "range": limits, "tickprefix": prefix}


def label(name: str, ink: str, group: str, xs: Sequence[float], ys: Sequence[float]) -> Figure:
    """A name that the page sets beside whichever of these points has room."""
    return {"text": text(name), "color": ink, "group": group, "x": list(xs), "y": list(ys)}


def line(xs: Sequence[float | None], ys: Sequence[float | None], stroke: Figure) -> Figure:
    return {
        "type": "scatter",
        "mode": "lines",
        "hoverinfo": "skip",
        "x": xs,
        "y": ys,
        "line": stroke,
    }
