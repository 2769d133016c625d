"""What people do to work that is queued: cancel, retry, watch, and give up on a machine."""

from django.db.models import QuerySet

from benchmarks_site.catalog.locking import exclusive_transaction
from benchmarks_site.jobs.errors import Refusal
from benchmarks_site.jobs.leases import end_attempt, locked
from benchmarks_site.jobs.models import Attempt, Chore, Job, Machine, ModelFile, Sweep
from benchmarks_site.jobs.planning import prepare_again_if_lacking, start_preparing


def _check_file(model_file: ModelFile) -> None:
    if model_file.state != Chore.State.READY:
        raise Refusal("model", model_file.reason)


def cancel(jobs: QuerySet[Job]) -> int:
    """Returns how many were open. A running one stops at its agent's next heartbeat."""
    with exclusive_transaction():
        found = locked(jobs.filter(state__in=Job.OPEN))
        for job in found:
            end_attempt(job, Attempt.Outcome.CANCELLED, Job.State.CANCELLED, "")
    return len(found)


def cancel_sweep(sweep: Sweep) -> int:
    with exclusive_transaction():
        sweep.awaits_devices = False
        sweep.save(update_fields=["awaits_devices"])
        return cancel(sweep.jobs.all())


def forget_machine(machine: Machine) -> int:
    """Its devices get no jobs until it announces them again. Returns how many were cancelled."""
    with exclusive_transaction():
        count = cancel(Job.objects.filter(device__in=machine.stations.values("device")))
        machine.stations.all().delete()
    return count


def retry(jobs: QuerySet[Job]) -> int:
    """Queues the failed and cancelled ones again, and returns how many."""
    with exclusive_transaction():
        found = locked(jobs.filter(state__in=Job.RETRIABLE))
        for job in found:
            _check_file(job.workload.model_file)
            prepare_again_if_lacking(job.workload)
            job.state, job.reason, job.lost_attempts, job.result = Job.State.QUEUED, "", 0, None
            job.save()
        start_preparing()
    return len(found)


def set_watched(sweep: Sweep, is_watched: bool) -> None:
    if is_watched:
        _check_file(sweep.model_file)
    sweep.is_watched = is_watched
    sweep.save(update_fields=["is_watched"])
