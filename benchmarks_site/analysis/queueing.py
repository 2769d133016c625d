"""Simulates a queue: Poisson arrivals, gathered into full batches, served first come first.

A run is many independent lanes that NumPy steps at once, and several pools share those steps.
Every pool gets the same random numbers, so that chance favours none of them.
"""

import copy
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from benchmarks_site.analysis.pools import Pool, Service

Times = NDArray[np.float64]
Steps = NDArray[np.float32]
_PERCENTS = {"p50": 50, "p90": 90, "p99": 99}
# More lanes than this at once fall out of the processor's cache.
_LANES_AT_ONCE = 1024


def _waits(gaps: Steps, services: Steps, units: NDArray[np.int64]) -> Steps:
    """Kiefer and Wolfowitz's recursion. Rows are batches in order, and columns are lanes."""
    # For each lane, the time until each unit is free, in order. Absent units never are.
    free = np.where(np.arange(units.max() + 1)[:, None] < units, 0, np.inf).astype(np.float32)
    first, present, following = free[0], free[:-1], free[1:]
    waits, later = np.empty_like(gaps), np.empty_like(present)
    done, zero = np.empty_like(first), np.zeros_like(first)
    for gap, service, wait in zip(gaps, services, waits, strict=True):
        present -= gap
        np.maximum(first, zero, out=wait)
        np.add(wait, service, out=done)
        # Takes the first unit out, and puts it back where `done` belongs.
        np.maximum(present, done, out=later)
        np.minimum(later, following, out=later)
        present[:] = later
    return waits


