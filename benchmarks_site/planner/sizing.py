"""Finds the fewest units that keep latency within a limit, by simulation or from load tests."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

from benchmarks_site.planner.queueing import Pool, Simulator

MAX_UNITS = 1_000_000
# A large pool's search ends once it is within this share of the fewest units.
_TOLERANCE = 0.01
# A run's lanes, and the steps of each.
SHORT, LONG = (32, 512), (128, 2048)
# A short run's wait for a unit can be out by this share, most of all when the units are busy.
_SHORT_RUN_ERROR, _BUSY_SHARE = 0.25, 0.6
# In a larger pool, that error moves the number of units by less than a search's tolerance.
_MOST_UNITS_FOR_A_LONG_RUN = 100


@dataclass(frozen=True)
class Limit:
    statistic: str
    ms: float

    def allows(self, latency_ms: float) -> bool:
        # The margin is for rounding: the mean of many equal samples may differ from them.
        return latency_ms <= self.ms * (1 + 1e-12)


@dataclass(frozen=True)
class Size:
    """With no units, none would do, and the latency is that of a request that never queues."""

    units: int | None
    latency_ms: float
    # How many requests were simulated.
    requests: int = field(default=0, compare=False)
    # The latency with the most units that were found to be too few.
    too_few_ms: float = field(default=math.inf, compare=False)


class _Search:
    """Strides away from a guess until the answer is bracketed, then halves the bracket."""

    def __init__(self, pool: Pool, guess: int) -> None:
        self.pool, self._too_few = pool, int(pool.load)
        self._slack = self._stride = max(1, int(pool.load * _TOLERANCE))
        self.enough: Size | None = None
        self.too_few_ms = math.inf
        self._next = min(max(guess, self._too_few + 1), MAX_UNITS)

    @property
    def is_open(self) -> bool:
        if self.enough and self.enough.units:
            return self.enough.units - self._too_few > self._slack
        return self._too_few < MAX_UNITS

    @property
    def trial(self) -> Pool:
        return replace(self.pool, units=self._next)

    def learn(self, latency_ms: float, limit: Limit) -> None:
        if limit.allows(latency_ms):
            self.enough = Size(self._next, latency_ms)
        else:
            self._too_few, self.too_few_ms = self._next, latency_ms
        if self.enough and self.enough.units:
            middle = (self._too_few + self.enough.units) // 2
            self._next = max(self.enough.units - self._stride, middle)
        else:
            self._next = min(self._too_few + self._stride, MAX_UNITS)
        self._stride *= 2


@cache
def _simulator(lanes: int, steps: int) -> Simulator:
    return Simulator(lanes, steps)


class Sizer:
    def __init__(self, limit: Limit, run: tuple[int, int] = SHORT) -> None:
        self.limit = limit
        self._simulator = _simulator(*run).fresh()
        self._guesser = _simulator(4, 512).fresh()
        self.requests = self._simulator.requests
        # A pool that can't fit is looked at once to find that out, and again for its latency.
        self.unqueued_ms = cache(partial(self._simulator.unqueued_ms, statistic=limit.statistic))

    def latencies_ms(self, pools: Sequence[Pool]) -> list[float]:
        return [ms for (ms,) in self._simulator.latencies_ms(pools, [self.limit.statistic])]

    def _guess(self, pool: Pool) -> int:
        search = _Search(pool, math.ceil(pool.load + math.sqrt(pool.load) / 2))
        # So few draws may put even an empty queue over the limit.
        floor_ms = self._guesser.unqueued_ms(pool, self.limit.statistic)
        limit = replace(self.limit, ms=max(self.limit.ms, floor_ms))
        while search.is_open:
            search.learn(self._guesser.heavy_traffic_ms(search.trial, limit.statistic), limit)
        return (search.enough and search.enough.units) or MAX_UNITS

    def _may_fit(self, pool: Pool) -> bool:
        """Only a close call needs the slower look."""
        statistic = self.limit.statistic
        return pool.load < MAX_UNITS and (
            self.limit.allows(self._guesser.unqueued_ms(pool, statistic) * 1.25)
            or self.limit.allows(self.unqueued_ms(pool))
        )

    def sizes(self, pools: Sequence[Pool], guesses: Sequence[int] | None = None) -> list[Size]:
        """The pools' own units are ignored."""
        searches = {
            index: _Search(pool, guesses[index] if guesses else self._guess(pool))
            for index, pool in enumerate(pools)
            if self._may_fit(pool)
        }
        while unsettled := [search for search in searches.values() if search.is_open]:
            found_ms = self.latencies_ms([search.trial for search in unsettled])
            for search, latency_ms in zip(unsettled, found_ms, strict=True):
                search.learn(latency_ms, self.limit)
        sizes = []
        for index, pool in enumerate(pools):
            if (done := searches.get(index)) and done.enough:
                sizes.append(
                    replace(done.enough, requests=self.requests, too_few_ms=done.too_few_ms)
                )
            else:
                sizes.append(Size(None, self.unqueued_ms(pool), self.requests))
        return sizes


