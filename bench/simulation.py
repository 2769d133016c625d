"""Compares the planner's simulated p99 with the one that is measured under load."""

import os
import time
from statistics import mean

import numpy as np
from numpy.typing import ArrayLike

from bench.load import LOADS, MODEL, Infer, back_to_back_ms, open_model
from benchmarks_site.planner.queueing import (
    QueueSimulator,
    ServiceTimes,
    WorkerPool,
    service_with_pauses,
)
from benchmarks_site.planner.sizing import LONG_RUN
from runners.lock import timing_lock
from runners.protocol.result import PausedCall
from runners.worker.timing import Arrivals, Budget, time_calls, time_paused_calls, time_requests

UNDER_LOAD_S, TURN_S, SEEDS = 50, 0.6, 41
# This is about a third of what one process of an ordinary run does at standard effort.
ORDINARY_TURN = Budget(0, TURN_S, 1, TURN_S, 5000, paused_s=TURN_S / 2)


class OrdinaryRun:
    """Times ordinary calls between those of a run under load, so both meet the same slowdowns.

    The queue's clock stands still meanwhile, so the queue goes on from where it was.
    """

    def __init__(self, infer: Infer) -> None:
        self.samples_ms: list[float] = []
        self.paused_calls: list[PausedCall] = []
        self._infer, self._taken_s = infer, 0.0
        self._next_turn_s = self.queue_clock() + TURN_S

    def queue_clock(self) -> float:
        return time.perf_counter() - self._taken_s

    def serve(self) -> None:
        """Makes one of the queue's calls, and then takes a turn if it is time."""
        self._infer()
        if self.queue_clock() >= self._next_turn_s:
            start_s = time.perf_counter()
            self.samples_ms += time_calls(self._infer, ORDINARY_TURN)["samples_ms"]
            pairs = time_paused_calls(self._infer, ORDINARY_TURN)
            self.paused_calls += [PausedCall(**pair) for pair in pairs]
            self._taken_s += time.perf_counter() - start_s
            self._next_turn_s += TURN_S


def typical_arrivals(rate_per_s: float, call_s: float) -> Arrivals:
    """Returns the arrivals with the median p99 among many seeds, for calls of one length.

    The choice of seed moves the p99 by about a tenth.
    """

    def p99_s(arrivals: Arrivals) -> float:
        free_s, latencies_s = 0.0, []
        for arrival_s in arrivals.times_s():
            free_s = max(free_s, arrival_s) + call_s
            latencies_s.append(free_s - arrival_s)
        return float(np.percentile(latencies_s, 99))

    count = int(rate_per_s * UNDER_LOAD_S)
    streams = [Arrivals(rate_per_s, 1, count, seed) for seed in range(SEEDS)]
    return sorted(streams, key=p99_s)[SEEDS // 2]


def simulated_p99s_ms(services: list[ServiceTimes], rate_per_s: float) -> list[float]:
    pools = [WorkerPool(service, rate_per_s) for service in services]
    return [p99_ms for [p99_ms] in QueueSimulator(*LONG_RUN).latencies_ms(pools, ["p99"])]


def least_margin(samples_ms: ArrayLike, rate_per_s: float, p99_ms: float) -> float:
    """Returns the least share by which to lengthen the calls to simulate the measured p99."""
    margins = np.arange(0, 1, 0.01)
    services = [ServiceTimes(np.multiply(samples_ms, 1 + margin)) for margin in margins]
    return float(margins[np.argmax(np.array(simulated_p99s_ms(services, rate_per_s)) >= p99_ms)])


def table_row(infer: Infer, threads: int, load: float) -> str:
    call_s = mean(ms for _ in range(4) for ms in back_to_back_ms(infer)) / 1000
    arrivals = typical_arrivals(load / call_s, call_s)
    ordinary, rate_per_s = OrdinaryRun(infer), arrivals.rate_per_s
    budget = Budget(0, 0, 0, 10 * UNDER_LOAD_S, 0)
    run = time_requests(ordinary.serve, budget, arrivals, ordinary.queue_clock)
    measured_ms = float(np.percentile(run["samples_ms"], 99, method="inverted_cdf"))

    samples_ms = np.array(ordinary.samples_ms)
    modelled = service_with_pauses(samples_ms, ordinary.paused_calls)
    # Sorted, the samples show no streaks.
    simulated_ms, plain_ms = simulated_p99s_ms(
        [modelled, ServiceTimes(np.sort(samples_ms))], rate_per_s
    )
    margins = [least_margin(ms, rate_per_s, measured_ms) for ms in (samples_ms, samples_ms.mean())]
    return (
        f"| {threads} | {load:.0%}, {rate_per_s:.0f}/s | {arrivals.batches:,} | {measured_ms:.1f} "
        f"| {simulated_ms / measured_ms:.2f} | {plain_ms / measured_ms:.2f} "
        f"| {margins[0]:.0%} | {margins[1]:.0%} |"
    )


def main() -> None:
    print(
        f"{MODEL} on ONNX Runtime.\n\n| threads | load | requests | measured p99, ms "
        "| simulated ÷ measured | without pauses or streaks | margin for samples alone "
        "| margin for a mean alone |\n" + "|---" * 8 + "|"
    )
    with timing_lock(lambda: print("Waiting for another run to end.")):
        for threads in sorted({1, os.cpu_count() or 1}):
            infer = open_model(threads)
            for load in LOADS:
                print(table_row(infer, threads, load), flush=True)
