"""Compares two timings by measuring them in pairs."""

from collections.abc import Callable

from tqdm import trange

from benchmarks_site.results.statistics import median_interval_ms


def paired_ratio(ours: Callable[[], float], theirs: Callable[[], float], pairs: int) -> str:
    """Returns the geometric mean of ours ÷ theirs, with its 95% interval, as text.

    The two sides take turns to go first.
    """
    ratios = []
    for index in trange(pairs, leave=False):
        figures = {side: side() for side in ((ours, theirs) if index % 2 else (theirs, ours))}
        ratios.append([figures[ours] / figures[theirs]])
    interval = median_interval_ms(ratios)
    assert interval is not None
    low, high = interval
    return f"{(low * high) ** 0.5:.3f} (95% interval {low:.3f} to {high:.3f}, {pairs} pairs)"
