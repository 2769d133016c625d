"""How many workers each candidate needs: by simulation, unless a measurement says otherwise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks_site.analysis.load_evidence import Evidence, Trial
from benchmarks_site.analysis.pools import Pool
from benchmarks_site.analysis.sizing import Limit, Size, Sizer
from benchmarks_site.reports.plan.candidates import Candidate
from benchmarks_site.results.rows import ResultRow

# A measurement this many times slower than its simulation shows that the simulation is wrong.
_SURPRISE = 1.25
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


def _trials(candidates: Sequence[Candidate], sizer: Sizer) -> dict[Candidate, list[Trial]]:
    measured = [
        (candidate, row, latency_ms)
        for candidate in candidates
        for row in candidate.loads
        if (latency_ms := measured_ms(row, sizer.limit))
    ]
    missing = {
        row.id: Pool(candidate.service, row.rate_per_s or 0, 1, row.batch)
        for candidate, row, latency_ms in measured
        if candidate.service and sizer.limit.ms < latency_ms < math.inf
    }
    expected_ms = dict(zip(missing, sizer.latencies_ms(list(missing.values())), strict=True))
    trials: dict[Candidate, list[Trial]] = {candidate: [] for candidate in candidates}
    for candidate, row, latency_ms in measured:
        is_surprise = latency_ms > _SURPRISE * expected_ms.get(row.id, math.inf)
        trials[candidate].append(Trial(row.id, row.rate_per_s or 0, latency_ms, is_surprise))
    return trials


def _fit(
    candidate: Candidate, rate_per_s: float, size: Size, trials: list[Trial], sizer: Sizer
) -> Fit:
    row, limit = candidate.row, sizer.limit
    # A source that gives a percentile beside its mean has shown some of the tail.
    floor_ms = least_ms(row, limit.statistic) if candidate.service else 0
    simulated = size.units if limit.allows(floor_ms) else None
    verdict = Evidence(trials, rate_per_s, row.batch, limit).verdict(simulated)
    latency_ms = size.latency_ms
    if candidate.service and verdict.units and verdict.units != simulated and not verdict.passed:
        pool = Pool(candidate.service, rate_per_s, verdict.units, row.batch)
        latency_ms = sizer.latencies_ms([pool])[0]
    latency_ms = verdict.passed.latency_ms if verdict.passed else max(latency_ms, floor_ms)
    if not candidate.service and not verdict.units:
        latency_ms = min((trial.latency_ms for trial in trials), default=math.inf)
    figures = (verdict.units, latency_ms, simulated, sizer.requests)
    return Fit(candidate, rate_per_s, *figures, verdict.passed, verdict.missed)


def fit_all(
    asked: Sequence[tuple[Candidate, float]], sizer: Sizer, guesses: Sequence[int] | None = None
) -> list[Fit]:
    """For each candidate at a rate."""
    pools = {
        index: Pool(candidate.service, rate_per_s, batch=candidate.row.batch)
        for index, (candidate, rate_per_s) in enumerate(asked)
        if candidate.service
    }
    found = sizer.sizes(list(pools.values()), [guesses[i] for i in pools] if guesses else None)
    sizes = dict(zip(pools, found, strict=True))
    trials = _trials(list(dict.fromkeys(candidate for candidate, _ in asked)), sizer)
    return [
        _fit(candidate, rate, sizes.get(index, Size(None, math.inf)), trials[candidate], sizer)
        for index, (candidate, rate) in enumerate(asked)
    ]
