"""What one unit's measurements under load say of a pool of such units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks_site.analysis.sizing import MAX_UNITS, Limit

# A measurement speaks for a unit whose rate it equals, or exceeds by up to this factor.
NEAR = 1.1
# A rate that was rounded for a command line still counts as equal.
_ROUNDING = 1 - 1e-6


@dataclass(frozen=True)
class Trial:
    id: str
    rate_per_s: float
    # Infinite if the unit did not keep up.
    latency_ms: float
    # Whether it was clearly slower than a simulation of that one unit.
    is_surprise: bool = False

    def speaks_for(self, rate_per_s: float) -> bool:
        return rate_per_s * _ROUNDING <= self.rate_per_s <= rate_per_s * NEAR


@dataclass(frozen=True)
class Verdict:
    units: int | None
    # The measurement that shows these units to be enough.
    passed: Trial | None = None
    # The measurement that showed fewer not to be.
    missed: Trial | None = None


@dataclass(frozen=True)
class Evidence:
    """`trials` are newest first, and the rate is the whole pool's."""

    trials: Sequence[Trial]
    rate_per_s: float
    batch: int
    limit: Limit

    def _judge(self, units: int) -> tuple[Trial, bool] | None:
        """The trial that decides for so many units, if one does, and whether they pass."""
        share_per_s = self.rate_per_s / units
        if near := next((t for t in self.trials if t.speaks_for(share_per_s)), None):
            # A batch fills more slowly at our rate than at the trial's.
            slower = max(1, near.rate_per_s / self.rate_per_s) if self.batch > 1 else 1
            if self.limit.allows(near.latency_ms * slower):
                return near, True
            if not self.limit.allows(near.latency_ms):
                return near, False
        # More load makes a miss worse, unless it fills batches or the queue is shared.
        only_worse = units == 1 and self.batch == 1
        for trial in self.trials:
            binds = only_worse or trial.is_surprise or math.isinf(trial.latency_ms)
            if trial.rate_per_s < share_per_s and binds and not self.limit.allows(trial.latency_ms):
                return trial, False
        return None

    def verdict(self, simulated_units: int | None) -> Verdict:
        """The fewest units that were measured to pass, or simulated to and not measured to miss."""
        units, missed = simulated_units, None
        while units and (judged := self._judge(units)) and not judged[1]:
            missed = judged[0]
            units = max(units, int(self.rate_per_s * NEAR / missed.rate_per_s)) + 1
            units = units if units <= MAX_UNITS else None
        counts = {math.ceil(self.rate_per_s * _ROUNDING / t.rate_per_s) for t in self.trials}
        for count in sorted(counts | {units or 1}):
            if count <= (units or MAX_UNITS) and (judged := self._judge(count)) and judged[1]:
                return Verdict(count, judged[0], missed)
        return Verdict(units, None, missed)
