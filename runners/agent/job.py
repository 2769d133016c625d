"""Takes one job from its document to its result."""

from __future__ import annotations

from pathlib import Path

from runners.agent import disk
from runners.agent.cache import Cache
from runners.agent.errors import NoRoomError, ObstructedError, UnfitJobError
from runners.agent.heartbeat import Pulse
from runners.benchmark.configurations import PRECISIONS, Configuration
from runners.benchmark.effort import EFFORTS
from runners.benchmark.interpreters import Interpreters
from runners.benchmark.load import check_rate
from runners.benchmark.options import OptionError, choices_of, make_sweep
from runners.devices.base import Device
from runners.devices.discovery import find_devices
from runners.protocol.job import JobDocument
from runners.protocol.result import ResultDocument
from runners.uploads.client import RefusedError
from runners.worker.runtimes import RUNTIMES


def _configuration(job: JobDocument, device: Device) -> Configuration:
    """Reads the job's options as `run` reads its flags, so a job can ask for nothing more."""
    try:
        choices = choices_of(job.runtime, job.options)
    except OptionError as error:
        raise UnfitJobError(f"This runner can't use the job's {error.name}: {error}.") from None
    sweep = make_sweep(
        [(job.runtime, device)],
        choices,
        precisions=[job.precision],
        batches=[job.workload.batch],
        profile=job.profile,
        rates_per_s=[job.rate_per_s],
    )
    asked = next(sweep.configurations())
    in_effect = {name: str(value) for name, value in asked.asked().items()}
    if ignored := [name for name, value in job.options.items() if in_effect.get(name) != value]:
        raise UnfitJobError(f"{job.runtime} on {device.label} can't set {ignored[0]} as asked.")
    return asked


def configure(job: JobDocument, interpreters: Interpreters) -> Configuration:
    """Holds the job to our own tables, since a site of another release has others."""
    for label, value, known in (
        ("runtime", job.runtime, RUNTIMES),
        ("effort", job.effort, EFFORTS),
        ("precision", job.precision, PRECISIONS),
    ):
        if value is not None and value not in known:
            raise UnfitJobError(
                f"This runner has no {label} {value!r}. It has: {', '.join(known)}."
            )
    if job.rate_per_s is not None:
        try:
            check_rate(job.rate_per_s)
        except ValueError as error:
            raise UnfitJobError(str(error)) from None
    device = next((found for found in find_devices() if found.fingerprint == job.device), None)
    if device is None:
        raise ObstructedError("The device is no longer there.")
    if device.obstacle:
        raise ObstructedError(f"{device.label} can't be used. {device.obstacle}")

    sent, asked = job.workload, _configuration(job, device)

    def version() -> str | None:
        return interpreters.installation(job.runtime).version

    if reason := asked.version_obstacle(version):
        raise UnfitJobError(reason)
    needed = asked.variant_name(sent.precision, version)
    given = sent.variant if sent.variant_path else None
    if needed != given or not (needed or sent.model_path):
        raise UnfitJobError(
            f"{job.runtime} here needs the {needed or 'original'} file, but the job has the "
            f"{given or 'original'} one. Upgrade the runner if it is older than the site, and "
            "start a new sweep."
        )
    return asked


def carry_out(
    job: JobDocument, folder: Path, cache: Cache, interpreters: Interpreters, pulse: Pulse
) -> ResultDocument:
    """Hold the machine's lock: fetching would disturb another run, as timing would."""
    # This needs NumPy, which the other commands do without.
    from runners.agent.timing import time_job

    asked, sent, files = configure(job, interpreters), job.workload, folder / "files"
    named = (sent.model_path, sent.variant_path, sent.inputs_path, sent.reference_path)
    try:
        cache.lay_out(sent.files, [path for path in named if path], files, pulse.progress)
    except RefusedError as error:
        if error.status == 401:
            raise
        raise ObstructedError(f"A file could not be fetched. {error}") from None
    result = time_job(job, asked, files, interpreters, pulse)
    if result.status == "failed":
        # The disk's fault must not go on record as the runtime's.
        disk.require_room(folder)
        if disk.blames_the_disk(result.reason or ""):
            raise NoRoomError(f"The runner's disk is too full. {result.reason}")
    return result
