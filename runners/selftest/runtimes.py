"""Runs a small model through every runtime and precision that each device supports."""

from __future__ import annotations

import re
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, Iterator, Sequence

import onnx

from runners.assembly import assemble
from runners.devices.base import Device
from runners.effort import Effort
from runners.interpreters import Interpreters
from runners.measure import Measurement, measure
from runners.models.zoo.network import Network
from runners.preparation import Preparation, load_setup
from runners.selftest.report import Outcome, Verdict, describe_error
from runners.selftest.verdicts import judge, name_of
from runners.sweep import PRECISIONS, Configuration, Sweep
from runners.worker.backends import RUNTIMES
from runners.worker.backends.trtexec.flags import unsupported_reason
from runners.worker.timing import Budget

# These timings only have to show that timing works, so one short process is enough.
EFFORT = Effort("selftest", 1, Budget(0.1, min_s=0.2, min_samples=10, max_s=3, max_samples=500))
# No configuration starts after this much work, and no worker may take longer than the other.
TIME_LIMIT_S, WORKER_LIMIT_S = 300, 120
# How the back ends say that a runtime is absent, as against installed and broken.
_ABSENT = re.compile(r"not installed|not found|needs Python")


class TimeLimitedPreparation(Preparation):
    """Stops a worker that hangs. An ordinary run would allow a build two hours."""

    def _run_worker(self, request: dict[str, Any], **options: Any) -> dict[str, Any]:
        return super()._run_worker(request, **{**options, "deadline_s": WORKER_LIMIT_S})


def small_model() -> onnx.ModelProto:
    """Builds a classifier with one residual block, from operators that every device has."""
    net = Network("selftest")
    x = net.batch_norm("stem.norm", net.conv("stem", net.input, 16, 3, stride=2))
    x = net.pool("MaxPool", "pool", net.apply("Relu", "stem.relu", x), 3, 2, 1)
    x = net.apply("Relu", "down.relu", net.conv("down", x, 32, 3, stride=2, bias=True))
    x = net.apply("Relu", "block.relu", net.apply("Add", "sum", net.conv("block", x, 32, 3), x))
    x = net.apply("Flatten", "flatten", net.apply("GlobalAveragePool", "average", x))
    return net.finish(net.classifier("scores", x))


def _should_work(asked: Configuration, version: str) -> bool:
    """Leaves out the precisions that a device lacks, since refusing those is no fault."""
    precision = str(asked.precision)
    if asked.obstacle("fp32") or (precision == "bf16" and asked.device.kind != "cpu"):
        return False
    if asked.runtime != "tensorrt":
        return True
    return not unsupported_reason(precision, asked.device.for_worker(), int(version.split(".")[0]))


def _configurations_of(runtime: str, version: str, device: Device) -> list[Configuration]:
    sweep = Sweep([(runtime, device)], PRECISIONS, tune_trials=[2])
    first, *others = (each for each in sweep.configurations() if _should_work(each, version))
    if (runtime, device.kind) == ("onnxruntime", "cuda"):
        others.append(replace(first, options={"cuda_graph": "on"}))
    return [replace(first, profile=True), *others]


def plan(
    devices: Sequence[Device], interpreters: Interpreters
) -> tuple[list[Configuration], list[Outcome]]:
    """Returns what to run, and an outcome for each runtime that can't be run on a device."""
    configurations, outcomes = [], []
    for device in devices:
        for runtime in RUNTIMES:
            if device.kind not in RUNTIMES[runtime].device_kinds:
                continue
            found = interpreters.installation(runtime)
            finding: tuple[Verdict, str]
            if found.problem:
                cause = found.problem.partition(" Run: ")[0]
                finding = ("skip" if _ABSENT.search(cause) else "fail"), cause
            elif device.obstacle:
                finding = "fail", device.obstacle
            elif device.kind not in found.device_kinds:
                finding = "skip", "This installation can't use the device. `doctor` says why."
            else:
                configurations += _configurations_of(runtime, str(found.version), device)
                continue
            outcomes.append(Outcome(device.label, runtime, "installation", *finding))
    # Every runtime gets its first run before any gets a second, in case time runs out.
    return sorted(configurations, key=lambda each: not each.profile), outcomes


def _try(model: Preparation, asked: Configuration) -> list[Outcome]:
    try:
        measurement = Measurement(model, asked)
        measure([measurement], EFFORT.processes, lambda _: None, lambda *_: None)
        (result,) = assemble([measurement])
        return list(judge(asked, result))
    except Exception as error:  # A fault in the runner itself must not hide the other tests.
        detail = describe_error(error)
        return [Outcome(asked.device.label, asked.runtime, name_of(asked), "fail", detail)]


def check_runtimes(
    configurations: Sequence[Configuration], interpreters: Interpreters, folder: Path
) -> Iterator[Outcome]:
    path = folder / "selftest.onnx"
    onnx.save(small_model(), path)
    setup = load_setup(str(path), effort=EFFORT, interpreters=interpreters, folder=folder)
    model, end_s = TimeLimitedPreparation(setup), time.monotonic() + TIME_LIMIT_S
    for asked in configurations:
        if time.monotonic() > end_s:
            detail = f"It was not tried, because the limit of {TIME_LIMIT_S} s had passed."
            yield Outcome(asked.device.label, asked.runtime, name_of(asked), "skip", detail)
        else:
            yield from _try(model, asked)
