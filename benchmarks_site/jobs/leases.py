"""Leases jobs to agents, and ends each lease with a result, a release or an expiry.

Every time here is by the site's clock.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from uuid import UUID

import msgspec
from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from benchmarks_site.core.database import exclusive_transaction
from benchmarks_site.core.errors import Refusal
from benchmarks_site.core.models import Chore
from benchmarks_site.fleet.models import Token
from benchmarks_site.jobs.models import Attempt, Job, Machine
from benchmarks_site.jobs.packer.client import MODEL_FOLDER
from benchmarks_site.results.evaluation import NewResult
from benchmarks_site.results.ingest import ConflictError, Receipt, ingest
from benchmarks_site.results.models import Result
from runners.protocol.job import Claim, Heartbeat, JobDocument, JobWorkload, Offer, Orders, Release
from runners.worker.runtimes import RUNTIMES

MAX_LOST_ATTEMPTS = 3


def workload_of(job: Job) -> JobWorkload:
    """Returns the job's prepared workload, with only the files that its runtime needs."""
    workload = msgspec.convert(job.workload.document, JobWorkload)
    if workload.variant and workload.variant not in RUNTIMES[job.runtime].variants_needing_source:
        workload.model_path = None
        workload.files = [f for f in workload.files if not f.path.startswith(f"{MODEL_FOLDER}/")]
    return workload


def job_document(attempt: Attempt) -> JobDocument:
    job = attempt.job
    workload = workload_of(job)
    workload.model.name = str(job.workload.model_file)
    return JobDocument(
        schema_version=job.version,
        id=job.pk,
        attempt=str(attempt.uuid),
        lease_s=settings.LEASE_S,
        device=job.device.fingerprint,
        runtime=job.runtime,
        effort=job.sweep.effort,
        workload=workload,
        precision=job.precision or None,
        profile=job.sweep.profile,
        rate_per_s=job.sweep.rate_per_s,
        options=dict(sorted(job.options.items())),
    )


def _lease_end() -> datetime:
    return timezone.now() + timedelta(seconds=settings.LEASE_S)


def locked(jobs: QuerySet[Job], *, skip_locked: bool = False) -> list[Job]:
    """In one order, so that no two writers deadlock. On SQLite the transaction is the lock."""
    rows = jobs.select_for_update(of=["self"], no_key=True, skip_locked=skip_locked)
    return list(rows if jobs.query.is_sliced else rows.order_by("pk"))


def lock_job_of(attempt: Attempt) -> Job:
    (job,) = locked(Job.objects.filter(pk=attempt.job_id))
    attempt.refresh_from_db()
    return job


def mark_seen(machine: Machine, token: Token) -> None:
    # Most requests are idle agents asking for work, and those should not each be a write.
    if timezone.now() - machine.seen_at > timedelta(seconds=settings.LEASE_S / 6):
        Machine.objects.filter(pk=machine.pk).update(seen_at=timezone.now(), token=token)


def record_disk(machine: Machine, free_bytes: int | None, needed_bytes: int | None) -> None:
    """Records how short of room a machine is. Both sizes are None when it has enough."""
    if (machine.disk_free_bytes, machine.disk_needed_bytes) != (free_bytes, needed_bytes):
        machine.disk_free_bytes, machine.disk_needed_bytes = free_bytes, needed_bytes
        machine.save(update_fields=["disk_free_bytes", "disk_needed_bytes"])


def end_attempt(job: Job, outcome: Attempt.Outcome, state: Job.State, detail: str = "") -> None:
    """Ends the job's running attempt, if it has one. The job must be locked."""
    running = Attempt.objects.filter(pk=job.attempt_id or 0, outcome="")
    running.update(outcome=outcome, detail=detail)
    job.state, job.reason = state, detail
    job.save()


def _lose(job: Job, attempt: Attempt, outcome: Attempt.Outcome, detail: str = "") -> None:
    attempt.outcome, attempt.detail = outcome, detail
    attempt.save(update_fields=["outcome", "detail"])
    job.lost_attempts += 1
    job.state, job.reason = Job.State.QUEUED, attempt.describe_ending()
    if job.lost_attempts >= MAX_LOST_ATTEMPTS:
        job.state = Job.State.FAILED
        job.reason = f"Given up after {MAX_LOST_ATTEMPTS} attempts. {job.reason}"
    job.save()


