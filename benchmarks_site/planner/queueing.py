"""How long a call takes in a server, from timings that were taken back to back.

Models identical units behind one queue, by queueing theory and by simulation.

Requests arrive at random (Poisson), are gathered into full batches, and are served in order. A run
is many independent lanes that NumPy steps at once, and several pools share those steps. Every pool
gets the same random numbers, so that chance favours none of them.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import ArrayLike, NDArray

from runners.protocol.result import PausedCall

# How much longer a call is taken to last where the timings don't show it. docs/performance.md has
# the measurements behind both. The second also stands in for the variation that a mean hides.
UNTIMED_PAUSES_MARGIN, MEAN_ONLY_MARGIN = 0.1, 0.25
_FEWEST_SAMPLES_FOR_STREAKS = 50
_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)


@dataclass(frozen=True)
class PauseCost:
    """What a call loses by following a pause. It grows with the pause, up to `most_ms`."""

    ms_per_idle_ms: float = 0
    most_ms: float = 0


def _has_streaks(samples_ms: NDArray[np.float64], ceiling_ms: float) -> bool:
    """Says whether slow calls come together. Samples that were sorted can't tell."""
    if len(samples_ms) < _FEWEST_SAMPLES_FOR_STREAKS:
        return False
    steps_ms = np.diff(samples_ms)
    if max((steps_ms >= 0).mean(), (steps_ms <= 0).mean()) > 0.9:
        return False
    # Without a ceiling, one long stall would hide the streaks of all the other calls.
    offsets_ms = np.minimum(samples_ms, ceiling_ms)
    offsets_ms -= offsets_ms.mean()
    return bool((offsets_ms[1:] * offsets_ms[:-1]).sum() > 0.2 * (offsets_ms**2).sum())


