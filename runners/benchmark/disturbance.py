"""Decides whether other work spoiled a timing, and waits for a busy machine to become quiet.

It goes by what the system counted, and never by the timings themselves. A device that throttles
under the benchmark's own load, or a model whose calls vary, is therefore not disturbed.
"""

from __future__ import annotations

import os
import time
from dataclasses import dataclass

from runners.worker.runtimes.base import Progress
from runners.worker.usage import CpuMeter, CpuUse

# The share of the time in calls that may be lost to waiting for a CPU, or to the hypervisor.
MAX_LOST_SHARE = 0.10
# Work on the other CPUs slows a model through the caches, memory and cores that they share.
MAX_NEIGHBOUR_SHARE = 0.30
# Above this share of the CPUs, `doctor` calls the load high and a retake waits.
HIGH_LOAD_SHARE = 0.15
# Without scheduler statistics, each involuntary switch is taken to have cost one time slice.
_TIME_SLICE_S = 0.003
# CPU time is counted in ticks of 10 ms, so less than a few of them is no evidence.
_MIN_EVIDENCE_S = 0.05
_LOAD_SPAN_S = 0.5
# The test suite runs many runners at once, and their timings mean nothing.
_IGNORE_VARIABLE = "PARETOBOARD_TESTS_IGNORE_LOAD"


@dataclass(frozen=True)
class Interference:
    """The evidence of other work during one timed process. Shares run from 0 to 1."""

    waiting_share: float = 0
    stolen_share: float = 0
    neighbour_share: float = 0
    shared_gpu: bool = False

    @property
    def severity(self) -> float:
        """Returns the strongest evidence as a multiple of its limit."""
        lost_share = self.waiting_share + self.stolen_share
        by_cpu = max(lost_share / MAX_LOST_SHARE, self.neighbour_share / MAX_NEIGHBOUR_SHARE)
        return by_cpu + self.shared_gpu

    @property
    def is_disturbed(self) -> bool:
        return self.severity >= 1

    def describe(self) -> str:
        """Returns the main cause of a disturbance, as a clause."""
        if self.shared_gpu:
            return "another process was using the GPU"
        if self.waiting_share + self.stolen_share < MAX_LOST_SHARE:
            return f"other processes used {self.neighbour_share:.0%} of the CPUs"
        if self.stolen_share > self.waiting_share:
            return f"other virtual machines took {self.stolen_share:.0%} of the CPU time"
        return f"other work kept the model waiting for a CPU {self.waiting_share:.0%} of the time"


def _share(part_s: float, whole_s: float) -> float:
    return min(1.0, part_s / whole_s) if part_s >= _MIN_EVIDENCE_S else 0.0


def weigh_evidence(
    use: CpuUse | None,
    *,
    idle_s: float = 0,
    threads: int = 1,
    on_cpu: bool,
    shared_gpu: bool = False,
) -> Interference:
    """Weighs one process's counters. `idle_s` is how long it waited for requests to arrive.

    `use` is None for a runtime that times itself on the device's own clock.
    """
    if os.environ.get(_IGNORE_VARIABLE):
        return Interference()
    if use is None:
        return Interference(shared_gpu=shared_gpu)
    calling_s = max(use.span_s - idle_s, _MIN_EVIDENCE_S)
    waited_s = use.involuntary_switches * _TIME_SLICE_S if use.waited_s is None else use.waited_s
    stolen_s = use.stolen_s or 0
    # Steal is summed over every CPU that had work, so it is set against all of that work.
    wanted_s = max(calling_s, use.own_s + use.others_s + stolen_s)
    # With more threads than CPUs, they mostly wait for each other, and other work costs them only
    # its share of all the CPUs.
    most_lost_s = use.others_s / use.cpu_count if threads > use.cpu_count else use.others_s
    return Interference(
        waiting_share=_share(min(waited_s, most_lost_s), calling_s),
        stolen_share=_share(stolen_s, wanted_s),
        neighbour_share=_share(use.neighbours_s, use.span_s * use.cpu_count) if on_cpu else 0,
        shared_gpu=shared_gpu,
    )


def current_load_share() -> float:
    """Returns the share of the CPUs that other processes use over the next half second."""
    meter = CpuMeter()
    meter.start()
    time.sleep(_LOAD_SPAN_S)
    use = meter.read()
    return _share(use.neighbours_s, use.span_s * use.cpu_count)


class Patience:
    """The time that one run may spend, in all, waiting for other work to end."""

    def __init__(self, limit_s: float) -> None:
        self.limit_s, self._waited_s = limit_s, 0.0

    @property
    def has_run_out(self) -> bool:
        return self._waited_s >= self.limit_s

    def wait_for_quiet(self, progress: Progress) -> None:
        while not self.has_run_out and current_load_share() > HIGH_LOAD_SHARE:
            self._waited_s += _LOAD_SPAN_S
            progress("waiting for other work to end", int(self._waited_s), int(self.limit_s))