def _running() -> QuerySet[Job]:
    return Job.objects.filter(state=Job.State.RUNNING)


def expire() -> None:
    """Claims call this too, so leases lapse even while Celery is down."""
    for attempt in Attempt.objects.filter(
        pk__in=_running().values("attempt"), expires_at__lt=timezone.now()
    ):
        with transaction.atomic():
            job = lock_job_of(attempt)
            if not attempt.outcome and attempt.expires_at < timezone.now():
                _lose(job, attempt, Attempt.Outcome.EXPIRED)


def _queued(machine: Machine) -> QuerySet[Job]:
    here = machine.stations.filter(is_present=True, obstacle="").values("device")
    return Job.objects.filter(
        state=Job.State.QUEUED, device__in=here, version__lte=machine.job_version
    )


def _jobs_that_fit(machine: Machine, room_bytes: int | None) -> tuple[QuerySet[Job], int | None]:
    """Returns ready jobs that fit in the room. If none does, it also returns the smallest size."""
    ready = _queued(machine).filter(workload__state=Chore.State.READY).order_by("pk")
    if room_bytes is None:
        return ready, None
    sizes_bytes: dict[tuple[int, str], int] = {}
    for workload_id, runtime in ready.values_list("workload", "runtime"):
        if (workload_id, runtime) in sizes_bytes:
            continue
        files = workload_of(Job(workload_id=workload_id, runtime=runtime)).files
        size_bytes = sizes_bytes[workload_id, runtime] = sum(file.size_bytes for file in files)
        if size_bytes <= room_bytes:
            return ready.filter(workload=workload_id, runtime=runtime), None
    return ready.none(), min(sizes_bytes.values(), default=None)


def offer_job(machine: Machine, asked: Claim, attempt_id: UUID) -> Offer:
    """Answers an agent's claim, and records whether its disk has room for any of its jobs."""
    expire()
    ready, needed_bytes = _jobs_that_fit(machine, asked.room_bytes)
    if attempt := _lease(machine, asked.agent, attempt_id, ready):
        record_disk(machine, None, None)
        return Offer(job_document(attempt))
    record_disk(machine, asked.room_bytes if needed_bytes else None, needed_bytes)
    # Ready ones count too, as one may have become so just now, unless they are known not to fit.
    coming = _queued(machine)
    if needed_bytes:
        coming = coming.filter(workload__state=Chore.State.PENDING)
    return Offer(preparing=coming.count(), needed_bytes=needed_bytes)


def _lease(machine: Machine, agent: str, attempt_id: UUID, ready: QuerySet[Job]) -> Attempt | None:
    held = Attempt.objects.filter(pk__in=_running().values("attempt"), machine=machine, agent=agent)
    if not (held.exists() or ready.exists()):
        return None
    with transaction.atomic():
        # A claim that is sent again may overtake the first.
        Machine.objects.select_for_update(no_key=True).get(pk=machine.pk)
        for attempt in held.all():
            if attempt.uuid == attempt_id:
                return attempt
            job = lock_job_of(attempt)
            if not attempt.outcome:
                _lose(job, attempt, Attempt.Outcome.ABANDONED)
        earlier = Attempt.objects.filter(uuid=attempt_id).first()
        if earlier and earlier.machine_id != machine.pk:
            raise Refusal("attempt", "This id has been used. Make a new one for each claim.")
        if earlier:
            return earlier if _resume(lock_job_of(earlier), earlier) else None
        for job in locked(ready[:1], skip_locked=True):
            job.attempt = Attempt.objects.create(
                uuid=attempt_id,
                job=job,
                machine=machine,
                agent=agent,
                started_at=timezone.now(),
                expires_at=_lease_end(),
            )
            job.state, job.reason = Job.State.RUNNING, ""
            job.save()
            return job.attempt
    return None


def _resume(job: Job, attempt: Attempt) -> bool:
    """An agent that was only cut off, as by a restart of the site, keeps a job nobody took."""
    lapsed = attempt.outcome == Attempt.Outcome.EXPIRED and not attempt.is_withdrawn
    if job.attempt_id != attempt.pk or (attempt.outcome and not lapsed):
        return False
    if lapsed:
        job.state, job.reason = Job.State.RUNNING, ""
        job.lost_attempts = max(0, job.lost_attempts - 1)
        job.save()
    attempt.outcome, attempt.expires_at = "", _lease_end()
    attempt.save(update_fields=["outcome", "expires_at"])
    return True


