"""How many digits of a result's figures are known."""

from collections.abc import Iterable, Sequence

import numpy as np

from benchmarks_site.analysis.summary import median_interval_ms
from benchmarks_site.reports.exports.rounding import USUAL_DIGITS, stated_digits
from benchmarks_site.results.models import Payload
from benchmarks_site.results.packing import unpack
from benchmarks_site.results.rows import ResultRow

Runs = list[list[float]]
# With one digit, the 143 items/s that follow from 7 ms would be printed as 100.
FEWEST_DERIVED_DIGITS = 2
_DERIVED_FIELDS = {"latency": "latency_mean_ms", "throughput": "throughput_per_s"}


def runs_of(rows: Iterable[ResultRow]) -> dict[str, Runs]:
    """Each process's samples, by result id, for the results that have any."""
    payloads = Payload.objects.filter(
        result__uuid__in={row.id for row in rows}, result__sample_count__gt=0
    ).values_list("result__uuid", "document", "samples")
    return {
        str(id): [run["samples_ms"] for run in unpack(document, samples)["runs"]]
        for id, document, samples in payloads
    }


def _statistic_ms(samples_ms: Sequence[float], statistic: str) -> float:
    if statistic == "mean":
        return float(np.mean(samples_ms))
    return float(np.percentile(samples_ms, int(statistic[1:]), method="inverted_cdf"))


def half_width_ms(runs_ms: Runs, statistic: str) -> float | None:
    """Half a 95% interval over processes, or None for fewer than two."""
    interval = median_interval_ms([[_statistic_ms(run, statistic)] for run in runs_ms if run])
    return (interval[1] - interval[0]) / 2 if interval else None


def digits_of(row: ResultRow, field: str) -> int:
    """For a figure that was stated: no more than it had, or than what it was derived from."""
    if field == _DERIVED_FIELDS.get(row.derived or ""):
        stated = "throughput_per_s" if row.derived == "latency" else "latency_mean_ms"
        return max(digits_of(row, stated), FEWEST_DERIVED_DIGITS)
    value = getattr(row, field)
    return min(stated_digits(value), USUAL_DIGITS) if value else USUAL_DIGITS
