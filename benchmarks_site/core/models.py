"""The base class of rows that stand for slow background work."""

from django.db import models


class Chore(models.Model):
    """Slow work for Celery, and the files that come of it. See task_leases.py."""

    class State(models.TextChoices):
        PENDING = "pending"
        READY = "ready"
        FAILED = "failed"

    state = models.CharField(max_length=10, choices=State, default=State.PENDING, db_index=True)
    reason = models.TextField(blank=True)
    tries = models.PositiveIntegerField(default=0)
    sent_at = models.DateTimeField(null=True)
    taken_until = models.DateTimeField(null=True)
    files = models.ManyToManyField("jobs.StoredFile")

    class Meta:
        abstract = True