@transaction.atomic
def renew(attempt: Attempt, heartbeat: Heartbeat) -> Orders:
    job = lock_job_of(attempt)
    if _resume(job, attempt):
        Attempt.objects.filter(pk=attempt.pk).update(
            stage=heartbeat.stage, done=heartbeat.done, total=heartbeat.total
        )
        return Orders(proceed=True)
    if attempt.is_withdrawn:
        return Orders(proceed=False, reason="The job was cancelled.")
    if job.attempt_id != attempt.pk:
        return Orders(proceed=False, reason="The job has gone to another attempt.")
    return Orders(proceed=False, reason="The attempt is over.")


@transaction.atomic
def release(attempt: Attempt, given: Release) -> None:
    job, outcome = lock_job_of(attempt), Attempt.Outcome(given.outcome)
    if not _resume(job, attempt):
        return
    if outcome == Attempt.Outcome.OBSTRUCTED:
        _lose(job, attempt, outcome, given.reason)
    else:
        state = Job.State.FAILED if outcome == Attempt.Outcome.FAILED else Job.State.QUEUED
        end_attempt(job, outcome, state, given.reason)


class UnwantedResultError(ConflictError):
    """The job that a result answers takes no result from that attempt."""

    def __init__(self, result_id: str, attempt: Attempt, why: str) -> None:
        super().__init__(result_id)
        self.args = (f"Result {result_id} was not stored, because job {attempt.job_id} {why}.",)
        self.attempt_id = attempt.pk


def _attempt_of(result: NewResult) -> Attempt | None:
    """A result that names another runner's attempt is just a result."""
    if result.claimed_attempt is None:
        return None
    try:
        attempt_id = UUID(result.claimed_attempt)
    except ValueError:
        return None
    return Attempt.objects.filter(uuid=attempt_id, machine__owner=result.owner_id).first()


def _why_unwanted(job: Job, attempt: Attempt, result: Result) -> str | None:
    """The first valid result finishes a job, whichever of its attempts it comes from."""
    if attempt.is_withdrawn:
        return "was cancelled or moved to another device"
    if job.state == Job.State.DONE or attempt.result_id:
        return "has a result already"
    if job.attempt_id != attempt.pk and result.status != Result.Status.OK:
        return "has gone to another attempt, which may yet succeed"
    return None


def _answer(job: Job, attempt: Attempt, result: Result) -> None:
    attempt.result, attempt.outcome = result, Attempt.Outcome.ANSWERED
    attempt.save()
    job.attempts.filter(outcome="").update(outcome=Attempt.Outcome.SUPERSEDED)
    job.state = Job.State.DONE if result.status == Result.Status.OK else Job.State.FAILED
    job.attempt, job.result, job.reason = attempt, result, result.reason
    job.save()


def _store(pairs: Sequence[tuple[Attempt | None, NewResult]]) -> list[Receipt]:
    """Call in an exclusive transaction, which is undone if any result is not wanted."""
    locked(Job.objects.filter(pk__in={attempt.job_id for attempt, _ in pairs if attempt}))
    receipts = ingest(
        [msgspec.structs.replace(r, not_before=a.started_at) if a else r for a, r in pairs]
    )
    for (attempt, _), receipt in zip(pairs, receipts, strict=True):
        # A result that is sent again changes nothing.
        if attempt and receipt.created:
            job, result = lock_job_of(attempt), Result.objects.get(uuid=receipt.id)
            if why := _why_unwanted(job, attempt, result):
                raise UnwantedResultError(receipt.id, attempt, why)
            _answer(job, attempt, result)
    return receipts


def accept(results: Sequence[NewResult]) -> list[Receipt]:
    """Stores all of the results or none. Raises UnwantedResultError if a job refuses one."""
    attempts = list(map(_attempt_of, results))
    if not any(attempts):
        return ingest(results)
    try:
        with exclusive_transaction():
            return _store(list(zip(attempts, results, strict=True)))
    except UnwantedResultError as error:
        Attempt.objects.filter(pk=error.attempt_id).update(result_was_refused=True)
        raise