class Service:
    """How long one batch takes a unit: samples in the order they were timed, or one figure."""

    def __init__(self, samples_ms: ArrayLike, pause_cost: PauseCost | None = None) -> None:
        timed_ms = np.asarray(samples_ms, np.float64).ravel()
        ordered_ms = np.sort(timed_ms)
        if not (len(ordered_ms) and ordered_ms[0] > 0 and math.isfinite(ordered_ms[-1])):
            raise ValueError("Service times must be finite and above zero, and at least one.")
        self.ordered_ms = ordered_ms
        self.pause_cost = pause_cost or PauseCost()
        self.mean_ms = float(ordered_ms.mean())
        # A streak of slow calls builds a queue that the same calls would not, were they scattered.
        has_streaks = _has_streaks(timed_ms, ordered_ms[len(ordered_ms) * 95 // 100])
        self.streaks_ms = timed_ms if has_streaks else None
        # The squared coefficient of variation.
        square_ms2 = float(np.einsum("i,i", ordered_ms, ordered_ms)) / len(ordered_ms)
        self.variability = max(square_ms2 / self.mean_ms**2 - 1, 0)
        # The expected lesser of two draws, over the mean: 1 if constant, 1/2 if exponential.
        # It ignores the tail, so a thousand or two of the samples give it.
        some_ms = ordered_ms[:: max(1, len(ordered_ms) // 1000)]
        chances = np.arange(2 * len(some_ms) - 1, 0, -2) / len(some_ms) ** 2
        self.evenness = min(float((some_ms * chances).sum()) / self.mean_ms, 1)


def _pause_cost(calls: Sequence[PausedCall]) -> PauseCost:
    extras_ms = {
        pause_ms: fmean(c.latency_ms - c.next_latency_ms for c in calls if c.pause_ms == pause_ms)
        for pause_ms in {call.pause_ms for call in calls}
    }
    steepest = max(extra_ms / pause_ms for pause_ms, extra_ms in extras_ms.items())
    return PauseCost(steepest, max(extras_ms.values())) if steepest > 0 else PauseCost()


def service_with_pauses(samples_ms: NDArray[np.float64], calls: Sequence[PausedCall]) -> Service:
    """Returns the service of a unit that is idle now and then.

    That costs it twice. All of its calls are slower than those of a unit that never rests, and the
    first after each pause is slower still.
    """
    # Like is compared with like, as it is mostly the quickest calls that a resting unit loses.
    busy_ms = np.quantile(samples_ms, _QUANTILES)
    resting_ms = np.quantile([call.next_latency_ms for call in calls], _QUANTILES)
    slowdowns = np.interp(samples_ms, busy_ms, np.maximum(resting_ms / busy_ms, 1))
    return Service(samples_ms * slowdowns, _pause_cost(calls))


def erlang_c(units: int, load: float) -> float:
    """The chance of waiting, with Poisson arrivals and exponential service."""
    blocking = 1.0
    for count in range(1, units + 1):
        blocking = load * blocking / (count + load * blocking)
    return units * blocking / (units - load * (1 - blocking))


# Larger pools are simulated as one of this size.
MOST_SIMULATED_UNITS = 16


@dataclass(frozen=True)
class Pool:
    service: Service
    rate_per_s: float
    units: int = 1
    batch: int = 1

    @property
    def load(self) -> float:
        """How many units are busy, on average."""
        return self.rate_per_s / self.batch * self.service.mean_ms / 1000

    @property
    def keeps_up(self) -> bool:
        # The margin is for rounding: 250 a second of 4 ms each fills a unit exactly.
        return self.load < self.units * (1 - 1e-12)

    def stand_in(self, smoothness: float = 1) -> tuple[int, float]:
        """The units and load of a small pool in which a batch is as likely to wait.

        That chance depends on spare units ÷ √load alone as pools grow (Halfin and Whitt, 1981).
        Cube roots take out the skew that a Poisson count has in a small pool.
        """
        units = min(self.units, MOST_SIMULATED_UNITS)
        if units == self.units and smoothness == 1:
            return units, self.load
        slack = (1 - math.cbrt(self.load / self.units)) * math.sqrt(self.units / units * smoothness)
        return units, units * max(1 - slack, 1e-4) ** 3

    @property
    def _variability(self) -> float:
        return 1 / self.batch + self.service.variability

    @property
    def settling_batches(self) -> float:
        """About how many batches the stand-in needs to forget that it started empty."""
        units, load = self.stand_in()
        return self._variability / (1 - load / units) ** 2

    def heavy_traffic_wait(self) -> tuple[float, float]:
        """The chance of waiting, and the mean in ms of a wait, which is then exponential.

        Both become exact towards saturation. Full batches arrive more evenly than requests do.
        """
        peakedness = 1 - (1 - 1 / self.batch) * self.service.evenness
        chance = erlang_c(*self.stand_in(1 / peakedness))
        return chance, self.service.mean_ms * self._variability / 2 / (self.units - self.load)


Times = NDArray[np.float64]
Steps = NDArray[np.float32]
_PERCENTS = {"p50": 50, "p90": 90, "p99": 99}
# More lanes than this at once fall out of the processor's cache.
_LANES_AT_ONCE = 1024


def _waits(
    gaps: Steps, services: Steps, units: NDArray[np.int64], pause_slopes: Steps, pause_caps: Steps
) -> Steps:
    """Returns each batch's wait for a unit, by Kiefer and Wolfowitz's recursion.

    Rows are batches in order, and columns are lanes. What a pause cost a batch is added to its
    place in `services`.
    """
    # For each lane, the time until each unit is free, in order. It is negative for one that has
    # been idle, and infinite for one that is absent.
    free = np.where(np.arange(units.max() + 1)[:, None] < units, 0, np.inf).astype(np.float32)
    first, present, following = free[0], free[:-1], free[1:]
    waits, later = np.empty_like(gaps), np.empty_like(present)
    done, extra, zero = np.empty_like(first), np.empty_like(first), np.zeros_like(first)
    has_pauses = pause_caps.any()
    for gap, service, wait in zip(gaps, services, waits, strict=True):
        present -= gap
        np.maximum(first, zero, out=wait)
        if has_pauses:
            np.subtract(wait, first, out=extra)
            extra *= pause_slopes
            service += np.minimum(extra, pause_caps, out=extra)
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
        # Where in the samples each unit of each lane starts, when they are replayed in order.
        starts = [random.permutation(lanes) + random.random() for _ in range(MOST_SIMULATED_UNITS)]
        self._starts = np.array(starts) / lanes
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
        if len(ordered_ms) == 1:
            return np.broadcast_to(ordered_ms, self._service_ranks.shape)
        return ordered_ms.take((self._service_ranks * len(ordered_ms)).astype(np.intp))

    def _replayed_ms(self, service: Service, units: int, load: float) -> Times:
        """Has each unit speed up and slow down over time as the one that was timed did."""
        if (timed_ms := service.streaks_ms) is None:
            return self._services_ms(service)
        steps, count = np.arange(self._steps), len(timed_ms)
        # The timed unit made one call in each mean service, and `load` batches arrive in one.
        progress = (steps / max(load, 1e-6) % count).astype(np.intp)
        starts = (self._starts * count).astype(np.intp)
        return timed_ms.take(starts[steps % units] + progress[:, None], mode="wrap")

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
        """Returns the latency with units to spare: filling, and a call that follows a pause."""
        rested_ms = self._statistic_ms(pool, self._services_ms(pool.service), None, statistic)
        return rested_ms + pool.service.pause_cost.most_ms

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
        stand_ins = [pool.stand_in() for pool in pools]
        drawn_ms = [self._replayed_ms(p.service, *s) for p, s in zip(pools, stand_ins, strict=True)]
        pause_costs = np.empty((2, len(pools), self._lanes), np.float32)
        for index, (pool, (units, load)) in enumerate(zip(pools, stand_ins, strict=True)):
            # Times are in mean services, which keeps them within float32's range.
            gaps[:, index] = self._gaps_and_fills(pool.batch)[0] / max(load, 1e-12)
            services[:, index] = drawn_ms[index] / pool.service.mean_ms
            # A large pool's units rest for less time between calls than its stand-in's do.
            rest_ratio = (pool.units / pool.load - 1) / (units / load - 1)
            cost = pool.service.pause_cost
            pause_costs[0, index] = cost.ms_per_idle_ms * rest_ratio
            pause_costs[1, index] = cost.most_ms / pool.service.mean_ms
        planned = services[self._warm_up :].copy() if pause_costs.any() else None
        waits = _waits(
            gaps.reshape(self._steps, -1),
            services.reshape(self._steps, -1),
            np.repeat([units for units, _ in stand_ins], self._lanes),
            *pause_costs.reshape(2, -1),
        ).reshape(gaps.shape)[self._warm_up :]
        found = []
        for index, (pool, (units, load)) in enumerate(zip(pools, stand_ins, strict=True)):
            # A queue drains at the speed of the units to spare.
            scale_ms = pool.service.mean_ms * (units - load) / (pool.units - pool.load)
            waits_ms = waits[:, index] * scale_ms
            if planned is not None:
                lost = services[self._warm_up :, index] - planned[:, index]
                waits_ms += lost * pool.service.mean_ms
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
