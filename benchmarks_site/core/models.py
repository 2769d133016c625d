"""Defines the base class of rows that track slow background work."""

from django.db import models


class BackgroundTask(models.Model):
    """A row that tracks one piece of slow work for Celery, and the files that it produces.

    core/task_leases.py hands the work to one worker at a time.
    """

    class State(models.TextChoices):
        PENDING = "pending"
        READY = "ready"
        FAILED = "failed"

    state = models.CharField(max_length=10, choices=State, default=State.PENDING, db_index=True)
    # This says why the work failed.
    reason = models.TextField(blank=True)
    tries = models.PositiveIntegerField(default=0)
    # This is when a message for it was last sent to the broker.
    sent_at = models.DateTimeField(null=True)
    # This is when the current worker's lease expires.
    taken_until = models.DateTimeField(null=True)
    files = models.ManyToManyField("jobs.StoredFile")

    class Meta:
        abstract = True
