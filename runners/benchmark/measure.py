"""Takes configurations through their workers: prepare, build, time, classify and profile."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Callable, Sequence, cast

from runners.benchmark.configurations import Configuration
from runners.benchmark.disturbance import Interference, Patience, weigh_evidence
from runners.benchmark.load import Served, format_rate, plan_arrivals, rate_obstacle
from runners.benchmark.measurement import Findings, TimedProcess
from runners.benchmark.peaks import measure_peaks
from runners.benchmark.prepared_model import PreparedModel
from runners.benchmark.profiles.layers import read_profile
from runners.benchmark.worker_process import WorkerError
from runners.devices.watch import Watch
from runners.formats.quantization import held_out, quantization_method
from runners.formats.workload import PreparationError, Workload
from runners.home import runner_home
from runners.outputs.comparison import check_outputs
from runners.outputs.skipped_work import check_work_done
from runners.protocol import result
from runners.worker.messages import ReplyFields
from runners.worker.runtimes.base import Progress
from runners.worker.usage import CpuUse

# A builder may report no progress, and can take an hour on a small board.
BUILD_DEADLINE_S = 2 * 3600
_PROFILE_ATTEMPTS = 3

Action = Callable[["Measurement", Workload, Progress], None]


class Measurement:
    def __init__(self, shared: PreparedModel, configuration: Configuration) -> None:
        self.shared, self.configuration = shared, configuration
        self.found = Findings()
        self.workload: Workload | None = None
        # Read now, as a result describes the device as it was when it was asked to run.
        self.device_options = configuration.device.options()
        self._fields: dict[str, Any] = {}
        self.accuracy_samples = shared.inputs
        try:
            self.workload = shared.workload(configuration.batch)
            self.found.failure = configuration.obstacle(self.workload.precision)
        except PreparationError as error:
            self.found.failure = str(error)
        if configuration.rate_per_s and not self.found.failure:
            self.found.failure = rate_obstacle(configuration.rate_per_s, self.batch, shared.effort)

    @property
    def batch(self) -> int:
        return self.workload.batch if self.workload else self.configuration.batch or 1

    @property
    def precision(self) -> str:
        """The precision that was asked for, or else the file's own."""
        own = self.workload.precision if self.workload else "unknown"
        return self.configuration.precision or own

    @property
    def label(self) -> str:
        asked = self.configuration
        options = (f"{name}={value}" for name, value in asked.asked().items())
        words = [asked.device.label, asked.runtime, self.precision, f"batch {self.batch}", *options]
        if asked.rate_per_s:
            words.append(f"at {format_rate(asked.rate_per_s)}/s")
        return " ".join(words)

    def step(self, action: Action, progress: Progress) -> None:
        """A step that goes wrong fails this configuration, and no other."""
        if self.workload is None or self.found.failure:
            return
        try:
            action(self, self.workload, progress)
        except PreparationError as error:
            self.found.failure = str(error)
        except WorkerError as error:
            self.found.take(error.reply)
            self.found.failure = str(error)

    def _work(self, task: str, workload: Workload, **fields: Any) -> ReplyFields:
        device, runtime = self.configuration.device, self.configuration.runtime
        python = self.shared.interpreters.python(runtime)
        reply = self.shared.work(
            task, workload, python, device.variables(), **self._fields, **fields
        )
        found = cast(ReplyFields, reply)
        self.found.take(found)
        return found

    def prepare(self, workload: Workload, progress: Progress) -> None:
        asked, shared = self.configuration, self.shared
        self.found.other_checks += shared.reference(workload).checks
        self._fields = {
            "runtime": asked.runtime,
            "device": asked.device.for_worker(),
            "precision": self.precision,
            "fusion": asked.fusion,
            "threads": asked.threads or shared.default_threads,
            "tune_trials": asked.tune_trials,
            "options": dict(asked.options),
            "artefact_dir": tempfile.mkdtemp(dir=shared.folder),
            "cache_dir": str(runner_home() / "tuning" / asked.device.fingerprint),
        }
        variant = asked.variant_name(
            workload.precision, lambda: shared.interpreters.installation(asked.runtime).version
        )
        if variant:
            path, notes = shared.variant(workload, asked.conversion(variant))
            self._fields["model_path"] = str(path)
            self.found.notes += notes
        if self.precision == "int8":
            self._record_quantization(workload, was_converted=bool(variant))
        if asked.spec.builds_once:
            self._work("build", workload, progress=progress, deadline_s=BUILD_DEADLINE_S)

    def _record_quantization(self, workload: Workload, was_converted: bool) -> None:
        path = Path(self._fields.get("model_path", workload.model_path))
        nodes = self.shared.outline(workload, path).nodes
        self.found.quantization = quantization_method(node.op for node in nodes)
        if was_converted and self.found.quantization != "dynamic":
            self.found.calibration = "seeded" if self.shared.calibration is None else "samples"

    def _arrivals(self, process: int) -> dict[str, Any] | None:
        rate_per_s = self.configuration.rate_per_s
        if rate_per_s is None:
            return None
        return plan_arrivals(rate_per_s, self.batch, self.shared.effort, process)._asdict()

    def time_one_process(self, workload: Workload, progress: Progress) -> None:
        # Once it has fallen behind the requests, no other process could make it valid.
        if not self.found.was_overrun:
            self.found.processes.append(self._time(workload, len(self.found.processes)))

    def retake_disturbed(self, workload: Workload, progress: Progress, patience: Patience) -> None:
        """Times disturbed processes again, at most as many times as there are processes."""
        found, limit = self.found, len(self.found.processes)
        while (position := found.next_to_retake()) is not None and found.retakes < limit:
            patience.wait_for_quiet(progress)
            progress("timing a disturbed part again", found.retakes, limit)
            found.retakes += 1
            retaken = self._time(workload, position)
            if retaken.interference.severity < found.processes[position].interference.severity:
                found.processes[position] = retaken
            if retaken.interference.is_disturbed and patience.has_run_out:
                return

    def _weigh(self, cpu_use: dict[str, Any] | None, watch: Watch, idle_s: float) -> Interference:
        return weigh_evidence(
            CpuUse(**cpu_use) if cpu_use else None,
            idle_s=idle_s,
            threads=self.configuration.threads or 1,
            on_cpu=self.configuration.device.kind == "cpu",
            shared_gpu=watch.was_shared(),
        )

    def _time(self, workload: Workload, position: int) -> TimedProcess:
        found, is_first = self.found, not self.found.processes
        asked = self.configuration
        may_build = is_first and asked.spec.builds_while_loading(asked.settings)
        with Watch(self.configuration.device) as watch:
            budget = self.shared.effort.budget._replace(busy_s=watch.busy_s)
            reply = self._work(
                "measure",
                workload,
                budget=budget._asdict(),
                arrivals=self._arrivals(position),
                inspect=is_first,
                deadline_s=BUILD_DEADLINE_S if may_build else None,
            )
        placement, target = found.facts.get("placement", {}), found.facts.get("target", "")
        if any(placement.values()) and not placement.get(target):
            elsewhere = " and ".join(place for place, nodes in placement.items() if nodes)
            raise PreparationError(
                f"No part of the model ran on {target}: it fell back to {elsewhere}."
            )
        self._check_last_outputs(workload)

        run = dict(reply["run"])
        window_s, account = run.pop("busy_window_s", None), run.pop("served", None)
        run["paused_calls"] = [result.PausedCall(**pair) for pair in run.get("paused_calls", ())]
        served = Served(**account) if account else None
        idle_s = served.elapsed_s - served.busy_s if served else 0
        power_w = watch.power_w(window_s) if window_s else None
        if power_w:
            found.power_scope = watch.power_scope
        return TimedProcess(
            run=result.Run(**run),
            interference=self._weigh(reply.get("cpu_use"), watch, idle_s),
            served=served,
            power_w=power_w,
            warnings=watch.warnings(),
            device_state=watch.state(),
        )

    def _check_last_outputs(self, workload: Workload) -> None:
        found = self.found
        reference, outputs = self.shared.reference(workload), self.shared.last_outputs()
        found.output_shapes = [list(output.shape) for output in outputs[: result.MAX_OUTPUTS]]
        if reference.outputs is None and not found.processes:
            # With a reference, its outputs have had this check already.
            has_samples = self.shared.inputs is not None
            found.other_checks += check_work_done(outputs, workload.has_filter, has_samples)
        precisions = (self.precision, found.facts.get("precision", self.precision))
        check = check_outputs(outputs, reference.outputs, *precisions, rankings=reference.rankings)
        found.output_checks.append(
            replace(check, detail=f"{check.detail} {reference.missing_reason}".strip())
        )

    def classify(self, workload: Workload, progress: Progress) -> None:
        """Measures top-1 accuracy on labelled samples. The timings stand even if this fails."""
        samples = self.accuracy_samples
        if samples is None or samples.labels is None:
            return
        try:
            classes = self._work(
                "classify",
                workload,
                progress=progress,
                samples_path=self.shared.samples_path(samples),
                chunk_items=workload.batch,
            )["classes"]
        except WorkerError as error:
            self.found.warnings.append(f"Accuracy was not measured. {error}")
            return
        if classes is not None and samples.labels.max() >= classes:
            self.found.warnings.append(
                f"Accuracy was not measured: a label is {samples.labels.max()}, but the model's "
                f"classes are 0 to {classes - 1}."
            )
            return
        top1 = float((self.shared.last_outputs()[0] == samples.labels).mean())
        self.found.accuracy = result.Accuracy(top1, len(samples), samples.sha256)

    def profile(self, workload: Workload, progress: Progress, patience: Patience) -> None:
        """Times each kernel, if that was asked for. The timings stand even if this fails."""
        if not self.configuration.profile:
            return
        found = self.found
        try:
            timed = self._time_layers(patience, workload, progress)
            found.layers, found.profile = self._read_profile(timed, workload)
        except (WorkerError, PreparationError) as error:
            found.warnings.append(f"No profile was taken. {error}")
            return
        ran = found.facts.get("precision", "unknown")
        precision = self.precision if ran in ("mixed", "unknown") else ran
        try:
            found.profile.peaks = measure_peaks(
                self.shared, workload, self.configuration, precision
            )
        except WorkerError as error:
            found.warnings.append(f"The device's peaks were not measured. {error}")

    def _time_layers(
        self, patience: Patience, workload: Workload, progress: Progress
    ) -> dict[str, Any]:
        budget = self.shared.effort.profile_budget
        for attempt in range(_PROFILE_ATTEMPTS):
            if attempt:
                patience.wait_for_quiet(progress)
            with Watch(self.configuration.device) as watch:
                reply = self._work("profile", workload, budget=budget._asdict())
            interference = self._weigh(reply.get("cpu_use"), watch, idle_s=0)
            # A result that is marked as disturbed may as well keep its disturbed profile.
            if not interference.is_disturbed or self.found.worst_interference.is_disturbed:
                return dict(reply["profile"])
        raise PreparationError(
            f"Each of {_PROFILE_ATTEMPTS} tries was disturbed: {interference.describe()}."
        )

    def _read_profile(
        self, timed: dict[str, Any], workload: Workload
    ) -> tuple[list[result.Layer], result.Profile]:
        path = Path(self._fields.get("model_path", workload.model_path))
        try:
            try:
                outline = self.shared.outline(workload, path)
            except PreparationError as error:
                outline, timed["notes"] = None, [*timed.get("notes", ()), str(error)]
            return read_profile(timed, outline)
        except Exception as error:  # No oddity of a graph may cost a sweep its timings.
            raise PreparationError(str(error)[:500] or type(error).__name__) from error


