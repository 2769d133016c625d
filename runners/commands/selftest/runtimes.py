"""Runs a small model through every runtime and precision here, and judges each result."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any, Iterator, Sequence

import onnx

from runners.benchmark.configurations import PRECISIONS, Configuration, Sweep
from runners.benchmark.documents import assemble
from runners.benchmark.effort import Effort
from runners.benchmark.interpreters import Interpreters
from runners.benchmark.measurement import Measurement, measure
from runners.benchmark.preparation import Preparation, load_setup
from runners.commands.selftest.report import Outcome, Verdict, describe_error
from runners.devices.base import Device
from runners.formats.onnx.zoo.network import Network
from runners.protocol.result import OUTPUT_CHECK, ResultDocument
from runners.worker.messages import Request
from runners.worker.runtimes import RUNTIMES
from runners.worker.runtimes.base import ABSENT
from runners.worker.timing import Budget

# A profile has its own overheads and leaves out the copies, so only gross errors can be told:
# a wrong unit, or a call that returns before the device has finished.
_KERNEL_SHARE_OF_CALL = (0.02, 3.0)
_LEAST_SHARE_OF_WORK = 0.9
# These timings only have to show that timing works, so one short process is enough.
EFFORT = Effort("selftest", 1, Budget(0.1, min_s=0.2, min_samples=10, max_s=3, max_samples=500))
# No configuration starts after this much work, and no worker may take longer than the other.
TIME_LIMIT_S, WORKER_LIMIT_S = 300, 120


def _latency_ms(result: ResultDocument) -> float:
    return median(sample_ms for run in result.runs for sample_ms in run.samples_ms)


def _judge_run(asked: Configuration, result: ResultDocument) -> tuple[Verdict, str]:
    if result.status != "ok":
        return "fail", result.reason or f"The result is {result.status}."
    outputs = next(check for check in result.checks if check.name == OUTPUT_CHECK)
    detail = f"A call took {_latency_ms(result):.3g} ms. {outputs.detail}"
    if result.placement and result.placement.is_partial:
        detail += f" Nodes: {result.placement.describe()}."
    if result.precision != asked.precision:
        # Lacking a lower precision is no fault, as long as the result says what ran.
        is_fault = asked.precision == "fp32"
        verdict: Verdict = "fail" if is_fault else "unchecked"
        return verdict, f"It ran as {result.precision}, not as {asked.precision}. {detail}"
    return outputs.verdict, detail


def _judge_profile(result: ResultDocument) -> tuple[Verdict, str]:
    if result.profile is None or not result.layers:
        return "fail", " ".join(result.warnings) or "The profile has no layers."
    kernels_ms = sum(layer.time_ms or 0 for layer in result.layers)
    call_ms = result.profile.call_ms or _latency_ms(result)
    least, most = _KERNEL_SHARE_OF_CALL
    detail = f"{len(result.layers)} kernels took {kernels_ms:.3g} ms of a {call_ms:.3g} ms call."
    if not least <= kernels_ms / call_ms <= most:
        return "fail", detail
    model_mflops = 2 * (result.model.macs_per_item or 0) * result.batch / 1e6
    share = sum(layer.mflops or 0 for layer in result.layers) / model_mflops
    detail += f" They account for {share:.0%} of the arithmetic in the model's graph."
    if result.profile.clock != "device":
        return "unchecked", f"{detail} These are the times to launch the kernels, not to run them."
    # Some runtimes don't say which nodes a kernel holds, and that is no fault of the profiler's.
    return ("pass" if share >= _LEAST_SHARE_OF_WORK else "unchecked"), detail


def name_of(asked: Configuration) -> str:
    options = (f"{name}={value}" for name, value in asked.options.items())
    return " ".join([str(asked.precision), *options])


def judge(asked: Configuration, result: ResultDocument) -> Iterator[Outcome]:
    subject = asked.device.label, asked.runtime
    yield Outcome(*subject, name_of(asked), *_judge_run(asked, result))
    # The rest is the same for every precision, so it is judged once, in the profiled run.
    if result.status != "ok" or not asked.profile:
        return
    yield Outcome(*subject, "profiler", *_judge_profile(result))
    if asked.device.kind == "cuda":
        memory = result.runtime.settings.get("host_memory")
        detail = f"The copies to and from the GPU used {memory} memory."
        if memory != "pinned":
            detail = " ".join([detail, *result.notes])
        yield Outcome(*subject, "pinned memory", "pass" if memory == "pinned" else "fail", detail)
    if result.power_w:
        detail = f"The {result.power_scope} drew {result.power_w:.1f} W."
        yield Outcome(*subject, "power under load", "unchecked", detail)
    elif asked.device.power_sensor():
        yield Outcome(*subject, "power under load", "fail", "The sensor gave no figure.")


class TimeLimitedPreparation(Preparation):
    """Stops a worker that hangs. An ordinary run would allow a build two hours."""

    def _run_worker(self, request: Request, **options: Any) -> dict[str, Any]:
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
    if asked.obstacle("fp32"):
        return False
    return not asked.spec.lacks_precision(str(asked.precision), asked.device.for_worker(), version)


def _configurations_of(runtime: str, version: str, device: Device) -> list[Configuration]:
    sweep = Sweep([(runtime, device)], PRECISIONS, tune_trials=[2])
    first, *others = (each for each in sweep.configurations() if _should_work(each, version))
    for option in first.spec.options:
        value = first.spec.selftest_options.get(option.name)
        if value and option.applies_to(device.kind):
            others.append(replace(first, options={option.name: value}))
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
                verdict: Verdict = "skip" if found.problem_code == ABSENT else "fail"
                finding = verdict, found.cause or found.problem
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
