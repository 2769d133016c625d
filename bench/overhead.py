"""Measures what our timing loop and MLPerf LoadGen each add to a call that does nothing."""

import re
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import mlperf_loadgen as loadgen

from bench.ratios import paired_ratio
from runners.worker.timing import Budget, time_calls

CALLS, PAIRS = 50_000, 20


def do_nothing() -> None:
    pass


def ours_us() -> tuple[float, float]:
    """Returns the median that we report for a call, and the whole wall time for each call."""
    start_s = time.perf_counter()
    samples_ms = time_calls(do_nothing, Budget(0, 99, CALLS, 99, CALLS))["samples_ms"]
    wall_s = time.perf_counter() - start_s
    return median(samples_ms) * 1e3, wall_s / CALLS * 1e6


def loadgen_us() -> tuple[float, float]:
    """Returns the median that LoadGen reports for a call, and the whole wall time for each call."""
    timestamps_s = []

    def issue(queries: Any) -> None:
        do_nothing()
        loadgen.QuerySamplesComplete([loadgen.QuerySampleResponse(queries[0].id, 0, 0)])

    def note_time(_: object) -> None:
        # Samples are loaded just before the calls and unloaded just after.
        timestamps_s.append(time.perf_counter())

    settings, logs = loadgen.TestSettings(), loadgen.LogSettings()
    settings.scenario = loadgen.TestScenario.SingleStream
    settings.mode = loadgen.TestMode.PerformanceOnly
    settings.min_query_count = settings.max_query_count = CALLS
    settings.min_duration_ms = 0
    with tempfile.TemporaryDirectory() as folder:
        logs.log_output.outdir, logs.enable_trace = folder, False
        system, samples = (
            loadgen.ConstructSUT(issue, do_nothing),
            loadgen.ConstructQSL(1, 1, note_time, note_time),
        )
        loadgen.StartTestWithLogSettings(system, samples, settings, logs)
        loadgen.DestroyQSL(samples)
        loadgen.DestroySUT(system)
        summary = Path(folder, "mlperf_log_summary.txt").read_text()
    match = re.search(r"50\.00 percentile latency \(ns\)\s*: (\d+)", summary)
    assert match, summary
    return int(match[1]) / 1e3, (timestamps_s[-1] - timestamps_s[0]) / CALLS * 1e6


def main() -> None:
    print("median of a call that does nothing, ours ÷ LoadGen's:")
    print(" ", paired_ratio(lambda: ours_us()[0], lambda: loadgen_us()[0], PAIRS))
    print("wall time for each call, with the bookkeeping between calls, ours ÷ LoadGen's:")
    print(" ", paired_ratio(lambda: ours_us()[1], lambda: loadgen_us()[1], PAIRS))
