"""The tables of model files, machines, sweeps, jobs and attempts."""

from datetime import timedelta

from django.conf import settings
from django.db import models
from django.utils import timezone

from benchmarks_site.catalog.models import Model
from benchmarks_site.core.models import Chore
from benchmarks_site.fleet.models import Device, Owner, Token
from benchmarks_site.results.models import Result
from runners.devices import base
from runners.protocol.job import DEFAULT_JOB_VERSION, JOB_SCHEMA_VERSION
from runners.protocol.result import MAX_NAME_CHARS


class StoredFile(models.Model):
    """Bytes in Django's storage. The row is written last, so a file that has one is whole."""

    sha256 = models.CharField(max_length=64, unique=True)
    size_bytes = models.BigIntegerField()
    storage_name = models.CharField(max_length=200)
    stored_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.sha256


class ModelFile(Chore):
    """An upload, or a model of the zoo. Its chore is to be inspected."""

    # An upload joins the catalogue only once it has passed, so a refused one leaves no name there.
    model = models.ForeignKey(Model, models.PROTECT, null=True, related_name="files")
    name = models.CharField(max_length=MAX_NAME_CHARS)
    asked_private = models.BooleanField(default=False)
    zoo_name = models.CharField(max_length=MAX_NAME_CHARS, blank=True)
    filename = models.CharField(max_length=255, blank=True)
    upload_sha256 = models.CharField(max_length=64, blank=True)
    size_bytes = models.BigIntegerField(null=True)
    uploaded_by = models.CharField(max_length=MAX_NAME_CHARS, blank=True)
    uploaded_at = models.DateTimeField(default=timezone.now)
    # A packer.client.Inspection.
    inspection = models.JSONField(null=True)

    def __str__(self) -> str:
        return self.model.name if self.model else self.name

    @property
    def is_private(self) -> bool:
        return self.model.is_private if self.model else self.asked_private

    @property
    def precision(self) -> str:
        return str(self.inspection["precision"]) if self.inspection else "fp32"


class StoredGraph(models.Model):
    """A model file's estimates.fit.Graph at some shapes. It can always be worked out again."""

    model_file = models.ForeignKey(ModelFile, models.CASCADE, related_name="graphs")
    shapes = models.TextField(blank=True)
    document = models.JSONField()

    def __str__(self) -> str:
        return f"Graph of model file {self.model_file_id}"


class Workload(Chore):
    """A file at one batch, converted or not, with inputs and reference outputs. Jobs share it."""

    model_file = models.ForeignKey(ModelFile, models.PROTECT, related_name="workloads")
    # Null is the model's own.
    batch = models.PositiveIntegerField(null=True)
    shapes = models.TextField(blank=True)
    input_values = models.TextField(blank=True)
    samples_sha256 = models.CharField(max_length=64, blank=True)
    variant = models.CharField(max_length=20, blank=True)
    # Its jobs are of at least this version.
    job_version = models.PositiveSmallIntegerField(default=JOB_SCHEMA_VERSION)
    # A runners.protocol.job.JobWorkload.
    document = models.JSONField(null=True)

    def __str__(self) -> str:
        return f"Workload {self.pk}"


class Machine(models.Model):
    """Where an agent runs. A runner's token is usually on one, but may be on several."""

    owner = models.ForeignKey(Owner, models.PROTECT, related_name="machines")
    key = models.CharField(max_length=MAX_NAME_CHARS)
    runner_version = models.CharField(max_length=MAX_NAME_CHARS)
    # The newest version of a job that its agent reads.
    job_version = models.PositiveSmallIntegerField(default=DEFAULT_JOB_VERSION)
    seen_at = models.DateTimeField()
    # The token that its agent last used, if that is known.
    token = models.ForeignKey(Token, models.SET_NULL, null=True, related_name="+")
    # These are set only while its disk is too full for its jobs. The need may be unknown.
    disk_free_bytes = models.BigIntegerField(null=True)
    disk_needed_bytes = models.BigIntegerField(null=True)

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["owner", "key"], name="one_machine")]

    def __str__(self) -> str:
        return f"A machine of {self.owner}"

    @property
    def is_online(self) -> bool:
        return timezone.now() - self.seen_at < timedelta(seconds=settings.LEASE_S)

    @property
    def has_full_disk(self) -> bool:
        return self.disk_free_bytes is not None


class Station(models.Model):
    """A device as its agent last announced it. The fields are AnnouncedDevice's."""

    device = models.OneToOneField(Device, models.CASCADE, related_name="station")
    machine = models.ForeignKey(Machine, models.CASCADE, related_name="stations")
    is_present = models.BooleanField(default=True)
    kind = models.CharField(max_length=20)
    index = models.PositiveIntegerField()
    runtimes = models.JSONField(default=dict)
    software = models.JSONField(default=dict)
    problems = models.JSONField(default=dict)
    obstacle = models.TextField(blank=True)
    memory_bytes = models.BigIntegerField(null=True)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.device.owner}: {self.as_device().label} ({self.device.hardware})"

    def as_device(self) -> base.Device:
        return base.Device(
            self.kind, self.index, self.device.hardware.name, self.device.fingerprint
        )