class Simulator:
    """Follows one request from each batch, once the first quarter of a lane has warmed it up."""

    def __init__(self, lanes: int, steps: int, seed: int = 0) -> None:
        self._lanes, self._steps, self._warm_up, self._seed = lanes, steps, steps // 4, seed
        self.requests = lanes * (steps - self._warm_up)
        random = np.random.default_rng(seed)
        self._service_ranks = self._evenly(random)
        self._exponentials = -np.log(self._evenly(random))
        self._places = self._evenly(random)[self._warm_up :].astype(np.float32)
        self._arrivals: dict[int, tuple[Steps, Steps | None]] = {}

    def fresh(self) -> "Simulator":
        """Shares the random numbers, but not what is kept for each batch size, which grows."""
        twin = copy.copy(self)
        twin._arrivals = {}
        return twin

    def _evenly(self, random: np.random.Generator) -> Times:
        """Evenly spaced fractions, shuffled, so that every sample gets its exact share."""
        counts = (self._lanes * self._warm_up, self.requests)
        parts = [(random.permutation(count) + 0.5) / count for count in counts]
        return np.concatenate(parts).reshape(self._steps, self._lanes)

    def _gaps_and_fills(self, batch: int) -> tuple[Steps, Steps | None]:
        """The time between batches, and the part that our request spends in its batch.

        Both are in mean gaps between batches.
        """
        if batch == 1 and batch not in self._arrivals:
            self._arrivals[batch] = self._exponentials.astype(np.float32), None
        elif batch not in self._arrivals:
            random = np.random.default_rng([self._seed, batch])
            gaps = random.standard_gamma(batch, self._exponentials.shape, np.float32)
            # Near saturation, a slight error in the rate is a large one in the wait.
            gaps /= gaps[self._warm_up :].mean()
            # One request ends the gap, and the others lie at random within it.
            shares = np.maximum(self._places * batch - 1, 0) / (batch - 1)
            self._arrivals[batch] = gaps, gaps[self._warm_up :] * shares.astype(np.float32)
        return self._arrivals[batch]

    def _services_ms(self, service: Service) -> Times:
        ordered_ms = service.ordered_ms
        return ordered_ms.take((self._service_ranks * len(ordered_ms)).astype(np.intp))

    def _statistic_ms(
        self, pool: Pool, services_ms: Times, waits_ms: Times | Steps | None, statistic: str
    ) -> float:
        if statistic == "mean":
            fill_ms = (pool.batch - 1) / 2 * 1000 / pool.rate_per_s
            wait_ms = 0 if waits_ms is None else float(waits_ms.mean())
            return pool.service.mean_ms + fill_ms + wait_ms
        total_ms = services_ms[self._warm_up :] + (0 if waits_ms is None else waits_ms)
        if (fills := self._gaps_and_fills(pool.batch)[1]) is not None:
            total_ms += fills * (pool.batch * 1000 / pool.rate_per_s)
        rank = (_PERCENTS[statistic] * self.requests + 99) // 100 - 1
        flat_ms = total_ms.ravel()
        flat_ms.partition(rank)
        return float(flat_ms[rank])

    def unqueued_ms(self, pool: Pool, statistic: str) -> float:
        """Filling and service alone, which no number of units improves on."""
        return self._statistic_ms(pool, self._services_ms(pool.service), None, statistic)

    def heavy_traffic_ms(self, pool: Pool, statistic: str) -> float:
        """With waits drawn from theory, which is quick, and errs on the slow side."""
        if not pool.keeps_up:
            return math.inf
        chance, mean_ms = pool.heavy_traffic_wait()
        shifted = self._exponentials[self._warm_up :] + math.log(max(chance, 1e-300))
        waits_ms = np.maximum(shifted, 0) * mean_ms
        return self._statistic_ms(pool, self._services_ms(pool.service), waits_ms, statistic)

    def settles(self, pool: Pool) -> bool:
        return pool.settling_batches <= self._warm_up / 4

    def _run(self, pools: Sequence[Pool], statistics: Sequence[str]) -> list[list[float]]:
        gaps = np.empty((self._steps, len(pools), self._lanes), np.float32)
        services = np.empty_like(gaps)
        drawn_ms = [self._services_ms(pool.service) for pool in pools]
        stand_ins = [pool.stand_in() for pool in pools]
        for index, (pool, (_, load)) in enumerate(zip(pools, stand_ins, strict=True)):
            # Times are in mean services, which keeps them within float32's range.
            gaps[:, index] = self._gaps_and_fills(pool.batch)[0] / max(load, 1e-12)
            services[:, index] = drawn_ms[index] / pool.service.mean_ms
        waits = _waits(
            gaps.reshape(self._steps, -1),
            services.reshape(self._steps, -1),
            np.repeat([units for units, _ in stand_ins], self._lanes),
        ).reshape(gaps.shape)[self._warm_up :]
        found = []
        for index, (pool, (units, load)) in enumerate(zip(pools, stand_ins, strict=True)):
            # A queue drains at the speed of the units to spare.
            scale_ms = pool.service.mean_ms * (units - load) / (pool.units - pool.load)
            waits_ms = waits[:, index] * scale_ms
            found.append(
                [
                    max(
                        self._statistic_ms(pool, drawn_ms[index], waits_ms, statistic),
                        # A run that is too short to settle would understate the wait.
                        0 if self.settles(pool) else self.heavy_traffic_ms(pool, statistic),
                    )
                    for statistic in statistics
                ]
            )
        return found

    def latencies_ms(self, pools: Sequence[Pool], statistics: Sequence[str]) -> list[list[float]]:
        """For each pool, each of the statistics: `mean`, `p50`, `p90` or `p99`."""
        found = [[math.inf] * len(statistics) for _ in pools]
        stable = [index for index, pool in enumerate(pools) if pool.keeps_up]
        stable.sort(key=lambda index: pools[index].units)
        size = max(1, _LANES_AT_ONCE // self._lanes)
        for start in range(0, len(stable), size):
            group = stable[start : start + size]
            run = self._run([pools[index] for index in group], statistics)
            for index, figures_ms in zip(group, run, strict=True):
                found[index] = figures_ms
        return found
