"""Turns a budget into trtexec's flags, and its trace into what `time_calls` returns."""

import math
import re
from typing import Any, Dict, List

from runners.tool_output.trtexec import Call
from runners.worker.runtimes.base import BackendError
from runners.worker.runtimes.tensorrt.program import Log
from runners.worker.timing import Budget

# As in our own loop: the first call, and one more.
MIN_WARMUP_CALLS = 2


def _warmup_ms(budget: Budget) -> int:
    return math.ceil(budget.warmup_s * 1000)


def budget_flags(budget: Budget, latency_s: float) -> List[str]:
    """trtexec has only minimums, so keeping to `max_s` takes an estimate of the latency."""
    calls, duration_s = min(budget.min_samples, budget.max_samples), min(budget.min_s, budget.max_s)
    if calls * latency_s > budget.max_s:
        calls, duration_s = 1, budget.max_s
    return [
        f"--warmUp={_warmup_ms(budget)}",
        f"--iterations={calls + MIN_WARMUP_CALLS}",
        # Old releases drop a fraction.
        f"--duration={math.ceil(max(duration_s, budget.busy_s))}",
    ]


def _samples_ms(calls: List[Call], budget: Budget) -> List[float]:
    """Stops where our own loop would have. Later calls only kept the device busy."""
    samples_ms = []
    for call in calls[: budget.max_samples]:
        samples_ms.append(call.latency_ms)
        elapsed_s = (call.end_ms - calls[0].start_ms) / 1000
        if elapsed_s >= budget.max_s or (
            elapsed_s >= budget.min_s and len(samples_ms) >= budget.min_samples
        ):
            break
    return samples_ms


def _busy_window_s(calls: List[Call], log: Log) -> List[float]:
    """Returns the stretch in which the device was certainly busy, which may be empty.

    The trace has its own clock. It began after one line of the log and ended before another.
    """
    first_s, last_s = calls[0].start_ms / 1000, calls[-1].end_ms / 1000
    latest_zero_s = (log.time_of_s("Warmup completed") or log.lines[-1][0]) - last_s
    earliest_zero_s = min(log.time_of_s("Starting inference") or 0, latest_zero_s)
    from_s = latest_zero_s + first_s
    return [from_s, max(from_s, earliest_zero_s + last_s)]


def timed_run(calls: List[Call], log: Log, budget: Budget) -> Dict[str, Any]:
    # Up to 8.4 the trace holds the warm-up too. After that, only the log counts it.
    warm = [call for call in calls if call.start_ms >= _warmup_ms(budget)]
    logged = re.search(r"Warmup completed (\d+) queries", log.text)
    warmup_calls = max(len(calls) - len(warm), int(logged.group(1)) if logged else 0)
    warm = warm[max(0, MIN_WARMUP_CALLS - warmup_calls) :]
    if not warm:
        raise BackendError("trtexec timed no calls after its warm-up.")
    if not any(call.copies_ms for call in warm):
        raise BackendError("trtexec left the copies to and from the device out of its timings.")
    return {
        "warmup_calls": max(warmup_calls, MIN_WARMUP_CALLS),
        "samples_ms": _samples_ms(warm, budget),
        "busy_window_s": _busy_window_s(warm, log),
    }
