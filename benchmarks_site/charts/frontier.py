"""Finds the Pareto frontier, where lower is better on both axes."""

import math
from collections.abc import Sequence


def on_frontier(points: Sequence[tuple[float, float]]) -> list[bool]:
    """Returns, for each point, whether no other is as good on both axes and better on one."""
    frontier = set()
    lowest_cost = math.inf
    # Equal points do not dominate each other, so duplicates are judged once and share the answer.
    for latency, cost in sorted(set(points)):
        if cost < lowest_cost:
            frontier.add((latency, cost))
            lowest_cost = cost
    return [point in frontier for point in points]
