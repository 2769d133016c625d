"""One result's raw samples: their distribution, and their order."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from benchmarks_site.web.figures import style
from benchmarks_site.web.figures.style import Figure
from runners.protocol import Run

_MAX_BINS = 60
_MAX_DRAWN = 4000


def histogram_figure(runs: Sequence[Run], timed: str = "call") -> Figure:
    samples_ms = np.concatenate([run.samples_ms for run in runs])
    low_ms, high_ms = samples_ms.min(), samples_ms.max()
    if high_ms < low_ms * 1.001:
        low_ms, high_ms = low_ms * 0.99, high_ms * 1.01
    bins = min(_MAX_BINS, max(5, round(2 * len(samples_ms) ** 0.5)))
    counts, edges_ms = np.histogram(samples_ms, bins, (low_ms, high_ms))
    bars = {
        "type": "bar",
        "x": ((edges_ms[:-1] + edges_ms[1:]) / 2).tolist(),
        "y": counts.tolist(),
        "marker": {"color": style.colour(0)},
        "hovertemplate": f"%{{y}} {timed}s near %{{x:.4~r}} ms<extra></extra>",
    }
    y_title = f"{timed.capitalize()}s"
    axes = {"xaxis": {"title": {"text": "Latency, ms"}}, "yaxis": {"title": {"text": y_title}}}
    return {"data": [bars], "layout": {**axes, "bargap": 0.06}}


def _extremes(samples_ms: NDArray[np.float64], stride: int) -> list[int]:
    """The fastest and slowest call of each stretch, so that thinning hides no spike."""
    starts = range(0, len(samples_ms), stride)
    picks = (np.argmin, np.argmax)
    return sorted({s + int(pick(samples_ms[s : s + stride])) for s in starts for pick in picks})


def timeline_figure(runs: Sequence[Run], timed: str = "call") -> Figure:
    total = sum(len(run.samples_ms) for run in runs)
    stride = 1 if total <= _MAX_DRAWN else 2 * total // _MAX_DRAWN + 1
    traces, before = [], 0
    for index, run in enumerate(runs):
        drawn = _extremes(np.array(run.samples_ms), stride)
        traces.append(
            {
                "type": "scatter",
                "mode": "lines+markers",
                "x": [before + call + 1 for call in drawn],
                "y": [run.samples_ms[call] for call in drawn],
                "line": {"color": style.colour(index), "width": 0.7},
                "marker": {"color": style.colour(index), "size": 3.5},
                "hovertemplate": f"Process {index + 1}, {timed} %{{x}}: %{{y:.4~r}} ms"
                "<extra></extra>",
            }
        )
        before += len(run.samples_ms)
    x_title = timed.capitalize() + f" (the extremes of every {stride})" * (stride > 1)
    axes = {"xaxis": {"title": {"text": x_title}}, "yaxis": {"title": {"text": "Latency, ms"}}}
    return {"data": traces, "layout": axes}
