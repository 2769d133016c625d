from django.db import models

from benchmarks_site.catalog.models import Model
from benchmarks_site.results.models import Result


class Progress(models.Model):
    """One row: every result up to this id has been observed, or needs no observing."""

    last_result_id = models.BigIntegerField()

    def __str__(self) -> str:
        return f"Up to result {self.last_result_id}"


class Observation(models.Model):
    """What a history needs from a result's document, and the verdict on that result."""

    result = models.OneToOneField(Result, models.CASCADE, primary_key=True)
    medians_ms = models.JSONField(default=list)
    # The geometric mean of the medians, and its 95% interval.
    typical_ms = models.FloatField(null=True)
    low_ms = models.FloatField(null=True)
    high_ms = models.FloatField(null=True)
    # Pairs of a name and a version, because PostgreSQL reorders an object's keys.
    software = models.JSONField(default=list)

    # It has to be judged, or judged again.
    is_due = models.BooleanField(default=True)
    verdict = models.CharField(max_length=10, blank=True)
    reason = models.TextField(blank=True)

    class Meta:
        indexes = [
            models.Index(fields=["result"], condition=models.Q(is_due=True), name="due_for_verdict")
        ]

    def __str__(self) -> str:
        return f"Observation of result {self.pk}"


class Notice(models.Model):
    """A flagged change. It follows the verdict on its result, and is withdrawn, not deleted."""

    result = models.OneToOneField(Result, models.CASCADE)
    baseline = models.ForeignKey(Result, models.CASCADE, related_name="+")
    # The result's own, which never change, so that a list is put in order without any result.
    model = models.ForeignKey(Model, models.CASCADE, related_name="+")
    measured_at = models.DateTimeField()
    kind = models.CharField(max_length=10)
    ratio = models.FloatField(null=True)
    p_value = models.FloatField(null=True)
    # Triples of a name, the old version and the new.
    changes = models.JSONField(default=list)
    created_at = models.DateTimeField(auto_now_add=True)
    withdrawn_because = models.TextField(blank=True)

    def __str__(self) -> str:
        return f"Notice {self.pk}: {self.kind}"


class Delivery(models.Model):
    """A notice on its way through one channel."""

    class Channel(models.TextChoices):
        EMAIL = "email", "E-mail"
        WEBHOOK = "webhook"

    notice = models.ForeignKey(Notice, models.CASCADE, related_name="deliveries")
    channel = models.CharField(max_length=10, choices=Channel)
    attempts = models.PositiveSmallIntegerField(default=0)
    # Null once it has been sent, or given up.
    due_at = models.DateTimeField(null=True, db_index=True)
    tried_at = models.DateTimeField(null=True, db_index=True)
    sent_at = models.DateTimeField(null=True)
    error = models.TextField(blank=True)

    class Meta:
        verbose_name_plural = "deliveries"
        constraints = [models.UniqueConstraint(fields=["notice", "channel"], name="one_delivery")]

    def __str__(self) -> str:
        return f"Notice {self.notice_id} by {self.channel}"