def _hold_out_calibration_samples(measurements: Sequence[Measurement]) -> None:
    """Leaves the samples that calibrated one configuration out of every configuration's accuracy.

    That way, fp32 and int8 are compared on the same samples.
    """
    calibrated = [m for m in measurements if m.found.calibration == "samples"]
    if not calibrated:
        return
    samples, calibration = calibrated[0].shared.inputs, calibrated[0].shared.calibration
    if samples is None or samples.labels is None or calibration is None:
        return
    unseen = held_out(samples, calibration)
    if not len(unseen):
        for measurement in calibrated:
            measurement.accuracy_samples = None
            measurement.found.warnings.append(
                "Accuracy was not measured, because every labelled sample was used for "
                "calibration. Give other samples with --calibration."
            )
    elif len(unseen) < len(samples):
        for measurement in measurements:
            measurement.accuracy_samples = unseen
            measurement.found.notes.append(
                f"Accuracy is over the {len(unseen)} of {len(samples)} samples that were not used "
                "to calibrate int8."
            )


def count_steps(processes: int, profile: bool = False) -> int:
    return processes + 3 + profile


def measure(
    measurements: Sequence[Measurement],
    processes: int,
    on_step: Callable[[int], object],
    progress: Progress,
) -> None:
    """Takes the configurations in turns, so that slow changes in the machine hit all alike.

    `on_step` gets a measurement's index after each step, and `progress` news from within one.
    """
    patience = Patience(measurements[0].shared.effort.quiet_wait_s if measurements else 0)
    actions: list[Action] = [
        Measurement.prepare,
        *[Measurement.time_one_process] * processes,
        partial(Measurement.retake_disturbed, patience=patience),
        Measurement.classify,
    ]
    if any(measurement.configuration.profile for measurement in measurements):
        actions.append(partial(Measurement.profile, patience=patience))
    for action in actions:
        if action is Measurement.classify:
            _hold_out_calibration_samples(measurements)
        for index, measurement in enumerate(measurements):
            measurement.step(action, progress)
            on_step(index)
