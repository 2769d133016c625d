"""Stores the refreshes, their schedule, and what they need to remember about feeds."""

from django.db import models
from django.utils import timezone

from benchmarks_site.catalog.models import Price
from benchmarks_site.core.models import BackgroundTask


class Refresh(BackgroundTask):
    """Records one attempt to update the prices. If it failed, `reason` says why."""

    class Trigger(models.TextChoices):
        BUTTON = "button", "from this page"
        SCHEDULE = "schedule", "by the schedule"
        COMMAND = "command", "from the command line"

    trigger = models.CharField(max_length=10, choices=Trigger)
    started_at = models.DateTimeField(default=timezone.now)
    # This holds a report.RefreshReport.
    report = models.JSONField(null=True)

    def __str__(self) -> str:
        return f"Price refresh of {self.started_at:%Y-%m-%d %H:%M}"


class Schedule(models.Model):
    """Says when the next daily refresh is due. There is a row only while it is turned on."""

    next_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"Next price refresh at {self.next_at:%Y-%m-%d %H:%M}"


class FeedPrice(models.Model):
    """Marks a price as one that refreshes manage, unlike the prices that users add."""

    price = models.OneToOneField(Price, models.CASCADE, related_name="feed_price")
    # This is empty for a shipped price, which has a row here only once a refresh has withdrawn it.
    feed_format = models.CharField(max_length=40, blank=True)
    is_date_assumed = models.BooleanField(default=False)
    # This is the date of the feed that withdrew the price. It is null if staff withdrew it.
    ended_on = models.DateField(null=True)

    def __str__(self) -> str:
        return str(self.price)


class FeedSize(models.Model):
    """Records how many prices a feed last had for a provider, to detect an incomplete feed."""

    feed_format = models.CharField(max_length=40)
    provider = models.CharField(max_length=40)
    is_download = models.BooleanField()
    date = models.DateField()
    price_count = models.PositiveIntegerField()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["feed_format", "provider", "is_download"], name="one_feed_size"
            )
        ]

    def __str__(self) -> str:
        return f"{self.price_count} prices of {self.provider} in {self.feed_format}"
