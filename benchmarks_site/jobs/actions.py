"""What people do to work that is queued: cancel, retry, move, watch, and give up on a machine."""

from typing import NamedTuple

from django.db.models import Exists, OuterRef, QuerySet

from benchmarks_site.core.database import exclusive_transaction
from benchmarks_site.core.errors import Refusal
from benchmarks_site.core.models import Chore
from benchmarks_site.jobs.leases import end_attempt, locked
from benchmarks_site.jobs.models import Attempt, Job, Machine, ModelFile, Sweep
from benchmarks_site.jobs.planning import prepare_again_if_lacking, start_preparing, usable_stations
from benchmarks_site.jobs.stranded import (
    STRANDED_BECAUSE,
    Destination,
    stranded_code,
    without_agent,
)
from benchmarks_site.results.models import Result


class Queued(NamedTuple):
    """How many jobs were queued, how many were left as they were, and why the first was left."""

    count_queued: int
    count_left: int
    why_left: str


def _check_file(model_file: ModelFile) -> None:
    if model_file.state != Chore.State.READY:
        raise Refusal("model", model_file.reason)


def cancel(jobs: QuerySet[Job]) -> int:
    """Returns how many were open. A running one stops at its agent's next heartbeat."""
    with exclusive_transaction():
        found = locked(jobs.filter(state__in=Job.OPEN))
        for job in found:
            end_attempt(job, Attempt.Outcome.CANCELLED, Job.State.CANCELLED)
        # A job that was given up as failed could otherwise still be finished by a late result.
        unfinished = jobs.exclude(state=Job.State.DONE)
        Attempt.objects.filter(job__in=unfinished).update(is_withdrawn=True)
    return len(found)


def cancel_sweep(sweep: Sweep) -> int:
    """Cancels its open jobs, and ends both of the ways in which it could get new ones."""
    with exclusive_transaction():
        sweep.awaits_devices = sweep.is_watched = False
        sweep.save(update_fields=["awaits_devices", "is_watched"])
        return cancel(sweep.jobs.all())


def forget_machine(machine: Machine) -> int:
    """Its devices get no jobs until it announces them again. Returns how many were cancelled."""
    with exclusive_transaction():
        count = cancel(Job.objects.filter(device__in=machine.stations.values("device")))
        machine.stations.all().delete()
    return count


def _queue_again(job: Job) -> None:
    job.state, job.reason, job.lost_attempts, job.result = Job.State.QUEUED, "", 0, None
    job.save()


def _report(found: list[Job], reasons: list[str]) -> Queued:
    """Raises a Refusal if there were jobs, and every one was left as it was."""
    if reasons and len(reasons) == len(found):
        raise Refusal("device", reasons[0])
    start_preparing()
    return Queued(len(found) - len(reasons), len(reasons), reasons[0] if reasons else "")


def disturbed(jobs: QuerySet[Job]) -> QuerySet[Job]:
    """Returns the jobs that are done, but whose timing other work spoiled."""
    is_disturbed = Exists(Result.objects.filter(pk=OuterRef("result"), disturbed=True))
    return jobs.filter(is_disturbed, state=Job.State.DONE)


def retriable(jobs: QuerySet[Job]) -> QuerySet[Job]:
    """Returns the failed, cancelled and disturbed jobs among these."""
    return jobs.filter(state__in=Job.RETRIABLE) | disturbed(jobs)


def retry(jobs: QuerySet[Job]) -> Queued:
    """Queues failed, cancelled and disturbed jobs again, unless no agent would ever take them."""
    with exclusive_transaction():
        found, reasons = locked(retriable(jobs)), []
        stranded_ids = set(without_agent(jobs).values_list("pk", flat=True))
        for job in found:
            _check_file(job.workload.model_file)
            if job.pk in stranded_ids:
                why = STRANDED_BECAUSE[stranded_code(job.device)]
                advice = "Move it to" if job.state in Job.MOVABLE else "Start a new sweep on"
                reasons.append(f"Job {job.pk} can't run, as {why}. {advice} another device.")
            else:
                prepare_again_if_lacking(job.workload)
                _queue_again(job)
        return _report(found, reasons)


def move(sweep: Sweep, jobs: QuerySet[Job], device_id: int) -> Queued:
    """Queues some of a sweep's jobs on another device. Running and done jobs stay as they are."""
    with exclusive_transaction():
        _check_file(ModelFile.objects.get(pk=sweep.model_file_id))
        station = usable_stations().filter(device=device_id).first()
        if station is None:
            raise Refusal("device", f"No runner has a device with the id {device_id}.")
        destination = Destination(sweep, station)
        found, reasons = locked(jobs.filter(state__in=Job.MOVABLE)), []
        for job in found:
            if reason := destination.take(job):
                reasons.append(f"Job {job.pk} can't move to {station}. {reason}")
            else:
                job.attempts.update(is_withdrawn=True)
                _queue_again(job)
        return _report(found, reasons)


def set_watched(sweep: Sweep, is_watched: bool) -> None:
    if is_watched:
        _check_file(sweep.model_file)
    sweep.is_watched = is_watched
    sweep.save(update_fields=["is_watched"])
