"""Fills in what is still known about the attempts that an earlier release recorded."""

from typing import Any

from django.db import migrations
from django.db.models import OuterRef, Q, Subquery


def fill_in_attempts(apps: Any, schema_editor: Any) -> None:
    jobs = apps.get_model("jobs", "Job").objects
    attempts = apps.get_model("jobs", "Attempt").objects
    # These jobs published a result although they were cancelled, and Retry would add a second.
    for attempt in attempts.filter(job__state="cancelled", result__status="ok").order_by("pk"):
        jobs.filter(pk=attempt.job_id).update(state="done", attempt=attempt, result=attempt.result)
    attempts.filter(Q(job__state="cancelled") | Q(outcome="cancelled")).update(is_withdrawn=True)
    # Only the latest attempt's cause was kept, as the job's reason.
    given_back = attempts.filter(
        pk__in=jobs.values("attempt"), outcome__in=["stopped", "obstructed", "failed"]
    )
    given_back.update(detail=Subquery(jobs.filter(pk=OuterRef("job")).values("reason")))


class Migration(migrations.Migration):
    dependencies = [("jobs", "0006_attempt_causes")]

    operations = [migrations.RunPython(fill_in_attempts, migrations.RunPython.noop)]
