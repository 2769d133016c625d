"""Times a job whose files are in place, by the same steps as `run`."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from runners.agent.heartbeat import Pulse
from runners.benchmark.configurations import Configuration
from runners.benchmark.documents import assemble
from runners.benchmark.effort import EFFORTS
from runners.benchmark.interpreters import Interpreters
from runners.benchmark.measurement import Measurement, measure
from runners.benchmark.prepared_model import PreparedModel
from runners.benchmark.worker_process import run_worker
from runners.devices.cpu import detect_cpu
from runners.formats.input_values import SAMPLES_OPTION
from runners.formats.workload import PreparationError, Reference, Workload
from runners.outputs.comparison import read_outputs
from runners.outputs.rankings import RANKINGS_FILE, read_rankings
from runners.protocol.job import JobDocument
from runners.protocol.outline import Outline
from runners.protocol.result import Model, ResultDocument
from runners.worker.messages import Request


class JobSupply(PreparedModel):
    """One workload, and at most one variant of it, as the site prepared them."""

    def __init__(
        self, job: JobDocument, files: Path, interpreters: Interpreters, pulse: Pulse
    ) -> None:
        threads = detect_cpu().default_threads
        super().__init__(EFFORTS[job.effort], interpreters, threads, files.parent)
        self._sent, self._files, self._pulse = job.workload, files, pulse

    def workload(self, batch: int | None) -> Workload:
        sent = self._sent
        return Workload(
            model_path=self._files / str(sent.model_path or sent.variant_path),
            batch=sent.batch,
            shape=sent.model.shape or "",
            inputs_path=self._files / sent.inputs_path,
            input_names=tuple(sent.input_names),
            batched_inputs=tuple(sent.batched_inputs),
            exported_batch=None,
            macs_per_item=sent.model.macs_per_item,
            precision=sent.precision,
            notes=tuple(sent.notes),
        )

    def reference(self, workload: Workload) -> Reference:
        path = self._sent.reference_path
        outputs = read_outputs(self._files / path) if path else None
        has_rankings = any(file.path == RANKINGS_FILE for file in self._sent.files)
        rankings = read_rankings(self._files / RANKINGS_FILE) if has_rankings else ()
        return Reference(outputs, self._sent.excuse, tuple(self._sent.checks), rankings)

    def variant(self, workload: Workload, name: str) -> tuple[Path, list[str]]:
        # Its notes are among the workload's.
        return self._files / str(self._sent.variant_path), []

    def outline(self, workload: Workload, path: Path) -> Outline:
        if not self._sent.outline_path:
            raise PreparationError("The site sent no outline of the graph.")
        text = (self._files / self._sent.outline_path).read_bytes()
        try:
            return Outline.from_json(json.loads(text))
        except (ValueError, LookupError, TypeError):
            raise PreparationError("The site's outline of the graph could not be read.") from None

    def describe(self, workload: Workload | None) -> Model:
        return self._sent.model

    def input_options(self) -> dict[str, str]:
        return self._sent.input_options

    def _run_worker(self, request: Request, **options: Any) -> dict[str, Any]:
        if request["task"] in ("profile", "peaks"):
            self._pulse.progress("profiling")
        return run_worker(request, checkpoint=self._pulse.checkpoint, **options)


def time_job(
    job: JobDocument, asked: Configuration, files: Path, interpreters: Interpreters, pulse: Pulse
) -> ResultDocument:
    """Workers write beside the folder `files`. An interruption leaves no partial result."""
    measurement = Measurement(JobSupply(job, files, interpreters, pulse), asked)
    processes = measurement.model.effort.processes
    pulse.progress("compiling")
    measure(
        [measurement],
        processes,
        lambda _: pulse.progress("timing", len(measurement.found.processes), processes),
        pulse.progress,
    )
    (result,) = assemble([measurement])
    if SAMPLES_OPTION in job.workload.input_options and result.calibration:
        # The site calibrated on them. The agent is sent only the batch that it times.
        result.calibration = "samples"
    return replace(result, attempt=job.attempt)