class Sweep(models.Model):
    """What someone asked to have timed. An empty list stands for the model's own."""

    model_file = models.ForeignKey(ModelFile, models.PROTECT, related_name="sweeps")
    runtimes = models.JSONField()
    precisions = models.JSONField()
    batches = models.JSONField()
    shapes = models.TextField(blank=True)
    # As runners.formats.input_values.format_values writes them.
    input_values = models.TextField(blank=True)
    # Of an .npz file, which is among the model file's `files`.
    samples_sha256 = models.CharField(max_length=64, blank=True)
    # Threads, fusion, tuning and the runtimes' own settings: a runners.benchmark.options.Choices.
    choices = models.JSONField(default=dict)
    effort = models.CharField(max_length=20)
    profile = models.BooleanField(default=False)
    # For each device. With none, calls run back to back.
    rate_per_s = models.FloatField(null=True)
    is_watched = models.BooleanField(default=False)
    # No device could run any of it, so it goes to the first machine that can.
    awaits_devices = models.BooleanField(default=False)
    created_by = models.CharField(max_length=MAX_NAME_CHARS)
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"Sweep {self.pk}"


class Skip(models.Model):
    """Part of a sweep that a device can't run. With no precision, it is every one."""

    sweep = models.ForeignKey(Sweep, models.CASCADE, related_name="skips")
    device = models.ForeignKey(Device, models.CASCADE, related_name="skips")
    runtime = models.CharField(max_length=MAX_NAME_CHARS)
    precision = models.CharField(max_length=10, blank=True)
    reason = models.TextField()

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.reason


class Job(models.Model):
    """One configuration for one device. Change its state only with its row locked."""

    class State(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        DONE = "done"
        FAILED = "failed"
        CANCELLED = "cancelled"

    OPEN = (State.QUEUED, State.RUNNING)
    RETRIABLE = (State.FAILED, State.CANCELLED)
    MOVABLE = (State.QUEUED, *RETRIABLE)

    sweep = models.ForeignKey(Sweep, models.PROTECT, related_name="jobs")
    device = models.ForeignKey(Device, models.PROTECT, related_name="jobs")
    workload = models.ForeignKey(Workload, models.PROTECT, related_name="jobs")
    runtime = models.CharField(max_length=MAX_NAME_CHARS)
    precision = models.CharField(max_length=10, blank=True)
    # One combination of the sweep's choices, such as {"fusion": "off", "threads": "2"}.
    options = models.JSONField(default=dict)
    # The oldest version of the job document that can say all of it.
    version = models.PositiveSmallIntegerField(default=JOB_SCHEMA_VERSION)
    # For a watched sweep's rerun: the software that changed.
    cause = models.TextField(blank=True)

    state = models.CharField(max_length=10, choices=State, default=State.QUEUED)
    reason = models.TextField(blank=True)
    # The one whose result finished the job, or else the latest. No other can hold the lease.
    attempt = models.ForeignKey("Attempt", models.PROTECT, null=True, related_name="+")
    lost_attempts = models.PositiveIntegerField(default=0)
    result = models.ForeignKey(Result, models.PROTECT, null=True, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        indexes = [models.Index(fields=["state", "device"], name="jobs_by_state")]

    def __str__(self) -> str:
        return f"Job {self.pk}"


class Attempt(models.Model):
    """One agent's lease on a job."""

    class Outcome(models.TextChoices):
        ANSWERED = "answered"
        EXPIRED = "expired"
        ABANDONED = "abandoned"
        CANCELLED = "cancelled"
        # An earlier attempt's result arrived while this one was running.
        SUPERSEDED = "superseded"
        # These three are the agent's own words: see runners.protocol.job.Release.
        STOPPED = "stopped"
        OBSTRUCTED = "obstructed"
        FAILED = "failed"

    uuid = models.UUIDField(unique=True)
    job = models.ForeignKey(Job, models.PROTECT, related_name="attempts")
    machine = models.ForeignKey(Machine, models.PROTECT, related_name="attempts")
    agent = models.CharField(max_length=MAX_NAME_CHARS)
    started_at = models.DateTimeField()
    expires_at = models.DateTimeField()
    stage = models.CharField(max_length=MAX_NAME_CHARS, blank=True)
    done = models.BigIntegerField(default=0)
    total = models.BigIntegerField(default=0)
    # Empty while it lasts.
    outcome = models.CharField(max_length=10, choices=Outcome, blank=True)
    # What the agent said when it gave the job back.
    detail = models.TextField(blank=True)
    # The job was cancelled or moved after this attempt began, so its result is not wanted.
    is_withdrawn = models.BooleanField(default=False)
    result_was_refused = models.BooleanField(default=False)
    result = models.ForeignKey(Result, models.PROTECT, null=True, related_name="+")

    def __str__(self) -> str:
        return str(self.uuid)

    def describe_ending(self) -> str:
        """Says why this attempt ended without a result."""
        during = f" while {self.stage}" if self.stage else ""
        sentences: dict[str, str] = {
            Attempt.Outcome.EXPIRED: f"The agent fell silent{during}.",
            Attempt.Outcome.ABANDONED: f"The agent was restarted{during}.",
            Attempt.Outcome.CANCELLED: f"It was cancelled{during}.",
            Attempt.Outcome.SUPERSEDED: "An earlier attempt delivered its result first.",
        }
        return self.detail or sentences.get(self.outcome, "The agent gave the job back.")
