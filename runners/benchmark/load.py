"""The load scenario: which rates can be timed, and what a unit's runs at one come to."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Sequence

from runners.benchmark.effort import EFFORTS, Effort
from runners.protocol.result import MIN_SAMPLES, Check
from runners.worker.timing import Arrivals

MAX_RATE_PER_S = 1_000_000
# For each process. Every request is a sample, and a result holds only so many.
MIN_BATCHES, MAX_REQUESTS = 3, 50_000
# Beyond this, a queue that starts empty takes longer to settle than a run lasts.
MAX_SETTLED_SHARE = 0.85
P99_REQUESTS = MIN_SAMPLES[99]
PACE_CHECK = "kept up"
NO_PROFILE = "Layers are profiled back to back, and not under load. Ask for the two separately."


def check_rate(rate_per_s: float) -> None:
    # NaN fails every comparison, so it is caught here too.
    if not 0 < rate_per_s <= MAX_RATE_PER_S:
        raise ValueError(
            f"{rate_per_s:g} is not a rate above 0 and up to {MAX_RATE_PER_S:,} requests a second."
        )


def format_rate(rate_per_s: float) -> str:
    return f"{rate_per_s:.7g}"


def _batches_within(rate_per_s: float, batch: int, span_s: float) -> int:
    # The nudge keeps a rounding error from refusing the very rate that was advised.
    return int(rate_per_s * span_s / batch + 1e-9)


def rate_obstacle(rate_per_s: float, batch: int, effort: Effort) -> str | None:
    """Why too few batches would arrive to time, if so."""
    if batch * MIN_BATCHES > MAX_REQUESTS:
        return f"Under load, a batch can be at most {MAX_REQUESTS // MIN_BATCHES}."
    max_s = effort.budget.max_s
    if _batches_within(rate_per_s, batch, max_s) >= MIN_BATCHES:
        return None
    least_per_s = math.ceil(MIN_BATCHES * batch / max_s * 1000) / 1000
    has_longer = any(other.budget.max_s > max_s for other in EFFORTS.values())
    return (
        f"At {format_rate(rate_per_s)} requests/s, fewer than {MIN_BATCHES} batches of {batch} "
        f"arrive in the {max_s:g} s that a process has at {effort.name} effort. The least rate "
        f"is {format_rate(least_per_s)}{', or less at a higher effort' * has_longer}."
    )


def plan_arrivals(rate_per_s: float, batch: int, effort: Effort, process: int) -> Arrivals:
    """As many as the effort allows, since a queue's tail shows only over many requests."""
    budget = effort.budget
    enough = max(budget.max_samples, budget.min_samples * batch, rate_per_s * budget.min_s)
    batches = max(MIN_BATCHES, int(min(enough, MAX_REQUESTS) // batch))
    batches = min(batches, _batches_within(rate_per_s, batch, budget.max_s))
    return Arrivals(rate_per_s, batch, batches, seed=process)


def least_effort(rate_per_s: float, batch: int, requests: int = P99_REQUESTS) -> Effort | None:
    """The lowest that would time so many requests."""
    for effort in EFFORTS.values():
        timed = plan_arrivals(rate_per_s, batch, effort, 0).batches * batch * effort.processes
        if timed >= requests and not rate_obstacle(rate_per_s, batch, effort):
            return effort
    return None


@dataclass(frozen=True)
class Served:
    """One process's account. `calls_ms` leave out the waiting, which its samples include."""

    requests: int
    unserved: int
    calls_ms: list[float]
    busy_s: float
    elapsed_s: float


def delivered_per_s(runs: Sequence[Served]) -> float:
    return sum(run.requests for run in runs) / sum(run.elapsed_s for run in runs)


def _capacity_per_s(runs: Sequence[Served]) -> float:
    return sum(run.requests for run in runs) / sum(run.busy_s for run in runs)


def check_pace(rate_per_s: float, runs: Sequence[Served]) -> Check:
    """A short run can drain a queue that would grow for ever, so the time spent busy decides."""
    given_up = [run for run in runs if run.unserved]
    capacity_per_s = _capacity_per_s(given_up or runs)
    if not given_up and capacity_per_s > rate_per_s:
        share = rate_per_s / capacity_per_s
        detail = f"Every request was served, and the unit was busy {share:.0%} of the time."
        return Check(PACE_CHECK, "pass", detail)
    unserved = sum(run.unserved for run in given_up)
    return Check(
        PACE_CHECK,
        "fail",
        f"It can't keep up with {format_rate(rate_per_s)} requests/s: while busy, it reached "
        f"{format_rate(float(f'{capacity_per_s:.3g}'))}/s."
        + f" The run was ended with {unserved} requests unserved."
        * bool(unserved),
    )


def load_warnings(rate_per_s: float, batch: int, runs: Sequence[Served]) -> list[str]:
    if check_pace(rate_per_s, runs).verdict == "fail":
        return []
    warnings = []
    share = rate_per_s / _capacity_per_s(runs)
    if share > MAX_SETTLED_SHARE:
        warnings.append(
            f"The unit was busy {share:.0%} of the time. So near its limit, waits over hours "
            "may be much longer than in this run."
        )
    requests = sum(run.requests for run in runs)
    if requests < P99_REQUESTS:
        effort = least_effort(rate_per_s, batch)
        advice = f"--effort {effort.name} times enough" if effort else "no effort times enough"
        warnings.append(
            f"{requests} requests were timed, and a p99 needs {P99_REQUESTS}. "
            f"At this rate, {advice}."
        )
    return warnings
