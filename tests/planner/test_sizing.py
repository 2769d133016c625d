import math

import pytest

from benchmarks_site.planner.plan import payback_month
from benchmarks_site.planner.queueing import ServiceTimes, WorkerPool
from benchmarks_site.planner.sizing import (
    LatencyLimit,
    LoadTest,
    LoadTestEvidence,
    PoolSize,
    PoolSizer,
)

P99 = LatencyLimit("p99", 10)


@pytest.mark.parametrize("guess", [None, [1], [5000]])
@pytest.mark.parametrize(("rate_per_s", "batch"), [(20, 1), (900, 1), (20_000, 1), (30_000, 8)])
def test_the_search_finds_the_fewest_units_from_any_guess(rate_per_s, batch, guess):
    sizer, service = PoolSizer(P99), ServiceTimes([3, 4, 4, 6])
    [size] = sizer.sizes([WorkerPool(service, rate_per_s, batch=batch)], guess)
    assert size.latency_ms <= 10
    assert sizer.latencies_ms([WorkerPool(service, rate_per_s, size.units - 1, batch)])[0] > 10


def test_a_loose_limit_still_needs_more_units_than_the_load():
    [size] = PoolSizer(LatencyLimit("mean", 1e6)).sizes([WorkerPool(ServiceTimes([4]), 1000)])
    assert size.units == 5


def test_a_limit_equal_to_the_service_time_is_met_once_few_requests_wait():
    [size] = PoolSizer(LatencyLimit("p99", 4)).sizes([WorkerPool(ServiceTimes([4]), 160)])
    # By Erlang C, 3% wait with three units, and 0.4% with four.
    assert size == PoolSize(4, 4.0)


def test_filling_a_batch_counts_against_the_limit():
    [size] = PoolSizer(LatencyLimit("mean", 10)).sizes(
        [WorkerPool(ServiceTimes([4]), 100, batch=8)]
    )
    assert size == PoolSize(None, pytest.approx(4 + 3.5 * 10))


@pytest.mark.parametrize(
    ("trials", "simulated", "units", "passed"),
    [
        ([LoadTest("too far above", 1200, 5)], 3, 3, None),
        ([LoadTest("just under", 999, 5)], 1, 1, None),
        ([LoadTest("fewer", 500, 5)], 3, 2, "fewer"),
        ([LoadTest("more", 250, 5)], 3, 3, None),
        ([LoadTest("miss", 500, 20)], 2, 3, None),
        ([LoadTest("newer", 510, 5), LoadTest("older", 500, 20)], 2, 2, "newer"),
        ([LoadTest("newer", 510, 20), LoadTest("older", 500, 5)], 2, 3, None),
        ([LoadTest("as simulated, with a queue of its own", 100, 20)], 4, 4, None),
        ([LoadTest("worse than simulated", 100, 20, contradicts_simulation=True)], 4, 12, None),
        ([LoadTest("overrun", 100, math.inf), LoadTest("kept up", 50, 5)], 4, 12, None),
        ([LoadTest("one unit, at a lower rate", 900, 20)], 1, 2, None),
    ],
)
def test_measurements_decide_the_units_that_they_speak_for(trials, simulated, units, passed):
    verdict = LoadTestEvidence(trials, 1000, 1, P99).verdict(simulated)
    assert (verdict.units, verdict.passed_test and verdict.passed_test.id) == (units, passed)


def test_owning_overtakes_renting_once_the_saving_covers_the_outlay():
    assert payback_month(730 * 0.3 * 4, 0.1, 0.4) == 4
    assert payback_month(730 * 0.3 * 4 + 1, 0.1, 0.4) == 5
    assert payback_month(1, 0.4, 0.4) is None
