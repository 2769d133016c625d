from django.db import models
from django.utils import timezone

from benchmarks_site.catalog.models import Price
from benchmarks_site.core.models import Chore


class Refresh(Chore):
    """One attempt to update the prices. If it failed, `reason` says why."""

    class Trigger(models.TextChoices):
        BUTTON = "button", "from this page"
        SCHEDULE = "schedule", "by the schedule"
        COMMAND = "command", "from the command line"

    trigger = models.CharField(max_length=10, choices=Trigger)
    started_at = models.DateTimeField(default=timezone.now)
    # A report.Report.
    report = models.JSONField(null=True)

    def __str__(self) -> str:
        return f"Price refresh of {self.started_at:%Y-%m-%d %H:%M}"


class Schedule(models.Model):
    """The daily refresh. It has one row while it is turned on, and none otherwise."""

    next_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"Next price refresh at {self.next_at:%Y-%m-%d %H:%M}"


class FeedPrice(models.Model):
    """Marks a price as one that refreshes look after, unlike the prices that users add."""

    price = models.OneToOneField(Price, models.CASCADE, related_name="feed_price")
    # Empty for a shipped price, which has a row here only once a refresh has withdrawn it.
    feed_format = models.CharField(max_length=40, blank=True)
    is_date_assumed = models.BooleanField(default=False)
    # The date of the feed that ended it. A withdrawn price without one was withdrawn by staff.
    ended_on = models.DateField(null=True)

    def __str__(self) -> str:
        return str(self.price)


class FeedSize(models.Model):
    """How many prices a feed last had for a provider, so that a shrunken one is noticed."""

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
