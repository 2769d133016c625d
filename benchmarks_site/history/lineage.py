"""Which results make one history."""

from django.db.models import QuerySet

from benchmarks_site.results.models import Result, Series

_REQUESTED = "requested="
_SHARED = (
    *("owner_id", "device_id", "model_id", "hardware_id", "variant", "shape", "units", "runtime"),
    *("batch", "suite", "scenario", "concurrency", "rate_per_s", "timing_scope", "is_estimate"),
)


def _asked(precision: str, options: str) -> list[str]:
    parts = list(filter(None, options.split(";")))
    if not any(part.startswith(_REQUESTED) for part in parts):
        parts.append(_REQUESTED + precision)
    return sorted(parts)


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
