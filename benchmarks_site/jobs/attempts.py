"""A job's attempts as the API and the pages show them."""

from datetime import datetime

import msgspec
from django.db.models import F, QuerySet

from benchmarks_site.jobs.models import Attempt


class AttemptRow(msgspec.Struct):
    """`outcome` is a code, and is null while the attempt runs. `reason` says it in words.

    `stage` is the last one that the agent reported. `result_refused` means that the agent sent a
    result which the job no longer wanted.
    """

    runner: str
    started_at: datetime
    stage: str | None
    outcome: str | None
    reason: str | None
    result: str | None
    result_refused: bool


def describe_ending(attempt: Attempt) -> str:
    """Says why an attempt ended without a result."""
    during = f" while {attempt.stage}" if attempt.stage else ""
    sentences: dict[str, str] = {
        Attempt.Outcome.EXPIRED: f"The agent fell silent{during}.",
        Attempt.Outcome.ABANDONED: f"The agent was restarted{during}.",
        Attempt.Outcome.CANCELLED: f"It was cancelled{during}.",
        Attempt.Outcome.SUPERSEDED: "An earlier attempt delivered its result first.",
    }
    return attempt.detail or sentences.get(attempt.outcome, "The agent gave the job back.")


def attempts_for_rows() -> QuerySet[Attempt]:
    return Attempt.objects.order_by("pk").annotate(
        runner=F("machine__owner__name"),
        result_uuid=F("result__uuid"),
        result_reason=F("result__reason"),
    )


def attempt_row(attempt: Attempt) -> AttemptRow:
    """Takes an attempt from `attempts_for_rows`."""
    added = vars(attempt)
    if attempt.result_id:
        reason = added["result_reason"] or None
    else:
        reason = describe_ending(attempt) if attempt.outcome else None
    return AttemptRow(
        runner=added["runner"],
        started_at=attempt.started_at,
        stage=attempt.stage or None,
        outcome=attempt.outcome or None,
        reason=reason,
        result=str(added["result_uuid"]) if attempt.result_id else None,
        result_refused=attempt.result_was_refused,
    )
