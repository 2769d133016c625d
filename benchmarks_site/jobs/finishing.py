"""Stores uploaded results, and finishes the jobs that they answer."""

from collections.abc import Sequence
from dataclasses import replace
from uuid import UUID

from benchmarks_site.catalog.locking import exclusive_transaction
from benchmarks_site.jobs.leases import lock_job_of
from benchmarks_site.jobs.models import Attempt, Job
from benchmarks_site.results.ingest import Receipt, Submission, ingest
from benchmarks_site.results.models import Result


def _attempt_of(submission: Submission) -> Attempt | None:
    """A result that names another runner's attempt is just a result."""
    if submission.decoded.document.attempt is None:
        return None
    try:
        attempt_id = UUID(submission.decoded.document.attempt)
    except ValueError:
        return None
    return Attempt.objects.filter(uuid=attempt_id, machine__owner=submission.owner).first()


def _answer(attempt: Attempt, result: Result) -> None:
    job = lock_job_of(attempt)
    if attempt.result_id:
        return
    attempt.result, attempt.outcome = result, Attempt.Outcome.ANSWERED
    attempt.save()
    # A late result still finishes its job, unless a later attempt has begun.
    if job.attempt_id == attempt.pk and job.state != Job.State.CANCELLED:
        job.state = Job.State.DONE if result.status == Result.Status.OK else Job.State.FAILED
        job.result, job.reason = result, result.reason
        job.save()


def accept(submissions: Sequence[Submission]) -> list[Receipt]:
    attempts = list(map(_attempt_of, submissions))
    if not any(attempts):
        return ingest(submissions)
    pairs = list(zip(attempts, submissions, strict=True))
    with exclusive_transaction():
        receipts = ingest([replace(s, not_before=a.started_at) if a else s for a, s in pairs])
        answered = [(a, s.decoded.document.id) for a, s in pairs if a]
        for attempt, result_id in sorted(answered, key=lambda pair: pair[0].job_id):
            _answer(attempt, Result.objects.get(uuid=result_id))
    return receipts
