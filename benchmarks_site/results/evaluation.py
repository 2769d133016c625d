"""Works out all that a document alone decides: its origin, status, figures, notes and series key.

This needs no database, so it is done before other writers are made to wait.
"""

import hashlib
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from statistics import median
from typing import Any

import msgspec

from benchmarks_site.catalog.names import runtime_name
from benchmarks_site.results import mlperf
from benchmarks_site.results.documents import CheckedDocument, pack, unpack_samples
from benchmarks_site.results.models import EXTRA_METRICS, Result, Series
from benchmarks_site.results.notes import NoteCode, recognize_notes
from benchmarks_site.results.options import spell_options
from benchmarks_site.results.statistics import summarise
from runners.protocol import result as protocol
from runners.protocol.result import LATENCY_FIELDS, MAX_NAME_CHARS, OUTPUT_CHECK, ResultDocument

# The figures by which two results are told apart.
FIGURES = (*LATENCY_FIELDS, "throughput_per_s")


class SeriesFields(msgspec.Struct, frozen=True, gc=False, cache_hash=True):
    """The fields of a series that its key stands for."""

    variant: str
    units: int
    runtime: str
    precision: str
    batch: int
    suite: str
    scenario: str
    concurrency: int | None
    rate_per_s: float | None
    timing_scope: str
    # Pairs of a name and a value, so that the whole can be hashed.
    options: tuple[tuple[str, str], ...]
    is_estimate: bool
    task: str = Series.Task.INFERENCE.value

    def to_columns(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self) | {"options": dict(self.options)}


class NewResult(msgspec.Struct, gc=False, kw_only=True):
    """A result that is ready to store, in a fraction of its document's memory.

    A field that has the name of a column of `Result` is stored in that column.
    """

    id: str
    origin: str
    status: str
    reason: str
    measured_at: datetime | None
    runtime_version: str
    source: str
    source_url: str
    quantization: str
    disturbed: bool
    notes: list[str | NoteCode]
    warnings: list[str]

    sample_count: int | None = None
    latency_mean_ms: float | None = None
    latency_p50_ms: float | None = None
    latency_p90_ms: float | None = None
    latency_p99_ms: float | None = None
    throughput_per_s: float | None = None
    derived: str = ""
    compile_s: float | None
    power_w: float | None
    power_scope: str
    top1_accuracy: float | None
    metrics: dict[str, float] | None

    # These decide its series.
    model: str
    shape: str | None
    # All that is said of the model, if that includes its graph's hash.
    graph: protocol.Model | None
    hardware: str
    device: protocol.Device | None
    # It has the variant as stated. A graph's hash can still change that, and so the key.
    configuration: SeriesFields
    key: str

    # These are what `pack` returns.
    document: bytes
    samples: bytes
    content_sha256: str

    # The id of the attempt at a job that it says it answers.
    claimed_attempt: str | None

    # The rest say how it arrived, and the caller sets them.
    owner_id: int | None = None
    # Whether its model is to be public, if the name is new. A known model never changes.
    public: bool = False
    shipped: bool = False
    is_retracted: bool = False
    # When the job that it answers was handed out, by the site's clock.
    not_before: datetime | None = None
    # When it first reached the site, if it has been waiting since.
    arrived_at: datetime | None = None


def upload_origin(document: ResultDocument) -> Result.Origin:
    """A sender can ask for less trust than its document would earn, but never for more."""
    if document.origin == "estimated":
        return Result.Origin.ESTIMATED
    from_our_runner = (
        document.runner is not None
        and document.device is not None
        and document.environment
        and any(check.name == OUTPUT_CHECK for check in document.checks)
        and (document.runs or document.status != "ok")
    )
    if from_our_runner and document.origin in (None, "measured"):
        return Result.Origin.MEASURED
    return Result.Origin.REPORTED


def _apply_checks(result: NewResult, document: ResultDocument) -> None:
    """Overrules a stated status of `ok` that the document's own evidence contradicts."""
    placement = document.placement
    if placement and not placement.nodes.get(placement.target) and document.status == "ok":
        result.status = "failed"
        # It can be any text, and PostgreSQL stores no NUL.
        target = placement.target.replace("\0", "")[:MAX_NAME_CHARS]
        result.reason = f"No part of the model ran on {target}."
    failed = [check for check in document.checks if check.verdict == "fail"]
    if failed and document.status == "ok":
        result.status = "invalid"
        result.reason = failed[0].detail or f"It failed the check {failed[0].name!r}."


def _notes_on_method(document: ResultDocument) -> list[NoteCode]:
    tuning, placement = document.tuning, document.placement
    verdicts = {check.verdict for check in document.checks if check.name == OUTPUT_CHECK}
    applies = {
        NoteCode.OUTPUTS_UNCHECKED: "unchecked" in verdicts,
        NoteCode.RANDOM_WEIGHTS: document.model.random_weights,
        NoteCode.UNTUNED: tuning and not tuning.trials_per_kernel,
        NoteCode.PARTLY_TUNED: tuning and tuning.trials_per_kernel and tuning.untuned_kernels,
        NoteCode.PARTIAL_FALLBACK: placement and placement.is_partial,
        NoteCode.SELF_TIMED: document.timed_by == "runtime",
        NoteCode.SEEDED_CALIBRATION: document.calibration == "seeded",
    }
    return [code for code, holds in applies.items() if holds]


