import heapq
import math

import numpy as np
import pytest

from benchmarks_site.planner.queueing import (
    PauseCost,
    QueueSimulator,
    ServiceTimes,
    WorkerPool,
    erlang_c,
    service_with_pauses,
)
from runners.protocol.result import PausedCall

SHARES = (np.arange(4000) + 0.5) / 4000
EXPONENTIAL_MS = -4 * np.log(SHARES)
SKEWED_MS = 3.5 + EXPONENTIAL_MS / 8
STALLING_MS = np.array([4.0] * 995 + [80.0] * 5)


@pytest.fixture(scope="module")
def simulator():
    return QueueSimulator(128, 2048)


def mean_and_p99(simulator, samples_ms, *demand):
    return simulator.latencies_ms([WorkerPool(ServiceTimes(samples_ms), *demand)], ["mean", "p99"])[
        0
    ]


def one_by_one(samples_ms, rate_per_s, units, batch, batches=150_000):
    """Simulates every request and every unit, with none of the simulator's short cuts."""
    random = np.random.default_rng(1)
    arrivals = random.exponential(1000 / rate_per_s, batches * batch).cumsum().reshape(-1, batch)
    free, done = [0.0] * units, []
    services = random.choice(samples_ms, batches).tolist()
    for full, service in zip(arrivals[:, -1].tolist(), services, strict=True):
        done.append(max(full, free[0]) + service)
        heapq.heapreplace(free, done[-1])
    latencies = (np.array(done)[:, None] - arrivals)[batches // 10 :]
    return latencies.mean(), np.quantile(latencies, 0.99)


def test_a_4_ms_worker_at_200_a_second_takes_44_ms_and_two_take_8_6():
    long_run = QueueSimulator(256, 4096)
    assert mean_and_p99(long_run, [4], 200, 1)[1] == pytest.approx(44, rel=0.04)
    assert mean_and_p99(long_run, [4], 200, 2)[1] == pytest.approx(8.6, rel=0.02)


@pytest.mark.parametrize("samples_ms", [np.array([4.0]), SKEWED_MS, EXPONENTIAL_MS, STALLING_MS])
@pytest.mark.parametrize("busy", [0.3, 0.7, 0.95, 0.999])
def test_one_unit_has_pollaczek_and_khinchines_mean(simulator, samples_ms, busy):
    per_ms = busy / samples_ms.mean()
    expected_ms = samples_ms.mean() + per_ms * (samples_ms**2).mean() / (2 * (1 - busy))
    mean_ms, _ = mean_and_p99(simulator, samples_ms, per_ms * 1000)
    assert mean_ms == pytest.approx(expected_ms, rel=0.05)


@pytest.mark.parametrize("busy", [0.3, 0.6])
def test_constant_service_has_erlangs_distribution_of_waits(simulator, busy):
    wait = mean_and_p99(simulator, [1], busy * 1000)[1] - 1
    share = (1 - busy) * sum(
        (busy * (k - wait)) ** k / math.factorial(k) * math.exp(busy * (wait - k))
        for k in range(int(wait) + 1)
    )
    assert share == pytest.approx(0.99, abs=0.001)


@pytest.mark.parametrize(("units", "load"), [(2, 1.4), (8, 6), (100, 92), (2000, 1990)])
def test_exponential_service_has_erlang_cs_mean_wait(simulator, units, load):
    mean_ms, _ = mean_and_p99(simulator, EXPONENTIAL_MS, load * 250, units)
    expected_ms = 4 * erlang_c(units, load) / (units - load)
    assert mean_ms - EXPONENTIAL_MS.mean() == pytest.approx(expected_ms, rel=0.15)


def test_erlang_c_has_its_closed_forms():
    assert erlang_c(1, 0.8) == pytest.approx(0.8)
    assert erlang_c(2, 1) == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("samples_ms", "rate_per_s", "units", "batch"),
    [
        (SKEWED_MS, 1600, 1, 8),
        (SKEWED_MS, 2500, 3, 4),
        (STALLING_MS, 600, 4, 1),
        (SKEWED_MS, 22_000, 100, 1),
        ([4], 92_000, 400, 1),
        (SKEWED_MS, 56_000, 60, 4),
    ],
)
def test_batches_and_large_pools_agree_with_brute_force(
    simulator, samples_ms, rate_per_s, units, batch
):
    expected = one_by_one(samples_ms, rate_per_s, units, batch)
    found = mean_and_p99(simulator, samples_ms, rate_per_s, units, batch)
    assert found == pytest.approx(expected, rel=0.08)


