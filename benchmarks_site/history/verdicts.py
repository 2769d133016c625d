"""Reads each new result's document once, and keeps the timings and versions for its history.

Judges the results of each history in their order of measurement, and updates the notices.
"""

import logging
import zlib
from collections.abc import Sequence
from statistics import geometric_mean, median_low

import msgspec
from django.db.models import Q, QuerySet

from benchmarks_site.catalog.names import runtime_name
from benchmarks_site.core.database import exclusive_transaction
from benchmarks_site.history.delivery import queue_deliveries
from benchmarks_site.history.detection import Finding, Timing, Verdict, judge, software_changes
from benchmarks_site.history.models import Delivery, Notice, Observation, Progress
from benchmarks_site.results.documents import unpack
from benchmarks_site.results.models import Payload, Result, Series
from benchmarks_site.results.newest_first import filter_by_origin_and_status
from benchmarks_site.results.statistics import median_interval_ms
from runners.protocol.result import MAX_NAME_CHARS, ResultDocument
from runners.worker.runtimes import RUNTIMES

# By their keys in a result's environment. Readings, such as clocks and heat, differ in every run.
_ENVIRONMENT = {
    "gpu_driver": "driver",
    "gpu_driver_cuda": "driver's CUDA",
    "driver": "driver",
    "cuda": "CUDA",
    "cudnn": "cuDNN",
    "jetpack": "JetPack",
    "l4t": "L4T",
    "kernel_driver": "kernel driver",
    **{key: label for spec in RUNTIMES.values() for key, label in spec.build_labels.items()},
    "kernel": "kernel",
    "os": "OS",
    "cpu_governor": "CPU governor",
    "python": "Python",
    "numpy": "NumPy",
}
_HASH_CHARS = 12


def _printable(value: object) -> str:
    """The environment is free-form, and PostgreSQL can't store a null character."""
    if not isinstance(value, str | int | float):
        return ""
    return "".join(char if char.isprintable() else " " for char in str(value)[:MAX_NAME_CHARS])


def software_of(document: ResultDocument) -> dict[str, str]:
    """Versions by name, the runtime's first. What is unknown is left out."""
    facts = [
        (runtime_name(document.runtime.name), document.runtime.version),
        *((name, document.environment.get(key)) for key, name in _ENVIRONMENT.items()),
        ("runner", document.runner and document.runner.version),
        ("model file", (document.model.file_sha256 or "")[:_HASH_CHARS]),
        # A run that failed states the precision that was asked for, not one that ran.
        ("precision", None if document.status == "failed" else document.precision),
    ]
    return {name: text for name, value in facts if (text := _printable(value).strip())}


BATCH_RESULTS, _BATCH_SAMPLES = 200, 1_000_000
log = logging.getLogger(__name__)


def _observe(payload: Payload) -> Observation:
    seen = Observation(result_id=payload.pk)
    try:
        document = msgspec.convert(unpack(payload.document, payload.samples), ResultDocument)
    except (ValueError, zlib.error) as error:
        # One damaged row must not hold up every result after it.
        log.error("The document of result %s can't be read: %s", payload.result, error)
        return seen
    seen.software = list(software_of(document).items())
    seen.medians_ms = [median_low(run.samples_ms) for run in document.runs]
    if seen.medians_ms:
        seen.typical_ms = geometric_mean(seen.medians_ms)
    interval_ms = median_interval_ms([[median_ms] for median_ms in seen.medians_ms])
    seen.low_ms, seen.high_ms = interval_ms or (None, None)
    return seen


def observe_batch() -> bool:
    """Returns whether there was anything new.

    Results get their ids under the writers' lock, which lasts until they commit. So ids become
    visible in order, on PostgreSQL too, and nothing can turn up behind the last one seen.
    """
    start_id = last_id = Progress.objects.values_list("last_result_id", flat=True).first() or 0
    new = Result.objects.filter(pk__gt=start_id).order_by("pk")[:BATCH_RESULTS]
    wanted, sample_total = [], 0
    for pk, shipped, origin, samples in new.values_list("pk", "shipped", "origin", "sample_count"):
        last_id = pk
        if not shipped and origin != Result.Origin.ESTIMATED:
            wanted.append(pk)
            sample_total += samples or 0
        if sample_total >= _BATCH_SAMPLES:
            break
    if last_id == start_id:
        return False
    observations = list(map(_observe, Payload.objects.filter(pk__in=wanted)))
    with exclusive_transaction():
        Progress.objects.get_or_create(pk=1, defaults={"last_result_id": 0})
        # Unless another worker has done this batch meanwhile.
        if Progress.objects.filter(last_result_id=start_id).update(last_result_id=last_id):
            Observation.objects.bulk_create(observations)
    return True


_SHARED = (
    *("owner_id", "device_id", "model_id", "hardware_id", "variant", "shape", "units", "runtime"),
    *("batch", "suite", "scenario", "concurrency", "rate_per_s", "timing_scope", "is_estimate"),
    "task",
)


def _asked(precision: str, options: dict[str, str]) -> dict[str, str]:
    return {"requested": precision} | options


def results_like(series: Series) -> QuerySet[Result]:
    """Its results, and those that asked for the same but came out in another precision.

    An fp16 run that usually comes out as mixed is in another series when it fails, or when an
    upgrade makes it fall back to fp32. Those are the changes that matter most.
    """
    siblings = Series.objects.filter(**{name: getattr(series, name) for name in _SHARED})
    asked = _asked(series.precision, series.options)
    ids = [
        pk
        for pk, precision, options in siblings.values_list("pk", "precision", "options")
        if _asked(precision, options) == asked
    ]
    return Result.objects.filter(series__in=ids).order_by("-measured_at", "-pk")