def _needs_a_long_run(pool: Pool, size: Size, sizer: Sizer) -> bool:
    limit = sizer.limit
    if size.units is None:
        return pool.batch > 1 and limit.ms < size.latency_ms < limit.ms * 1.05
    # The time to fill a batch and run it is known well. It is the wait that is in doubt.
    unqueued_ms = sizer.unqueued_ms(pool)
    is_close = size.latency_ms + (size.latency_ms - unqueued_ms) * _SHORT_RUN_ERROR > limit.ms
    fewer_were_close = size.too_few_ms - limit.ms < (limit.ms - unqueued_ms) * _SHORT_RUN_ERROR
    is_busy = pool.load / size.units > _BUSY_SHARE
    return size.units <= _MOST_UNITS_FOR_A_LONG_RUN and (is_close or fewer_were_close or is_busy)


def size_pools(pools: Sequence[Pool], limit: Limit) -> list[Size]:
    """Returns the fewest units for each pool, whatever the other pools are.

    Every pool gets a short run. One whose answer that leaves in doubt gets a long run too.
    """
    short = Sizer(limit)
    sizes = short.sizes(pools)
    doubtful = [i for i, size in enumerate(sizes) if _needs_a_long_run(pools[i], size, short)]
    if doubtful:
        guesses = [sizes[index].units or 1 for index in doubtful]
        settled = Sizer(limit, LONG).sizes([pools[index] for index in doubtful], guesses)
        for index, size in zip(doubtful, settled, strict=True):
            sizes[index] = size
    return sizes


# A measurement speaks for a unit whose rate it equals, or exceeds by up to this factor.
NEAR = 1.1
# A rate that was rounded for a command line still counts as equal.
_ROUNDING = 1 - 1e-6


@dataclass(frozen=True)
class Trial:
    id: str
    rate_per_s: float
    # Infinite if the unit did not keep up.
    latency_ms: float
    # Whether it was clearly slower than a simulation of that one unit.
    is_surprise: bool = False

    def speaks_for(self, rate_per_s: float) -> bool:
        return rate_per_s * _ROUNDING <= self.rate_per_s <= rate_per_s * NEAR


@dataclass(frozen=True)
class Verdict:
    units: int | None
    # The measurement that shows these units to be enough.
    passed: Trial | None = None
    # The measurement that showed fewer not to be.
    missed: Trial | None = None


@dataclass(frozen=True)
class Evidence:
    """`trials` are newest first, and the rate is the whole pool's."""

    trials: Sequence[Trial]
    rate_per_s: float
    batch: int
    limit: Limit

    def _judge(self, units: int) -> tuple[Trial, bool] | None:
        """The trial that decides for so many units, if one does, and whether they pass."""
        share_per_s = self.rate_per_s / units
        if near := next((t for t in self.trials if t.speaks_for(share_per_s)), None):
            # A batch fills more slowly at our rate than at the trial's.
            slower = max(1, near.rate_per_s / self.rate_per_s) if self.batch > 1 else 1
            if self.limit.allows(near.latency_ms * slower):
                return near, True
            if not self.limit.allows(near.latency_ms):
                return near, False
        # More load makes a miss worse, unless it fills batches or the queue is shared.
        only_worse = units == 1 and self.batch == 1
        for trial in self.trials:
            binds = only_worse or trial.is_surprise or math.isinf(trial.latency_ms)
            if trial.rate_per_s < share_per_s and binds and not self.limit.allows(trial.latency_ms):
                return trial, False
        return None

    def verdict(self, simulated_units: int | None) -> Verdict:
        """The fewest units that were measured to pass, or simulated to and not measured to miss."""
        units, missed = simulated_units, None
        while units and (judged := self._judge(units)) and not judged[1]:
            missed = judged[0]
            units = max(units, int(self.rate_per_s * NEAR / missed.rate_per_s)) + 1
            units = units if units <= MAX_UNITS else None
        counts = {math.ceil(self.rate_per_s * _ROUNDING / t.rate_per_s) for t in self.trials}
        for count in sorted(counts | {units or 1}):
            if count <= (units or MAX_UNITS) and (judged := self._judge(count)) and judged[1]:
                return Verdict(count, judged[0], missed)
        return Verdict(units, None, missed)
