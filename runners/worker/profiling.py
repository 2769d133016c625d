"""The loop of a profiling pass. The runtime's own profiler watches it."""

from statistics import median
from time import perf_counter
from typing import Callable, List, NamedTuple

from runners.worker.timing import Budget, time_s


class Calls(NamedTuple):
    warmups: int
    counted: int
    median_ms: float


def profile_calls(
    infer: Callable[[], object], budget: Budget, after_each: Callable[[], object] = lambda: None
) -> Calls:
    """The warm-up is limited in calls too, since a profiler keeps a record of every one."""
    times_s: List[float] = []

    def call() -> None:
        times_s.append(time_s(infer))
        after_each()

    call()
    warm_at_s = perf_counter() + budget.warmup_s
    call()
    while perf_counter() < warm_at_s and len(times_s) < budget.max_samples // 2:
        call()
    warmups, began_s = len(times_s), perf_counter()
    for counted in range(1, budget.max_samples + 1):
        call()
        elapsed_s = perf_counter() - began_s
        if elapsed_s >= budget.max_s or (
            elapsed_s >= budget.min_s and counted >= budget.min_samples
        ):
            break
    return Calls(warmups, counted, round(median(times_s[warmups:]) * 1000, 6))
