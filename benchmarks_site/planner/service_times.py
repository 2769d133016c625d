"""How long a call takes in a server, from timings that were taken back to back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import ArrayLike, NDArray

from runners.protocol.result import PausedCall

# How much longer a call is taken to last where the timings don't show it. docs/performance.md has
# the measurements behind both. The second also stands in for the variation that a mean hides.
UNTIMED_PAUSES_MARGIN, MEAN_ONLY_MARGIN = 0.1, 0.25
_FEWEST_SAMPLES_FOR_STREAKS = 50
_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)


@dataclass(frozen=True)
class PauseCost:
    """What a call loses by following a pause. It grows with the pause, up to `most_ms`."""

    ms_per_idle_ms: float = 0
    most_ms: float = 0


def _has_streaks(samples_ms: NDArray[np.float64], ceiling_ms: float) -> bool:
    """Says whether slow calls come together. Samples that were sorted can't tell."""
    if len(samples_ms) < _FEWEST_SAMPLES_FOR_STREAKS:
        return False
    steps_ms = np.diff(samples_ms)
    if max((steps_ms >= 0).mean(), (steps_ms <= 0).mean()) > 0.9:
        return False
    # Without a ceiling, one long stall would hide the streaks of all the other calls.
    offsets_ms = np.minimum(samples_ms, ceiling_ms)
    offsets_ms -= offsets_ms.mean()
    return bool((offsets_ms[1:] * offsets_ms[:-1]).sum() > 0.2 * (offsets_ms**2).sum())


class Service:
    """How long one batch takes a unit: samples in the order they were timed, or one figure."""

    def __init__(self, samples_ms: ArrayLike, pause_cost: PauseCost | None = None) -> None:
        timed_ms = np.asarray(samples_ms, np.float64).ravel()
        ordered_ms = np.sort(timed_ms)
        if not (len(ordered_ms) and ordered_ms[0] > 0 and math.isfinite(ordered_ms[-1])):
            raise ValueError("Service times must be finite and above zero, and at least one.")
        self.ordered_ms = ordered_ms
        self.pause_cost = pause_cost or PauseCost()
        self.mean_ms = float(ordered_ms.mean())
        # A streak of slow calls builds a queue that the same calls would not, were they scattered.
        has_streaks = _has_streaks(timed_ms, ordered_ms[len(ordered_ms) * 95 // 100])
        self.streaks_ms = timed_ms if has_streaks else None
        # The squared coefficient of variation.
        square_ms2 = float(np.einsum("i,i", ordered_ms, ordered_ms)) / len(ordered_ms)
        self.variability = max(square_ms2 / self.mean_ms**2 - 1, 0)
        # The expected lesser of two draws, over the mean: 1 if constant, 1/2 if exponential.
        # It ignores the tail, so a thousand or two of the samples give it.
        some_ms = ordered_ms[:: max(1, len(ordered_ms) // 1000)]
        chances = np.arange(2 * len(some_ms) - 1, 0, -2) / len(some_ms) ** 2
        self.evenness = min(float((some_ms * chances).sum()) / self.mean_ms, 1)


def _pause_cost(calls: Sequence[PausedCall]) -> PauseCost:
    extras_ms = {
        pause_ms: fmean(c.latency_ms - c.next_latency_ms for c in calls if c.pause_ms == pause_ms)
        for pause_ms in {call.pause_ms for call in calls}
    }
    steepest = max(extra_ms / pause_ms for pause_ms, extra_ms in extras_ms.items())
    return PauseCost(steepest, max(extras_ms.values())) if steepest > 0 else PauseCost()


def service_with_pauses(samples_ms: NDArray[np.float64], calls: Sequence[PausedCall]) -> Service:
    """Returns the service of a unit that is idle now and then.

    That costs it twice. All of its calls are slower than those of a unit that never rests, and the
    first after each pause is slower still.
    """
    # Like is compared with like, as it is mostly the quickest calls that a resting unit loses.
    busy_ms = np.quantile(samples_ms, _QUANTILES)
    resting_ms = np.quantile([call.next_latency_ms for call in calls], _QUANTILES)
    slowdowns = np.interp(samples_ms, busy_ms, np.maximum(resting_ms / busy_ms, 1))
    return Service(samples_ms * slowdowns, _pause_cost(calls))
