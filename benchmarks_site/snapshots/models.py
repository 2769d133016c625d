"""Defines the table of snapshots."""

from uuid import uuid4

from django.db import models
from django.urls import reverse

from benchmarks_site.catalog.models import Hardware, Model
from benchmarks_site.core.models import BackgroundTask
from runners.protocol.result import MAX_NAME_CHARS

MAX_TITLE_CHARS = 200


class Snapshot(BackgroundTask):
    """A snapshot is a frozen chart. A background task builds its bundle, which is its only file."""

    uuid = models.UUIDField(unique=True, default=uuid4)
    title = models.CharField(max_length=MAX_TITLE_CHARS)
    # These two only decide who may see it. The document holds copies, which no merge can change.
    model = models.ForeignKey(Model, models.PROTECT, related_name="snapshots")
    private_hardware = models.ManyToManyField(Hardware, related_name="+")
    # This is empty for a visitor.
    made_by = models.CharField(max_length=MAX_NAME_CHARS, blank=True)
    created_at = models.DateTimeField()
    # This is a hash of the title and the content, so that asking again gives the same snapshot.
    fingerprint = models.CharField(max_length=64, unique=True)
    # This is the frozen chart, in the format that content.py defines.
    document = models.BinaryField()
    withdrawn_at = models.DateTimeField(null=True)
    withdrawn_reason = models.TextField(blank=True)

    def __str__(self) -> str:
        return self.title

    def get_absolute_url(self) -> str:
        return reverse("snapshot", args=[self.uuid])

    @property
    def is_a_visitors(self) -> bool:
        return not self.made_by

    @property
    def citation_key(self) -> str:
        return f"paretoboard-{self.uuid.hex[:8]}"
