"""Compares ONNX Runtime with TVM, which gets its default tuning from an empty database."""

import os
import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from unittest import mock

from bench.ratios import paired_ratio
from runners.benchmark.configurations import SweepSpec
from runners.benchmark.effort import Effort
from runners.benchmark.interpreters import Interpreters
from runners.benchmark.measurement import Measurement
from runners.benchmark.preparation import LocalPreparedModel, load_setup
from runners.devices.discovery import find_devices
from runners.worker.timing import Budget

PAIRS = 16
EFFORT = Effort("bench", PAIRS, Budget(0.2, min_s=0.6, min_samples=5, max_s=5, max_samples=1000))
# This maps each model to the input shapes that it must be given.
MODELS: dict[str, list[str]] = {
    "resnet18": [],
    "mobilenet_v2": [],
    "hf:Xenova/all-MiniLM-L6-v2": ["input_ids=1x128"],
}


def _ignore_progress(*_: object) -> None:
    pass


def _median_ms(measurement: Measurement) -> float:
    measurement.step(Measurement.time_one_process, _ignore_progress)
    record = measurement.record
    assert not record.failure, record.failure
    assert record.output_checks[-1].verdict == "pass", record.output_checks[-1].detail
    return median(record.processes[-1].run.samples_ms)


def _compare(model: LocalPreparedModel, threads: int) -> str:
    cpu = find_devices()[0]
    sweep = SweepSpec([("tvm", cpu), ("onnxruntime", cpu)], threads=[threads])
    tvm, onnxruntime = (
        Measurement(model, configuration) for configuration in sweep.configurations()
    )
    # The tuning database is kept in the runner's home.
    with tempfile.TemporaryDirectory() as home:
        with mock.patch.dict(os.environ, PARETOBOARD_RUNNER_HOME=home):
            tvm.step(Measurement.prepare, _ignore_progress)
        onnxruntime.step(Measurement.prepare, _ignore_progress)
        ratio = paired_ratio(partial(_median_ms, tvm), partial(_median_ms, onnxruntime), PAIRS)
    tuning = tvm.record.facts["tuning"]
    return (
        f"TVM ÷ ONNX Runtime {ratio}; {tuning['duration_s']:.0f} s of tuning for "
        f"{tuning['kernels']} kernels, {len(tuning['untuned_kernels'])} left untuned"
    )


def main() -> None:
    for name, shapes in MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            setup = load_setup(
                name, shapes=shapes, effort=EFFORT, interpreters=Interpreters(), folder=Path(folder)
            )
            model = LocalPreparedModel(setup)
            for threads in sorted({1, model.default_threads}):
                print(f"{name}, threads={threads}: {_compare(model, threads)}", flush=True)
