"""Warnings about timings that may not repeat. They never make a result invalid."""

from __future__ import annotations

from statistics import median
from typing import Sequence

from runners.protocol import Run

MAX_DRIFT = 0.10
MAX_SPREAD = 0.20
_MIN_SAMPLES_FOR_DRIFT = 15


def _drift(samples_ms: Sequence[float]) -> float:
    third = len(samples_ms) // 3
    return median(samples_ms[-third:]) / median(samples_ms[:third]) - 1


def steadiness_warnings(runs: Sequence[Run], with_pauses: bool = False) -> list[str]:
    warnings = []
    drifts = [_drift(r.samples_ms) for r in runs if len(r.samples_ms) >= _MIN_SAMPLES_FOR_DRIFT]
    drift = median(drifts) if drifts else 0
    if drift > MAX_DRIFT:
        cause = (
            "lowering its clocks between requests, or throttling"
            if with_pauses
            else "throttling: check its cooling"
        )
        warnings.append(f"Calls became {drift:.0%} slower during a run. The device may be {cause}.")
    elif drift < -MAX_DRIFT:
        warnings.append(
            f"Calls became {-drift:.0%} faster during a run. Try a higher --effort, which warms "
            "up for longer."
        )

    medians_ms = [median(run.samples_ms) for run in runs]
    spread = max(medians_ms) / min(medians_ms) - 1 if medians_ms else 0
    if spread > MAX_SPREAD:
        warnings.append(
            f"The slowest process's median is {spread:.0%} above the fastest's. Try a quieter "
            "machine or a higher --effort."
        )
    return warnings
