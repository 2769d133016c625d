"""Ids, times and JSON are several times quicker to read as text than as Django converts them.

A result as the API, the CSV files and the pages show it.

Reads many result rows at once, without the model instances that would take most of the time.

Ways to group result rows.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from datetime import date, datetime
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
from django.db.models import F, Func, QuerySet, TextField, Value
from django.db.models.functions import Cast, Coalesce

from benchmarks_site.results.documents import unpack
from benchmarks_site.results.models import Result
from benchmarks_site.results.options import spell_options
from benchmarks_site.results.statistics import median_interval_ms
from runners.protocol import result as protocol


def as_text(column: str) -> Cast:
    return Cast(column, TextField())


def read_id(text: str) -> str:
    """SQLite stores it with no dashes."""
    if len(text) != 32:
        return text
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"


def read_time(text: str) -> datetime:
    """It is in UTC, which only PostgreSQL says."""
    return datetime.fromisoformat(text.removesuffix("+00") + "Z")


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


def _or_null(column: str) -> Func:
    return Func(F(column), template="NULLIF(%(expressions)s, '')", output_field=TextField())


_OF_SERIES = (
    *("units", "runtime", "precision", "batch", "suite", "scenario", "concurrency", "rate_per_s"),
    "timing_scope",
)
_OFTEN_EMPTY = (
    *("runtime_version", "power_scope", "source", "derived", "reason", "source_url"),
    "quantization",
)
# The other fields of a row are columns of the result, as they are.
_SOURCES: dict[str, Any] = {
    "id": as_text("uuid"),
    **{name: f"series__{name}__name" for name in ("model", "hardware", "owner")},
    **{name: f"series__{name}" for name in _OF_SERIES},
    **{name: _or_null(f"series__{name}") for name in ("variant", "options")},
    "shape": Coalesce(_or_null("series__shape"), _or_null("series__model__usual_shape")),
    **{name: _or_null(name) for name in _OFTEN_EMPTY},
    **{name: as_text(name) for name in ("measured_at", "notes", "warnings")},
    # It is worked out from the time. No column can hold its place: Django 5.2.0 drops repeats.
    "date": Value(0),
}
_COLUMNS = [_SOURCES.get(name, name) for name in ResultRow.__struct_fields__]
_PLACES = {name: place for place, name in enumerate(ResultRow.__struct_fields__)}
_READERS: dict[str, Callable[[str], object]] = {
    "id": read_id,
    "measured_at": read_time,
    **dict.fromkeys(("notes", "warnings"), msgspec.json.Decoder(list[str]).decode),
}


def columns_of(results: QuerySet[Result], *more: str) -> list[Sequence[Any]]:
    """For each field of a row, and then each further column, its values. Empty for no results."""
    columns: list[Sequence[Any]] = list(zip(*results.values_list(*_COLUMNS, *more), strict=True))
    if columns:
        for name, read in _READERS.items():
            columns[_PLACES[name]] = list(map(read, columns[_PLACES[name]]))
        columns[_PLACES["date"]] = list(map(datetime.date, columns[_PLACES["measured_at"]]))
    return columns


def rows_with(results: QuerySet[Result], *more: str) -> list[tuple[ResultRow, tuple[Any, ...]]]:
    """What `to_row` gives for each, beside the values of some more columns."""
    width = len(_COLUMNS)
    found = zip(*columns_of(results, *more), strict=True)
    return [(ResultRow(*values[:width]), values[width:]) for values in found]


def rows_of(results: QuerySet[Result]) -> list[ResultRow]:
    return [row for row, _ in rows_with(results)]


T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
RowT = TypeVar("RowT", bound=ResultRow)

_ALL_BUT_BATCH = attrgetter(
    *("owner", "origin", "model", "variant", "shape", "hardware", "units", "runtime", "precision"),
    *("suite", "scenario", "concurrency", "rate_per_s", "timing_scope", "options"),
)


def group_by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Groups keep the order in which they first appear."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def batch_sweeps(rows: Iterable[RowT]) -> list[list[RowT]]:
    """Rows that differ only in their batch, in rising order of it."""
    groups = group_by(rows, _ALL_BUT_BATCH).values()
    return [sorted(group, key=attrgetter("batch")) for group in groups]
