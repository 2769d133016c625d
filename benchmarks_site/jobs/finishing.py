"""Stores uploaded results, and finishes the jobs that they answer."""

from collections.abc import Sequence
from dataclasses import replace
from uuid import UUID

from benchmarks_site.catalog.locking import exclusive_transaction
from benchmarks_site.jobs.leases import lock_job_of, locked
from benchmarks_site.jobs.models import Attempt, Job
from benchmarks_site.results.ingest import ConflictError, Receipt, Submission, ingest
from benchmarks_site.results.models import Result


class UnwantedResultError(ConflictError):
    """The job that a result answers takes no result from that attempt."""

    def __init__(self, result_id: str, attempt: Attempt, why: str) -> None:
        super().__init__(result_id)
        self.args = (f"Result {result_id} was not stored, because job {attempt.job_id} {why}.",)
        self.attempt_id = attempt.pk


def _attempt_of(submission: Submission) -> Attempt | None:
    """A result that names another runner's attempt is just a result."""
    if submission.decoded.document.attempt is None:
        return None
    try:
        attempt_id = UUID(submission.decoded.document.attempt)
    except ValueError:
        return None
    return Attempt.objects.filter(uuid=attempt_id, machine__owner=submission.owner).first()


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


def _store(pairs: Sequence[tuple[Attempt | None, Submission]]) -> list[Receipt]:
    """Call in an exclusive transaction, which is undone if any result is not wanted."""
    locked(Job.objects.filter(pk__in={attempt.job_id for attempt, _ in pairs if attempt}))
    receipts = ingest([replace(s, not_before=a.started_at) if a else s for a, s in pairs])
    for (attempt, _), receipt in zip(pairs, receipts, strict=True):
        # A result that is sent again changes nothing.
        if attempt and receipt.created:
            job, result = lock_job_of(attempt), Result.objects.get(uuid=receipt.id)
            if why := _why_unwanted(job, attempt, result):
                raise UnwantedResultError(receipt.id, attempt, why)
            _answer(job, attempt, result)
    return receipts


def accept(submissions: Sequence[Submission]) -> list[Receipt]:
    """Stores all of the results or none. Raises UnwantedResultError if a job refuses one."""
    attempts = list(map(_attempt_of, submissions))
    if not any(attempts):
        return ingest(submissions)
    try:
        with exclusive_transaction():
            return _store(list(zip(attempts, submissions, strict=True)))
    except UnwantedResultError as error:
        Attempt.objects.filter(pk=error.attempt_id).update(result_was_refused=True)
        raise
