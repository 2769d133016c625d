"""Places a waterfall's bars. It is drawn as a table, which a phone and a screen reader can take."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from benchmarks_site.analysis.layers.difference import Part
from benchmarks_site.analysis.layers.explanation import signed_ms
from benchmarks_site.analysis.layers.phrases import ms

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
