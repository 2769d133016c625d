import math

import numpy as np
import pytest

from benchmarks_site.core.formatting import figure, plain, usd
from benchmarks_site.results.statistics import median_interval_ms, summarise


def one_to(count):
    return summarise(np.arange(count, 0, -1, dtype=float))


def test_percentiles_are_nearest_rank():
    summary = one_to(1000)
    assert (summary.mean_ms, summary.p50_ms, summary.p90_ms, summary.p99_ms) == (
        500.5,
        500,
        900,
        990,
    )
    assert one_to(2).p50_ms == 1


def test_tails_are_unknown_until_there_are_enough_samples():
    assert (one_to(63).p90_ms, one_to(64).p90_ms) == (None, 58)
    assert (one_to(661).p99_ms, one_to(662).p99_ms) == (None, 656)


def test_one_process_gives_no_interval():
    assert median_interval_ms([[1, 2, 3] * 100]) is None


@pytest.mark.parametrize("processes", [3, 12])
def test_the_interval_covers_the_true_median_95_times_in_100(processes):
    chance, covered = np.random.default_rng(0), 0
    for _ in range(2000):
        offsets = chance.normal(0, 0.08, (processes, 1))
        runs_ms = np.exp(math.log(10) + offsets + chance.normal(0, 0.01, (processes, 5)))
        low_ms, high_ms = median_interval_ms(runs_ms.tolist())
        covered += low_ms <= 10 <= high_ms
    assert 0.935 < covered / 2000 < 0.965


def test_numbers_are_written_for_reading():
    assert [figure(v) for v in (0.00052249, 0.7, 9.996, 27935.4)] == [
        "0.000522",
        "0.700",
        "10.0",
        "27,935",
    ]
    assert [plain(v) for v in (3, 0.15, 2000, 1e-6)] == ["3", "0.15", "2,000", "0.000001"]
    assert [usd(v) for v in (1083, 0.9, 74.99, 0.084492)] == [
        "$1,083",
        "$0.90",
        "$74.99",
        "$0.0845",
    ]