# How many earlier results a verdict looks at, and how many are judged under one lock.
WINDOW = 100
_RETRACTED = Result.Status.RETRACTED
_DISTURBED = "Other work disturbed it, so it is not tested, and is no baseline for later results."


def _timing(result: Result) -> Timing:
    seen = result.observation
    verdict = Verdict(seen.verdict or Verdict.UNTESTED)
    is_valid = result.status == Result.Status.OK
    return Timing(result.pk, seen.medians_ms, dict(seen.software), is_valid, verdict)


def _publish(result: Result, finding: Finding) -> Notice:
    assert finding.baseline is not None
    facts = {
        "baseline_id": finding.baseline.key,
        "model_id": result.series.model_id,
        "measured_at": result.measured_at,
        "kind": finding.verdict,
        "ratio": finding.ratio,
        "p_value": finding.p_value,
        "changes": software_changes(finding.baseline.software, dict(result.observation.software)),
        "withdrawn_because": "",
    }
    return Notice.objects.update_or_create(result=result, defaults=facts)[0]


def _withdraw(notice: Notice) -> None:
    if notice.result.status == _RETRACTED:
        notice.withdrawn_because = "Its result was retracted."
    elif notice.baseline.status == _RETRACTED:
        notice.withdrawn_because = "The result that it was compared with was retracted."
    else:
        notice.withdrawn_because = "An earlier result has since arrived, or been retracted."
    notice.save(update_fields=["withdrawn_because"])


def _update_notices(findings: dict[Result, Finding]) -> None:
    standing = Notice.objects.filter(result__in=list(findings), withdrawn_because="")
    old = list(standing.select_related("result", "baseline"))
    overturned = [notice for notice in old if not findings[notice.result].is_change]
    for notice in overturned:
        _withdraw(notice)
    known = {(notice.result_id, notice.kind) for notice in old}
    for result, finding in findings.items():
        if not finding.is_change:
            continue
        notice = _publish(result, finding)
        if (result.pk, notice.kind) in known:
            continue
        # A late result can show that a change began earlier. That is not news a second time.
        moved = [
            other
            for other in overturned
            if (other.kind, other.baseline_id) == (notice.kind, notice.baseline_id)
        ]
        if moved and not notice.deliveries.exists():
            Delivery.objects.filter(notice=moved[0]).update(notice=notice)
        queue_deliveries(notice)


def _judge_in_turn(earlier: list[Timing], results: Sequence[Result]) -> dict[Result, Finding]:
    findings = {}
    for result in results:
        if result.status == _RETRACTED:
            findings[result] = Finding(Verdict.UNTESTED, reason="It was retracted.")
            continue
        if result.disturbed:
            findings[result] = Finding(Verdict.UNTESTED, reason=_DISTURBED)
            continue
        timing = _timing(result)
        findings[result] = judge(earlier[-WINDOW:], timing)
        timing.verdict = findings[result].verdict
        earlier.append(timing)
    return findings


def _judge_from(first: Result, history: QuerySet[Result]) -> None:
    """Later results are judged again too, since they may have had another baseline."""
    at = first.measured_at
    before = history.filter(measured_at__lte=at).exclude(measured_at=at, pk__gte=first.pk)
    onward = history.filter(measured_at__gte=at).exclude(measured_at=at, pk__lt=first.pk)
    baselines = before.filter(disturbed=False).exclude(status=_RETRACTED)
    earlier = list(map(_timing, baselines[:WINDOW]))[::-1]
    results = list(onward.reverse()[: WINDOW + 1])
    findings = _judge_in_turn(earlier, results[:WINDOW])
    _update_notices(findings)

    altered: dict[tuple[str, str], list[int]] = {}
    for result, finding in findings.items():
        seen = result.observation
        if seen.is_due or (seen.verdict, seen.reason) != (finding.verdict, finding.reason):
            altered.setdefault((finding.verdict, finding.reason), []).append(result.pk)
    for (verdict, reason), ids in altered.items():
        Observation.objects.filter(pk__in=ids).update(verdict=verdict, reason=reason, is_due=False)
    if any(result.observation.verdict != finding.verdict for result, finding in findings.items()):
        Observation.objects.filter(result__in=results[WINDOW:]).update(is_due=True)


def judge_batch() -> bool:
    """Works on one history. Returns whether any had results to judge."""
    # Newest first, so that a large import does not keep today's results waiting.
    due = Observation.objects.filter(is_due=True).order_by("-pk")
    if not due.exists():
        return False
    with exclusive_transaction():
        if seen := due.select_related("result__series").first():
            observed = results_like(seen.result.series).filter(observation__isnull=False)
            history = observed.select_related("observation")
            _judge_from(history.filter(observation__is_due=True).reverse()[0], history)
    return True


def reopen_retracted() -> None:
    """Has each notice judged again whose result or baseline has been retracted."""
    retracted = filter_by_origin_and_status(Result.objects.all(), statuses=[_RETRACTED])
    stale = Notice.objects.filter(withdrawn_because="").filter(
        Q(result__in=retracted) | Q(baseline__in=retracted)
    )
    if ids := list(stale.values_list("result", flat=True)[:500]):
        with exclusive_transaction():
            Observation.objects.filter(pk__in=ids).update(is_due=True)
