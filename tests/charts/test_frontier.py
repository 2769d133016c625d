import random

from hypothesis import given
from hypothesis import strategies as st

from benchmarks_site.charts.frontier import on_frontier


def brute_force(points):
    return [not any(a <= x and b <= y and (a < x or b < y) for a, b in points) for x, y in points]


# Few distinct values, so that most examples hold ties.
@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 5)), max_size=25))
def test_the_frontier_agrees_with_brute_force_among_ties(points):
    assert on_frontier(points) == brute_force(points)


@given(st.lists(st.tuples(st.floats(1e-9, 1e12), st.floats(1e-9, 1e12)), max_size=40))
def test_the_frontier_agrees_with_brute_force_on_any_figures(points):
    assert on_frontier(points) == brute_force(points)


def test_the_frontier_agrees_with_brute_force_on_a_long_trade_off():
    chance = random.Random(0)
    latencies = [chance.randint(1, 200) for _ in range(600)]
    points = [(latency, 200 - latency + chance.randint(0, 6)) for latency in latencies]
    flags = on_frontier(points)
    assert flags == brute_force(points)
    assert 50 < sum(flags) < 550


def test_equal_points_share_the_frontier_but_a_tie_on_one_axis_loses():
    points = [(1, 5), (1, 5), (1, 6), (2, 5), (3, 1)]
    assert on_frontier(points) == [True, True, False, False, True]
