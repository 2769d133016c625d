"""Compares our load scenario with MLPerf LoadGen's Server scenario."""

import re
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from statistics import mean
from typing import Any

import mlperf_loadgen as loadgen
import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tqdm import trange

from runners.benchmark.effort import EFFORTS
from runners.benchmark.interpreters import Interpreters
from runners.benchmark.preparation import load_setup
from runners.lock import timing_lock
from runners.worker.timing import Arrivals, Budget, time_calls, time_requests

MODEL, LOADS = "mobilenet_v2", (0.3, 0.6)
ROUNDS, BACK_TO_BACK_S, UNDER_LOAD_S, WARMUP_S = 8, 2.0, 5.5, 0.1
STATISTICS = ("mean", "p50", "p90", "p99")
RESAMPLES = 200

Infer = Callable[[], object]
# This holds a list of samples for each round.
Rounds = list[list[float]]


def open_model(threads: int = 1) -> Infer:
    with tempfile.TemporaryDirectory() as folder:
        setup = load_setup(
            MODEL, effort=EFFORTS["quick"], interpreters=Interpreters(), folder=Path(folder)
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(setup.model.path, options, ["CPUExecutionProvider"])
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    return partial(session.run, None, {"input": image})


def back_to_back_ms(infer: Infer) -> list[float]:
    budget = Budget(WARMUP_S, BACK_TO_BACK_S, 1, BACK_TO_BACK_S, 10_000)
    return list(time_calls(infer, budget)["samples_ms"])


def ours_ms(infer: Infer, arrivals: Arrivals) -> list[float]:
    run = time_requests(infer, Budget(WARMUP_S, 0, 0, 10 * UNDER_LOAD_S, 0), arrivals)
    assert not run["served"]["unserved"], "The model fell behind. Is the machine busy?"
    return list(run["samples_ms"])


def _read_latencies_ms(folder: Path) -> list[float]:
    """Reads each request's latency from the trace, and checks their mean against the summary.

    The summary alone is not enough, because the rounds are pooled.
    """
    # Despite its name, it is not valid JSON.
    trace = (folder / "mlperf_log_trace.json").read_text()
    latencies_ms = [int(ns) / 1e6 for ns in re.findall(r'"complete_ns":(\d+)', trace)]
    summary = (folder / "mlperf_log_summary.txt").read_text()
    stated = re.search(r"Mean latency \(ns\)\s*: (\d+)", summary)
    assert stated, summary
    assert abs(mean(latencies_ms) * 1e6 / int(stated[1]) - 1) < 0.001, summary
    return latencies_ms


def loadgen_ms(infer: Infer, arrivals: Arrivals) -> list[float]:
    waiting: SimpleQueue[int | None] = SimpleQueue()

    def issue(queries: Any) -> None:
        for query in queries:
            waiting.put(query.id)

    def drain() -> None:
        while (query_id := waiting.get()) is not None:
            infer()
            loadgen.QuerySamplesComplete([loadgen.QuerySampleResponse(query_id, 0, 0)])

    def warm_up(_: object) -> None:
        time_calls(infer, Budget(WARMUP_S, 0, 1, 0, 1))

    def do_nothing(*_: object) -> None:
        pass

    settings, logs = loadgen.TestSettings(), loadgen.LogSettings()
    settings.scenario = loadgen.TestScenario.Server
    settings.mode = loadgen.TestMode.PerformanceOnly
    settings.server_target_qps = arrivals.rate_per_s
    settings.schedule_rng_seed = arrivals.seed
    settings.min_query_count = settings.max_query_count = arrivals.batches
    settings.min_duration_ms = 0
    worker = threading.Thread(target=drain)
    worker.start()
    with tempfile.TemporaryDirectory() as folder:
        logs.log_output.outdir, logs.enable_trace = folder, True
        system = loadgen.ConstructSUT(issue, do_nothing)
        samples = loadgen.ConstructQSL(1, 1, warm_up, do_nothing)
        loadgen.StartTestWithLogSettings(system, samples, settings, logs)
        waiting.put(None)
        worker.join()
        loadgen.DestroyQSL(samples)
        loadgen.DestroySUT(system)
        return _read_latencies_ms(Path(folder))


def statistics_ms(rounds: Rounds) -> NDArray[np.float64]:
    samples_ms = np.concatenate(rounds)
    tails_ms = np.percentile(samples_ms, [50, 90, 99], method="inverted_cdf")
    return np.array([samples_ms.mean(), *tails_ms])


def table_rows(load: float, rate_per_s: float, ours: Rounds, theirs: Rounds) -> str:
    def figures_ms(picks: NDArray[np.int64]) -> NDArray[np.float64]:
        return np.array([statistics_ms([side[pick] for pick in picks]) for side in (ours, theirs)])

    figures = figures_ms(np.arange(ROUNDS))
    # Requests in one queue depend on each other, so it is whole rounds that are resampled.
    draws = np.random.default_rng(0).integers(ROUNDS, size=(RESAMPLES, ROUNDS))
    resampled = np.array([figures_ms(picks) for picks in draws])
    lines = []
    for index, name in enumerate(STATISTICS):
        our_ms, their_ms = figures[:, index]
        low, high = np.percentile(resampled[:, 0, index] / resampled[:, 1, index], [2.5, 97.5])
        lines.append(
            f"| {load:.0%}, {rate_per_s:.0f}/s | {name} | {our_ms:.1f} | {their_ms:.1f} "
            f"| {our_ms / their_ms:.2f} ({low:.2f} to {high:.2f}) |"
        )
    return "\n".join(lines)


def main() -> None:
    timed: dict[tuple[float, object], Rounds] = {}
    with timing_lock(lambda: print("Waiting for another run to end.")):
        infer = open_model()
        capacity_per_s = 1000 / mean(back_to_back_ms(infer))
        for index in trange(ROUNDS, leave=False):
            for load in LOADS:
                rate_per_s = load * capacity_per_s
                arrivals = Arrivals(rate_per_s, 1, int(rate_per_s * UNDER_LOAD_S), seed=index)
                for side in (ours_ms, loadgen_ms) if index % 2 else (loadgen_ms, ours_ms):
                    timed.setdefault((load, side), []).append(side(infer, arrivals))

    counts = " and ".join(f"{sum(map(len, timed[load, ours_ms])):,}" for load in LOADS)
    print(
        f"{MODEL} on one thread: {1000 / capacity_per_s:.2f} ms a call back to back. {counts} "
        f"requests for each side, in {ROUNDS} rounds. Ratios have their 95% intervals.\n\n"
        "| load | statistic | ours, ms | LoadGen, ms | ours ÷ LoadGen |\n" + "|---" * 5 + "|"
    )
    for load in LOADS:
        sides = timed[load, ours_ms], timed[load, loadgen_ms]
        print(table_rows(load, load * capacity_per_s, *sides))
