"""Statistics of raw latency samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, stdev

import numpy as np
from numpy.typing import NDArray

from runners.protocol.result import MIN_SAMPLES

# Student's t at 97.5%, for 1 to 9 degrees of freedom.
_T_975 = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262)


@dataclass(frozen=True)
class Summary:
    sample_count: int
    mean_ms: float
    p50_ms: float | None
    p90_ms: float | None
    p99_ms: float | None


def percentile_ms(ordered_ms: NDArray[np.float64], percent: int) -> float | None:
    """Nearest rank: always a value that was really observed."""
    if len(ordered_ms) < MIN_SAMPLES[percent]:
        return None
    rank = (percent * len(ordered_ms) + 99) // 100
    return float(ordered_ms[rank - 1])


def summarise(samples_ms: NDArray[np.float64]) -> Summary:
    ordered_ms = np.sort(samples_ms)
    return Summary(
        len(ordered_ms),
        float(ordered_ms.mean()),
        percentile_ms(ordered_ms, 50),
        percentile_ms(ordered_ms, 90),
        percentile_ms(ordered_ms, 99),
    )


def _t_975(freedom: int) -> float:
    if freedom <= len(_T_975):
        return _T_975[freedom - 1]
    # Abramowitz and Stegun, 26.7.5.
    z = NormalDist().inv_cdf(0.975)
    return z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)


def median_interval_ms(runs_ms: Sequence[Sequence[float]]) -> tuple[float, float] | None:
    """A 95% interval for a process's typical median, or None for fewer than two processes.

    Samples within a process are correlated, so the process is the unit of replication.
    Logarithms keep the interval above zero.
    """
    if len(runs_ms) < 2:
        return None
    logs = [math.log(sorted(run_ms)[(len(run_ms) - 1) // 2]) for run_ms in runs_ms]
    half_width = _t_975(len(logs) - 1) * stdev(logs) / math.sqrt(len(logs))
    return math.exp(fmean(logs) - half_width), math.exp(fmean(logs) + half_width)
