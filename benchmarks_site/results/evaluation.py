"""Notes that the server adds to a result. Pages look for the stored text: don't reword it.

What the server works out for itself about a document: origin, status and figures.

Works out all that a document alone decides, before other writers are made to wait.
"""

import hashlib
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from statistics import median

import msgspec
import numpy as np
from numpy.typing import NDArray

from benchmarks_site.catalog.names import runtime_name
from benchmarks_site.results import mlperf
from benchmarks_site.results.documents import Decoded, pack
from benchmarks_site.results.models import Result
from benchmarks_site.results.options import format_options
from benchmarks_site.results.statistics import summarise
from runners.protocol import result as protocol
from runners.protocol.result import LATENCY_FIELDS, MAX_NAME_CHARS, OUTPUT_CHECK, ResultDocument

SHAPE_ASSUMED = "No input shape was stated, so the model's usual one is assumed."
OUTPUTS_UNCHECKED = "Outputs are unchecked."
RANDOM_WEIGHTS = "The weights are random, not trained."
UNTUNED = "No kernel was tuned, so this may be far slower than the runtime can be."
PARTLY_TUNED = "Some kernels were left untuned."
PARTIAL_FALLBACK = "Part of the model ran somewhere other than on the device asked for."
SELF_TIMED = "The runtime's own tool timed the calls, not our loop."
SEEDED_CALIBRATION = "It was quantised on seeded data, not on real samples."
DERIVED = {
    "latency": "Latency is derived: batch ÷ the stated throughput of a synchronous run.",
    "throughput": "Throughput is derived: batch ÷ the stated mean latency.",
}


# The findings by which two results are told apart.
FIGURES = (*LATENCY_FIELDS, "throughput_per_s")


class Findings(msgspec.Struct, gc=False):
    """The fields of a Result that its document alone decides."""

    runtime_version: str
    compile_s: float | None
    power_w: float | None
    power_scope: str
    source: str
    source_url: str
    top1_accuracy: float | None
    quantization: str
    disturbed: bool
    notes: list[str]
    warnings: list[str]
    status: str = "ok"
    reason: str = ""
    sample_count: int | None = None
    latency_mean_ms: float | None = None
    latency_p50_ms: float | None = None
    latency_p90_ms: float | None = None
    latency_p99_ms: float | None = None
    throughput_per_s: float | None = None
    derived: str = ""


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


def _set_status(result: Findings, document: ResultDocument) -> None:
    result.status, result.reason = document.status, document.reason or ""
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


def _labels(document: ResultDocument) -> list[str]:
    tuning, placement = document.tuning, document.placement
    verdicts = {check.verdict for check in document.checks if check.name == OUTPUT_CHECK}
    applies = {
        OUTPUTS_UNCHECKED: "unchecked" in verdicts,
        RANDOM_WEIGHTS: document.model.random_weights,
        UNTUNED: tuning and not tuning.trials_per_kernel,
        PARTLY_TUNED: tuning and tuning.trials_per_kernel and tuning.untuned_kernels,
        PARTIAL_FALLBACK: placement and placement.is_partial,
        SELF_TIMED: document.timed_by == "runtime",
        SEEDED_CALIBRATION: document.calibration == "seeded",
    }
    return [label for label, holds in applies.items() if holds]


def _set_figures(
    result: Findings, document: ResultDocument, samples_ms: NDArray[np.float64]
) -> None:
    result.throughput_per_s = document.throughput_per_s
    if document.runs:
        summary = summarise(samples_ms)
        result.sample_count, result.latency_mean_ms = summary.sample_count, summary.mean_ms
        result.latency_p50_ms = summary.p50_ms
        result.latency_p90_ms = summary.p90_ms
        result.latency_p99_ms = summary.p99_ms
        if any(getattr(document, name) for name in LATENCY_FIELDS):
            result.notes.append("Latency comes from the samples, not from the stated figures.")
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
    if result.derived:
        result.notes.append(DERIVED[result.derived])
    elif document.scenario == "sync" and result.latency_mean_ms and result.throughput_per_s:
        # One call at a time can't go faster than this; rounding gets some room.
        ceiling_per_s = document.batch * 1000 / result.latency_mean_ms
        if result.throughput_per_s > 1.25 * ceiling_per_s:
            result.warnings.append(
                "The stated throughput is higher than one call at a time could give at this "
                "latency. Calls may have overlapped, or the two come from different runs."
            )


