"""Compares our median for ResNet-18 with a bare ONNX Runtime loop and with benchmark_app."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from bench.ratios import paired_ratio
from runners.benchmark.configurations import Configuration
from runners.benchmark.effort import Effort
from runners.benchmark.interpreters import Interpreters
from runners.benchmark.measurement import Measurement
from runners.benchmark.preparation import LocalPreparedModel, load_setup
from runners.devices.discovery import find_devices
from runners.worker.timing import Budget

PAIRS, SECONDS = 80, 2
BARE_LOOP = f"""
import statistics, sys, time, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options, ["CPUExecutionProvider"])
feed = {{"input": numpy.random.default_rng(0).standard_normal((1, 3, 224, 224), numpy.float32)}}
for seconds in (0.3, {SECONDS}):
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        session.run(None, feed)
        times.append(time.perf_counter() - start)
print("Median:", statistics.median(times) * 1000, "ms")
"""
BENCHMARK_APP_FLAGS = (
    "-d CPU -api sync -hint none -nstreams 1 -nthreads 1 -infer_precision f32 -ip f32 -op f32 "
    f"-shape [1,3,224,224] -t {SECONDS}"
)


def median_ms(*command: str | Path) -> float:
    """Runs another tool, and returns the median latency that it prints."""
    output = subprocess.check_output(command, text=True, stderr=subprocess.STDOUT)
    match = re.search(r"Median:\s+([\d.]+) ms", output)
    assert match, output
    return float(match[1])


def compare(model: LocalPreparedModel, runtime: str, *command: str | Path) -> str:
    """Returns the ratio of our median latency to the one that the command prints."""
    measurement = Measurement(model, Configuration(runtime, find_devices()[0], "fp32", threads=1))
    measurement.step(Measurement.prepare, print)

    def ours_ms() -> float:
        measurement.step(Measurement.time_one_process, print)
        assert not measurement.record.failure, measurement.record.failure
        return median(measurement.record.processes[-1].run.samples_ms)

    return paired_ratio(ours_ms, lambda: median_ms(*command), PAIRS)


def main() -> None:
    effort = Effort("bench", PAIRS, Budget(0.3, SECONDS, 1, SECONDS, 10_000))
    with tempfile.TemporaryDirectory() as folder:
        setup = load_setup(
            "resnet18", effort=effort, interpreters=Interpreters(), folder=Path(folder)
        )
        model, path = LocalPreparedModel(setup), setup.model.path
        bare = compare(model, "onnxruntime", sys.executable, "-c", BARE_LOOP, path)
        print(f"ours ÷ a bare loop, ONNX Runtime: {bare}", flush=True)
        app: list[str | Path] = [Path(sys.executable).with_name("benchmark_app"), "-m", path]
        theirs = compare(model, "openvino", *app, *BENCHMARK_APP_FLAGS.split())
        print(f"ours ÷ benchmark_app, OpenVINO: {theirs}")
