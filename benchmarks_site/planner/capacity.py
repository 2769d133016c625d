"""How many workers each candidate needs: by simulation, unless a measurement says otherwise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from benchmarks_site.planner.candidates import Candidate
from benchmarks_site.planner.queueing import Pool
from benchmarks_site.planner.sizing import LONG, Evidence, Limit, Size, Sizer, Trial, size_pools
from benchmarks_site.results.rows import ResultRow

# A measurement this many times slower than its simulation shows that the simulation is wrong.
_SURPRISE = 1.25
# An ordinary result counts as slower than an earlier one from this ratio up, and as slower than a
# measurement under load from the second, which allows for the simulation's own error.
_SLOWER, _SLOWER_IN_SIMULATION = 1.03, 1.15
_PERCENTILES = ("p99", "p90", "p50")


@dataclass(frozen=True)
class Fit:
    """With no workers it misses the limit, and the latency is the best it is known to reach."""

    candidate: Candidate
    rate_per_s: float
    workers: int | None
    latency_ms: float
    simulated_workers: int | None
    simulated_requests: int
    passed: Trial | None = None
    missed: Trial | None = None
    # The ids of the passing load results that a newer, slower ordinary result has overtaken.
    outdated_ids: frozenset[str] = frozenset()

    @property
    def busy_share(self) -> float | None:
        """The share of their time that the workers are busy, where a call's time is known."""
        if not (self.workers and self.candidate.service):
            return None
        pool = Pool(self.candidate.service, self.rate_per_s, batch=self.candidate.row.batch)
        return pool.load / self.workers


def stated_ms(row: ResultRow, statistic: str) -> float | None:
    latency_ms: float | None = getattr(row, f"latency_{statistic}_ms")
    return latency_ms


def least_ms(row: ResultRow, statistic: str) -> float:
    """The statistic, or else a lower percentile, which it can't be under."""
    known = _PERCENTILES[_PERCENTILES.index(statistic) :] if statistic != "mean" else ["mean"]
    return next(filter(None, (stated_ms(row, name) for name in known)), 0)


def measured_ms(row: ResultRow, limit: Limit) -> float | None:
    """Too few requests for the statistic can still show a miss, but never a pass."""
    if row.status != "ok":
        return math.inf
    latency_ms = least_ms(row, limit.statistic)
    return latency_ms if stated_ms(row, limit.statistic) or not limit.allows(latency_ms) else None


def _has_slowed(candidate: Candidate, load: ResultRow, simulated_over_measured: float) -> bool:
    """Says whether the ordinary result, which is newer than this load result, is also slower."""
    if earlier_ms := candidate.earlier_means_ms[load.id]:
        return (candidate.row.latency_mean_ms or 0) > earlier_ms * _SLOWER
    return simulated_over_measured > _SLOWER_IN_SIMULATION


def _measurements(
    candidates: Sequence[Candidate], sizer: Sizer
) -> tuple[dict[Candidate, list[Trial]], frozenset[str]]:
    """Returns each candidate's measurements under load, and the ids of those that are outdated."""
    limit = sizer.limit
    measured = [
        (candidate, row, latency_ms)
        for candidate in candidates
        for row in candidate.loads
        if (latency_ms := measured_ms(row, limit))
    ]
    to_check = {
        row.id: Pool(candidate.service, row.rate_per_s or 0, 1, row.batch)
        for candidate, row, latency_ms in measured
        if candidate.service
        and math.isfinite(latency_ms)
        and (not limit.allows(latency_ms) or row.id in candidate.earlier_means_ms)
    }
    expected_ms = dict(zip(to_check, sizer.latencies_ms(list(to_check.values())), strict=True))
    trials: dict[Candidate, list[Trial]] = {candidate: [] for candidate in candidates}
    outdated_ids = set()
    for candidate, row, latency_ms in measured:
        simulated_ms = expected_ms.get(row.id)
        if not limit.allows(latency_ms):
            is_surprise = simulated_ms is not None and latency_ms > _SURPRISE * simulated_ms
            trials[candidate].append(Trial(row.id, row.rate_per_s or 0, latency_ms, is_surprise))
        elif simulated_ms and _has_slowed(candidate, row, simulated_ms / latency_ms):
            outdated_ids.add(row.id)
        else:
            trials[candidate].append(Trial(row.id, row.rate_per_s or 0, latency_ms))
    return trials, frozenset(outdated_ids)


def _fit(
    candidate: Candidate, rate_per_s: float, size: Size, trials: list[Trial], sizer: Sizer
) -> Fit:
    row, limit = candidate.row, sizer.limit
    # A source that gives a percentile beside its mean has shown some of the tail.
    floor_ms = least_ms(row, limit.statistic) if candidate.service else 0
    simulated = size.units if limit.allows(floor_ms) else None
    verdict = Evidence(trials, rate_per_s, row.batch, limit).verdict(simulated)
    latency_ms, requests = size.latency_ms, size.requests
    if candidate.service and verdict.units and verdict.units != simulated and not verdict.passed:
        pool = Pool(candidate.service, rate_per_s, verdict.units, row.batch)
        latency_ms, requests = sizer.latencies_ms([pool])[0], sizer.requests
    latency_ms = verdict.passed.latency_ms if verdict.passed else max(latency_ms, floor_ms)
    if not candidate.service and not verdict.units:
        latency_ms = min((trial.latency_ms for trial in trials), default=math.inf)
    figures = (verdict.units, latency_ms, simulated, requests)
    return Fit(candidate, rate_per_s, *figures, verdict.passed, verdict.missed)


def fit_all(asked: Sequence[tuple[Candidate, float]], limit: Limit) -> list[Fit]:
    """Returns a fit for each candidate at a rate. None depends on what else is asked for."""
    pools = {
        index: Pool(candidate.service, rate_per_s, batch=candidate.row.batch)
        for index, (candidate, rate_per_s) in enumerate(asked)
        if candidate.service
    }
    sizes = dict(zip(pools, size_pools(list(pools.values()), limit), strict=True))
    sizer = Sizer(limit, LONG)
    trials, outdated_ids = _measurements(list(dict.fromkeys(c for c, _ in asked)), sizer)
    fits = [
        _fit(candidate, rate, sizes.get(index, Size(None, math.inf)), trials[candidate], sizer)
        for index, (candidate, rate) in enumerate(asked)
    ]
    return [replace(fit, outdated_ids=outdated_ids) for fit in fits]
