"""Axes for plots that the server draws. A place on one is a percentage of the plot's size."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import ceil, floor, log10

from benchmarks_site.analysis.digits import plain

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