def one_by_one_over_time(samples_ms, rate_per_s, units, pause_cost, count=200_000):
    """Simulates units that each move through the samples as time passes, and rest between calls.

    Each unit starts from its own place in the samples.
    """
    random = np.random.default_rng(2)
    arrivals = random.exponential(1000 / rate_per_s, count).cumsum()
    ticks = (arrivals / np.mean(samples_ms)).astype(int).tolist()
    free, latencies = [(0.0, unit) for unit in range(units)], []
    for index, (arrival, tick) in enumerate(zip(arrivals.tolist(), ticks, strict=True)):
        if index % 2000 == 0:
            places = random.integers(len(samples_ms), size=units).tolist()
        free_at, unit = free[0]
        extra = min(max(arrival - free_at, 0) * pause_cost.ms_per_idle_ms, pause_cost.max_ms)
        done = max(arrival, free_at) + samples_ms[(places[unit] + tick) % len(samples_ms)] + extra
        heapq.heapreplace(free, (done, unit))
        latencies.append(done - arrival)
    return np.mean(latencies), np.quantile(latencies, 0.99)


STREAKY_MS = np.tile([3.0] * 150 + [5.5] * 100, 4) + np.random.default_rng(3).random(1000) / 10


@pytest.mark.parametrize(
    ("samples_ms", "rate_per_s", "units", "pause_cost"),
    [
        ([4.0], 75, 1, PauseCost(0.2, 3)),
        ([4.0], 500, 4, PauseCost(0.2, 3)),
        ([4.0], 12_000, 60, PauseCost(0.2, 3)),
        (STREAKY_MS, 150, 1, PauseCost()),
        (STREAKY_MS, 500, 3, PauseCost(0.05, 1)),
    ],
)
def test_pauses_and_streaks_agree_with_brute_force(
    simulator, samples_ms, rate_per_s, units, pause_cost
):
    pool = WorkerPool(ServiceTimes(samples_ms, pause_cost), rate_per_s, units)
    [found] = simulator.latencies_ms([pool], ["mean", "p99"])
    expected = one_by_one_over_time(list(samples_ms), rate_per_s, units, pause_cost)
    assert found == pytest.approx(expected, rel=0.1)


def test_streaks_lengthen_the_tail_but_sorted_samples_are_no_streak(simulator):
    shuffled_ms = np.random.default_rng(0).permutation(STREAKY_MS)
    streaky, shuffled, ordered = (
        mean_and_p99(simulator, samples_ms, 150)[1]
        for samples_ms in (STREAKY_MS, shuffled_ms, np.sort(STREAKY_MS))
    )
    assert streaky > 1.3 * shuffled
    assert ordered == shuffled


def test_paused_calls_give_a_slowdown_and_a_cost_but_never_a_gain():
    calls = [PausedCall(10, 5.5, 5), PausedCall(100, 7, 5)]
    service = service_with_pauses(np.array([4.0] * 9), calls)
    assert (service.mean_ms, service.pause_cost) == (5, PauseCost(0.05, 2))
    lucky = service_with_pauses(np.array([4.0] * 9), [PausedCall(100, 2, 3)])
    assert (lucky.mean_ms, lucky.pause_cost) == (4, PauseCost())


def test_a_short_run_does_not_understate_the_wait_near_saturation():
    # At 99.9% busy the wait is exponential, with a mean of 500 services.
    _, p99_ms = mean_and_p99(QueueSimulator(32, 512), [4], 249.75)
    assert p99_ms == pytest.approx(2000 * math.log(100), rel=0.02)


def test_units_that_cannot_keep_up_have_no_finite_latency(simulator):
    assert mean_and_p99(simulator, [4], 250) == [math.inf, math.inf]


def test_the_seed_alone_decides_the_answer_whatever_is_simulated_beside_it():
    pool, other = (
        WorkerPool(ServiceTimes(SKEWED_MS), 700, 1, 4),
        WorkerPool(ServiceTimes([9]), 700, 12, 2),
    )
    alone = QueueSimulator(32, 512, seed=1).latencies_ms([pool], ["p99"])[0]
    assert QueueSimulator(32, 512, seed=1).latencies_ms([other, pool], ["p99"])[1] == alone
    assert QueueSimulator(32, 512, seed=2).latencies_ms([pool], ["p99"])[0] != alone


@pytest.mark.parametrize("samples_ms", [[], [0], [math.nan]])
def test_impossible_samples_are_refused(samples_ms):
    with pytest.raises(ValueError, match="above zero"):
        ServiceTimes(samples_ms)