def _set_figures(result: NewResult, document: ResultDocument) -> None:
    result.throughput_per_s = document.throughput_per_s
    if document.runs:
        summary = summarise(unpack_samples(result.samples))
        result.sample_count, result.latency_mean_ms = summary.sample_count, summary.mean_ms
        result.latency_p50_ms = summary.p50_ms
        result.latency_p90_ms = summary.p90_ms
        result.latency_p99_ms = summary.p99_ms
        if any(getattr(document, name) for name in LATENCY_FIELDS):
            result.notes.append(NoteCode.LATENCY_FROM_SAMPLES)
    else:
        for name in LATENCY_FIELDS:
            setattr(result, name, getattr(document, name))

    # With several calls in flight, latency and throughput no longer determine each other.
    if document.scenario == "sync":
        if result.throughput_per_s is None and result.latency_mean_ms is not None:
            result.throughput_per_s = document.batch * 1000 / result.latency_mean_ms
            result.derived = "" if document.runs else "throughput"
        elif result.latency_mean_ms is None and result.throughput_per_s is not None:
            result.latency_mean_ms = document.batch * 1000 / result.throughput_per_s
            result.derived = "latency"
    if result.derived == "latency":
        result.notes.append(NoteCode.LATENCY_DERIVED)
    elif result.derived == "throughput":
        result.notes.append(NoteCode.THROUGHPUT_DERIVED)
    elif document.scenario == "sync" and result.latency_mean_ms and result.throughput_per_s:
        # One call at a time can't go faster than this; rounding gets some room.
        ceiling_per_s = document.batch * 1000 / result.latency_mean_ms
        if result.throughput_per_s > 1.25 * ceiling_per_s:
            result.warnings.append(
                "The stated throughput is higher than one call at a time could give at this "
                "latency. Calls may have overlapped, or the two come from different runs."
            )


def series_key(fields: Mapping[str, object]) -> str:
    """Returns the digest that a series is found by.

    Keys are stored, so empty fields and the usual task are left out: a new field splits no series.
    """
    filled = {name: value for name, value in fields.items() if value}
    if filled.get("task") == Series.Task.INFERENCE:
        del filled["task"]
    return hashlib.sha256(msgspec.json.encode(filled, order="sorted")).hexdigest()


@lru_cache(maxsize=1024)
def with_key(configuration: SeriesFields) -> tuple[SeriesFields, str]:
    """Returns a shared copy of the configuration, which saves memory, and its key."""
    return configuration, series_key(configuration.to_columns())


_runtime_name = lru_cache(maxsize=256)(runtime_name)


def _series_options(document: ResultDocument) -> dict[str, str]:
    """Returns the options that were asked for, with whatever else sets the series apart."""
    options = dict(document.options)
    # An fp16 run that came out as fp32 must not replace the run that was fp32 by choice.
    if document.precision_requested not in (None, document.precision):
        options["requested"] = str(document.precision_requested)
    # Static is left out, so that it continues the series of int8 results that state no method.
    if document.quantization == "dynamic":
        options["quantization"] = document.quantization
    return spell_options(options) if options else {}


def _series_fields(document: ResultDocument, origin: str) -> SeriesFields:
    return SeriesFields(
        variant=document.model.variant or "",
        units=document.hardware.units,
        runtime=_runtime_name(document.runtime.name),
        precision=document.precision,
        batch=document.batch,
        suite=document.suite,
        scenario=document.scenario,
        concurrency=1 if document.scenario == "sync" else document.concurrency,
        rate_per_s=document.rate_per_s,
        timing_scope=document.timing_scope,
        options=tuple(_series_options(document).items()),
        is_estimate=origin == "estimated",
    )


def _extra_metrics(sent: Mapping[str, Any]) -> dict[str, float] | None:
    names = [metric.name for metric in EXTRA_METRICS if sent.get(metric.name) is not None]
    return {name: float(sent[name]) for name in names} or None


def evaluate(decoded: CheckedDocument, origin: str) -> NewResult:
    """Returns the result that a document describes, with no owner yet."""
    document = decoded.document
    packed_document, samples, content_sha256 = pack(decoded)
    configuration, key = with_key(_series_fields(document, origin))
    compiles_s = [run.compile_s for run in document.runs if run.compile_s is not None]
    result = NewResult(
        id=document.id,
        origin=str(origin),
        status=document.status,
        reason=document.reason or "",
        measured_at=protocol.parse_time(document.measured_at) if document.measured_at else None,
        runtime_version=document.runtime.version or "",
        source=document.source or "",
        source_url=document.source_url or "",
        quantization=document.quantization or "",
        disturbed=bool(document.disturbed),
        notes=[*recognize_notes(document.notes), *_notes_on_method(document)],
        warnings=list(document.warnings),
        compile_s=median(compiles_s) if compiles_s else document.compile_s,
        power_w=document.power_w,
        power_scope=document.power_scope or "",
        top1_accuracy=document.accuracy.top1 if document.accuracy else None,
        metrics=_extra_metrics(decoded.sent),
        model=document.model.name,
        shape=document.model.shape,
        graph=document.model if document.model.graph_sha256 else None,
        hardware=document.hardware.name,
        device=document.device,
        configuration=configuration,
        key=key,
        document=packed_document,
        samples=samples,
        content_sha256=content_sha256,
        claimed_attempt=document.attempt,
    )
    _apply_checks(result, document)
    _set_figures(result, document)
    if document.suite == mlperf.SUITE:
        # These go wherever the row does, as MLCommons requires.
        if origin != "published":
            result.notes.append(NoteCode.MLPERF_UNVERIFIED)
        result.notes.append(NoteCode.MLPERF_LEGEND)
    if result.shape is None:
        result.notes.append(NoteCode.SHAPE_ASSUMED)
    return result


def evaluate_upload(
    decoded: CheckedDocument,
    owner_id: int,
    *,
    public: bool = False,
    arrived_at: datetime | None = None,
) -> NewResult:
    """Returns the result that this owner uploaded, with the origin that its document earns."""
    result = evaluate(decoded, upload_origin(decoded.document))
    result.owner_id, result.public, result.arrived_at = owner_id, public, arrived_at
    return result
