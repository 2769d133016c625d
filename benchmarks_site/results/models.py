from django.db import models

from benchmarks_site.catalog.models import Hardware, Model
from benchmarks_site.fleet.models import Device, Owner
from benchmarks_site.results.metrics import METRICS
from runners.protocol.result import MAX_NAME_CHARS


class Series(models.Model):
    """One owner's results of one configuration on one device. It gives the chart one point."""

    class Task(models.TextChoices):
        INFERENCE = "inference"

    owner = models.ForeignKey(Owner, models.PROTECT)
    device = models.ForeignKey(Device, models.PROTECT, null=True)
    model = models.ForeignKey(Model, models.PROTECT)
    hardware = models.ForeignKey(Hardware, models.PROTECT)
    # A digest of the fields below but the shape: see `series_key` in evaluation.py.
    key = models.CharField(max_length=64, db_index=True)

    variant = models.CharField(max_length=MAX_NAME_CHARS, blank=True)
    shape = models.TextField(blank=True)
    units = models.PositiveIntegerField()
    runtime = models.CharField(max_length=MAX_NAME_CHARS)
    precision = models.CharField(max_length=10)
    batch = models.PositiveIntegerField()
    suite = models.CharField(max_length=20)
    scenario = models.CharField(max_length=20)
    concurrency = models.PositiveIntegerField(null=True)
    rate_per_s = models.FloatField(null=True)
    timing_scope = models.CharField(max_length=10)
    # By name, with every value as text: see `spell_options`.
    options = models.JSONField(default=dict)
    task = models.CharField(max_length=20, choices=Task, default=Task.INFERENCE)
    # A prediction must not replace a measurement.
    is_estimate = models.BooleanField()

    # Kept up to date on writing, so that a chart reads one row for each series. A disturbed result
    # is `latest_valid` only while the series has no clean one.
    latest = models.ForeignKey("Result", models.PROTECT, null=True, related_name="+")
    latest_valid = models.ForeignKey("Result", models.PROTECT, null=True, related_name="+")
    # When the latest was measured, unless it is the only one. The list of histories goes by it.
    rerun_at = models.DateTimeField(null=True)

    class Meta:
        verbose_name_plural = "series"

    def __str__(self) -> str:
        return f"{self.model} on {self.hardware}, {self.runtime} {self.precision} ×{self.batch}"


class Result(models.Model):
    """What lists and charts need of a result. It never changes, except by being retracted."""

    class Origin(models.TextChoices):
        MEASURED = "measured"
        REPORTED = "reported"
        PUBLISHED = "published"
        ESTIMATED = "estimated"

    class Status(models.TextChoices):
        OK = "ok", "OK"
        INVALID = "invalid"
        FAILED = "failed"
        RETRACTED = "retracted"

    uuid = models.UUIDField(unique=True)
    content_sha256 = models.CharField(max_length=64)
    series = models.ForeignKey(Series, models.PROTECT, related_name="results", db_index=False)
    origin = models.CharField(max_length=10, choices=Origin)
    status = models.CharField(max_length=10, choices=Status)
    reason = models.TextField(blank=True)
    runtime_version = models.CharField(max_length=MAX_NAME_CHARS, blank=True)

    latency_mean_ms = models.FloatField(null=True)
    latency_p50_ms = models.FloatField(null=True)
    latency_p90_ms = models.FloatField(null=True)
    latency_p99_ms = models.FloatField(null=True)
    throughput_per_s = models.FloatField(null=True)
    # "latency" or "throughput", when the source gave only the other.
    derived = models.CharField(max_length=10, blank=True)
    sample_count = models.PositiveIntegerField(null=True)
    compile_s = models.FloatField(null=True)
    power_w = models.FloatField(null=True)
    power_scope = models.CharField(max_length=10, blank=True)
    # The metrics that have no column of their own, by name. Null if it has none of them.
    metrics = models.JSONField(null=True)

    top1_accuracy = models.FloatField(null=True)
    quantization = models.CharField(max_length=20, blank=True)
    # Other work on the machine spoiled the timing.
    disturbed = models.BooleanField(default=False)

    source = models.TextField(blank=True)
    source_url = models.TextField(blank=True)
    # The sender's texts and our own codes: see notes.py.
    notes = models.JSONField(default=list)
    warnings = models.JSONField(default=list)
    shipped = models.BooleanField(default=False)
    measured_at = models.DateTimeField()
    received_at = models.DateTimeField()
    retracted_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["series", "-measured_at", "-id"], name="newest_of_series"),
            # New entries go at the ends of a few runs, so this one costs an upload little.
            models.Index(fields=["origin", "status", "id", "series"], name="results_by_kind"),
        ]

    def __str__(self) -> str:
        return str(self.uuid)


# The entries of the table of metrics that are stored in `Result.metrics`.
EXTRA_METRICS = [metric for metric in METRICS if not hasattr(Result, metric.name)]


class Payload(models.Model):
    """The document as it was sent, kept out of the table that lists scan. See documents.py."""

    result = models.OneToOneField(Result, models.CASCADE, primary_key=True)
    document = models.BinaryField()
    samples = models.BinaryField()

    def __str__(self) -> str:
        return f"Payload of result {self.pk}"


class Contribution(models.Model):
    """An outsider's document. Nothing else in the database knows of it until it is approved."""

    class State(models.TextChoices):
        PENDING = "pending"
        APPROVED = "approved"
        REJECTED = "rejected"

    owner = models.ForeignKey(Owner, models.PROTECT, related_name="contributions")
    uuid = models.UUIDField()
    content_sha256 = models.CharField(max_length=64)
    # Packed as in Payload, and emptied once the result has its own.
    document = models.BinaryField()
    samples = models.BinaryField()
    state = models.CharField(max_length=10, choices=State, default=State.PENDING, db_index=True)
    received_at = models.DateTimeField()
    reviewed_at = models.DateTimeField(null=True)
    reviewer = models.CharField(max_length=MAX_NAME_CHARS, blank=True)
    rejected_because = models.TextField(blank=True)

    class Meta:
        # For each owner, so that no contributor can learn or block another's ids.
        constraints = [models.UniqueConstraint(fields=["owner", "uuid"], name="one_contribution")]

    def __str__(self) -> str:
        return f"{self.uuid} from {self.owner}"
