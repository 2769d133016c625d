"""What has been learnt about one configuration, and which of its timed processes count.

Takes configurations through their workers: prepare, build, time, classify and profile.
"""

from __future__ import annotations

import tempfile
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Callable, Sequence

from runners.benchmark.configurations import Configuration
from runners.benchmark.disturbance import Interference, Patience, weigh_evidence
from runners.benchmark.load import Served, format_rate, plan_arrivals, rate_obstacle
from runners.benchmark.peaks import measure_peaks
from runners.benchmark.prepared_model import PreparedModel
from runners.benchmark.profiles.layers import read_profile
from runners.benchmark.worker_process import WorkerError
from runners.devices.base import Watch
from runners.formats.quantization import held_out, quantization_method
from runners.formats.workload import PreparationError, Workload
from runners.home import runner_home
from runners.outputs.comparison import check_outputs
from runners.outputs.skipped_work import check_work_done
from runners.protocol import result
from runners.worker.messages import (
    ClassifyRequest,
    Facts,
    MeasureRequest,
    ProfileRequest,
    ReplyFields,
    Request,
)
from runners.worker.runtimes.base import Progress
from runners.worker.usage import CpuUse

# With fewer, the spread between processes can't be told.
_MIN_CLEAN_PROCESSES = 3


@dataclass(frozen=True)
class TimedProcess:
    """One process's samples, with what was watched while it ran."""

    run: result.Run
    interference: Interference
    # Its account of the requests, if it ran under load.
    served: Served | None
    power_w: float | None
    warnings: list[str]
    device_state: dict[str, Any]


@dataclass
class MeasurementRecord:
    """All that has been learnt about one configuration so far."""

    failure: str | None = None
    processes: list[TimedProcess] = field(default_factory=list)
    # How many times a disturbed process was timed again.
    retakes: int = 0
    output_checks: list[result.Check] = field(default_factory=list)
    other_checks: list[result.Check] = field(default_factory=list)
    # The workers' replies and their back end's facts, each merged into one.
    reply: ReplyFields = field(default_factory=ReplyFields)
    facts: Facts = field(default_factory=Facts)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    power_scope: str | None = None
    device_state: dict[str, Any] = field(default_factory=dict)
    quantization: result.Quantization | None = None
    calibration: result.Calibration | None = None
    accuracy: result.Accuracy | None = None
    output_shapes: list[list[int]] | None = None
    layers: list[result.Layer] = field(default_factory=list)
    profile: result.Profile | None = None

    @property
    def _clean(self) -> list[TimedProcess]:
        return [each for each in self.processes if not each.interference.is_disturbed]

    @property
    def was_overrun(self) -> bool:
        """Says whether it fell behind the requests with no other work to blame."""
        return any(each.served and each.served.unserved for each in self._clean)

    @property
    def counted(self) -> list[TimedProcess]:
        """Returns the clean processes if they are enough to stand alone, and otherwise all."""
        enough = max(_MIN_CLEAN_PROCESSES, len(self.processes) / 2)
        return self._clean if len(self._clean) >= enough or self.was_overrun else self.processes

    @property
    def runs(self) -> list[result.Run]:
        return [each.run for each in self.counted]

    @property
    def served(self) -> list[Served]:
        return [each.served for each in self.counted if each.served]

    @property
    def worst_interference(self) -> Interference:
        among_counted = (each.interference for each in self.counted)
        return max(among_counted, key=lambda each: each.severity, default=Interference())

    def next_to_retake(self) -> int | None:
        """Returns the position of a disturbed process, unless no retake could change the result."""
        if self.failure or self.was_overrun:
            return None
        spoiled = (at for at, each in enumerate(self.processes) if each.interference.is_disturbed)
        return next(spoiled, None)

    def take(self, reply: ReplyFields) -> None:
        """Adds what a worker found out."""
        facts = reply.get("facts", Facts()).copy()
        self.notes += facts.pop("notes", [])
        self.device_state.update(facts.pop("environment", {}))
        self.facts.update(facts)
        self.reply.update(reply)


# A builder may report no progress, and can take an hour on a small board.
BUILD_DEADLINE_S = 2 * 3600
_PROFILE_ATTEMPTS = 3

Action = Callable[["Measurement", Workload, Progress], None]


