"""Judges the results of each history in their order of measurement, and updates the notices."""

from collections.abc import Sequence

from django.db.models import Q, QuerySet

from benchmarks_site.core.database import exclusive_transaction
from benchmarks_site.history.delivery import queue_deliveries
from benchmarks_site.history.detection import Finding, Timing, Verdict, judge, software_changes
from benchmarks_site.history.models import Delivery, Notice, Observation
from benchmarks_site.results.models import Result, Series
from benchmarks_site.results.newest_first import of_kind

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
    retracted = of_kind(Result.objects.all(), statuses=[_RETRACTED])
    stale = Notice.objects.filter(withdrawn_because="").filter(
        Q(result__in=retracted) | Q(baseline__in=retracted)
    )
    if ids := list(stale.values_list("result", flat=True)[:500]):
        with exclusive_transaction():
            Observation.objects.filter(pk__in=ids).update(is_due=True)
