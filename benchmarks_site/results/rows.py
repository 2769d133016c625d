"""A result as the API, the CSV files and the pages show it."""

from dataclasses import replace
from datetime import date, datetime
from typing import Any

import msgspec
from django.db.models import QuerySet

from benchmarks_site.analysis.summary import median_interval_ms
from benchmarks_site.results.models import Result
from benchmarks_site.results.options import spell_options
from benchmarks_site.results.packing import unpack
from runners import protocol


class ResultRow(msgspec.Struct):
    """Null means unknown. Latency is per batch, and throughput is items per second."""

    id: str
    model: str
    variant: str | None
    shape: str | None
    hardware: str
    units: int
    runtime: str
    runtime_version: str | None
    precision: str
    batch: int
    suite: str
    scenario: str
    concurrency: int | None
    rate_per_s: float | None
    timing_scope: str
    origin: str
    status: str
    latency_mean_ms: float | None
    latency_p50_ms: float | None
    latency_p90_ms: float | None
    latency_p99_ms: float | None
    throughput_per_s: float | None
    compile_s: float | None
    power_w: float | None
    power_scope: str | None
    source: str | None
    date: date
    measured_at: datetime
    owner: str
    options: str | None
    top1_accuracy: float | None
    derived: str | None
    reason: str | None
    source_url: str | None
    notes: list[str]
    warnings: list[str]
    quantization: str | None
    disturbed: bool


class ResultDetail(ResultRow):
    """A row, with the raw samples and all that the sender recorded."""

    received_at: datetime
    # The options as they were sent. In the text of `options`, a value may hold the separator.
    option_values: dict[str, str]
    precision_requested: str | None
    sample_count: int | None
    # A 95% interval for the median, from the medians of the processes.
    median_interval_ms: tuple[float, float] | None
    model_details: protocol.Model
    runtime_settings: dict[str, Any]
    timed_by: str | None
    placement: protocol.Placement | None
    fusion: protocol.Fusion | None
    tuning: protocol.Tuning | None
    calibration: str | None
    accuracy: protocol.Accuracy | None
    device: str | None
    runner: protocol.Runner | None
    environment: dict[str, Any]
    checks: list[protocol.Check]
    runs: list[protocol.Run]
    layers: list[protocol.Layer]
    profile: protocol.Profile | None
    output_shapes: list[list[int]] | None
    # Top-level fields of the document that this version does not know.
    extra: dict[str, Any]


def results_for_rows() -> QuerySet[Result]:
    return Result.objects.select_related("series__model", "series__hardware", "series__owner")


def to_row(result: Result) -> ResultRow:
    series = result.series
    return ResultRow(
        id=str(result.uuid),
        model=series.model.name,
        variant=series.variant or None,
        shape=series.shape or series.model.usual_shape or None,
        hardware=series.hardware.name,
        units=series.units,
        runtime=series.runtime,
        runtime_version=result.runtime_version or None,
        precision=series.precision,
        batch=series.batch,
        suite=series.suite,
        scenario=series.scenario,
        concurrency=series.concurrency,
        rate_per_s=series.rate_per_s,
        timing_scope=series.timing_scope,
        origin=result.origin,
        status=result.status,
        latency_mean_ms=result.latency_mean_ms,
        latency_p50_ms=result.latency_p50_ms,
        latency_p90_ms=result.latency_p90_ms,
        latency_p99_ms=result.latency_p99_ms,
        throughput_per_s=result.throughput_per_s,
        compile_s=result.compile_s,
        power_w=result.power_w,
        power_scope=result.power_scope or None,
        source=result.source or None,
        date=result.measured_at.date(),
        measured_at=result.measured_at,
        owner=series.owner.name,
        options=series.options or None,
        top1_accuracy=result.top1_accuracy,
        derived=result.derived or None,
        reason=result.reason or None,
        source_url=result.source_url or None,
        notes=result.notes,
        warnings=result.warnings,
        quantization=result.quantization or None,
        disturbed=result.disturbed,
    )


def to_detail(result: Result) -> ResultDetail:
    sent = unpack(result.payload.document, result.payload.samples)
    document = msgspec.convert(sent, protocol.ResultDocument)
    return ResultDetail(
        **msgspec.structs.asdict(to_row(result)),
        received_at=result.received_at,
        option_values=spell_options(document.options),
        precision_requested=document.precision_requested,
        sample_count=result.sample_count,
        median_interval_ms=median_interval_ms([run.samples_ms for run in document.runs]),
        model_details=document.model,
        runtime_settings=document.runtime.settings,
        timed_by=document.timed_by,
        placement=document.placement,
        fusion=document.fusion,
        tuning=document.tuning,
        calibration=document.calibration,
        accuracy=document.accuracy,
        device=document.device.name if document.device else None,
        runner=document.runner,
        environment=document.environment,
        checks=document.checks,
        runs=document.runs,
        # msgspec leaves a default on the class, where it would not be written as null.
        layers=list(map(replace, document.layers)),
        profile=document.profile and replace(document.profile),
        output_shapes=document.output_shapes,
        extra={name: value for name, value in sent.items() if name not in vars(document)},
    )