class Measurement:
    """Takes one configuration through its steps, and keeps what they find."""

    def __init__(self, model: PreparedModel, configuration: Configuration) -> None:
        self.model, self.configuration = model, configuration
        self.found = MeasurementRecord()
        self.workload: Workload | None = None
        # Read now, as a result describes the device as it was when it was asked to run.
        self.device_options = configuration.device.options()
        self._variant_path: Path | None = None
        self.accuracy_samples = model.inputs
        try:
            self.workload = model.workload(configuration.batch)
            self.found.failure = configuration.obstacle(self.workload.precision)
        except PreparationError as error:
            self.found.failure = str(error)
        if configuration.rate_per_s and not self.found.failure:
            self.found.failure = rate_obstacle(configuration.rate_per_s, self.batch, model.effort)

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

    def _request(self, task: str, workload: Workload) -> Request:
        """Returns what each of this configuration's workers is told."""
        asked = self.configuration
        return {
            **self.model.request(task, workload, asked.runtime),
            "device": asked.device.for_worker(),
            "precision": self.precision,
            "fusion": asked.fusion,
            "threads": asked.threads or self.model.default_threads,
            "tune_trials": asked.tune_trials,
            "options": dict(asked.options),
            "model_path": str(self._model_path(workload).absolute()),
            "artefact_dir": self._artefact_dir,
            "cache_dir": str(runner_home() / "tuning" / asked.device.fingerprint),
        }

    def _model_path(self, workload: Workload) -> Path:
        return self._variant_path or workload.model_path

    @cached_property
    def _artefact_dir(self) -> str:
        return tempfile.mkdtemp(dir=self.model.folder)

    def _work(
        self, request: Request, progress: Progress | None = None, deadline_s: float | None = None
    ) -> ReplyFields:
        python = self.model.interpreters.python(self.configuration.runtime)
        variables = self.configuration.device.variables()
        reply = self.model.work(request, python, variables, progress, deadline_s)
        self.found.take(reply)
        return reply

    def prepare(self, workload: Workload, progress: Progress) -> None:
        asked, model = self.configuration, self.model
        self.found.other_checks += model.reference(workload).checks
        variant = asked.variant_name(
            workload.precision, lambda: model.interpreters.installation(asked.runtime).version
        )
        if variant:
            self._variant_path, notes = model.variant(workload, asked.conversion(variant))
            self.found.notes += notes
        if self.precision == "int8":
            self._record_quantization(workload, was_converted=bool(variant))
        if asked.spec.builds_once:
            self._work(self._request("build", workload), progress, BUILD_DEADLINE_S)

    def _record_quantization(self, workload: Workload, was_converted: bool) -> None:
        nodes = self.model.outline(workload, self._model_path(workload)).nodes
        self.found.quantization = quantization_method(node.op for node in nodes)
        if was_converted and self.found.quantization != "dynamic":
            self.found.calibration = "seeded" if self.model.calibration is None else "samples"

    def _arrivals(self, process: int) -> dict[str, Any] | None:
        rate_per_s = self.configuration.rate_per_s
        if rate_per_s is None:
            return None
        return plan_arrivals(rate_per_s, self.batch, self.model.effort, process)._asdict()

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
            budget = self.model.effort.budget._replace(busy_s=watch.busy_s)
            request: MeasureRequest = {
                **self._request("measure", workload),
                "budget": budget._asdict(),
                "arrivals": self._arrivals(position),
                "inspect": is_first,
            }
            reply = self._work(request, deadline_s=BUILD_DEADLINE_S if may_build else None)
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
        reference, outputs = self.model.reference(workload), self.model.last_outputs()
        found.output_shapes = [list(output.shape) for output in outputs[: result.MAX_OUTPUTS]]
        if reference.outputs is None and not found.processes:
            # With a reference, its outputs have had this check already.
            has_samples = self.model.inputs is not None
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
        request: ClassifyRequest = {
            **self._request("classify", workload),
            "samples_path": self.model.samples_path(samples),
            "chunk_items": workload.batch,
        }
        try:
            classes = self._work(request, progress)["classes"]
        except WorkerError as error:
            self.found.warnings.append(f"Accuracy was not measured. {error}")
            return
        if classes is not None and samples.labels.max() >= classes:
            self.found.warnings.append(
                f"Accuracy was not measured: a label is {samples.labels.max()}, but the model's "
                f"classes are 0 to {classes - 1}."
            )
            return
        top1 = float((self.model.last_outputs()[0] == samples.labels).mean())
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
            found.profile.peaks = measure_peaks(self.model, workload, self.configuration, precision)
        except WorkerError as error:
            found.warnings.append(f"The device's peaks were not measured. {error}")

    def _time_layers(
        self, patience: Patience, workload: Workload, progress: Progress
    ) -> dict[str, Any]:
        budget = self.model.effort.profile_budget._asdict()
        request: ProfileRequest = {**self._request("profile", workload), "budget": budget}
        for attempt in range(_PROFILE_ATTEMPTS):
            if attempt:
                patience.wait_for_quiet(progress)
            with Watch(self.configuration.device) as watch:
                reply = self._work(request)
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
        path = self._model_path(workload)
        try:
            try:
                outline = self.model.outline(workload, path)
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
    samples, calibration = calibrated[0].model.inputs, calibrated[0].model.calibration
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
    patience = Patience(measurements[0].model.effort.quiet_wait_s if measurements else 0)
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