def assess(document: ResultDocument, samples_ms: NDArray[np.float64]) -> Findings:
    compiles_s = [run.compile_s for run in document.runs if run.compile_s is not None]
    result = Findings(
        runtime_version=document.runtime.version or "",
        compile_s=median(compiles_s) if compiles_s else document.compile_s,
        power_w=document.power_w,
        power_scope=document.power_scope or "",
        source=document.source or "",
        source_url=document.source_url or "",
        top1_accuracy=document.accuracy.top1 if document.accuracy else None,
        quantization=document.quantization or "",
        disturbed=bool(document.disturbed),
        notes=[*document.notes, *_labels(document)],
        warnings=list(document.warnings),
    )
    _set_status(result, document)
    _set_figures(result, document, samples_ms)
    return result


def judge(document: ResultDocument, samples_ms: NDArray[np.float64]) -> Result:
    """A row that is not stored, with every field that the document alone decides."""
    return Result(uuid=document.id, **msgspec.structs.asdict(assess(document, samples_ms)))


class Configuration(msgspec.Struct, frozen=True, gc=False, cache_hash=True):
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
    options: str
    is_estimate: bool


class Prepared(msgspec.Struct, frozen=True, gc=False):
    """A result that is ready to store, in a fraction of its document's memory."""

    id: str
    origin: str
    findings: Findings
    measured_at: datetime | None
    model: str
    shape: str | None
    # All that is said of the model, if that includes its graph's hash.
    graph: protocol.Model | None
    hardware: str
    device: protocol.Device | None
    # With the variant as stated. A graph's hash can still change that, and so the key.
    configuration: Configuration
    key: str
    # See packing.py.
    document: bytes
    samples: bytes
    sha256: str


def series_key(fields: Mapping[str, object]) -> str:
    """Keys are stored. Empty fields are left out, so that adding a field splits no series."""
    filled = {name: value for name, value in fields.items() if value}
    return hashlib.sha256(msgspec.json.encode(filled, order="sorted")).hexdigest()


@lru_cache(maxsize=1024)
def with_key(configuration: Configuration) -> tuple[Configuration, str]:
    """Results of one configuration also share its memory."""
    return configuration, series_key(msgspec.structs.asdict(configuration))


_runtime_name = lru_cache(maxsize=256)(runtime_name)


def _series_options(document: protocol.ResultDocument, quantization: str) -> str:
    """Returns the options that were asked for, with whatever else sets the series apart."""
    options = dict(document.options)
    # An fp16 run that came out as fp32 must not replace the run that was fp32 by choice.
    if document.precision_requested not in (None, document.precision):
        options["requested"] = str(document.precision_requested)
    # Static is left out, so that it continues the series of int8 results that state no method.
    if quantization == "dynamic":
        options["quantization"] = quantization
    return format_options(options) if options else ""


def prepare(decoded: Decoded, origin: str) -> Prepared:
    document, packed = decoded.document, pack(decoded)
    findings = assess(document, packed.samples_ms)
    configuration = Configuration(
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
        options=_series_options(document, findings.quantization),
        is_estimate=origin == "estimated",
    )
    if document.suite == mlperf.SUITE:
        # So that the notice goes wherever the row does.
        findings.notes += [*[mlperf.NOT_VERIFIED] * (origin != "published"), mlperf.LEGEND]
    return Prepared(
        document.id,
        str(origin),
        findings,
        protocol.parse_time(document.measured_at) if document.measured_at else None,
        document.model.name,
        document.model.shape,
        document.model if document.model.graph_sha256 else None,
        document.hardware.name,
        document.device,
        *with_key(configuration),
        packed.document,
        packed.samples_ms.tobytes(),
        packed.sha256,
    )
